import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxcal
from jaxcal.surrogates import FlaxNetwork, Grid, KernelRidge, Reduced
from tests.samplers.compiling import quick_compiling  # noqa: F401
from tests.surrogates.toys import relative_error, runs


class Mine(nn.Module):
    n_values: int
    activation: object = nn.tanh
    shape: tuple = (-1,)  # which must not make it pass for an array when it is saved

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.n_values)(self.activation(nn.Dense(16)(x))).reshape(self.shape)


@pytest.fixture(scope="module")
def emulator():
    return jaxcal.emulate(*runs(), model=Reduced(FlaxNetwork(module=Mine(24))))


def test_a_module_learns_and_loads_only_with_the_same_module(emulator, tmp_path):
    inputs, exact = runs(32, seed=1)
    assert relative_error(emulator.predict(inputs), exact) < 0.1  # as for the bundled models
    emulator.save(path := tmp_path / "mine.safetensors")
    loaded = jaxcal.load_emulator(path, module=Mine(24))
    np.testing.assert_array_equal(loaded.predict(inputs)["heat"], emulator.predict(inputs)["heat"])
    for module, message in [(None, r"module=Mine\("), (Mine(25), "do not fit"), (Mine(24, nn.elu), "other values")]:
        with pytest.raises(jaxcal.JaxcalError, match=message):
            jaxcal.load_emulator(path, module=module)


@pytest.mark.parametrize("library", ["flax.nnx", "equinox"])
def test_a_module_that_holds_its_weights_learns_saves_and_is_left_unchanged(library, tmp_path):
    def make(seed, lib=pytest.importorskip(library, exc_type=ImportError)):  # noqa: B008
        if library == "equinox":
            return lib.nn.MLP(2, 8, 16, 1, jax.nn.tanh, key=jax.random.key(seed))
        rngs = lib.Rngs(seed)
        return lib.Sequential(lib.Linear(2, 16, rngs=rngs), lib.Dropout(0.5, rngs=rngs), lib.tanh)

    module, (inputs, exact) = make(0), runs(32, seed=1)
    emulator = jaxcal.emulate(*runs(), model=FlaxNetwork(module=module, steps=600, learning_rate=0.03))
    assert relative_error(emulator.predict(inputs), exact) < 0.1
    np.testing.assert_array_equal(module(np.ones(2)), make(0)(np.ones(2)))
    emulator.save(path := tmp_path / "mine.safetensors")
    loaded = jaxcal.load_emulator(path, module=make(1))
    np.testing.assert_array_equal(loaded.predict(inputs)["heat"], emulator.predict(inputs)["heat"])


def test_emulators_of_one_model_are_pytrees_of_one_structure():
    tables = [runs(seed=seed) for seed in (0, 1)]
    both = [jaxcal.emulate(inputs | {"fixed": np.ones(60)}, outputs, model="krr") for inputs, outputs in tables]
    point, call = {"size": 8.0, "rate": 0.7}, jax.jit(lambda emulator: emulator(point)["speed"])
    for emulator in both:
        np.testing.assert_allclose(call(emulator), emulator(point)["speed"], rtol=1e-4)
    assert call._cache_size() == 1
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *both)
    np.testing.assert_allclose(jax.vmap(call)(stacked)[1], call(both[1]), rtol=1e-4)
    copy = jax.tree.map(lambda leaf: leaf, both[0])
    assert copy.names == both[0].names and copy.summary().equals(both[0].summary())
    np.testing.assert_array_equal(copy.interval(point)["heat"], both[0].interval(point)["heat"])


def test_a_traced_call_equals_a_plain_one_with_its_gaps(emulator):
    inputs, _ = runs(3, seed=1)
    plain, traced = emulator(inputs), jax.jit(emulator)(inputs)
    assert np.isnan(plain["heat"][:, 21:]).all()
    for name, values in plain.items():
        np.testing.assert_allclose(traced[name], values, atol=1e-4 * np.nanmax(values))
    with pytest.raises(jaxcal.JaxcalError, match=r"emulator\(p\)"):
        jax.jit(emulator.predict)(inputs)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential([nn.Dense(4), nn.Dropout(0.5, deterministic=False)]), "dropout"),
        (nn.Sequential([nn.Dense(4), nn.BatchNorm(use_running_average=True)]), "batch normalisation"),
        (Mine, "an instance"),
    ],
)
def test_a_module_that_cannot_be_trained_is_refused(model, message):
    with pytest.raises(jaxcal.JaxcalError, match=message):
        jaxcal.emulate(*runs(), model=model)


def test_runs_that_do_not_match_the_grid_are_refused():
    with pytest.raises(AssertionError, match="shape"):
        KernelRidge().fit(jax.random.key(0), np.zeros((10, 2)), np.zeros((10, 5)), Grid.regular(4))
