from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from jaxcal import JaxcalError, losses

Y, Z = np.random.default_rng(0).gamma(2, size=(2, 30, 4)).astype("float32")
PAIRED = {name: losses.LOSSES[name] for name in ("rmse", "mae", "s_rmse", "s_rmse_own", "deriv")}
ALL = PAIRED | {"stat": losses.stat, "corr": losses.corr, "norm": partial(losses.s_rmse, reduction="norm")}


@jax.jit
def evaluate(y, z):
    return {name: jax.value_and_grad(loss, 1)(y, z) for name, loss in ALL.items()}


def values(y, z):
    return {name: float(value) for name, (value, _) in evaluate(y, z).items()}


def test_each_equals_its_oracle():
    def moments(x):
        return np.array([x.mean(0), x.var(0), stats.skew(x), stats.kurtosis(x)])

    scaled = root_mean_squared_error(Y, Z, multioutput="raw_values") / Y.std(0)
    assert values(Y, Z) == pytest.approx(
        {
            "rmse": root_mean_squared_error(Y.ravel(), Z.ravel()),
            "mae": mean_absolute_error(Y, Z),
            "s_rmse": np.linalg.norm(scaled) / 2,
            "norm": np.linalg.norm(scaled),
            "s_rmse_own": np.sqrt(np.mean(2 * (1 - stats.pearsonr(Y, Z).statistic))),
            "deriv": np.sqrt(np.mean((Y - Z) ** 2)) + np.sqrt(np.mean(np.diff(Y - Z, axis=0) ** 2)),
            "stat": np.linalg.norm(moments(Y) - moments(Z)),
            "corr": np.mean([np.correlate(y, z, "full") for y, z in zip(Y.T, Z.T, strict=True)]),
        },
        rel=1e-5,
    )


@given(st.floats(-9, 9), st.floats(0.1, 9))
def test_deriv_sees_an_offset_once_and_own_scaling_sees_no_offset_or_gain(offset, gain):
    assert values(Y, Y + offset)["deriv"] == pytest.approx(abs(offset), abs=1e-5)
    assert values(Y, gain * Y + offset)["s_rmse_own"] < 1e-4


def test_blanks_equal_removed_samples_and_get_no_gradient():
    kept = np.arange(30) % 5 != 2
    blank = evaluate(np.where(kept[:, None], Y, np.nan), Z)
    short = jax.jit(
        lambda y, z: {name: loss(y, z if name in PAIRED else Z) for name, loss in ALL.items() if name != "norm"}
    )(Y[kept], Z[kept])
    for name, expected in short.items():
        assert blank[name][0] == pytest.approx(float(expected), rel=1e-5)
        assert np.isfinite(blank[name][1]).all()
        assert name not in PAIRED or not blank[name][1][~kept].any()


def test_channels_of_unequal_lengths_are_masked():
    mask = np.arange(30)[:, None] < np.array([30, 20, 10, 5])
    squares = [np.mean((y[m] - z[m]) ** 2) / y[m].var() for y, z, m in zip(Y.T, Z.T, mask.T, strict=True)]
    actual = jax.jit(ALL["norm"])(Y, np.where(mask, Z, np.nan), mask=mask)
    assert actual == pytest.approx(np.sqrt(np.sum(squares)), rel=1e-5)


def test_no_data_or_a_failed_simulation_is_nan_never_zero():
    failed = Z.copy()
    failed[3, 1] = np.nan
    assert np.isnan([*values(np.nan * Y, Z).values(), *values(Y, failed).values()]).all()


def test_constant_channels_and_perfect_fits_have_finite_gradients():
    constant = np.full_like(Y, 0.1)
    for y, z in ((constant, Z), (0 * Y, Z), (Y, constant), (Y, Y)):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(evaluate(y, z)))
    assert values(constant, 1.5 * constant)["s_rmse"] == pytest.approx(0.5)


def test_integers_are_promoted():
    assert jax.jit(losses.mae)(np.array([0, 1], "uint8"), np.array([1, 1], "uint8")) == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.rmse(Y, Z[1:]), "30 and 29 samples"),
        (lambda: losses.rmse(Y, Z[:, 0]), "same channels"),
        (lambda: losses.rmse(Y[None], Z[None]), "vmap"),
        (lambda: losses.rmse(Y, Z, mask=np.ones(4)), "mask of shape"),
        (lambda: losses.rmse(Y, 1j * Z), "real numbers"),
        (lambda: losses.s_rmse(Y, Z, scale="referense"), "Did you mean 'reference'"),
        (lambda: losses.by_name("dwt"), "Did you mean 'dtw'"),
        (lambda: losses.by_name("corr"), "not a fit"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(JaxcalError, match=message):
        call()


def test_names_are_found_as_people_write_them():
    assert losses.by_name("s-RMSE") is losses.s_rmse
