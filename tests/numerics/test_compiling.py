import jax
import jax.numpy as jnp
import numpy as np

from jaxcal.numerics import compiling


def cube(x):
    return x**3


def test_a_quickly_compiled_function_works_alone_and_inside_transformations():
    quick = compiling.quick_jit(cube)
    assert quick(2.0) == 8
    assert jax.jit(lambda x: x + quick(2.0))(1.0) == 9  # no argument shows that a jit is around it
    assert jax.grad(quick)(2.0) == 12
    np.testing.assert_array_equal(jax.vmap(quick)(jnp.arange(3.0)), [0, 1, 8])


def test_a_compiler_that_lacks_the_options_gets_none(monkeypatch):
    unknown = {"xla_option_that_was_removed": False}
    monkeypatch.setattr(compiling, "_OPTIONS", unknown)
    monkeypatch.setattr(compiling, "_probe", jax.jit(lambda: None, compiler_options=unknown))
    assert compiling.quick_jit(cube)(2.0) == 8
