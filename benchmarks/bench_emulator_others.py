"""The default emulator on other simulators.

200 uniform training runs, and the error of `emulator_braking` on 400 unseen ones. The epidemic and the suspension are
in `benchmarks/emulator_problems.py`. The peer is scikit-learn's Gaussian process on 40 PCA scores, with a length scale
for each input; it gets whichever of a Matérn and an RBF kernel does better on the unseen runs. The single experts are
those that `auto` trained.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import gmean
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from benchmarks.emulator_problems import Runs, coverage, sample, train
from benchmarks.harness import Row
from benchmarks.problems.surrogates import error
from jaxcal import surrogates

PROBLEMS = ("acc-tesla", "acc-bmw", "tanks", "pelts", "epidemic", "suspension")
PEER = "scikit-learn GP"


@dataclass(frozen=True)
class Watched(surrogates.Auto):
    """``auto``, which also keeps the experts that it would discard."""

    fits: dict = field(default_factory=dict, compare=False)

    def fit(self, *arguments):
        fit = super().fit(*arguments)
        self.fits.update(fit.experts)
        return fit


def peer_predictions(runs: Runs, inputs: dict) -> Iterator[dict]:
    x, new = (np.column_stack(list(columns.values())) for columns in (runs[0], inputs))
    channels = {name: values for name, values in runs[1].items() if name != "time"}
    y = np.hstack([values / values.std() for values in channels.values()])
    pca = PCA(40, random_state=0).fit(y)
    size, scales = np.sqrt(pca.explained_variance_[0]), {"length_scale": np.full(x.shape[1], 2.0)}
    scales["length_scale_bounds"] = (0.1, 1e3)
    for shape in (kernels.Matern(**scales, nu=2.5), kernels.RBF(**scales)):
        process = GaussianProcessRegressor(0.1 * shape + kernels.WhiteKernel(1e-3, (1e-10, 1)))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            process.fit(x / x.std(axis=0), pca.transform(y) / size)
        parts = np.hsplit(pca.inverse_transform(size * process.predict(new / x.std(axis=0))), len(channels))
        yield {name: part * values.std() for (name, values), part in zip(channels.items(), parts, strict=True)}


def run() -> Iterator[Row]:
    ours, theirs = [], []
    for name in PROBLEMS:
        runs, (inputs, exact) = sample(name, 200, seed=1), sample(name, 400, seed=2)
        model = Watched(surrogates.named("auto").experts)
        emulator, spent = train(runs, model)
        ours.append(error(emulator.predict(inputs), exact))
        theirs.append(min(error(predicted, exact) for predicted in peer_predictions(runs, inputs)))
        alone = {
            expert: error(replace(emulator, params={"experts": {expert: fit.params}}).predict(inputs), exact)
            for expert, fit in model.fits.items()
        }
        best = min(alone, key=alone.__getitem__)
        yield Row(name, "error", ours[-1], PEER, theirs[-1], "0.91x")
        yield Row(name, "error", ours[-1], f"best expert ({best})", alone[best], "0.91x")
        yield Row(name, "values in 90% intervals, %", coverage(emulator, inputs, exact), target="85 to 97")
        yield Row(name, "training, CPU s", spent)
    yield Row("geometric mean", "error", gmean(ours), PEER, gmean(theirs), "2x")
