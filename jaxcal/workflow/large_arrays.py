"""Text for people sums up a large array in one phrase or row. A result's tables still list every element."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import pandas as pd

from jaxcal.data.arrays import labels_of, owners

_MOST_LISTED = 8  # elements of an array that are shown one by one


def large_arrays(settings: Mapping[str, Any]) -> dict[str, Sequence[int]]:
    """The shape of each array that is too large to list, from a result's settings."""
    return {name: shape for name, shape in settings.get("arrays", {}).items() if prod(shape) > _MOST_LISTED}


def phrases(labels: Sequence[str], settings: Mapping[str, Any]) -> list[str]:
    """The names, with a count in place of the elements of each large array."""
    owner = owners(shapes := large_arrays(settings))
    counts = Counter(owner.get(label, label) for label in labels)
    sizes = {name: prod(shape) for name, shape in shapes.items()}
    return [
        f"{'all' if n == sizes[name] else f'{n} of the'} {sizes[name]} elements of {name}" if name in sizes else name
        for name, n in counts.items()
    ]


def one_row_each(
    table: pd.DataFrame, settings: Mapping[str, Any], cell: Callable[[Any, list[str]], str]
) -> pd.DataFrame:
    """A table by parameter, with one row for each large array. ``cell`` takes a heading and the elements' labels."""
    names = {}
    for name, shape in large_arrays(settings).items():
        if (labels := list(labels_of(name, shape)))[0] not in table.index:
            continue
        names[labels[0]] = f"{name} ({'×'.join(map(str, shape))}{' values' * (len(shape) == 1)})"
        table = table.drop(index=labels[1:])
        table.loc[labels[0]] = [cell(heading, labels) for heading in table]
    return table.rename(index=names)
