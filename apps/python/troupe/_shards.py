"""Deals a dataset's records to however many ranks there are."""

from __future__ import annotations

import hashlib
import struct
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ._node import rank, world_size

_live: weakref.WeakValueDictionary[str, Shards] = weakref.WeakValueDictionary()
# From a checkpoint, for those that have yet to be constructed.
_restored: dict[str, Mapping[str, int]] = {}
# These outlive their Shards, for a checkpoint that is taken after the loop.
_reached: dict[str, Mapping[str, int]] = {}


class Shard(NamedTuple):
    """One rank's records for one step."""

    # Empty on some ranks, if an epoch's last step has fewer records than there are ranks.
    indices: list[int]
    # How many records all ranks have together in this step.
    total: int
    epoch: int
    # Counted from 1, over all epochs.
    step: int


class _Permutation:
    """A Feistel network, so that no dataset is too large to shuffle."""

    def __init__(self, size: int, seed: str) -> None:
        self.size = size
        self.bits = max(2, ((size - 1).bit_length() + 1) // 2)
        self.keys = struct.unpack("<6Q", hashlib.sha384(seed.encode()).digest())

    def __getitem__(self, index: int) -> int:
        mask = (1 << self.bits) - 1
        while True:
            left, right = index >> self.bits, index & mask
            for key in self.keys:
                mixed = (right + key) * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF
                mixed = (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 & 0xFFFFFFFFFFFFFFFF
                left, right = right, left ^ mixed >> 64 - self.bits
            index = left << self.bits | right
            if index < self.size:
                return index


class Shards:
    """Yields a `Shard` for each step. All ranks take the same steps.

    The position is a count of records, so it holds for a world of any size. A shard counts as
    used once it has been yielded: take checkpoints after training on it.
    """

    epoch: int
    epochs: int

    def __init__(
        self,
        records: int,
        batch_size: int,
        *,
        per_rank: bool = True,
        epochs: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        name: str = "data",
    ) -> None:
        """Without `per_rank`, the ranks share `batch_size` records in each step."""
        if records < 1 or batch_size < 1:
            raise ValueError("records and batch_size must be at least 1")
        if name in _live and _live[name].epoch < _live[name].epochs:
            raise ValueError(f"other Shards are called {name!r}; give these another name")
        self.records, self.epochs, self.shuffle, self.seed = records, epochs, shuffle, seed
        self.per_step = batch_size * world_size() if per_rank else batch_size
        self.epoch = self.used = self.step = 0
        if name in _restored:
            self.load_state_dict(_restored.pop(name))
        self.name = name
        _live[name] = self
        _reached[name] = self.state_dict()

    def __iter__(self) -> Iterator[Shard]:
        while self.epoch < self.epochs:
            epoch, end = self.epoch, min(self.used + self.per_step, self.records)
            order = _Permutation(self.records, f"{self.seed} {epoch}")
            places = range(self.used + rank(), end, world_size())
            total = end - self.used
            self.step += 1
            self.epoch, self.used = (epoch + 1, 0) if end == self.records else (epoch, end)
            _reached[self.name] = self.state_dict()
            indices = [order[place] if self.shuffle else place for place in places]
            yield Shard(indices, total, epoch, self.step)

    def _order(self) -> dict[str, int]:
        return {"records": self.records, "shuffle": int(self.shuffle), "seed": self.seed}

    def state_dict(self) -> dict[str, int]:
        """For checkpoints of your own. `troupe.save` takes it by itself."""
        return self._order() | {"epoch": self.epoch, "used": self.used, "step": self.step}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        for key, value in self._order().items():
            if state[key] != value:
                raise ValueError(f"the position was saved with {key}={state[key]}, not {value}")
        self.epoch, self.used, self.step = state["epoch"], state["used"], state["step"]


def positions() -> dict[str, Mapping[str, int]]:
    return _reached | _restored | {name: shards.state_dict() for name, shards in _live.items()}


def restore(saved: Mapping[str, Mapping[str, int]]) -> None:
    for name, state in saved.items():
        if name in _live:
            _live[name].load_state_dict(state)
        else:
            _restored[name] = state
