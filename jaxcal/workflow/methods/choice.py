"""What ``method=`` takes: the built-in methods with their settings, and the names that stand for them.

A method only describes how to proceed, so one object can serve many studies. ``planning.py`` makes its strategy.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import TYPE_CHECKING, Any

from jaxcal.errors import JaxcalError, check_choice, checked_count, suggest
from jaxcal.workflow.methods.catalogue import ALGORITHMS, check_options, name_and_options
from jaxcal.workflow.strategy import Strategy

if TYPE_CHECKING:
    from jaxcal.workflow.emulator import Emulator, EmulatorLike

ADAPTIVE = "adaptive"


@dataclass(frozen=True)
class Adaptive:
    """The default under a budget: search for the best fit, and then make runs where the posterior is.

    The settings say how a calibration spends its budget. None of them changes what it takes for a posterior to settle.

    Attributes:
        restarts: For each mode, how many restarts of the search must find nothing new.
        spare_restarts: How many must in all, while over half of the budget is unspent. Three restarts miss a twin
            mode about one time in ten.
        search_share: The share of the budget that the search may always use before the first round. By default it is
            a quarter, or only the first batch where the budget is a few large ones.
        round_growth: Each round adds this share of the runs so far.
    """

    restarts: int = 3
    spare_restarts: int = 9
    search_share: float | None = None
    round_growth: float = 0.25

    def __post_init__(self) -> None:
        checked_count("The setting restarts", self.restarts)
        checked_count("The setting spare_restarts", self.spare_restarts, 0)
        for name in ("round_growth",) if self.search_share is None else ("search_share", "round_growth"):
            if not (isinstance(share := getattr(self, name), Real) and 0 < float(share) <= 1):
                raise JaxcalError(f"The setting {name} is {share!r}. Give a number above 0 and at most 1.")


@dataclass(init=False)
class OneDesign:
    """Spend the budget on one design, train one emulator, and run a sampler or an optimiser on it (Carlier, 2024).

    One last run checks the estimate. With ``runs=`` or a trained emulator, that is the only new run.

    Args:
        emulator: The name of a model to train, a :class:`Surrogate`, a trained :class:`Emulator` or its file.
        algorithm: The name of a sampler or an optimiser. The default is "smc", or "powell" in a fit.
        options: Keyword arguments of that algorithm, and ``estimate``, ``summary`` or ``loss`` where it takes them.
    """

    emulator: "EmulatorLike"
    algorithm: str | None
    options: dict[str, Any]

    def __init__(self, emulator: "EmulatorLike" = "auto", algorithm: str | None = None, **options: Any) -> None:
        self.algorithm, self.options = check_options(algorithm, options), options
        self.emulator = _loaded(emulator)

    @property
    def trained(self) -> "Emulator | None":
        """The emulator, unless it is a model that has yet to be trained."""
        from jaxcal.workflow.emulator import Emulator

        return self.emulator if isinstance(self.emulator, Emulator) else None


@dataclass(init=False)
class Direct:
    """The default with ``budget=None``: evaluate a fast simulator itself, as often as it takes.

    Args:
        algorithm: The name of a sampler or an optimiser. By default Gauss-Newton steps find the optima, and their
            curvature guides a sampler. A random simulator gets "bsl".
        options: As in :class:`OneDesign`.
    """

    algorithm: str | None
    options: dict[str, Any]

    def __init__(self, algorithm: str | None = None, **options: Any) -> None:
        self.algorithm, self.options = check_options(algorithm, options), options


Method = Adaptive | OneDesign | Direct | Strategy
Alias = str | Mapping[str, Any] | None
"""A name, or a mapping of "name" and options, as a study file has it. None is the default."""


def method_of(given: Method | Alias, emulator: "EmulatorLike | None" = None, *, has_budget: bool = True) -> Method:
    """The method that an alias stands for. An algorithm works on an emulator, unless there is none and no budget."""
    if not (given is None or isinstance(given, str | Mapping)):
        if isinstance(given, type) or not isinstance(given, Adaptive | OneDesign | Direct | Strategy):
            raise JaxcalError(
                f"The method is {given!r:.60}. Give an object such as jaxcal.Adaptive(), one of your own with propose "
                "and conclude, or a name."
            )
        if emulator is not None:
            raise JaxcalError("emulator= goes only with a method's name. Remove it, or give it to jaxcal.OneDesign.")
        return given
    name, options = name_and_options(given)
    if name == ADAPTIVE:
        if emulator is not None:
            raise JaxcalError("The adaptive method needs a simulator and a budget, and no emulator. Remove method=.")
        known = [field.name for field in fields(Adaptive)]
        for option in options.keys() - known:
            raise JaxcalError(f"The method {ADAPTIVE!r} has no option {option!r}. {suggest(option, known)}")
        return Adaptive(**options)
    if name is not None:
        check_choice("method", name, [ADAPTIVE, *ALGORITHMS])
        check_options(name, options)
    if emulator is not None:
        return OneDesign(emulator, name, **options)
    if name in (None, "smc") and not options:  # both defaults sample by SMC, and are the better use of it
        return Adaptive() if has_budget else Direct()
    return OneDesign("auto", name, **options) if has_budget else Direct(name, **options)


def _loaded(emulator: Any) -> "EmulatorLike":
    """A checked emulator or model, with a file read."""
    from jaxcal.surrogates.catalogue import MODELS
    from jaxcal.workflow.emulator import Emulator, load_emulator

    if isinstance(emulator, os.PathLike) or (isinstance(emulator, str) and os.path.isfile(emulator)):  # noqa: PTH113
        return load_emulator(emulator)
    if isinstance(emulator, str) and emulator not in MODELS:
        raise JaxcalError(f"emulator={emulator!r} is neither a saved emulator nor a model. {suggest(emulator, MODELS)}")
    if not (isinstance(emulator, str | Emulator) or hasattr(emulator, "fit")):
        raise JaxcalError("emulator= takes a model's name, a Surrogate, a trained emulator or the path of a saved one.")
    return emulator
