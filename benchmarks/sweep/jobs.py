"""``python -m benchmarks.sweep.jobs JOB SCALE`` prints the seconds of a Python job's first and second call.

A job takes a scale, 1 or 10, prepares its inputs, and returns the work as a function.
"""

import sys
import time

import numpy as np

import jaxcal
from benchmarks.sweep import servo
from benchmarks.sweep.servo import BOUNDS


def files():
    from benchmarks.sweep import files  # late, so that pandas is not loaded for a job that would pay for it

    return files


def study(method, n_samples, **options):
    simulate, measured = servo.simulator(n_samples), servo.record(n_samples)
    return lambda: getattr(jaxcal, method)(simulate, BOUNDS, measured, progress=False, **options)


def direct(n_samples, method):
    import jax.numpy as jnp

    simulate, measured = jaxcal.Simulator(servo.simulator(n_samples, jnp), jax=True), servo.record(n_samples)
    return lambda: jaxcal.calibrate(simulate, BOUNDS, measured, budget=None, method=method, progress=False)


def read(scale, stamped=False):
    path = files().log(100_000 * scale, stamped=stamped)
    return lambda: jaxcal.read_series(path)


def hand_on(scale):
    result = study("calibrate", 1000 * scale, budget=40)()
    return lambda: (result.predict(), result.report("report.html"), result.save("r.npz"), jaxcal.load_result("r.npz"))


def variant(scale, bounds=BOUNDS, spoilt=False, **logger):
    measured = servo.record(1000 * scale)
    if spoilt:
        measured["angle"][50::200] = -9999
    test = jaxcal.Experiment(measured, **logger)
    return lambda: jaxcal.calibrate(servo.simulator(1000 * scale), bounds, test, progress=False)


def random_simulator(scale):
    return lambda: jaxcal.calibrate(
        lambda p, seed: servo.record(100 * scale, p, seed),
        BOUNDS,
        servo.record(100 * scale),
        budget=600,
        progress=False,
    )


def afterwards(scale, work):
    """Work on a calibration whose simulator takes the size of the step as a condition."""
    simulate = servo.simulator(1000 * scale)
    first, second = (jaxcal.Experiment(servo.record(1000 * scale, seed=seed), {"step": 1.0}) for seed in (0, 1))

    def stepped(p, conditions):
        return simulate(p | {"gain": p["gain"] * conditions["step"]})

    result = jaxcal.calibrate(stepped, BOUNDS, first, progress=False)
    return lambda: work(result, second)


def validate_many(n_tests):
    """As many held-out tests as calibrated ones, each with a step of its own."""
    simulate = servo.simulator(100)

    def stepped(p, conditions):
        return simulate(p | {"gain": p["gain"] * conditions["step"]})

    tests = [
        jaxcal.Experiment(servo.record(100, servo.TRUTH | {"gain": servo.TRUTH["gain"] * step}, seed), {"step": step})
        for seed, step in enumerate(np.linspace(1, 2, 2 * n_tests))
    ]
    bounds = servo.TRUTH | {"gain": BOUNDS["gain"]}
    result = jaxcal.calibrate(stepped, bounds, tests[::2], budget=12 * n_tests, progress=False)
    return lambda: result.validate(tests[1::2])


def compare_models(scale):
    simulate, (measured, held_out) = servo.simulator(1000 * scale), (servo.record(1000 * scale, seed=s) for s in (0, 1))
    rivals = {"free": BOUNDS, "fixed delay": BOUNDS | {"delay": 0.4}}
    results = {name: jaxcal.calibrate(simulate, bounds, measured, progress=False) for name, bounds in rivals.items()}
    return lambda: jaxcal.compare_models(results, held_out)


def many_parameters(method, p, n_samples):
    """Each parameter sets the size of one stretch of a wave, and leaks into the next."""
    times, rng = np.arange(float(n_samples)), np.random.default_rng(0)
    stretches, wave, bounds = np.arange(n_samples) * p // n_samples, np.sin(times), {f"x{i}": (1, 2) for i in range(p)}

    def simulate(values):
        x = np.array(list(values.values()))
        return {"time": times, "y": (x + 0.1 * x * np.roll(x, 1))[stretches] * wave}

    measured = simulate(dict(zip(bounds, rng.uniform(1.1, 1.9, p), strict=True)))
    measured["y"] += rng.normal(0, 0.02, n_samples)
    return lambda: getattr(jaxcal, method)(simulate, bounds, measured, budget=max(200, 3 * p), progress=False)


def from_runs(scale):
    runs, measured = servo.design(200, 1000 * scale), servo.record(1000 * scale)
    return lambda: jaxcal.calibrate(None, BOUNDS, measured, runs=runs, emulator="gp", progress=False)


def emulate(n_runs, n_samples):
    inputs, outputs = servo.design(n_runs, n_samples)
    return lambda: jaxcal.emulate(inputs, outputs).interval(inputs)


def sensitivity(n_samples, budget):
    return lambda: jaxcal.sensitivity(servo.simulator(n_samples), BOUNDS, budget=budget, progress=False)


def score(scale):
    curves, references = servo.records(20 * scale, 500, seed=1), servo.records(100 * scale, 500, seed=2)
    return lambda: jaxcal.score(curves, references)


