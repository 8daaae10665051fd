"""Array parameters. Tables and stores hold elements, labelled like ``k[3,4]``, and a simulator gets them whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

Shapes = Mapping[str, Sequence[int]]
NO_ARRAYS: Shapes = {}


def labels_of(name: str, shape: Sequence[int], first: int = 0) -> tuple[str, ...]:
    """The labels of an array's elements, row by row, with indices that count from ``first``. A scalar has its name."""
    return _labels(name, tuple(shape), first) if len(shape) else (name,)


@lru_cache(maxsize=256)
def _labels(name: str, shape: tuple[int, ...], first: int) -> tuple[str, ...]:
    indices = product(*(range(first, first + length) for length in shape))
    return tuple(f"{name}[{','.join(map(str, index))}]" for index in indices)


def owners(shapes: Shapes) -> dict[str, str]:
    """The array that each element belongs to."""
    return {label: name for name, shape in shapes.items() for label in labels_of(name, shape)}


def whole_names(labels: Iterable[str], shapes: Shapes) -> list[str]:
    """The same names, with each array's in place of those of its elements."""
    owner = owners(shapes)
    return list(dict.fromkeys(owner.get(label, label) for label in labels))


def elements(values: Mapping[str, Any], shapes: Shapes | None = None, first: int = 0) -> dict[str, Any]:
    """The values with each array split into its elements. Those named in ``shapes`` keep any leading axes."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        shape = getattr(value, "shape", ()) if shapes is None else tuple(shapes.get(name, ()))
        if not shape:
            found[name] = value
            continue
        value = value if hasattr(value, "reshape") else np.asarray(value)
        rows = value.reshape(*value.shape[: -len(shape)], -1)
        parts = (
            rows.tolist()
            if isinstance(rows, np.ndarray) and rows.ndim == 1
            else rows.transpose(-1, *range(rows.ndim - 1))
        )
        found.update(zip(labels_of(name, shape, first), parts, strict=True))
    return found


def gathered(values: Mapping[str, Any], shapes: Shapes, array: Callable[[Any], Any] = np.array) -> dict[str, Any]:
    """The inverse of :func:`elements`, with ``array`` to stack them. Axes of the elements themselves come last."""
    owner, found = owners(shapes), {}
    for label, value in values.items():
        if (name := owner.get(label)) is None:
            found[label] = value
        elif name not in found:
            stacked = array([values[one] for one in labels_of(name, shapes[name])])
            found[name] = stacked.reshape(*shapes[name], *stacked.shape[1:])
    return found
