"""A Python function as the simulator."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcal.data.axis import axis_of
from jaxcal.data.series import Series, as_output
from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Job
from jaxcal.runs.simulators.base import Adapter, RunFailed
from jaxcal.runs.store.identity import source_digest

if TYPE_CHECKING:
    from jaxcal.runs.simulators.compiled import Compiled


class Simulator(Adapter):
    """A Python function from parameter values to simulated series.

    Args:
        function: Takes ``{name: value}``, and ``seed`` and ``conditions`` if it has arguments of those names.
            Returns a mapping or DataFrame with ``"time"``, or the measured axis by name, and one array per channel.
        jax: Whether the function is pure and JAX can trace it. It is then compiled, batched and differentiated.
        version: Your name for this simulator. A store then compares only this name, and makes no run to check.
    """

    def __init__(self, function: Callable[..., Any], jax: bool = False, *, version: str | None = None) -> None:
        if not callable(function):
            raise JaxcalError(
                f"The simulator must be a function, a jaxcal.Executable or a jaxcal.FMU, not {function!r:.60}."
            )
        self.function = function
        self.jax = jax
        self.version = version
        self._source = source_digest(function)  # now, since a later edit of its file does not reach the function
        try:
            arguments = dict(inspect.signature(function).parameters)
        except ValueError:  # compiled functions may have no signature
            arguments = {}
        pinned = function.keywords if isinstance(function, functools.partial) else {}
        self.takes_seed = "seed" in arguments and "seed" not in pinned
        self.takes_conditions = "conditions" in arguments and "conditions" not in pinned
        self._takes_keywords = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compiled"}

    @functools.cached_property
    def compiled(self) -> "Compiled":
        """The compiled programs of a simulator that is written in JAX."""
        from jaxcal.runs.simulators.compiled import Compiled

        return Compiled(self.call, self.takes_seed)

    def warm_up(self) -> None:
        if self.jax:
            self.compiled.refresh()

    def look_ahead(self, jobs: Sequence[Job]) -> None:
        if self.jax:
            self.compiled.look_ahead(jobs)

    @property
    def identity(self) -> dict[str, str]:
        return {"the function's source": self._source} if self._source else {}

    def check(self, names: Sequence[str], conditions: Sequence[Mapping[str, Any]]) -> None:
        if any(conditions) and not (self.takes_conditions or self._takes_keywords):
            raise JaxcalError(
                "An experiment has conditions, but the simulator takes none. Define it as simulate(p, conditions)."
            )
        extras = dict.fromkeys(["seed"] * self.takes_seed + ["conditions"] * self.takes_conditions)
        try:
            with suppress(ValueError):  # no signature
                inspect.signature(self.function, follow_wrapped=False).bind({}, **extras)
        except TypeError as error:
            raise JaxcalError(
                f"The simulator must take the parameters as one dict, and may take seed and conditions ({error}). "
                "For a function with one argument per parameter, give lambda p: function(**p)."
            ) from None

    def call(self, inputs: Mapping[str, Any], conditions: Mapping[str, Any], seed: Any) -> Any:
        """Call the function with those arguments that it takes. It gets copies, which it may change."""
        extras: dict[str, Any] = {"seed": seed} if self.takes_seed else {}
        if self.takes_conditions or conditions:
            extras["conditions"] = _copied(dict(conditions))
        return self.function(dict(inputs), **extras)

    def run(self, job: Job) -> Series:
        returned = (
            self.compiled.run(job) if self.jax else self.call(job.request.values, job.request.conditions, job.seed)
        )
        if returned is None:
            raise RunFailed("no output", 'The simulator returned None. Return {"time": t, "channel": values}.')
        try:
            return as_output(returned, axis_of(job.request.conditions))
        except JaxcalError as error:
            raise RunFailed("bad output", str(error)) from None


def _copied(value: Any) -> Any:
    """A copy of the arrays, tables, lists and dicts in a value. Other objects may be costly or impossible to copy."""
    if isinstance(value, list | dict):
        value = value.copy()
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, float | int | str):
                value[key] = _copied(item)
        return value
    return value.copy() if isinstance(value, np.ndarray) or hasattr(value, "iloc") else value


def as_simulator(simulator: Any, measured: Sequence[Series] = ()) -> Adapter:
    """The adapter for what a user passed as ``simulator``, to be compared with each series in ``measured``."""
    adapter = simulator if isinstance(simulator, Adapter) else Simulator(simulator)
    return adapter.covering(measured) if measured else adapter
