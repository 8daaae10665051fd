from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcal
from jaxcal import surrogates as s
from tests.samplers.compiling import quick_compiling  # noqa: F401
from tests.surrogates.toys import edge, relative_error, runs

pytestmark = pytest.mark.filterwarnings("error:Explicitly requested dtype")

BRIEF = {
    "time-shift": s.TimeShift(steps=300),
    "mlp": s.Reduced(s.MLP(steps=200)),
    "cnn": s.CNN(steps=400, learning_rate=0.02, filters=(16, 8), depth=1),
    "lstm": s.LSTM(steps=200, n_first=4),
}
PIECEWISE = [name for name in s.MODELS if name == "knn" or "forest" in name]


def brief(name):
    if name == "auto":
        auto = s.named(name)
        return replace(auto, experts=tuple(replace(e, model=BRIEF.get(e.name, e.model)) for e in auto.experts))
    return BRIEF.get(name, name)


@pytest.mark.parametrize("name", s.MODELS)
def test_a_model_learns_knows_its_error_traces_and_saves(name, tmp_path):
    emulator = jaxcal.emulate(*runs(), model=brief(name))
    inputs, exact = runs(32, seed=1)
    predicted = emulator.predict(inputs)
    assert {channel: values.shape for channel, values in predicted.items()} == {"speed": (32, 30), "heat": (32, 21)}
    assert relative_error(predicted, exact) < (0.4 if name in PIECEWISE else 0.1)
    for channel, values in predicted.items():
        floor = 1e-4 * emulator.spread[channel]
        claimed, actual = np.mean(emulator.error[channel] ** 2) ** 0.5, np.mean((values - exact[channel]) ** 2) ** 0.5
        assert 1 / 4 < (claimed + floor) / (actual + floor) < 8

    emulator.save(tmp_path / "emulator.safetensors")
    loaded = jaxcal.load_emulator(tmp_path / "emulator.safetensors")
    np.testing.assert_array_equal(loaded.predict(inputs)["heat"], predicted["heat"])

    thetas = jnp.column_stack([inputs[parameter] for parameter in emulator.names])
    batched = jax.jit(lambda function, thetas: jax.vmap(function)(thetas))
    np.testing.assert_allclose(batched(emulator.function, thetas)["speed"], predicted["speed"], atol=2e-3)
    text = batched.trace(emulator.function, thetas).lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "callback" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)

    size, rate = thetas[0]
    gradient = jax.jit(jax.grad(lambda rate: emulator({"size": size, "rate": rate})["speed"][10]))
    if name in PIECEWISE:
        with pytest.raises(jaxcal.JaxcalError, match="flat in steps"):
            gradient(rate)
    else:
        nudged = emulator.predict({"size": np.full(2, size), "rate": float(rate) + np.array([-0.01, 0.01])})["speed"]
        assert gradient(rate) == pytest.approx((nudged[1, 10] - nudged[0, 10]) / 0.02, rel=0.02)


def test_auto_gives_a_sliding_edge_to_the_network_and_a_smooth_channel_to_the_process():
    emulator = jaxcal.emulate(*runs(simulator=edge), model=brief("auto"))
    shares = emulator.params["shares"]
    np.testing.assert_allclose(sum(shares.values()), 1)
    assert shares["time-shift"][:30].mean() > 0.3 and shares["gp"][31:].mean() > 0.9
    inputs, exact = runs(32, seed=1, simulator=edge)
    predicted = emulator.predict(inputs)
    alone = jaxcal.emulate(*runs(simulator=edge), model="gp").predict(inputs)
    assert relative_error(predicted, exact) < 0.7 * relative_error(alone, exact)
    assert np.abs(predicted["heat"] - exact["heat"]).mean() < 1e-4 * exact["heat"].std()


def test_sampled_times_give_the_mean_square_over_all_times():
    outputs = runs(8, simulator=edge)[1]["speed"]
    model, x = s.TimeShift(n_shapes=2), np.zeros((8, 2), np.float32)
    params, targets = jax.device_put(model.prepare(jax.random.key(0), x, outputs, s.Grid.regular(30)))
    # An untrained network predicts zero, so its errors are the outputs.
    errors = jax.jit(model.residuals)(params, x, targets, jnp.arange(8).repeat(500), jnp.tile(jnp.arange(500) / 500, 8))
    np.testing.assert_allclose((errors**2).reshape(8, -1).mean(axis=1), (outputs**2).mean(axis=1), rtol=2e-3)


def test_auto_trains_no_network_once_a_cheap_expert_is_near_exact():
    assert set(jaxcal.emulate(*runs()).expert_errors) <= {"pce", "gp"}


def test_auto_does_not_mistake_a_faint_response_for_an_exact_fit():
    inputs, outputs = runs(29, simulator=edge)
    emulator = jaxcal.emulate(inputs, {**outputs, "speed": outputs["speed"] + 1e6 * outputs["time"]})
    assert "gp" in emulator.expert_errors


def test_a_network_goes_back_to_earlier_weights_rather_than_learn_noise():
    inputs, outputs = runs()
    rng = np.random.default_rng(0)
    noisy = {**outputs, "speed": outputs["speed"] + 3 * rng.standard_normal((60, 1))}
    emulator = jaxcal.emulate(inputs, noisy, model=s.TimeShift(steps=1000))
    assert np.std(emulator.predict(inputs)["speed"] - outputs["speed"]) < 2  # interpolating the noise gives 3
