import diffrax
import jax
import numpy as np
import pytest

import jaxcal
from jaxcal.numerics.precision import float64
from jaxcal.problem.tracing import call_traced
from tests.samplers.compiling import quick_compiling  # noqa: F401


def decay(p):
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
    ends = diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, 1.0, p["rate"], max_steps=4).ys
    assert ends.dtype == np.float32
    return {"time": np.ones(1), "y": ends}


def test_a_float32_diffrax_simulator_has_a_gradient_inside_a_float64_sampler():
    def end(rate):
        return call_traced(jaxcal.Simulator(decay, jax=True), {"rate": rate}, {}, x64=False)["y"][0].astype(float)

    with float64():
        slopes = jax.jit(jax.vmap(jax.grad(end)))(np.array([0.8, 2.0]))
    assert slopes.dtype == np.float64 and np.asarray(slopes) == pytest.approx([-(0.8**3), -(0.5**3)], rel=1e-5)
