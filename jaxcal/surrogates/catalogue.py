"""The surrogates that have a name."""

from collections.abc import Callable

from jaxcal import surrogates as s
from jaxcal.errors import check_choice
from jaxcal.surrogates.base import Surrogate


def _auto() -> Surrogate:
    return s.Auto(
        (
            s.Expert("pce", s.Reduced(s.PolynomialChaos(), tolerance=1e-24)),
            s.Expert("gp", named("gp"), slow_from=500),
            s.Expert("time-shift", named("time-shift"), min_runs=30),
            s.Expert("mlp", named("mlp"), min_runs=300),
        )
    )


MODELS: dict[str, Callable[[], Surrogate]] = {
    "auto": _auto,
    "knn": lambda: s.NearestNeighbours(),
    "forest": lambda: s.PerChannel(s.Forest()),
    "forest-joint": lambda: s.Forest(),
    "forest-matrix": lambda: s.PerChannel(s.TimeAsInput(s.Forest(n_trees=20))),
    "forest-matrix-joint": lambda: s.TimeAsInput(s.Forest(n_trees=20)),
    "krr": lambda: s.KernelRidge(),
    "gp": lambda: s.PerChannel(s.Reduced(s.GaussianProcess())),
    "pce": lambda: s.PolynomialChaos(),
    "pca-forest": lambda: s.PerChannel(s.Reduced(s.Forest(), "pca", n_components=20)),
    "fpca-forest": lambda: s.PerChannel(s.Reduced(s.Forest(), "functional", n_components=20)),
    "spca-forest": lambda: s.PerChannel(s.Reduced(s.Forest(), "sparse", n_components=20)),
    "deep-forest": lambda: s.PerChannel(s.DeepForest()),
    "mlp": lambda: s.Reduced(s.MLP()),
    "cnn": lambda: s.CNN(),
    "lstm": lambda: s.LSTM(),
    "time-shift": lambda: s.TimeShift(),
}
"""How to make the model of each name."""


def named(name: str) -> Surrogate:
    """The surrogate that ``emulate(model=name)`` trains."""
    check_choice("model", name, MODELS)
    return MODELS[name]()
