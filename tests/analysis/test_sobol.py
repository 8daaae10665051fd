import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from SALib.analyze import sobol as salib

from jaxcal.analysis import saltelli_design, sobol_indices
from jaxcal.analysis.sobol import widen
from jaxcal.errors import JaxcalError
from tests.analysis.ishigami import FIRST, SECOND_13, TOTAL, ishigami

DESIGN = saltelli_design(jax.random.key(0), 4096, 3)
TIME = np.linspace(0, np.pi, 9)


def test_ishigami_has_its_published_indices():
    found = sobol_indices(ishigami(DESIGN)).overall.value
    np.testing.assert_allclose(found.first, FIRST, atol=0.005)
    np.testing.assert_allclose(found.total, TOTAL, atol=0.005)
    np.testing.assert_allclose(found.second, [[0, 0, SECOND_13], [0, 0, 0], [SECOND_13, 0, 0]], atol=0.01)


def test_salib_agrees_on_the_same_runs():
    outputs = ishigami(DESIGN**2)
    peer = salib.analyze({"num_vars": 3, "names": list("abc")}, outputs[:, [0, *range(2, 8), 1]].ravel(), seed=1)
    found = sobol_indices(outputs).overall.value
    np.testing.assert_allclose(found.first, peer["S1"], atol=0.01)
    np.testing.assert_allclose(found.total, peer["ST"], atol=0.01)
    assert found.second[0, 2] == pytest.approx(peer["S2"][0, 2], abs=0.015)


def test_intervals_cover_the_truth_on_independent_rows():
    rng, swapped, covered = np.random.default_rng(0), np.eye(3, dtype=bool), []
    for a, b in rng.random((60, 2, 4096, 1, 3)):
        design = np.concatenate([a, b, np.where(swapped, b, a), np.where(swapped, a, b)], axis=1)
        _, low, high = sobol_indices(ishigami(design)).overall
        covered.append((low.total <= np.array(TOTAL)) & (np.array(TOTAL) <= high.total))
    assert 0.88 <= np.mean(covered) < 1


@given(st.sampled_from([0, 1e5]), st.sampled_from([1e-2, 1, 1e30]), st.sampled_from([1e-30, 1]))
def test_a_rotating_sum_gives_sine_squared_at_any_offset_and_scale(offset, scale, unit):
    found = sobol_indices(unit * (offset + scale * (DESIGN[..., :1] * np.sin(TIME) + DESIGN[..., 1:2] * np.cos(TIME))))
    np.testing.assert_allclose(found.over_time.value.first[0], np.sin(TIME) ** 2, atol=0.003)
    assert found.overall.value.first[0] == pytest.approx(np.mean(np.sin(TIME) ** 2), abs=0.003)
    assert found.overall.high.total[2] == 0


def test_rounding_noise_is_flagged_and_not_ranked():
    a, b = DESIGN[..., :1], DESIGN[..., 1:2]
    found = sobol_indices(np.where(TIME < 1, (a + 0.1 * b + 3) - a - 0.1 * b, b))
    np.testing.assert_array_equal(found.flat, TIME < 1)
    np.testing.assert_array_equal(np.isnan(found.over_time.value.total[0]), TIME < 1)
    np.testing.assert_allclose(found.overall.value.first, [0, 1, 0], atol=1e-5)
    assert np.isnan(sobol_indices(np.zeros((4096, 8))).overall.value.first).all()


def test_failed_runs_are_counted_and_shift_no_pair():
    outputs = ishigami(DESIGN)
    outputs[0, 0], outputs[700, 3], outputs[700, 5] = np.nan, np.inf, np.nan
    found = sobol_indices(outputs)
    assert (found.n_failed, found.n_rows) == (3, 4094)
    np.testing.assert_allclose(found.overall.value.total, TOTAL, atol=0.006)


def test_indices_have_a_gradient_under_jit():
    def share(weight):
        return sobol_indices(weight * DESIGN[:256, :, 0] + DESIGN[:256, :, 1]).overall.value.first[0]

    assert jax.jit(jax.grad(share))(1.0) == pytest.approx(0.5, abs=0.03)  # of w^2 / (1 + w^2)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_widened_intervals_cover_the_indices_of_the_true_model(extra_a, extra_c):
    truth = ishigami(DESIGN)
    emulated = truth + extra_a * DESIGN[..., 0] + extra_c * DESIGN[..., 2] * DESIGN[..., 1]
    _, low, high = widen(sobol_indices(emulated).overall, (emulated - truth).std() / truth.std())
    assert np.all((low.first <= np.array(FIRST) + 1e-4) & (np.array(FIRST) - 1e-4 <= high.first))


def test_a_wrong_shape_is_refused():
    with pytest.raises(JaxcalError, match="Saltelli design"):
        sobol_indices(np.zeros((100, 7)))


def test_a_level_in_percent_is_refused():
    with pytest.raises(JaxcalError, match="between 0 and 1"):
        sobol_indices(np.zeros((32, 4)), level=95)
