"""Random generators in a fork start as in a fresh process: from their seed, or else by chance."""

from __future__ import annotations

import gc
import random
import sys
from typing import Any


def numpy_generators() -> list[tuple[Any, bool]]:
    """All in this process, each with whether it has been seeded by chance."""
    numpy: Any = sys.modules.get("numpy.random")
    kinds = (numpy.Generator, numpy.RandomState) if numpy else ()
    found = [one for one in (gc.get_objects() if kinds else ()) if type(one) in kinds]
    entropies = [getattr(one._bit_generator._seed_seq, "entropy", 0) for one in found]
    # The system gives 128 bits of entropy, where people choose small seeds.
    return [(one, isinstance(bits, int) and bits >> 64 > 0) for one, bits in zip(found, entropies)]


class Seeding:
    """In its `with` block, notes how Python's own generators are seeded, as they cannot say."""

    def __init__(self) -> None:
        # By a generator's id: the generator, and whether it has been seeded by chance.
        self.noted: dict[int, tuple[Any, bool]] = {}
        #: What `numpy_generators` gave in the script that pickled the function. A pickle loses it.
        self.known: list[tuple[Any, bool]] = []
        self.plain = random.Random.seed, random.Random.setstate, random.seed
        self.shared: Any = None
        self.by_chance: list[Any] = []

    def __enter__(self) -> Seeding:
        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            self.noted[id(generator)] = generator, a is None
            self.plain[0](generator, a, version)

        def setstate(generator: Any, state: Any) -> None:
            self.noted[id(generator)] = generator, False
            self.plain[1](generator, state)

        self.replace(seed, setstate, seed.__get__(vars(random)["_inst"]))
        return self

    def __exit__(self, *_: object) -> None:
        self.replace(*self.plain)

    @staticmethod
    def replace(seed: Any, setstate: Any, shared_seed: Any) -> None:
        kind: Any = random.Random
        kind.seed, kind.setstate, vars(random)["seed"] = seed, setstate, shared_seed

    def settle(self) -> None:
        """Called once the function has been imported."""
        # Python seeds the shared one anew in each fork, which must not undo the import's own seed.
        if not self.noted.pop(id(vars(random)["_inst"]), (None, True))[1]:
            self.shared = random.getstate()
        self.noted |= {id(entry[0]): entry for entry in [*numpy_generators(), *self.known]}
        self.by_chance = [generator for generator, by_chance in self.noted.values() if by_chance]

    def renew(self) -> None:
        if self.shared:
            random.setstate(self.shared)
        for generator in self.by_chance:
            if isinstance(generator, random.Random):
                random.Random.seed(generator)
            else:
                generator._bit_generator.state = type(generator._bit_generator)().state
        if (torch := sys.modules.get("torch")) and torch.initial_seed() >> 32:
            torch.default_generator.seed()
