import jax.numpy as jnp
import pytest

from jaxcal.numerics.precision import float64
from jaxcal.numerics.threads import side_by_side


def test_results_keep_their_order_and_the_callers_precision():
    def tiny_step(k):
        return (jnp.asarray(1.0) + k * 2.0**-40) - 1

    with float64():
        assert [float(step) for step in side_by_side(tiny_step, range(9))] == [k * 2.0**-40 for k in range(9)]
    assert not any(side_by_side(tiny_step, range(9)))


def test_an_error_in_one_item_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda k: 1 / k, [2, 1, 0])
