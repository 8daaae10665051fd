"""Situations that users bring, each a family with a fresh truth and fresh noise for every seed.

The model is exact and the likelihood known, so a posterior is judged without reference draws:
its draws must fit the data as well as the truth does, and the truth must lie among them.
The calibration is told only the simulator, the bounds, the log and the budget.

    python -m benchmarks.problems.field [FAMILY...] [--seeds 0 1 2]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks.problems import Series

Values = dict[str, float]
Bounds = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Case:
    simulate: Callable[[Values], Series]
    bounds: Bounds
    measured: Series
    truth: Values
    log_likelihood: Callable[[Values], float]
    budget: int = 300
    twins: list[Values] = field(default_factory=list)  # other points that fit exactly as well


def channels(series: Series) -> list[str]:
    return [name for name in series if name != "time"]


def noisy(simulate, bounds: Bounds, seed: int, share: float, budget: int = 300, spoil=None, sd=None) -> Case:
    """White noise of `share` times each channel's spread, or of `sd(clean)`. `spoil` then damages the log."""
    rng = np.random.default_rng(seed)
    truth = {name: low + rng.uniform(0.05, 0.95) * (high - low) for name, (low, high) in bounds.items()}
    clean = simulate(truth)
    sds = {c: sd(clean[c]) if sd else share * clean[c].std() for c in channels(clean)}
    log = {"time": clean["time"]} | {c: rng.normal(clean[c], sds[c]) for c in sds}

    def log_likelihood(p: Values) -> float:
        output = simulate(p)
        return -0.5 * sum(np.sum(((output[c] - log[c]) / sds[c]) ** 2) for c in sds)

    measured = log | ({c: spoil(rng, log[c]) for c in sds} if spoil else {})
    return Case(simulate, bounds, measured, truth, log_likelihood, budget)


# Many local optima.


def ringing(seed: int) -> Case:
    """A driveline rings in two modes after a torque step. Each frequency's range spans many periods."""
    t = np.linspace(0, 3, 600)

    def simulate(p):
        modes = [p[f"size{i}"] * np.exp(-p[f"decay{i}"] * t) * np.sin(2 * np.pi * p[f"hertz{i}"] * t) for i in (1, 2)]
        return {"time": t, "accel": sum(modes)}

    bounds = {
        "size1": (0.5, 2),
        "decay1": (0.3, 1.5),
        "hertz1": (2, 8),
        "size2": (0.3, 1),
        "decay2": (0.5, 2),
        "hertz2": (9, 20),
    }
    return noisy(simulate, bounds, seed, 0.1)


def dead_time(seed: int) -> Case:
    """A process under a nearly periodic input, with a dead time that may be several periods long."""
    t = np.arange(1024) * 0.25
    drive = np.fft.rfft(np.sign(np.sin(2 * np.pi * t / 8 + 1.5 * np.sin(2 * np.pi * t / 256))))
    s = 2j * np.pi * np.fft.rfftfreq(t.size, 0.25)

    def simulate(p):
        response = p["gain"] * np.exp(-p["delay"] * s) / (1 + p["lag"] * s) / (1 + p["sensor_lag"] * s)
        return {"time": t, "level": np.fft.irfft(drive * response)}

    return noisy(simulate, {"gain": (0.5, 3), "delay": (0, 40), "lag": (1, 5), "sensor_lag": (0.1, 0.9)}, seed, 0.1)


def thermostat(seed: int) -> Case:
    """A room under on-off control. Every parameter shifts all later switching times."""
    t = np.arange(0, 24, 0.05)

    def simulate(p):
        room, radiator, on, rows = 20.0, 0.0, False, []
        for hour in t.tolist():
            rows.append(room)
            for _ in range(5):
                on = room < 20 - p["band"] or (on and room < 20 + p["band"])
                radiator += 0.01 * (p["power"] * on - radiator) / p["lag"]
                room += 0.01 * (radiator - p["loss"] * (room - 5 - 4 * np.sin(hour * np.pi / 12)))
        return {"time": t, "room": np.array(rows)}

    return noisy(simulate, {"power": (3, 6), "loss": (0.06, 0.14), "lag": (0.15, 0.5), "band": (0.4, 1)}, seed, 0.15)


# Several answers that are equally right.


