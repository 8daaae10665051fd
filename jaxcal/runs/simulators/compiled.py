"""A JAX simulator, traced once for all the runs that differ only in numbers."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, subjaxprs

from jaxcal.data.axis import axis_of, on_axis
from jaxcal.data.spans import spans_of
from jaxcal.runs.records import Job
from jaxcal.runs.store.conditions import describe_conditions

Key = tuple[str, str]  # "parameter", "condition" or "seed", and a name
Call = Callable[[Mapping[str, Any], Mapping[str, Any], Any], Any]

WIDTH = 32  # of a batch
_MOST_PROGRAMS = 128
_WORTH_A_BATCH = 1e7  # operations in a run, beyond which a CPU gains more from batches than they take to compile


def arguments_of(values: Mapping[str, Any], conditions: Mapping[str, Any], seed: int | None) -> dict[Key, Any]:
    """A run's parameters, conditions and seed in one dictionary."""
    found = {("parameter", name): value for name, value in values.items()}
    found |= {("condition", name): value for name, value in conditions.items()}
    return found if seed is None else found | {("seed", ""): seed}


class Program:
    """The simulator as a compiled map from a vector of reals and one of integers to a vector of outputs.

    Attributes:
        places: For each of the two vectors, where each traced argument lies in it. The others are static.
        spans: Where the traced part of each output lies.
        function: The map, which passes through ``vmap`` and ``grad``. Call it within :meth:`scope`.
    """

    def __init__(self, call: Call, given: Mapping[Key, Any], traced: Sequence[Key]) -> None:
        self.x64, self.places, self._derived = bool(jax.enable_x64.value), [], dict[Hashable, Any]()
        for kind in "fi":
            keys = [key for key in traced if np.asarray(given[key]).dtype.kind == kind]
            self.places.append(dict(zip(keys, spans_of(np.size(given[key]) for key in keys), strict=True)))

        def simulate(*vectors: jax.Array) -> jax.Array:
            arguments = dict(given)
            for vector, places in zip(vectors, self.places, strict=True):
                parts = jnp.split(vector, [span.stop for span in places.values()][:-1])
                arguments |= {key: one.reshape(np.shape(given[key])) for key, one in zip(places, parts, strict=False)}
            values, conditions, seed = (
                {name: one for (own, name), one in arguments.items() if own == role}
                for role in ("parameter", "condition", "seed")
            )
            returned = call(values, conditions, seed.get(""))
            self._output, self._axis = dict(returned.items()), axis_of(returned)
            moving = {name: jnp.asarray(one) for name, one in self._output.items() if _is_traced(one)}
            self._output |= {name: one.shape for name, one in moving.items()}
            self.spans = dict(zip(moving, spans_of(one.size for one in moving.values()), strict=True))
            return jnp.concatenate([vectors[0][:0], *(one.ravel().astype(float) for one in moving.values())])

        self.function = jax.jit(simulate)
        with self.scope():
            self._traced = self.function.trace(*self.vectors(given))
        self.size = sum(span.stop - span.start for span in self.spans.values())
        constants = [*_constants(self._traced.jaxpr), *map(np.asarray, self._output.values())]
        self._constants = hashlib.sha256(b"".join(one.tobytes() for one in constants)).digest()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The user's precision, with matrix products in full. An accelerator's default makes the output noisy."""
        with jax.enable_x64(self.x64), jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            yield

    def vectors(self, given: Mapping[Key, Any]) -> list[np.ndarray]:
        dtypes = (np.float64, np.int64) if self.x64 else (np.float32, np.int32)
        each = ([np.ravel(given[key]) for key in places] for places in self.places)
        return [np.concatenate([[], *parts]).astype(dtype) for parts, dtype in zip(each, dtypes, strict=True)]

    def output(self, vector: Any) -> dict[str, Any]:
        """What the simulator returns, from the vector of outputs. Takes NumPy or traced arrays."""
        moved = {name: vector[span].reshape(self._output[name]) for name, span in self.spans.items()}
        return on_axis(self._output | moved, self._axis)

    def derived(self, key: Hashable, transformed: Callable[..., Any], *arguments: Any) -> Any:
        """Call a transformation of :attr:`function`, such as its Jacobian. It is compiled once for each ``key``."""
        if key not in self._derived:
            self._derived[key] = jax.jit(transformed)
        with self.scope():
            return self._derived[key](*arguments)

    def batch(self, reals: np.ndarray, integers: np.ndarray) -> np.ndarray:
        """The outputs of up to ``WIDTH`` rows."""
        padded = (np.resize(one, (WIDTH, one.shape[1])) for one in (reals, integers))
        return np.asarray(self.derived("batch", jax.vmap(self.function), *padded))[: len(reals)]

    @cached_property
    def gains_from_batches(self) -> bool:
        """Whether batches are quicker, by XLA's count of operations. Timing it would make a study irreproducible."""
        with self.scope():
            costs = self._traced.lower().cost_analysis() or {}
        return jax.default_backend() != "cpu" or costs.get("flops", 0) > _WORTH_A_BATCH

    @cached_property
    def has_custom_vjp(self) -> bool:
        """Whether some step defines its own reverse mode, which rules out the forward mode."""
        return any(name.startswith("custom_vjp") for name in _primitives(self._traced.jaxpr.jaxpr))

    def equals(self, other: "Program") -> bool:
        alike = self._constants == other._constants and list(self._output) == list(other._output)
        return alike and str(self._traced.jaxpr) == str(other._traced.jaxpr)