def fit_distribution(scale):
    from scipy.stats import norm

    observed = np.random.default_rng(0).lognormal(1, 0.3, 100 * scale)
    unknown, random = {"level": (0, 2), "spread": (0.05, 1)}, {"x": norm()}
    return lambda: jaxcal.fit_distribution(
        lambda p: np.exp(p["level"] + p["spread"] * p["x"]), unknown, random, observed, progress=False
    )


def soft_dtw(scale):
    import jax

    y, z = np.random.default_rng(0).normal(size=(2, 100 * scale, 500)).astype("float32")
    gradient = jax.jit(jax.vmap(jax.grad(jaxcal.losses.soft_dtw)))
    return lambda: gradient(y, z).block_until_ready()


def sampler(name, scale):
    import jax
    from numpyro.distributions import Normal

    key, prior, observed = jax.random.key(0), Normal(np.zeros(6, "float32")).to_event(1), np.full(6, 0.3, "float32")

    def log_likelihood(theta):
        return -50 * ((theta + theta**2 / 4 - observed) ** 2).sum()

    def simulate(key, theta):
        return theta + 0.1 * jax.random.normal(key, (6,))

    calls = {
        "smc": lambda: jaxcal.samplers.smc(key, log_likelihood, prior, n_chains=200 * scale),
        "bsl": lambda: jaxcal.samplers.bsl(key, simulate, observed, prior, n_simulations=100 * scale),
        "abc_smc": lambda: jaxcal.samplers.abc_smc(key, simulate, observed, prior, budget=100_000 * scale),
    }
    return lambda: calls[name]().draws.block_until_ready()


def fit_weights(scale):
    import jax

    rng = np.random.default_rng(0)
    predictions, targets = rng.normal(size=(100, 1000 * scale, 7)), rng.normal(size=(100, 1000 * scale))
    return lambda: np.asarray(jaxcal.aggregation.fit_weights(jax.random.key(0), predictions, targets, smoothing="cv"))


def analyse_residual(scale):
    residual = np.random.default_rng(0).normal(size=10_000 * scale)
    return lambda: jaxcal.analysis.analyse_residual(residual)


PYTHON = {
    "read_series, 100,000 rows": read,
    "read_series, 100,000 date-times": lambda k: read(k, stamped=True),
    "fit, 1,000 samples": lambda k: study("fit", 1000 * k),
    "fit on 2 workers, 1,000 samples": lambda k: study("fit", 1000 * k, workers=2),
    "fit by MAE, 1,000 samples": lambda k: study("fit", 1000 * k, loss="mae"),
    "calibrate, 1,000 samples": lambda k: study("calibrate", 1000 * k),
    "predict, report, save and load, 1,000 samples": hand_on,
    "calibrate with outliers, 1,000 samples": lambda k: variant(k, spoilt=True),
    "calibrate with a shifted clock, 1,000 samples": lambda k: variant(k, shift=(-0.1, 0.1)),
    "calibrate with an integer, 1,000 samples": lambda k: variant(
        k, BOUNDS | {"heating": jaxcal.Parameter((5, 30), integer=True)}
    ),
    "calibrate a random simulator, 100 samples": random_simulator,
    "validate, 1,000 samples": lambda k: afterwards(k, lambda result, test: result.validate(test)),
    "validate, 10 tests": lambda k: validate_many(10 * k),
    "quantities, 1,000 samples": lambda k: afterwards(k, lambda result, _: result.quantities({"peak": "max(angle)"})),
    "next_test, 1,000 samples": lambda k: afterwards(
        k, lambda result, _: result.next_test([{"step": size} for size in (0.5, 1.0, 2.0)])
    ),
    "compare_models, 1,000 samples": compare_models,
    "calibrate, 20 parameters": lambda k: many_parameters("calibrate", 20 * k, 4000),
    "fit of 60 parameters, 100,000 samples": lambda k: many_parameters("fit", 60, 100_000 * k),
    "calibrate a JAX simulator, 300 samples": lambda k: direct(300 * k, "smc"),
    "calibrate by ABC-SMC, 300 samples": lambda k: direct(300 * k, "abc-smc"),
    "calibrate a cheap function, 300 samples": lambda k: study("calibrate", 300 * k, budget=None),
    "calibrate from runs, 1,000 samples": from_runs,
    "emulate, 200 runs": lambda k: emulate(200 * k, 300),
    "sensitivity, 1,000 samples": lambda k: sensitivity(1000 * k, 200),
    "sensitivity of a cheap function, 300 samples": lambda k: sensitivity(300 * k, None),
    "score, 20 curves against 100": score,
    "fit_distribution, 100 observations": fit_distribution,
    "gradient of soft_dtw, 100 pairs": soft_dtw,
    "smc, 200 chains": lambda k: sampler("smc", k),
    "bsl, 100 simulations": lambda k: sampler("bsl", k),
    "abc_smc, 100,000 simulations": lambda k: sampler("abc_smc", k),
    "fit_weights, 1,000 times": fit_weights,
    "analyse_residual, 10,000 samples": analyse_residual,
}

if __name__ == "__main__":
    work = PYTHON[sys.argv[1]](int(sys.argv[2]))
    for _ in range(2):
        start = time.perf_counter()
        work()
        print(time.perf_counter() - start)
