"""An emulator as a pytree. Emulators of one model, with the same names and times, have one structure."""

from dataclasses import fields
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T", bound=type)
_LEARNT = {"model": "params", "in": "input_scaling", "out": "output_scaling"}
_MEASURED = ("spread", "held_out_inputs", "held_out_errors", "expert_errors", "n_runs", "n_failed")


def register(cls: T) -> T:
    """Make what was learnt and measured the leaves, and keep the order of the parameters and channels."""
    settings = [one.name for one in fields(cls) if one.name not in (*_LEARNT.values(), *_MEASURED, "bounds", "times")]

    def flatten(emulator: Any) -> tuple[list, tuple]:
        # An input that never varied may be left out of a call, so its value must be known while tracing.
        bounds = emulator.bounds.items()
        fixed = {name: (low, high) for name, (low, high) in bounds if isinstance(low, float) and low == high}
        ranges = {name: ends for name, ends in bounds if name not in fixed}
        times = tuple((name, np.asarray(values, float).tobytes()) for name, values in emulator.times.items())
        measured, chosen = (tuple(getattr(emulator, name) for name in names) for names in (_MEASURED, settings))
        leaves, tree = jax.tree.flatten((emulator._on_device, ranges, measured))
        return leaves, (tree, chosen, tuple(emulator.bounds), tuple(fixed.items()), times)

    def unflatten(structure: tuple, leaves: Any) -> Any:
        tree, chosen, names, fixed, times = structure
        learnt, ranges, measured = tree.unflatten(leaves)
        values = dict(zip((*settings, *_MEASURED), (*chosen, *measured), strict=True))
        values |= {name: learnt[key] for key, name in _LEARNT.items()}
        values["bounds"] = dict.fromkeys(names) | ranges | dict(fixed)
        values["times"] = {name: np.frombuffer(raw) for name, raw in times}
        for name, order in (("held_out_inputs", names), ("held_out_errors", dict(times)), ("spread", dict(times))):
            values[name] = {key: values[name][key] for key in order}
        emulator = cls(**values)
        vars(emulator)["_on_device"] = learnt
        return emulator

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
    return cls
