import json
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

import benchmarks
from benchmarks import page
from benchmarks.bench_kernels import plain_dtw
from benchmarks.harness import measure
from benchmarks.problems import braking, posterior, runs
from jaxcal import losses

SCRIPT = '''"""A method."""
from benchmarks.harness import Row, separately
from benchmarks.public_data import public_data

def first():
    yield Row("a", "s", 1.0)
    {}
    yield Row("b", "s", 1.0)

def run():
    yield from separately(first(), [Row("c", "s", 1.0)])
'''
RECORDED = {"environment": {"jax": "old"}, "rows": [{"case": case, "quantity": "s", "value": 9} for case in "abz"]}


@pytest.fixture
def rows_after(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmarks, "__path__", [str(tmp_path), *benchmarks.__path__])
    (tmp_path / "sample.json").write_text(json.dumps(RECORDED))

    def run(script):
        (tmp_path / "bench_sample.py").write_text(script)
        succeeded = measure("sample", tmp_path)
        return succeeded, {row["case"]: row for row in json.loads((tmp_path / "sample.json").read_text())["rows"]}

    yield run
    sys.modules.pop("benchmarks.bench_sample", None)


@pytest.mark.parametrize(
    ("line", "succeeds", "message"),
    [
        ("public_data('growth/absent')", True, "the R package fda"),
        ("import an_absent_peer", True, "needs an_absent_peer"),
        ("import jaxcal.absent", False, "ModuleNotFoundError"),
        ("1 / 0", False, "ZeroDivisionError"),
    ],
)
def test_a_skipped_or_failed_part_keeps_its_recorded_rows_and_ends_no_other(
    rows_after, capsys, line, succeeds, message
):
    succeeded, rows = rows_after(SCRIPT.format(line))
    assert succeeded == succeeds and message in capsys.readouterr().out
    assert {case: row["value"] for case, row in rows.items()} == {"a": 1, "b": 9, "z": 9, "c": 1}
    assert rows["b"]["environment"] == {"jax": "old"} and "environment" not in rows["a"]


def test_a_whole_run_replaces_the_record(rows_after):
    assert list(rows_after(SCRIPT.format("pass"))[1]) == ["a", "b", "c"]


def test_a_gpus_run_leaves_the_cpus_record(rows_after, monkeypatch, tmp_path):
    monkeypatch.setattr("jax.devices", lambda: [SimpleNamespace(platform="gpu", device_kind="NVIDIA H100 80GB")])
    assert list(rows_after(SCRIPT.format("pass"))[1].values()) == RECORDED["rows"]
    assert len(json.loads((tmp_path / "sample@nvidia-h100-80gb.json").read_text())["rows"]) == 3


@pytest.mark.parametrize("soft", [False, True])
def test_the_plain_warping_peer_computes_the_same_loss(soft):
    y, z = jnp.asarray(np.random.default_rng(0).normal(size=(2, 9)))
    np.testing.assert_allclose(plain_dtw(y, z, soft), (losses.soft_dtw if soft else losses.dtw)(y, z), rtol=1e-4)


def test_a_benchmark_that_cannot_start_leaves_the_record(rows_after):
    assert list(rows_after("import an_absent_peer")[1].values()) == RECORDED["rows"]


def test_the_manual_gives_the_stored_figures():
    assert page.PAGE.read_text("utf-8") == page.text(), "Run `python -m benchmarks --page-only`."


def test_the_recorded_references_belong_to_the_problems():
    exact, reference = braking(0, track=False), posterior.load_reference(0)
    truth = np.array([list(exact.truth.values())])
    fits = posterior.log_likelihood(exact, np.vstack([truth, reference[::20]]))
    assert abs(fits[0] - np.median(fits[1:])) < 8 and fits[1:].std() < 4
    assert posterior.posterior_error(reference + reference.std(0), reference) >= 1
    tracked = braking(0)
    assert 1 < tracked.loss(tracked.truth) / json.loads(runs.PEERS.read_text())["braking-0"]["best"] < 3


def test_every_rule_that_the_ablation_switches_off_exists():
    from pkgutil import resolve_name

    from benchmarks.bench_ablation import GROUPS

    assert all(resolve_name(target) != value for patches in GROUPS.values() for target, value in patches.items())
