"""Outputs as the store keeps them: each channel's length in JSON, and the values as little-endian float64."""

import json
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jaxcal.data.spans import spans_of


def encode(output: Mapping[str, np.ndarray]) -> tuple[str, bytes]:
    """The layout and the bytes of an output."""
    layout = {name: len(values) for name, values in output.items()}
    return json.dumps(layout), np.concatenate(list(output.values()), dtype="<f8").tobytes()


def decode(layout: str, data: bytes) -> dict[str, np.ndarray]:
    """The inverse of :func:`encode`. The arrays are read-only views of ``data``."""
    values, lengths = np.frombuffer(data, "<f8"), json.loads(layout)
    return {name: values[span] for name, span in zip(lengths, spans_of(lengths.values()), strict=True)}


class OutputOnDisk(Mapping[str, np.ndarray]):
    """An output that is read from the store when it is used."""

    __slots__ = ("_job", "_load")

    def __init__(self, load: Callable[[int], Mapping[str, np.ndarray]], job: int) -> None:
        self._load, self._job = load, job

    def __getitem__(self, name: str) -> np.ndarray:
        return self._load(self._job)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._load(self._job))

    def __len__(self) -> int:
        return len(self._load(self._job))

    def __reduce__(self) -> tuple[type, tuple[dict[str, np.ndarray]]]:
        return dict, (dict(self),)