class Compiled:
    """A simulator's compiled programs. An argument that JAX cannot trace, such as a text or a size, is static.

    Each value of the static arguments has a program of its own.
    """

    def __init__(self, call: Call, takes_seed: bool) -> None:
        self._call, self._takes_seed = call, takes_seed
        self._traceable: dict[Hashable, list[Key]] = {}
        self._programs: OrderedDict[Hashable, Program | None] = OrderedDict()
        self._checked: set[Hashable] = set()
        self._ahead: dict[int, tuple[Job, Any]] = {}

    def refresh(self) -> None:
        """Trace again on next use, since a value that the function reads may have changed. Equal code is kept."""
        self._checked, self._ahead = set(), {}

    def run(self, job: Job) -> Any:
        """What the simulator returns."""
        if (done := self._ahead.pop(id(job), None)) is not None:
            return done[1]
        if (program := self.program(given := self._arguments(job), defer=True)) is None:
            return self._call(job.request.values, job.request.conditions, job.seed)
        with program.scope():
            return program.output(np.asarray(program.function(*program.vectors(given))))

    def look_ahead(self, jobs: Sequence[Job]) -> None:
        """Make the first of these runs at once, if that is quicker. :meth:`run` then has their outputs ready."""
        if len(jobs) < WIDTH // 4 or id(jobs[0]) in self._ahead:
            return
        first = self._signature(self._arguments(jobs[0]))
        program = self._programs[first] if first in self._checked else None
        if program is not None and program.gains_from_batches:
            alike = [job for job in jobs if self._signature(self._arguments(job)) == first][:WIDTH]
            rows = zip(*(program.vectors(self._arguments(job)) for job in alike), strict=True)
            with suppress(Exception):  # the run that raised it will do so again, alone
                outputs = map(program.output, program.batch(*map(np.array, rows)))
                self._ahead |= {id(job): (job, output) for job, output in zip(alike, outputs, strict=True)}

    def program(self, given: Mapping[Key, Any], defer: bool = False) -> Program | None:
        """The program for these arguments, or None if the simulator cannot be traced.

        With ``defer``, a static real or seed is compiled for only once its value recurs, since most never do.
        """
        found = None
        if (layout := _layout(given)) not in self._traceable:
            if (found := self._most_traced(given)) is None:
                return None
            self._traceable[layout] = [key for places in found.places for key in places]
        signature, traced = self._signature(given), self._traceable[layout]
        static = (given[key] for key in given.keys() - traced if key[0] == "parameter")
        may_vary = ("seed", "") in given.keys() - traced or any(np.asarray(one).dtype.kind == "f" for one in static)
        if defer and may_vary and signature not in self._programs:
            self._programs[signature] = None
        elif signature not in self._checked:
            found, known = found or self._attempt(given, traced), self._programs.get(signature)
            self._programs[signature] = known if found and known and found.equals(known) else found
            self._checked.add(signature)
        self._programs.move_to_end(signature)
        if len(self._programs) > _MOST_PROGRAMS:
            self._checked.discard(self._programs.popitem(last=False)[0])
        return self._programs[signature]

    def _arguments(self, job: Job) -> dict[Key, Any]:
        return arguments_of(job.request.values, job.request.conditions, job.seed if self._takes_seed else None)

    def _signature(self, given: Mapping[Key, Any]) -> Hashable:
        layout = _layout(given)
        static = sorted(given.keys() - self._traceable.get(layout, ()))
        return layout, jax.enable_x64.value, repr(describe_conditions({repr(key): given[key] for key in static}))

    def _attempt(self, given: Mapping[Key, Any], traced: Sequence[Key]) -> Program | None:
        try:
            return Program(self._call, given, traced)
        except Exception:  # a function fails to trace in many ways, and a real fault shows when it is called
            return None

    def _most_traced(self, given: Mapping[Key, Any]) -> Program | None:
        """The program with the fewest static arguments. Bisection finds those that the function needs as values."""
        traced: list[Key] = []
        groups, found = [[key for key, kind, _ in _layout(given) if kind]], None
        while groups:
            if program := self._attempt(given, traced + (group := groups.pop())):
                traced, found = traced + group, program
            elif found is None and (found := self._attempt(given, [])) is None:
                return None
            elif len(group) > 1:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        others = [key for key in traced if key[0] != "condition"]
        if found and "time" in found.spans and others != traced:  # times made of conditions need all their digits
            plain = self._attempt(given, others)
            return plain if plain and "time" not in plain.spans else found
        return found


