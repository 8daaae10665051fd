import json
import os
import subprocess
import sys
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from jaxcal import JaxcalError, losses

GAMMA, ALPHA = 0.7, 0.3
RNG = np.random.default_rng(0)
TSLEARN = """
import json, sys
import numpy as np
from tslearn.metrics import SoftDTW, dtw_path_from_metric
y, z = map(np.array, json.load(sys.stdin))
soft = SoftDTW(np.abs(y[:, None] - z), gamma=0.7)
value, by_y = soft.compute(), (soft.grad() * np.sign(y[:, None] - z)).sum(axis=1)
print(json.dumps([dtw_path_from_metric(y, z, metric="cityblock")[1], value, by_y.tolist()]))
"""


@cache
def paths(n, m):
    if n < 1 or m < 1:
        return [()] if n == m == 0 else []
    return [(*path, (n - 1, m - 1)) for path in paths(n - 1, m) + paths(n, m - 1) + paths(n - 1, m - 1)]


def enumerated(y, z, band):
    """DTW, soft-DTW and DILATE from the list of all paths."""
    cost = ((y[:, None] - z) ** 2).sum(axis=-1)
    allowed = [path for path in paths(len(y), len(z)) if all(abs(i - j) <= band for i, j in path)]
    if not allowed:
        return np.full(3, np.inf)
    costs = np.array([sum(cost[cell] for cell in path) for path in allowed])
    shifts = np.array([sum((i - j) ** 2 for i, j in path) for path in allowed]) / cost.size
    soft = -GAMMA * logsumexp(-costs / GAMMA)
    return np.array([costs.min(), soft, ALPHA * soft + (1 - ALPHA) * softmax(-costs / GAMMA) @ shifts])


@partial(jax.jit, static_argnames="band")
def values_and_slopes(y, z, y_mask, z_mask, band):
    options = {"y_mask": y_mask, "z_mask": z_mask, "band": band}
    soft = partial(losses.soft_dtw, gamma=GAMMA)
    functions = (losses.dtw, soft, partial(losses.dilate, gamma=GAMMA, alpha=ALPHA))
    results = [jax.value_and_grad(partial(f, **options), (0, 1))(y, z) for f in functions]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *results)


@pytest.mark.parametrize("band", [None, 1])
@given(seed=st.integers(0, 10**6))
def test_values_and_gradients_equal_path_enumeration_with_none_on_the_padding(band, seed):
    rng = np.random.default_rng(seed)
    y, z, dy, dz = (rng.normal(size=(n, 2)) for n in (6, 5, 6, 5))
    y_mask, z_mask = (rng.permutation(n) < rng.integers(1, n + 1) for n in (6, 5))

    def oracle(h):
        return enumerated((y + h * dy)[y_mask], (z + h * dz)[z_mask], 9 if band is None else band)

    padded = np.where(y_mask[:, None], y, np.inf), np.where(z_mask[:, None], z, np.nan)
    values, (by_y, by_z) = values_and_slopes(*padded, y_mask, z_mask, band)
    by_y, by_z = np.asarray(by_y), np.asarray(by_z)
    np.testing.assert_allclose(values, oracle(0), rtol=1e-5, atol=1e-5)
    assert not by_y[:, ~y_mask].any() and not by_z[:, ~z_mask].any()
    if np.isfinite(values).all():
        slopes = (by_y * dy).sum(axis=(1, 2)) + (by_z * dz).sum(axis=(1, 2))
        np.testing.assert_allclose(slopes, (oracle(1e-6) - oracle(-1e-6)) / 2e-6, rtol=1e-3, atol=1e-3)


def test_blanks_are_skipped_but_no_data_or_a_failed_simulation_is_nan():
    y, z = RNG.normal(size=(6, 2)), RNG.normal(size=(5, 2))
    masks = np.ones(6, bool), np.ones(5, bool)
    y[2, 0] = np.nan
    expected = enumerated(np.delete(y, 2, axis=0), z, 9)
    np.testing.assert_allclose(values_and_slopes(y, z, *masks, None)[0], expected, rtol=1e-5)
    for arguments in ((np.nan * y, z, *masks), (y, np.nan * z, *masks), (y, z, masks[0], ~masks[1])):
        assert np.isnan(values_and_slopes(*arguments, None)[0]).all()


