"""Calibration problems for comparing least-squares searches, from 1 to 30 parameters.

A model maps a vector of parameters and times in [0, 1] to a series. The search's defaults were chosen on
``DEVELOPMENT``; nothing was changed to suit ``HELD_OUT``.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.signal import lfilter

import jaxcal

TIME = np.linspace(0, 1, 200)
STEP = TIME[1]
PULSES = np.sign(np.sin(9 * TIME) + np.sin(31 * TIME**2) + 0.3)


class Case(NamedTuple):
    """A model, its box, and how its data are made."""

    model: Callable[[np.ndarray], np.ndarray]
    bounds: list[tuple[float, float]]
    noise: float = 0.03  # of the measurement, as a share of the series' spread
    jitter: float = 0.0  # of the simulator, likewise
    outside: int = 0  # how many true values lie beyond a bound


class Fit(NamedTuple):
    """A least-squares problem, and a point near its optimum."""

    model: Callable[[np.ndarray], np.ndarray]
    bounds: np.ndarray
    measured: np.ndarray
    truth: np.ndarray
    jitter: float = 0.0

    def fitted(self, watch: Callable[[np.ndarray], np.ndarray] | None = None, **options):
        """What ``jaxcal.fit`` makes of it. ``watch`` is called in place of the model."""
        time = np.arange(len(self.measured), dtype=float)
        parameters = {f"x{i}": tuple(pair) for i, pair in enumerate(self.bounds)}

        def simulate(p):
            return {"time": time, "y": (watch or self.model)(np.array([p[name] for name in parameters]))}

        return jaxcal.fit(simulate, parameters, {"time": time, "y": self.measured}, progress=False, **options)


def draw(case: Case, seed: int) -> Fit:
    """Draw the true parameters and the measurement."""
    rng = np.random.default_rng(seed)
    bounds = np.array(case.bounds, dtype=float)
    shares = rng.uniform(0.1, 0.9, len(bounds))
    shares[rng.choice(len(bounds), case.outside, replace=False)] = 1.15
    truth = bounds[:, 0] + shares * np.ptp(bounds, axis=1)
    exact = case.model(truth)
    measured = exact + case.noise * exact.std() * rng.standard_normal(exact.size)
    return Fit(case.model, bounds, measured, np.clip(truth, *bounds.T), case.jitter * exact.std())


def lag(signal, time_constant):
    keep = np.exp(-STEP / time_constant)
    return lfilter([1 - keep], [1, -keep], signal)


def cooling(x):
    return np.exp(-x[0] * TIME)


def ringing(x):
    amplitude, damping, frequency, phase = x
    return amplitude * np.exp(-damping * TIME) * np.sin(2 * np.pi * frequency * TIME + phase)


def battery(x):
    ohmic, fast, fast_time, slow, slow_time, capacity = x
    charge = 0.8 - np.cumsum(PULSES) * STEP / capacity
    return 0.3 * np.tanh(2 * charge) - ohmic * PULSES - fast * lag(PULSES, fast_time) - slow * lag(PULSES, slow_time)


def epidemic(x):
    contact, incubation, recovery, seeded, reported = x
    susceptible, exposed, infected, cases = 1.0, seeded, 0.0, []
    for _ in TIME:
        new, ill = 0.5 * contact * susceptible * infected, 0.5 * exposed / incubation
        susceptible, exposed, infected = susceptible - new, exposed + new - ill, infected * (1 - 0.5 / recovery) + ill
        cases.append(reported * ill)
    return np.array(cases)


def spectrum(x):
    height, position, width = x.reshape(3, -1, 1)
    return np.sum(height * np.exp(-0.5 * ((TIME - position) / width) ** 2), axis=0)


def chain_modes(links):
    return eigh_tridiagonal(links + np.append(links[1:], 0), -links[1:])


def rod(conductances):
    rates, shapes = chain_modes(conductances)
    return (1 - (shapes[::2] * shapes.sum(axis=0)) @ np.exp(-np.outer(rates, 300 * TIME[::4] ** 2))).ravel()


def building(stiffnesses):
    squares, shapes = chain_modes(stiffnesses)
    phase = np.outer(np.sqrt(squares), 60 * TIME[::2])
    return ((shapes[::3] * shapes[-1] / np.sqrt(squares)) @ (np.exp(-0.03 * phase) * np.sin(phase))).ravel()


def stepped_stop(x):
    """Events fall on the time grid, so the output is a staircase in the onset."""
    speed, onset, deceleration, response = x
    braking = lag((np.arange(len(TIME)) * STEP > onset).astype(float), response)
    return np.maximum(speed - deceleration * STEP * np.cumsum(braking), 0)


def dose(x):
    """Undefined where the drug is absorbed more slowly than it is cleared."""
    absorption, clearance, volume, delay = x
    since = np.maximum(TIME - delay, 0)
    if absorption <= clearance:
        return np.full_like(TIME, np.nan)
    return absorption / (volume * (absorption - clearance)) * (np.exp(-clearance * since) - np.exp(-absorption * since))


def tyre(x):
    stiffness, shape, peak, curvature, shift, offset = x
    slip = stiffness * (0.6 * TIME - 0.3 + shift)
    return peak * np.sin(shape * np.arctan(slip - curvature * (slip - np.arctan(slip)))) + offset


def servo(x):
    gain, integral, inertia, viscous, dry, limit, backlash = x
    angle = speed = total = seen = 0.0
    angles = []
    for wanted in PULSES:
        total += 0.05 * (wanted - seen)
        torque = min(max(gain * (wanted - seen) + integral * total, -limit), limit)
        speed += 0.05 * (torque - viscous * speed - dry * speed / (abs(speed) + 0.3)) / inertia
        angle += 0.05 * speed
        seen = min(max(seen, angle - backlash), angle + backlash)
        angles.append(seen)
    return np.array(angles)


def fermenter(x):
    growth, saturation, conversion, death, inoculum, feed, product_rate, inhibition = x
    cells, sugar, product, rows = inoculum, 10.0, 0.0, []
    for t in TIME:
        rate = growth * sugar / (saturation + sugar) / (1 + product / inhibition)
        sugar = max(sugar + 0.1 * (feed * (t > 0.5) - rate * cells / conversion), 0.0)
        cells, product = cells * (1 + 0.1 * (rate - death)), product + 0.1 * product_rate * rate * cells
        rows.append((cells, sugar, product))
    return np.array(rows).T.ravel()


def logistic(x):
    return 1 / (1 + np.exp(-x[0] * (TIME - x[1])))


def draining(x):
    return np.maximum(np.sqrt(x[0]) - x[1] * TIME / 2, 0) ** 2


def pendulum(x):
    stiffness, damping, angle = x
    speed, angles = 0.0, []
    for _ in TIME:
        speed -= STEP * (stiffness * np.sin(angle) + damping * speed)
        angle += STEP * speed
        angles.append(angle)
    return np.array(angles)


def three_decays(x):
    return x[:3] @ np.exp(-np.outer(x[3:], TIME))


def beats(x):
    return x[0] * np.sin(2 * np.pi * x[1] * TIME) + x[2] * np.cos(2 * np.pi * x[3] * TIME) + x[4]


def catchment(x):
    """Eight sub-basins, each with an area, a loss and a storage time; every second one has a gauge."""
    flows, flow = [], np.zeros_like(TIME)
    for basin, (area, loss, storage) in enumerate(x.reshape(3, -1).T):
        rain = np.logaddexp(0, 4 * (np.sin((17 + 5 * basin) * TIME + basin) - loss)) / 4
        flow = lag(0.6 * flow + area * rain, storage)
        flows.append(flow)
    return np.concatenate(flows[1::2])


BATTERY = [(0.01, 0.1), (0.005, 0.1), (0.005, 0.05), (0.005, 0.1), (0.05, 0.6), (0.4, 2)]
EPIDEMIC = [(0.3, 1.2), (2, 8), (3, 10), (1e-4, 5e-3), (0.2, 1)]
FERMENTER = [(0.3, 0.9), (0.3, 4), (0.3, 0.7), (0, 0.08), (0.05, 0.4), (0.1, 1), (0.3, 1.5), (3, 20)]
PEAKS = [(0.3, 2)] * 4 + [(c - 0.08, c + 0.08) for c in (0.2, 0.4, 0.6, 0.8)] + [(0.02, 0.08)] * 4

DEVELOPMENT = {
    "cooling": Case(cooling, [(0.5, 30)]),
    "logistic": Case(logistic, [(3, 60), (0.1, 0.9)]),
    "ringing, several optima": Case(ringing, [(0.3, 3), (0.5, 4), (2, 9), (-2, 2)]),
    "stop, fixed step": Case(stepped_stop, [(15, 25), (0.1, 0.5), (25, 70), (0.02, 0.15)], noise=0.02),
    "dose, failing region": Case(dose, [(2, 20), (2, 14), (0.5, 3), (0, 0.2)]),
    "epidemic": Case(epidemic, EPIDEMIC),
    "epidemic, noisy simulator": Case(epidemic, EPIDEMIC, noise=0.1, jitter=0.02),
    "battery, ill-conditioned": Case(battery, BATTERY, noise=0.005),
    "battery, on a bound": Case(battery, BATTERY, noise=0.01, outside=2),
    "spectrum": Case(spectrum, PEAKS),
    "rod": Case(rod, [(0.3, 3)] * 20, noise=0.01),
    "building": Case(building, [(0.8, 1.25)] * 30),
}
HELD_OUT = {
    "draining": Case(draining, [(0.5, 3), (0.5, 6)]),
    "pendulum": Case(pendulum, [(30, 150), (0.1, 3), (0.5, 2.5)]),
    "beats, several optima": Case(beats, [(0.5, 2), (1, 4), (0.5, 2), (4, 8), (-1, 1)], noise=0.1),
    "tyre": Case(tyre, [(4, 20), (1.1, 2), (0.5, 1.5), (-2, 1), (-0.03, 0.03), (-0.1, 0.1)], noise=0.01),
    "three decays, ill-conditioned": Case(three_decays, [(0.2, 3)] * 3 + [(0.3, 3), (3, 12), (12, 60)], noise=0.002),
    "servo": Case(servo, [(2, 10), (0, 3), (0.2, 1), (0.5, 3), (0, 0.8), (2, 8), (0, 0.15)]),
    "fermenter, on a bound": Case(fermenter, FERMENTER, outside=2),
    "fermenter, noisy simulator": Case(fermenter, FERMENTER, noise=0.05, jitter=0.01),
    "catchment": Case(catchment, [(0.3, 2)] * 8 + [(-0.3, 0.6)] * 8 + [(0.01, 0.08)] * 8),
}


def rational(b, x, degree):
    return np.polyval(b[degree::-1], x) / (1 + x * np.polyval(b[:degree:-1], x))


def cycles(b, x):
    waves = [(12, b[1], b[2]), b[3:6], b[6:9]]
    return b[0] + sum(c * np.cos(2 * np.pi * x / period) + s * np.sin(2 * np.pi * x / period) for period, c, s in waves)


NIST = {
    "BoxBOD": lambda b, x: -b[0] * np.expm1(-b[1] * x),
    "Chwirut2": lambda b, x: np.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": lambda b, x: (
        b[0] * np.exp(-b[1] * x) + sum(h * np.exp(-(((x - c) / w) ** 2)) for h, c, w in (b[2:5], b[5:]))
    ),
    "Kirby2": lambda b, x: rational(b, x, 2),
    "MGH17": lambda b, x: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Misra1a": lambda b, x: -b[0] * np.expm1(-b[1] * x),
    "Rat42": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)),
    "Thurber": lambda b, x: rational(b, x, 3),
}


def nist(folder: Path, name: str) -> Fit:
    """A NIST regression, boxed to hold half and 1.5 times both official starts and the certified answer."""
    text = (folder / f"{name}.dat").read_text()
    values = np.array([row.split()[:3] for row in re.findall(r"^\s*b\d+ =(.*)$", text, re.MULTILINE)], dtype=float)
    y, x = np.loadtxt(text.splitlines()[60:]).T
    held = np.hstack([0.5 * values, 1.5 * values])
    return Fit(lambda b: NIST[name](b, x), np.column_stack([held.min(axis=1), held.max(axis=1)]), y, values[:, 2])
