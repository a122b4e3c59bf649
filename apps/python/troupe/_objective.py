"""The role that serves the `python` objective.

Its descriptor is shared memory: the count of finished evaluations and the start time of the current
one, then a seed for each slot, then a reward for each, all 8 bytes wide, and last the slots'
float32 vectors.
"""

from __future__ import annotations

import math
import mmap
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy

from ._channel import os_text
from ._host import MisuseError, as_number, resolve


def function_at(reference: str) -> Any:
    found = resolve(reference)
    if not callable(found):
        raise MisuseError(f"{reference} is not a function")
    return found


class Normalizer:
    """What a function gets as `normalize`. It takes one observation, or an array of them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.shift, self.factor = numpy.zeros(size, "f4"), numpy.ones(size, "f4")
        self.seen: list[Any] = []

    def __call__(self, observation: Any) -> Any:
        values = numpy.array(observation, "f4", ndmin=1)
        if values.shape[-1] != self.size:
            raise MisuseError(
                f"normalize got the shape {values.shape}, but 'observations' is {self.size}"
            )
        self.seen.append(values.reshape(-1, self.size))
        return (values - self.shift) * self.factor

    def moments(self) -> list[Any] | None:
        if not any(len(rows) for rows in self.seen):
            return None
        rows = numpy.concatenate(self.seen).astype("f8")
        if not numpy.isfinite(rows).all():
            raise MisuseError("an observation is not finite")
        # From the first row, so that a constant has no deviation at all.
        offsets = rows - rows[0]
        return [len(rows), (rows[0] + offsets.mean(0)).tolist(), offsets.std(0).tolist()]


class Role:
    def __init__(self, settings: dict[str, Any], descriptor: int) -> None:
        slots, dimension = settings["slots"], settings["dimension"]
        memory = memoryview(mmap.mmap(descriptor, 0))
        os.close(descriptor)
        self.progress = memory[:16].cast("q")
        self.seeds = memory[16 : 16 + 8 * slots].cast("q")
        self.rewards = memory[16 + 8 * slots : 16 + 16 * slots].cast("d")
        self.vectors = numpy.frombuffer(memory[16 + 16 * slots :], "<f4").reshape(slots, dimension)

        self.name = settings.get("function") or settings["factory"]
        self.function = function_at(self.name)
        self.reporter = function_at(settings["report"]) if "report" in settings else None
        self.baseline_of = function_at(settings["baseline"]) if "baseline" in settings else None
        self.normalizer = Normalizer(settings["observations"])
        self.keywords = {"normalize": self.normalizer} if settings["observations"] else {}
        if "factory" in settings:
            self.function = self.function(**settings["args"])
            if not callable(self.function):
                raise MisuseError(f"the factory {self.name} must return a function of (x, seed)")

    def evaluate(self, count: int) -> None:
        for slot in range(count):
            # A copy, so that the function may change or keep it.
            value = self.function(self.vectors[slot].copy(), self.seeds[slot])
            self.rewards[slot] = value if type(value) is float else as_number(value, self.name)
            self.progress[1] = time.monotonic_ns()
            self.progress[0] = slot + 1

    def use_statistics(self, rows: list[float]) -> None:
        self.normalizer.shift, self.normalizer.factor = numpy.array(rows, "f4").reshape(2, -1)

    def evaluate_one(self, seed: int, *item: str) -> list[Any] | None:
        arguments = (self.vectors[0].copy(), seed, *map(os_text, item))
        return self.observe(self.function, arguments, self.name)

    def baseline(self, item: str) -> list[Any] | None:
        return self.observe(self.baseline_of, (os_text(item),), "the baseline")

    def observe(self, function: Any, arguments: tuple[Any, ...], name: str) -> list[Any] | None:
        self.normalizer.seen.clear()
        self.rewards[0] = as_number(function(*arguments, **self.keywords), name)
        return self.normalizer.moments()

    def report(self) -> list[tuple[str, float]]:
        result = self.reporter(self.vectors[0].copy(), **self.keywords) if self.reporter else {}
        named = result if isinstance(result, Mapping) else {"value": result}
        figures = [(str(name), as_number(value, "the report")) for name, value in named.items()]
        for name, value in figures:
            if not math.isfinite(value):
                raise MisuseError(f"the report's {name!r} is {value}")
        return figures
