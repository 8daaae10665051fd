"""The settings of the default calibration."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from jaxcal.errors import JaxcalError, checked_count, suggest

NAME = "adaptive"


@dataclass(frozen=True)
class Settings:
    """How the budget is spent. None of them changes what it takes for a posterior to settle.

    Attributes:
        restarts: For each mode, how many restarts must find nothing new.
        spare_restarts: How many must in all, while over half of the budget is unspent. Three restarts miss a twin
            mode about one time in ten.
        search_share: The share of the budget that the search may always use before the first round.
        round_growth: Each round adds this share of the runs so far.
    """

    restarts: int = 3
    spare_restarts: int = 9
    search_share: float = 0.25
    round_growth: float = 0.25

    def __post_init__(self) -> None:
        checked_count("The setting restarts", self.restarts)
        checked_count("The setting spare_restarts", self.spare_restarts, 0)
        for name in ("search_share", "round_growth"):
            if not (isinstance(share := getattr(self, name), Real) and 0 < float(share) <= 1):
                raise JaxcalError(f"The setting {name} is {share!r}. Give a number above 0 and at most 1.")


def names_the_default(method: Any) -> bool:
    return str(method.get("name") if isinstance(method, Mapping) else method).lower() == NAME


def settings_of(method: str | Mapping[str, Any] | None) -> Settings:
    """Read ``method=``."""
    if method is not None and not names_the_default(method):
        raise JaxcalError(f"A Study runs the method {NAME!r}, not {method!r}. For any other, use calibrate.")
    given, known = dict(method) if isinstance(method, Mapping) else {}, [field.name for field in fields(Settings)]
    given.pop("name", None)
    for name in given.keys() - known:
        raise JaxcalError(f"The method {NAME!r} has no option {name!r}. {suggest(name, known)}")
    return Settings(**given)
