"""Channels laid end to end in one vector."""

from collections.abc import Iterable
from itertools import accumulate, pairwise


def spans_of(lengths: Iterable[int]) -> list[slice]:
    """The slice of each part in a concatenation of parts with these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
