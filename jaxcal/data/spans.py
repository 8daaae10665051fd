"""Channels laid end to end in one vector."""

from collections.abc import Iterable
from itertools import accumulate, pairwise


def spans_of(lengths: Iterable[int]) -> list[slice]:
    """Where each of some parts lies, given their lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
