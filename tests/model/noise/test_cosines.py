import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcal.model.noise.cosines import cosines


@given(n=st.integers(1, 30_000))
def test_any_length_keeps_inner_products(n):
    series = np.random.default_rng(n).standard_normal((3, n))
    np.testing.assert_allclose(cosines(series) @ cosines(series).T, series @ series.T, atol=1e-8)


@pytest.mark.parametrize("share", [0.003, 0.1, 0.8])
def test_a_wave_of_prime_length_lands_at_its_frequency(share):
    n = 10_007
    powers = cosines(np.cos(np.pi * share * np.arange(n))) ** 2
    assert powers[np.abs(np.arange(n) / n - share) < 0.002].sum() > 0.98 * powers.sum()


def test_traced_arrays_get_the_same_coefficients():
    series = np.random.default_rng(0).standard_normal(4099)
    np.testing.assert_allclose(cosines(jnp.asarray(series)), cosines(series), atol=1e-4)
