"""The methods by name, and their options."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxcal import samplers
from jaxcal.errors import JaxcalError, check_choice, suggest
from jaxcal.workflow.methods.settings import NAME as DEFAULT

ESTIMATES = ("best", "mean", "mode")
_NO_OPTIONS = {"key", "log_likelihood", "simulate", "observed", "prior", "loss", "lower", "upper", "start", "takes_key"}


class Method(NamedTuple):
    """``kind`` says what the kernel takes: a "likelihood", "summaries", a loss to "anneal", or one to "minimise"."""

    name: str
    kind: str
    kernel: Callable[..., Any]
    options: dict[str, Any]

    @property
    def estimate(self) -> str:
        """Which point to report."""
        return self.options.get("estimate", "best" if self.kind in ("likelihood", "minimise") else "mean")

    @property
    def needs_gradients(self) -> bool:
        move = self.options.get("move")
        return self.name == "gradient" or move in ("mala", "hmc") or isinstance(move, samplers.Hamiltonian)


METHODS = {
    method.name: method
    for method in (
        Method("smc", "likelihood", samplers.smc, {"move": "ridge", "n_chains": 100, "max_sweeps": 8}),
        Method("mala", "likelihood", samplers.smc, {"move": "mala", "n_chains": 100, "max_sweeps": 8}),
        Method("hmc", "likelihood", samplers.smc, {"move": "hmc", "chain_length": 10, "max_sweeps": 4}),
        Method("bsl", "summaries", samplers.bsl, {}),
        Method("abc", "summaries", samplers.rejection_abc, {}),
        Method("abc-smc", "summaries", samplers.abc_smc, {}),
        Method("rd-smc", "anneal", samplers.rd_smc, {}),
        Method("hill-climb", "minimise", samplers.hill_climb, {"n_restarts": 7}),
        Method("powell", "minimise", samplers.powell, {}),
        Method("gradient", "minimise", samplers.gradient_descent, {}),
    )
}
# A plain function is called tens of thousands of times, not millions.
_IN_PYTHON: dict[str, dict[str, Any]] = {
    "smc": {"chain_length": 20, "max_sweeps": 4},
    "bsl": {"n_chains": 32},
    "abc-smc": {"n_particles": 500, "budget": 100_000},
}
_EXTRAS = {
    "likelihood": ("estimate",),
    "summaries": ("estimate", "summary"),
    "anneal": ("estimate", "loss"),
    "minimise": ("loss",),
}


def choose(given: Any, in_python: bool) -> Method:
    """Read ``method=``: a name, or a mapping of "name" and options."""
    options = dict(given) if isinstance(given, Mapping) else {"name": given}
    if "name" not in options:
        raise JaxcalError('Give the method a name beside its options, such as {"name": "smc", "n_chains": 400}.')
    name = str(options.pop("name")).lower().replace("_", "-")
    check_choice("method", name, [DEFAULT, *METHODS])
    method = METHODS[name]
    known = [*(o for o in inspect.signature(method.kernel).parameters if o not in _NO_OPTIONS), *_EXTRAS[method.kind]]
    for option in options:
        if option not in known:
            raise JaxcalError(f"The method {name!r} has no option {option!r}. {suggest(option, known)}")
    check_choice("estimate", options.get("estimate", "best"), ESTIMATES)
    return method._replace(options=method.options | (_IN_PYTHON.get(name, {}) if in_python else {}) | options)
