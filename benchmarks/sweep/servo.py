"""A servo's answer to a step. It takes well under a millisecond, so a study's time is jaxcal's own."""

import numpy as np

BOUNDS = {
    "gain": (0.5, 2.0),
    "frequency": (2.0, 6.0),
    "damping": (0.1, 0.7),
    "delay": (0.2, 1.0),
    "heating": (5.0, 30.0),
    "cooling": (1.0, 6.0),
}
TRUTH = {"gain": 1.3, "frequency": 3.4, "damping": 0.27, "delay": 0.45, "heating": 14.0, "cooling": 2.6}
NOISE = {"angle": 0.02, "rate": 0.05, "temperature": 0.2}


def respond(p, time, xp=np):
    elapsed = xp.maximum(time - p["delay"], 0.0)
    share = xp.sqrt(1 - p["damping"] ** 2)
    decay, phase = xp.exp(-p["damping"] * p["frequency"] * elapsed), p["frequency"] * share * elapsed
    return {
        "time": time,
        "angle": p["gain"] * (1 - decay * (xp.cos(phase) + p["damping"] / share * xp.sin(phase))),
        "rate": p["gain"] * p["frequency"] / share * decay * xp.sin(phase),
        "temperature": 20 + p["heating"] * p["gain"] * (1 - xp.exp(-elapsed / p["cooling"])),
    }


def simulator(n_samples, xp=np):
    time = np.linspace(0, 5, n_samples)
    return lambda p: respond(p, time, xp)


def record(n_samples, p=TRUTH, seed=0):
    clean, rng = simulator(n_samples)(p), np.random.default_rng(seed)
    return {"time": clean["time"]} | {name: rng.normal(clean[name], sd) for name, sd in NOISE.items()}


def design(n_runs, n_samples):
    """Random runs, as the inputs and outputs that `emulate` takes."""
    rng = np.random.default_rng(1)
    inputs = {name: rng.uniform(*ends, n_runs) for name, ends in BOUNDS.items()}
    return inputs, simulator(n_samples)({name: values[:, None] for name, values in inputs.items()})


def records(n_curves, n_samples, seed):
    """Tests of servos that differ by a few percent."""
    rng = np.random.default_rng(seed)
    servos = [{name: value * rng.normal(1, 0.05) for name, value in TRUTH.items()} for _ in range(n_curves)]
    return [record(n_samples, p, rng) for p in servos]
