"""The samplers and optimisers by name, and their options. Reading a name does not load JAX."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, Literal, NamedTuple

from jaxcal.errors import JaxcalError, check_choice, suggest

_ESTIMATES = ("best", "mean", "mode")
_NO_OPTIONS = {"key", "log_likelihood", "simulate", "observed", "prior", "loss", "lower", "upper", "start", "takes_key"}


class Algorithm(NamedTuple):
    """A function of :mod:`jaxcal.samplers`, with its options.

    Attributes:
        kind: What it works on: a "likelihood", "summaries", a loss to "anneal", or a loss to "minimise".
        function: Its name in that module.
    """

    name: str
    kind: Literal["likelihood", "summaries", "anneal", "minimise"]
    function: str
    options: dict[str, Any]

    @property
    def kernel(self) -> Callable[..., Any]:
        return getattr(import_module("jaxcal.samplers"), self.function)

    @property
    def needs_noise(self) -> bool:
        return self.kind in ("likelihood", "summaries")

    @property
    def estimate(self) -> str:
        """Which point to report."""
        return self.options.get("estimate", "best" if self.kind in ("likelihood", "minimise") else "mean")


ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        Algorithm("smc", "likelihood", "smc", {"move": "ridge", "n_chains": 100, "max_sweeps": 8}),
        Algorithm("mala", "likelihood", "smc", {"move": "mala", "n_chains": 100, "max_sweeps": 8}),
        Algorithm("hmc", "likelihood", "smc", {"move": "hmc", "chain_length": 10, "max_sweeps": 4}),
        Algorithm("bsl", "summaries", "bsl", {}),
        Algorithm("abc", "summaries", "rejection_abc", {}),
        Algorithm("abc-smc", "summaries", "abc_smc", {}),
        Algorithm("rd-smc", "anneal", "rd_smc", {}),
        Algorithm("hill-climb", "minimise", "hill_climb", {"n_restarts": 7}),
        Algorithm("powell", "minimise", "powell", {}),
        Algorithm("gradient", "minimise", "gradient_descent", {}),
    )
}
# A plain function is called tens of thousands of times, not millions.
_IN_PYTHON: dict[str, dict[str, Any]] = {
    "smc": {"chain_length": 20, "max_sweeps": 4},
    "bsl": {"n_chains": 32},
    "abc-smc": {"n_particles": 500, "budget": 100_000},
}
EXTRAS = {  # the options that the workflow takes, and the algorithm itself does not
    "likelihood": ("estimate",),
    "summaries": ("estimate", "summary"),
    "anneal": ("estimate", "loss"),
    "minimise": ("loss",),
}


def name_and_options(alias: str | Mapping[str, Any] | None) -> tuple[str | None, dict[str, Any]]:
    """Split a name, or a mapping of "name" and options. Names ignore case, and may have "_" for "-"."""
    options = dict(alias) if isinstance(alias, Mapping) else {"name": alias}
    if "name" not in options:
        raise JaxcalError('Give the method a name beside its options, such as {"name": "smc", "n_chains": 400}.')
    name = options.pop("name")
    return None if name is None else str(name).lower().replace("_", "-"), options


def is_optimiser(alias: str | Mapping[str, Any] | None) -> bool:
    name = name_and_options(alias)[0]
    return name in ALGORITHMS and ALGORITHMS[name].kind == "minimise"


def check_options(algorithm: str | None, options: Mapping[str, Any]) -> str | None:
    """Refuse an unknown algorithm or option, and return the algorithm's name as it is listed."""
    if (name := name_and_options({"name": algorithm})[0]) is None:
        if options:
            raise JaxcalError(f'The option {min(options)!r} needs an algorithm. Name one, such as algorithm="smc".')
        return None
    check_choice("algorithm", name, ALGORITHMS)
    listed = ALGORITHMS[name]
    known = [*(o for o in inspect.signature(listed.kernel).parameters if o not in _NO_OPTIONS), *EXTRAS[listed.kind]]
    for option in options.keys() - known:
        raise JaxcalError(f"The method {name!r} has no option {option!r}. {suggest(option, known)}")
    check_choice("estimate", options.get("estimate", "best"), _ESTIMATES)
    return name


def configured(name: str, options: Mapping[str, Any], in_python: bool) -> Algorithm:
    """An algorithm with the user's options over its defaults, which are smaller for a model that is not compiled."""
    listed = ALGORITHMS[name]
    return listed._replace(options={**listed.options, **(_IN_PYTHON.get(name, {}) if in_python else {}), **options})
