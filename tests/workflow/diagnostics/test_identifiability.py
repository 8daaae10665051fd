"""What the draws can show depends on how many of them are distinct."""

import numpy as np
import pytest

from jaxcal.model.clusters import clusters
from jaxcal.problem.parameters import Space
from jaxcal.workflow.diagnostics.identifiability import read_posterior


@pytest.mark.parametrize("n", [10, 30, 100, 4000])
def test_copies_of_draws_from_one_mode_are_one_cluster(n):
    rng = np.random.default_rng(n)
    for values in (*rng.normal(size=(5, n)), *rng.random((5, n)), *rng.lognormal(size=(5, n))):
        assert len(clusters(np.resize(values, 4000))) == 1
        assert len(clusters(rng.choice(values, 4000, p=rng.dirichlet(np.ones(n))))) == 1


@pytest.mark.parametrize(("n", "distance", "share"), [(30, 30, 0.5), (400, 8, 0.3), (4000, 7, 0.5), (4000, 100, 0.03)])
def test_two_modes_are_split_as_they_were_drawn(n, distance, share):
    second = np.arange(n) < share * n
    values = np.random.default_rng(0).normal(size=n) * (0.2 if share < 0.1 else 1) + distance * second
    _, found = clusters(np.resize(values, 4000))
    assert np.mean(found == np.resize(second, 4000)) > 0.995


@pytest.mark.parametrize("seed", range(3))
def test_a_small_broad_mode_is_found_and_a_heavy_tail_is_not_taken_for_one(seed):
    rng = np.random.default_rng(seed)
    assert len(clusters(rng.normal(8 * (rng.random(4000) < 0.05)))) == 2
    assert len(clusters(rng.standard_cauchy(4000))) == len(clusters(rng.lognormal(0, 3, 4000))) == 1


def test_equal_whole_numbers_are_separate_draws():
    assert len(clusters(np.resize([1.0, 2, 3, 201, 202, 203], 4000), whole=True)) == 2


def test_independent_parameters_are_not_confounded_by_having_few_draws():
    space, rng = Space({f"p{i}": (0, 1) for i in range(30)}), np.random.default_rng(0)
    found = read_posterior(space, np.resize(rng.random((31, 30)), (4000, 30)), rng.random((4000, 30)), 30)
    assert not {"confounded", "multimodal"} & {one.kind for one in found}


def test_few_draws_still_show_a_ridge():
    space, rng = Space({"a": (0, 1), "b": (0, 1)}), np.random.default_rng(0)
    ridge = np.resize(rng.uniform(0.1, 0.9, (30, 1)) + rng.normal(0, 0.01, (30, 2)), (4000, 2))
    assert [one.kind for one in read_posterior(space, ridge, rng.random((4000, 2)), 2)] == ["confounded"]
