"""The surrogates that have a name."""

from collections.abc import Callable

from jaxcal import surrogates as s
from jaxcal.errors import JaxcalError, suggest
from jaxcal.surrogates.base import Surrogate

MODELS: dict[str, Callable[[], Surrogate]] = {
    "auto": lambda: named("gp"),
    "gp": lambda: s.PerChannel(s.Reduced(s.GaussianProcess())),
    "time-shift": lambda: s.TimeShift(),
}


def named(name: str) -> Surrogate:
    """The surrogate that ``emulate(model=name)`` trains."""
    if name not in MODELS:
        raise JaxcalError(f"There is no model {name!r}. {suggest(name, MODELS)}")
    return MODELS[name]()
