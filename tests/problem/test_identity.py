"""What makes one study another."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxcal
from jaxcal.problem import Problem
from jaxcal.problem.identity import changes, identity_of

TIME = np.linspace(0, 4, 30)
LOG = {"time": TIME, "y": 2 * TIME + 1}


@given(st.integers(0, 999), st.sampled_from([1e-12, 1.0, 1e9]), st.integers(1, 5000))
def test_a_log_that_was_saved_again_is_the_same_and_one_changed_sample_is_not(seed, size, n):
    values = size * np.random.default_rng(seed).normal(size=n)
    values = np.r_[9.99e37, np.nan, values]  # an error code must not blunt the comparison
    before = json.loads(json.dumps(identity_of({"log": values})))
    assert not changes(before, identity_of({"log": np.array([float(f"{one:.15g}") for one in values])}))
    values[-1] += 1e-4 * size
    assert changes(before, identity_of({"log": values})) == ["log"]


def test_a_clock_time_that_moves_by_a_sample_is_another():
    assert changes(*(identity_of({"time": 1.7e9 + shift + TIME}) for shift in (0, 0.01)))


def test_a_new_field_counts_only_where_it_is_used():
    @dataclass(frozen=True)
    class Later(jaxcal.Parameter):
        __module__ = jaxcal.Parameter.__module__
        tied: bool = False

    old, unused, used = (identity_of({"k": one}) for one in ((0, 1), Later([0.0, 1.0]), Later((0, 1), tied=True)))
    assert not changes(old, unused) and changes(old, used)


def test_the_identity_of_a_study_is_the_one_that_results_have_stored():
    test = jaxcal.Experiment(LOG, {"road": "wet"}, shift=(-0.1, 0.1), ignore=[(3, None)])
    problem = Problem({"a": stats.norm(2, 1), "b": jaxcal.Parameter((1, 9), log=True)}, test, noise=0.5)
    stored = {
        "the parameters": ["#34f671622ff7"],
        "the noise": ["#df7c16884170"],
        "the experiment '1'": [
            "#a60076a4aa91",
            0.0984400728133,
            0.7601450089852,
            -0.6264841789704,
            0.8668106746108,
            -0.4546032966746,
            0.7158948183994,
        ],
    }
    assert not changes(stored, identity_of(problem.statement))


class Gaussian:
    sd = 1.0

    def log_prob(self, measured, simulated):
        return stats.norm.logpdf(measured, simulated, self.sd)

    def sample(self, rng, simulated):
        return rng.normal(simulated, self.sd)


def widened(sd):
    return type("Gaussian", (Gaussian,), {"sd": sd})()


@pytest.mark.parametrize(
    "state",
    [
        lambda x: {"noise": widened(x)},
        lambda x: {"constraints": [lambda p: p["a"] < x]},
        lambda x: {"parameters": {("a", "b"): stats.multivariate_normal([0, 0], [[1e-6 * x, 0], [0, 1]])}},
        lambda x: {"parameters": {"a": stats.norm(0, x)}},
        lambda x: {"measured": jaxcal.Experiment(LOG, offset=(-x, x))},
        lambda x: {"start": {"a": x}},
    ],
)
def test_a_strategys_state_belongs_to_all_that_was_stated(state):
    stated = {"parameters": {"a": (0, 4)}, "measured": LOG}
    first, again, other = (Problem(**stated | state(x)).fingerprint() for x in (1.0, 1.0, 2.0))
    assert first == again != other