def _layout(given: Mapping[Key, Any]) -> tuple[tuple[Key, str, tuple[int, ...]], ...]:
    """Each argument's key, its kind ("f" for a real, "i" for an integer, "" if it cannot be traced) and its shape."""

    def kind(role: str, value: Any) -> str:
        if role == "parameter" and isinstance(value, np.ndarray):
            return value.dtype.kind * (value.dtype.kind in "fi")
        return "f" if isinstance(value, float) else "i" * (type(value) is int and math.fabs(value) < 2**31)

    return tuple((key, own := kind(key[0], one), getattr(one, "shape", ()) * bool(own)) for key, one in given.items())


def _is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _primitives(code: Jaxpr) -> Iterator[str]:
    yield from (equation.primitive.name for equation in code.eqns)
    for part in subjaxprs(code):
        yield from _primitives(part)


def _constants(code: Any) -> Iterator[np.ndarray]:
    """The numbers in traced code, which its text leaves out."""
    if isinstance(code, ClosedJaxpr):
        for part in (*code.consts, code.jaxpr):
            yield from _constants(part)
    elif isinstance(code, Jaxpr):
        for equation in code.eqns:
            for part in (*(one.val for one in equation.invars if isinstance(one, Literal)), *equation.params.values()):
                yield from _constants(part)
    elif isinstance(code, tuple):
        for part in code:
            yield from _constants(part)
    elif isinstance(code, jax.Array) and jnp.issubdtype(code.dtype, jax.dtypes.prng_key):
        yield np.asarray(jax.random.key_data(code))
    elif hasattr(code, "__array__") and not isinstance(code, type):
        yield np.asarray(code)