def flip_flop(seed: int) -> Case:
    """A drug taken by mouth: absorption and elimination can trade places."""
    t = np.geomspace(0.1, 48, 30)

    def simulate(p):
        absorb, clear, volume = np.exp([p["log_absorb"], p["log_clear"], p["log_volume"]])
        return {
            "time": t,
            "level": 100 * absorb / volume * (np.exp(-clear * t) - np.exp(-absorb * t)) / (absorb - clear + 1e-12),
        }

    case = noisy(simulate, {"log_absorb": (-0.5, 1), "log_clear": (-3, -1.5), "log_volume": (2, 4)}, seed, 0.04)
    a, c, v = case.truth.values()
    twin = {"log_absorb": c, "log_clear": a, "log_volume": v + c - a}
    wide = {"log_absorb": (-3.5, 1.5), "log_clear": (-3.3, 1.7), "log_volume": (-3, 5)}
    return Case(simulate, wide, case.measured, case.truth, case.log_likelihood, twins=[twin])


# Many parameters.


def bridge(seed: int, segments: int, budget: int) -> Case:
    """A lorry crosses a beam that is clamped at one end. Each segment has its own stiffness."""
    x, load = (np.arange(segments) + 0.5) / segments, np.linspace(0.01, 0.99, 120)
    sensors = np.linspace(0.1, 0.9, 7)

    def moment(at):
        return np.minimum(x, at[:, None]) * (1 - np.maximum(x, at[:, None]))

    def simulate(p):
        soft = np.exp(-np.fromiter(map(p.get, bounds), float)) / segments
        clamp = moment(load) @ (soft * (1 - x)) / (soft @ (1 - x) ** 2)
        sag = (moment(load) - clamp[:, None] * (1 - x)) * soft @ moment(sensors).T
        return {"time": load, **{f"sag{i}": 1e3 * column for i, column in enumerate(sag.T)}}

    bounds = {f"log_stiffness{i}": (-0.7, 0.7) for i in range(segments)}
    return noisy(simulate, bounds, seed, 0.01, budget)


def cascade(seed: int) -> Case:
    """Four enzymes in a chain, two of them observed. Sixteen rates, each known to a factor of twenty."""
    t = np.arange(60) * 0.5

    def simulate(p):
        up, down, half_up, half_down = np.exp(np.fromiter(map(p.get, bounds), float)).reshape(4, 4)
        active, rows = np.zeros(4), []
        for now in t:
            rows.append(active)
            for _ in range(5):
                gain = np.r_[float(now < 12), active[:3]] * up / (half_up + 1 - active)
                active = (active + 0.1 * gain) / (1 + 0.1 * (gain + down / (half_down + active)))
        return {"time": t, "second": np.array(rows)[:, 1], "last": np.array(rows)[:, 3]}

    ranges = {"up": (-1, 2), "down": (-2.5, 0.5), "half_up": (-1.5, 1.5), "half_down": (-1.5, 1.5)}
    bounds = {f"log_{name}{i}": ends for name, ends in ranges.items() for i in range(4)}
    return noisy(simulate, bounds, seed, 0.05, 400)


# Sharp responses.


def runaway(seed: int) -> Case:
    """A heated cell that may or may not ignite during the test."""
    t = np.arange(300) * 0.1

    def simulate(p):
        heat, fuel, rows = 0.0, 1.0, []
        for _ in t:
            rows.append(heat)
            for _ in range(4):
                burnt = fuel * -np.expm1(-0.025 * np.exp(p["log_rate"] + heat / (1 + p["saturation"] * heat)))
                heat, fuel = heat + p["energy"] * burnt + 0.025 * (p["heater"] - p["cooling"] * heat), fuel - burnt
        return {"time": t, "heat": np.array(rows)}

    bounds = {
        "log_rate": (-6, -4),
        "saturation": (0.02, 0.08),
        "energy": (10, 25),
        "heater": (0.3, 0.8),
        "cooling": (0.2, 0.5),
    }
    return noisy(simulate, bounds, seed, 0.0, sd=lambda clean: 0.1)


# Logs as sensors give them.

STEP_BOUNDS = {"gain": (1, 3), "damping": (0.2, 0.9), "frequency": (2, 5), "onset": (0.3, 1), "drift": (-0.1, 0.1)}


def step_response(p: Values) -> Series:
    t = np.linspace(0, 6, 600)
    since, damped = np.maximum(t - p["onset"], 0), p["frequency"] * np.sqrt(1 - p["damping"] ** 2)
    decay = p["damping"] * p["frequency"]
    ring = np.exp(-decay * since) * (np.cos(damped * since) + decay / damped * np.sin(damped * since))
    return {"time": t, "angle": p["gain"] * (1 - ring) + p["drift"] * t}


