"""The thesis's networks against its forest.

The runs and the error of `emulator_braking`, with 4,500 training runs. Training time includes compiling.
"""

from collections.abc import Iterator

from benchmarks.emulator_problems import sample, train
from benchmarks.harness import Row
from benchmarks.problems.surrogates import error


def run() -> Iterator[Row]:
    runs, (inputs, exact) = sample("braking-0", 4500, seed=1), sample("braking-0", 1000, seed=2)
    forest, spent = train(runs, "forest")
    forest_error = error(forest.predict(inputs), exact)
    yield Row("forest", "training, CPU s", spent)
    for model in ("cnn", "lstm"):
        emulator, spent = train(runs, model)
        yield Row(model, "error", error(emulator.predict(inputs), exact), "jaxcal's forest", forest_error, "5x")
        yield Row(model, "training, CPU s", spent, target="600 or less")
