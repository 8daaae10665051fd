"""The SLURM recipe, against stand-ins for sbatch and scancel that start and stop a job on this computer."""

import os
import threading

import pytest

from jaxcal import JaxcalError
from jaxcal.runs.store import read_store
from tests.runs.helpers import ENVIRONMENT, is_gone, run_all, steps, wait_for

pytest.importorskip("dask_jobqueue")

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


def test_jobs_are_submitted_used_over_tls_and_cancelled(commands, tmp_path):
    commands(
        sbatch="cp $1 job; setsid sh job > log 2>&1 < /dev/null & echo Submitted batch job $!", scancel="kill -9 -$1"
    )
    (run,) = run_all(lambda p: {"time": [0], "pid": [os.getpid()]}, steps(1), workers=SLURM)
    assert "#SBATCH -p short" in (tmp_path / "job").read_text()
    assert "tls://127.0.0.1" in (tmp_path / "job").read_text()
    wait_for(lambda: is_gone(int(run.output["pid"][0])))


@pytest.mark.parametrize(
    ("change", "message"),
    [({}, "invalid partition"), ({"cluster": "slurn"}, "Did you mean 'slurm'"), ({"cores": None}, "cores")],
)
def test_a_refused_job_or_option_stops_the_study(commands, change, message):
    commands(sbatch="echo invalid partition >&2; exit 1")
    with pytest.raises(JaxcalError, match=message):
        run_all(lambda p: None, steps(1), workers=SLURM | change)


def test_a_lost_scheduler_stops_the_study_and_its_jobs_stay_pending(tmp_path):
    import dask
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=0, **options) as cluster:

        def close_once_used():
            wait_for(lambda: cluster.scheduler.tasks)
            cluster.close()

        (closer := threading.Thread(target=close_once_used)).start()
        with (
            pytest.raises(JaxcalError, match="workers are gone"),
            dask.config.set({"distributed.comm.timeouts.connect": 1}),
        ):
            run_all(lambda p: None, steps(2), tmp_path, workers=cluster.scheduler_address)
        closer.join()
    assert [job.id for job in read_store(tmp_path).pending] == [0]
