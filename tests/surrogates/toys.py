"""Small simulators for the emulator tests, as ``emulate`` takes their runs."""

import numpy as np

TIME = np.linspace(0, 3, 30)


def draw(n, seed):
    rng = np.random.default_rng(seed)
    return {"size": rng.uniform(5, 20, n), "rate": rng.uniform(0.3, 1.5, n)}


def decay(inputs):
    """Two channels of different lengths and sizes."""
    size, rate = (np.asarray(inputs[name])[..., None] for name in ("size", "rate"))
    return {"time": TIME, "speed": size * np.exp(-rate * TIME), "heat": 1e-3 * np.sin(rate * TIME[:21]) * size}


def edge(inputs):
    """A step that slides with the rate, beside a smooth channel."""
    size, rate = (np.asarray(inputs[name])[..., None] for name in ("size", "rate"))
    return {**decay(inputs), "speed": size * np.tanh(15 * (TIME - 1.5 * rate))}


def runs(n=60, seed=0, simulator=decay):
    inputs = draw(n, seed)
    return inputs, simulator(inputs)


def relative_error(predicted, exact):
    """RMSE over the sd between runs, so that the mean curve scores 1."""
    return max(np.sqrt(np.mean((predicted[c] - exact[c]) ** 2) / exact[c].var(axis=0).mean()) for c in predicted)
