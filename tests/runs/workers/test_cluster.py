"""The SLURM recipe, against stand-ins for sbatch and scancel that start and stop a job on this computer."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future
from types import SimpleNamespace

import pytest

from jaxcal import JaxcalError
from jaxcal.runs.store import read_store
from jaxcal.runs.workers import cluster
from jaxcal.runs.workers.cluster import dask_client
from tests.runs.helpers import ENVIRONMENT, is_gone, kinds, run_all, steps, wait_for

pytest.importorskip("dask_jobqueue")
dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")

START_JOB = "cp $1 job; setsid bash job > log 2>&1 < /dev/null & echo Submitted batch job $!"
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
LOCAL = LOOPBACK | {"worker_dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
SLURM = {
    "cluster": "slurm",
    "jobs": 1,
    "cores": 1,
    "memory": "1GB",
    "queue": "short",
    "nanny": False,
    "scheduler_options": {"host": "127.0.0.1"},
    "worker_extra_args": ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
}


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])

    def install(**bodies):
        for name, body in bodies.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)

    return install


def test_jobs_are_used_over_tls_replaced_at_their_wall_time_and_cancelled(commands, tmp_path, monkeypatch, caplog):
    commands(sbatch=START_JOB, scancel="kill -9 -$1")
    (home := tmp_path / "Ann's brake study").mkdir()
    monkeypatch.chdir(home)

    def simulate(p):
        job = os.getpgid(os.getppid())
        if p["a"] == 1 and not (home / "ended").exists():  # the wall time: every process of the job gets SIGTERM
            (home / "ended").touch()
            os.killpg(job, signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
        return {"time": [0], "job": [job], "pid": [os.getpid()]}

    runs = run_all(simulate, steps(3), workers=SLURM)
    assert kinds(runs) == ["ok"] * 3
    first, second, third = (int(run.output["job"][0]) for run in runs)
    assert first != second == third
    assert f"job {first} has ended" in caplog.text
    assert "#SBATCH -p short" in (home / "job").read_text()
    assert "tls://127.0.0.1" in (home / "job").read_text()
    wait_for(lambda: is_gone(second) and is_gone(int(runs[2].output["pid"][0])))
    assert not list(home.glob(".jaxcal*"))


def test_a_job_that_vanishes_without_a_word_is_replaced(commands, tmp_path):
    commands(sbatch="echo >> submitted; echo Submitted batch job 1", scancel="echo >> cancelled")

    with dask.config.set({"distributed.deploy.lost-worker-timeout": 0}), dask_client(SLURM) as (client, jobs):

        async def come_and_go():
            scheduler = jobs.cluster.scheduler
            async with distributed.Worker(scheduler.address, name="jaxcal-1-0", security=client.security, **LOOPBACK):
                pass

        jobs.replace_ended()
        assert len((tmp_path / "submitted").read_text()) == 1
        client.sync(come_and_go)
        wait_for(lambda: not client.nthreads())
        jobs.replace_ended()
        assert [len((tmp_path / name).read_text()) for name in ("submitted", "cancelled")] == [2, 1]


def test_a_wait_is_announced_and_jobs_that_cannot_start_stop_the_study(commands, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "_FIRST_NOTICE_SECONDS", 0)
    monkeypatch.setattr(cluster._log, "warning", (tmp_path / "notice").write_text)
    queued = "timeout 60 sh -c 'until [ -s notice ]; do sleep 0.05; done'"
    commands(sbatch=f"cp $1 job$$; ({queued}; bash job$$) > log 2>&1 & echo Submitted batch job 41", scancel="true")
    with pytest.raises(JaxcalError, match=r"No job is left.*before its worker connected"):
        run_all(lambda p: None, steps(1), workers=SLURM | {"jobs": 2, "job_script_prologue": ["exit 1"]})
    assert "in the slurm queue: 41, 41" in (tmp_path / "notice").read_text()


def test_the_sites_configuration_is_respected(commands, tmp_path):
    commands(sbatch="cp $1 job; echo Submitted batch job 1", scancel="true")
    (tmp_path / "shared").mkdir()
    site = {
        "jobqueue.slurm.scheduler-options": {"idle_timeout": "1h"},
        "jobqueue.slurm.job-script-prologue": ["module load solver"],
        "jobqueue.slurm.shared-temp-directory": str(tmp_path / "shared"),
    }
    with dask.config.set(site), dask_client(SLURM) as (_, jobs):
        assert jobs.cluster.scheduler.idle_timeout == 3600
        assert "module load solver" in (tmp_path / "job").read_text()
        assert f"--tls-key {tmp_path}/shared/" in (tmp_path / "job").read_text()


def test_runs_leave_the_workers_gil_free_keep_the_precision_and_outlast_a_signal(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_DYING_SECONDS", 0)
    monkeypatch.setenv("JAX_ENABLE_X64", "as the worker was started")
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(config=SimpleNamespace(jax_enable_x64=True)))

    def simulate(p):
        if not (tmp_path / "signalled").exists():
            (tmp_path / "signalled").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"time": [0], "pid": [os.getpid()], "x64": [os.environ["JAX_ENABLE_X64"] == "True"]}

    with distributed.LocalCluster(n_workers=1, processes=False, threads_per_worker=1, **LOCAL) as local:
        (run,) = run_all(simulate, steps(1), workers=local.scheduler_address)
    assert run.output["pid"][0] != os.getpid()
    assert run.output["x64"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [({}, "invalid partition"), ({"cluster": "slurn"}, "Did you mean 'slurm'"), ({"cores": None}, "cores")],
)
def test_a_refused_job_or_option_stops_the_study(commands, change, message):
    commands(sbatch="echo invalid partition >&2; exit 1")
    with pytest.raises(JaxcalError, match=message):
        run_all(lambda p: None, steps(1), workers=SLURM | change)


def test_a_lost_scheduler_stops_the_study_and_its_jobs_stay_pending(tmp_path):
    with distributed.LocalCluster(n_workers=0, **LOCAL) as local:

        def close_once_used():
            wait_for(lambda: local.scheduler.tasks)
            local.close()

        (closer := threading.Thread(target=close_once_used)).start()
        with (
            pytest.raises(JaxcalError, match="workers are gone"),
            dask.config.set({"distributed.comm.timeouts.connect": 1}),
        ):
            run_all(lambda p: None, steps(2), tmp_path, workers=local.scheduler_address)
        closer.join()
    assert [job.id for job in read_store(tmp_path).pending] == [0]


def test_a_run_that_dask_gives_up_on_is_a_crash_and_the_study_goes_on():
    class Cluster(Executor):
        _client = SimpleNamespace(get_executor=None, nthreads=lambda **_: {"a worker": 1})

        def submit(self, *arguments):
            future = Future()
            future.set_exception(distributed.KilledWorker("run", SimpleNamespace(address="a worker"), 3))
            return future

    runs = run_all(lambda p: None, steps(2), workers=Cluster())
    assert kinds(runs) == ["crash"] * 2 and "more memory" in runs[0].failure.message


def test_loading_the_queues_leaves_ctrl_c_as_it_was():
    script = (
        "import signal; from jaxcal.runs.workers import batch_jobs; signal.signal(signal.SIGINT, signal.SIG_IGN); "
        "batch_jobs._import_jobqueue(); assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
