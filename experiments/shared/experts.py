"""The surrogates of the braking example that several experiments use, each trained once."""

import json
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np

import jaxcal
from benchmarks.harness import ROOT
from experiments.harness import cached
from jaxcal.examples import braking
from jaxcal.workflow.emulator import Emulator

EXPERTS = {
    "k-NN": "knn",
    "KRR": "krr",
    "CNN": "cnn",
    "deep forest": "deep-forest",
    "1-RF": "forest-joint",
    "4-RF": "forest",
    "PCA-RF": "pca-forest",
}
"""The seven experts of Carlier (2024), section 2.7, and their names in jaxcal."""

SEEDS = {"training": 0, "validation": 1, "test": 2}
_SIZES = {"training": (60, 4500), "validation": (30, 500), "test": (30, 500)}
_QUICK_NETWORKS = {"cnn": "CNN", "lstm": "LSTM", "time-shift": "TimeShift"}
_SOURCES = [
    *sorted(str(file) for file in (ROOT / "jaxcal/surrogates").glob("*.py") if not file.name.startswith("local")),
    "jaxcal/model/bases.py",
    "jaxcal/workflow/emulator/train.py",
    "jaxcal/examples/braking.py",
]


@cache
def design(part: str, quick: bool) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Uniform inputs and their runs, as ``emulate`` takes them. ``part`` is "training", "validation" or "test"."""
    low, high = np.array(list(braking.BOUNDS.values())).T
    thetas = np.random.default_rng(SEEDS[part]).uniform(low, high, (_SIZES[part][not quick], len(low)))
    series = np.asarray(jax.jit(jax.vmap(braking.series))(thetas), float)
    outputs = dict(zip(braking.CHANNELS, np.moveaxis(series, -1, 0), strict=True))
    return dict(zip(braking.BOUNDS, thetas.T, strict=True)), {"time": braking.TIME, **outputs}


@cache
def emulator(model: str, quick: bool) -> Emulator:
    """The emulator of this name, trained on the training design."""
    return jaxcal.load_emulator(_folder(model, quick) / "emulator.safetensors")


def training_seconds(model: str, quick: bool) -> float:
    """The CPU time that its training took, compiling included."""
    return json.loads((_folder(model, quick) / "seconds.json").read_text("utf-8"))


def stacked(channels: dict[str, np.ndarray]) -> np.ndarray:
    """Outputs or predictions as one array ``(n, T, R)``."""
    return np.stack([channels[name] for name in braking.CHANNELS], axis=-1)


def expert_predictions(part: str, quick: bool) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each expert's predictions of a design, and its true outputs, all ``(n, T, R)``."""
    inputs, outputs = design(part, quick)
    predictions = {label: stacked(emulator(model, quick).predict(inputs)) for label, model in EXPERTS.items()}
    return predictions, stacked(outputs)


def _folder(model: str, quick: bool) -> Path:
    return cached(_train, model, quick, uses=_SOURCES)


def _train(folder: Path, model: str, quick: bool) -> None:
    runs = design("training", quick)
    start = time.process_time()
    brief = quick and model in _QUICK_NETWORKS
    chosen = getattr(jaxcal.surrogates, _QUICK_NETWORKS[model])(steps=200) if brief else model
    trained = jaxcal.emulate(*runs, model=chosen, seed=0)
    (folder / "seconds.json").write_text(json.dumps(time.process_time() - start), "utf-8")
    trained.save(folder / "emulator.safetensors")