def dropouts(seed: int) -> Case:
    """The sensor reads zero in one sample of fifty."""
    return noisy(step_response, STEP_BOUNDS, seed, 0.02, 200, lambda rng, y: np.where(rng.random(y.size) < 0.02, 0, y))


def error_codes(seed: int) -> Case:
    """The bus sends its "not available" value, 655.35, three times."""

    def spoil(rng, y):
        return np.where(np.isin(np.arange(y.size), rng.choice(y.size, 3)), 655.35, y)

    return noisy(step_response, STEP_BOUNDS, seed, 0.02, 200, spoil)


def decades(seed: int) -> Case:
    """A tracer falls through four decades, and the noise is 5% of the reading."""
    t = np.linspace(0, 40, 120)

    def simulate(p):
        return {"time": t, "tracer": sum(np.exp(p[f"log_size{i}"] - p[f"rate{i}"] * t) for i in (1, 2, 3))}

    bounds = {
        "log_size1": (6, 8),
        "rate1": (1, 2),
        "log_size2": (3, 5),
        "rate2": (0.25, 0.5),
        "log_size3": (-1, 1),
        "rate3": (0.02, 0.08),
    }
    return noisy(simulate, bounds, seed, 0.0, 200, sd=lambda clean: 0.05 * clean)


FAMILIES: dict[str, Callable[[int], Case]] = {
    "ringing": ringing,
    "dead-time": dead_time,
    "thermostat": thermostat,
    "flip-flop": flip_flop,
    "bridge-40": lambda seed: bridge(seed, 40, 300),
    "bridge-150": lambda seed: bridge(seed, 150, 500),
    "cascade": cascade,
    "runaway": runaway,
    "dropouts": dropouts,
    "error-codes": error_codes,
    "decades": decades,
}


def judge(case: Case, draws: np.ndarray) -> dict:
    """`misfit`: the truth's log-likelihood less the draws' median. `miss`: the truth's worst z-score.

    For exact draws, `misfit` is about 0 with a spread of at most √(p/2), and `miss` is under 4.5.
    With twins, each must have a fifth of the draws or more, and `miss` is the worst over them.
    """
    chosen = draws[np.linspace(0, len(draws) - 1, 100).astype(int)]
    fits = [case.log_likelihood(dict(zip(case.bounds, row, strict=True))) for row in chosen]
    misfit = case.log_likelihood(case.truth) - np.median(np.nan_to_num(fits, nan=-np.inf))
    answers = np.array([[answer[name] for name in case.bounds] for answer in (case.truth, *case.twins)])
    nearest = np.linalg.norm(draws[:, None] - answers, axis=-1).argmin(1)
    groups = [draws[nearest == i] for i in range(len(answers))]
    miss = np.inf
    if min(map(len, groups)) >= 0.2 * len(draws):
        miss = max(np.max(np.abs(a - g.mean(0)) / (g.std(0) + 1e-300)) for a, g in zip(answers, groups, strict=True))
    verdict = "wrong" if miss > 4.5 else "loose" if misfit > 5 + 3 * np.sqrt(len(case.bounds) / 2) else "right"
    return {"verdict": verdict, "misfit": round(float(misfit), 1), "miss": round(float(miss), 1)}


def attempt(case: Case, seed: int) -> dict:
    """The default calibration's score. A wrong posterior that claims to have settled is false certainty."""
    import jaxcal

    result = jaxcal.calibrate(case.simulate, case.bounds, case.measured, budget=case.budget, seed=seed, progress=False)
    score = judge(case, result.draws[list(case.bounds)].to_numpy())
    return score | {"runs": len(result.runs), "settled": bool(result.converged)}


def tally(scores: list[dict]) -> str:
    right = sum(score["verdict"] == "right" for score in scores)
    false = sum(score["verdict"] == "wrong" and score["settled"] for score in scores)
    sure = sum(score["verdict"] == "right" and score["settled"] for score in scores)
    return f"{right} of {len(scores)} right, {sure} of them settled; {false} wrong and settled"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options, scores = parser.parse_args(), []
    for name in options.families:
        for seed in options.seeds:
            scores.append(attempt(FAMILIES[name](seed), seed))
            print(name, seed, scores[-1], flush=True)
    print(tally(scores))
