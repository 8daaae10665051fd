"""Emulators of the braking simulator.

The error is the mean, over 1,000 unseen runs, of a run's RMSE with each channel divided by its
standard deviation. Training time includes compiling. Prediction is of those 1,000 runs in one warm call, against the
simulator called run by run.
"""

from collections.abc import Iterator

from benchmarks import problems
from benchmarks.emulator_problems import coverage, sample, train
from benchmarks.harness import Row, seconds
from benchmarks.problems.surrogates import error


def run() -> Iterator[Row]:
    inputs, exact = sample("braking-0", 1000, seed=2)
    simulate, point = problems.simulate_braking, {name: values[0] for name, values in inputs.items()}
    for n_runs, most_error, most_seconds in ((200, 0.004, 120), (4500, 0.001, 300)):
        case = f"auto, {n_runs:,} runs"
        emulator, spent = train(sample("braking-0", n_runs, seed=1), "auto")
        yield Row(case, "error", error(emulator.predict(inputs), exact), target=f"{most_error} or less")
        yield Row(case, "held-out estimate of that error", emulator.relative_error)
        yield Row(case, "training, CPU s", spent, target=f"{most_seconds} or less")
        yield Row(case, "values in 90% intervals, %", coverage(emulator, inputs, exact), target="85 to 97")
        predicting = seconds(lambda emulator=emulator: emulator.predict(inputs), repeats=7) / 1000
        simulating = seconds(lambda: simulate(point), repeats=7)
        yield Row(case, "prediction, CPU µs a run", 1e6 * predicting, "the simulator", 1e6 * simulating, "100x")
