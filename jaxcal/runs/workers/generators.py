"""Random generators that a simulator makes outside its function. Every worker gets a copy in the same state."""

import gc
import pickle
import random
from collections.abc import Iterable

from numpy.random import BitGenerator, SeedSequence

Generator = BitGenerator | SeedSequence | random.Random


def all_generators() -> set[Generator]:
    """Every generator of NumPy and of Python in this process, whether it came in a pickle or was made by an import."""
    kinds = (BitGenerator, SeedSequence, random.Random)
    found = (one for one in gc.get_objects() if issubclass(type(one), kinds))  # isinstance would wake lazy objects
    return {one for one in found if not isinstance(one, random.SystemRandom)}


class SharedStreams:
    """Generators that still give the same numbers as their copies in the other workers.

    They are not seeded in advance, since what a simulator draws only once and keeps, such as a random field, must be
    the same in every worker.
    """

    def __init__(self, generators: Iterable[Generator]) -> None:
        self._states = {one: _state(one) for one in generators}

    def reseed_used(self) -> bool:
        """Reseed each generator that has been drawn from, and return whether there was any."""
        used = [one for one, state in self._states.items() if _state(one) != state]
        for one in used:
            del self._states[one]
            if isinstance(one, BitGenerator):
                one.state = type(one)().state
            else:
                type(one).__init__(one)  # type: ignore[arg-type]
        return bool(used)


def _state(generator: Generator) -> bytes:
    return pickle.dumps(generator.getstate() if isinstance(generator, random.Random) else generator.state)