def test_absolute_costs_equal_tslearn():
    y, z = RNG.normal(size=40), RNG.normal(size=33)
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling would take longer than all these tests
    series = json.dumps([y.tolist(), z.tolist()])
    output = subprocess.check_output([sys.executable, "-c", TSLEARN], input=series, env=environment, text=True)
    hard, soft, by_y = json.loads(output.splitlines()[-1])
    value, gradient = jax.jit(jax.value_and_grad(partial(losses.soft_dtw, gamma=GAMMA, cost="absolute")))(y, z)
    actual = jax.jit(lambda y, z: (losses.dtw(y, z, cost="absolute"), losses.mix(y[:33], z, alpha=0.1, band=0)))(y, z)
    errors = y[:33] - z
    assert actual == pytest.approx((hard, 0.1 * np.sqrt(np.mean(errors**2)) + 0.9 * np.abs(errors).mean()), rel=1e-5)
    assert value == pytest.approx(soft, rel=1e-5)
    np.testing.assert_allclose(gradient, by_y, atol=1e-4)


def test_constant_series_count_their_13_paths_and_a_divergence_from_itself_is_zero():
    both = jax.jit(lambda y, z, gamma: [f(y, z, gamma=gamma) for f in (losses.soft_dtw, losses.soft_dtw_divergence)])
    y = RNG.normal(size=3)
    with jax.enable_x64(True):
        assert float(both(np.ones(3), np.ones(3), 2.0)[0]) == pytest.approx(-2 * np.log(13), rel=1e-14, abs=0)
        assert float(both(y, -y, GAMMA)[0]) == pytest.approx(enumerated(y[:, None], -y[:, None], 9)[1], rel=1e-13)
        assert both(y, y, 2.0)[1] == 0 < both(y, y + 1, 2.0)[1]


def test_second_derivatives_equal_those_of_path_enumeration():
    y, z, direction = RNG.normal(size=(3, 4, 1))
    hessian = np.asarray(jax.jit(jax.hessian(partial(losses.soft_dtw, y, gamma=GAMMA)))(z)).reshape(4, 4)
    expected = np.diff([enumerated(y, z + h * direction, 9)[1] for h in (-1e-4, 0, 1e-4)], 2) / 1e-8
    np.testing.assert_allclose((direction.T @ hessian @ direction)[0], expected, rtol=1e-3)


def test_a_band_allows_a_shift_of_exactly_its_size():
    pulses = np.eye(20)
    costs = jax.jit(jax.vmap(partial(losses.dtw, band=4), (None, 0)))(pulses[9], pulses)
    np.testing.assert_array_equal(np.asarray(costs) == 0, abs(np.arange(20) - 9) <= 4)


def test_a_nested_padded_batch_of_several_chunks_equals_the_recursion_pair_by_pair():
    y, z = RNG.normal(size=(7, 30)), RNG.normal(size=(43, 31))
    lengths = RNG.integers(1, 32, 43)
    row = jax.vmap(lambda y, z, n: losses.dtw(y, z, z_mask=jnp.arange(31) < n), (None, 0, 0))
    table = np.full((31, 32, 7, 43), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(30, 31):
        table[i + 1, j + 1] = (y[:, i, None] - z[:, j]) ** 2 + np.min(
            [table[i, j], table[i + 1, j], table[i, j + 1]], 0
        )
    actual = jax.jit(jax.vmap(row, (0, None, None)))(y, z, lengths)
    np.testing.assert_allclose(actual, table[30, lengths, :, np.arange(43)].T, rtol=1e-5)


def test_a_banded_gradient_needs_memory_in_proportion_to_length_times_band():
    batch = jax.ShapeDtypeStruct((64, 10_000), "float32")
    total = jax.grad(lambda y, z: jax.vmap(partial(losses.soft_dtw, band=50))(y, z).sum())
    assert jax.jit(total).lower(batch, batch).compile().memory_analysis().temp_size_in_bytes < 64 * 10_000 * 50 * 4


def test_every_loss_and_gradient_lowers_for_accelerators():
    def everything(y, z):
        return [jax.vmap(jax.value_and_grad(loss))(y, z) for loss in losses.LOSSES.values()]

    batch = jax.ShapeDtypeStruct((2, 9), "float32")
    module = jax.export.export(jax.jit(everything), platforms=("cuda", "tpu"))(batch, batch).mlir_module()
    assert "callback" not in module and "dot_general" not in module


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"band": 1}, "smallest band is 3"),
        ({"band": -1}, "whole number"),
        ({"band": 4.5}, "whole number"),
        ({"gamma": 0}, "positive"),
        ({"alpha": 2}, "from 0 to 1"),
        ({"cost": "square"}, "Did you mean 'squared'"),
        ({"z": np.zeros(0)}, "at least one sample"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(JaxcalError, match=message):
        losses.dilate(**{"y": np.zeros(15), "z": np.zeros(12)} | options)
