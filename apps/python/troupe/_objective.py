"""The role that serves the `python` objective.

Its descriptor is shared memory: the count of finished evaluations and the start time of the current
one, then a seed for each slot, then a reward for each, all 8 bytes wide, then the slots' float32
vectors, and last each slot's figures, as JSON that ends in a zero byte.
"""

from __future__ import annotations

import inspect
import json
import math
import mmap
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy

from ._channel import os_text
from ._host import MisuseError, as_number, resolve

FIGURES_SIZE = 16384
# So many observed values are kept at most, before they are summed up.
MOST_KEPT = 1 << 22


def function_at(reference: str) -> Any:
    found = resolve(reference)
    if not callable(found):
        raise MisuseError(f"{reference} is not a function")
    return found


def taken_by(function: Any, offered: Mapping[str, Any], *, by_name: bool = False) -> dict[str, Any]:
    """The keywords that it can take. With `by_name`, `**kwargs` takes none."""
    try:
        takes = inspect.signature(function).parameters
    except ValueError:
        return {}
    any_name = not by_name and any(one.kind is one.VAR_KEYWORD for one in takes.values())
    # The first parameter is for the vector, whatever it is called.
    return {name: value for name, value in offered.items() if any_name or name in list(takes)[1:]}


class Normalizer:
    """What a function gets as `normalize`. It takes one observation, or an array of them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.shift, self.factor = numpy.zeros(size, "f4"), numpy.ones(size, "f4")
        self.seen: list[Any] = []
        self.kept = 0
        # The count, mean and deviation of each stretch of observations.
        self.summaries: list[list[Any]] = []

    def __call__(self, observation: Any) -> Any:
        values = numpy.array(observation, "f4", order="C", ndmin=1)
        if values.shape[-1] != self.size:
            raise MisuseError(
                f"normalize got the shape {values.shape}, but 'observations' is {self.size}"
            )
        self.seen.append(values)
        self.kept += values.size
        if self.kept > MOST_KEPT:
            self.sum_up()
        return (values - self.shift) * self.factor

    def sum_up(self) -> None:
        seen, self.kept = b"".join(self.seen), 0
        self.seen.clear()
        if not seen:
            return
        rows = numpy.frombuffer(seen, "f4").reshape(-1, self.size).astype("f8")
        if not numpy.isfinite(rows).all():
            raise MisuseError("an observation is not finite")
        # From the first row, so that a constant has no deviation at all.
        offsets = rows - rows[0]
        self.summaries.append(
            [len(rows), (rows[0] + offsets.mean(0)).tolist(), offsets.std(0).tolist()]
        )

    def forget(self) -> None:
        self.seen, self.kept, self.summaries = [], 0, []


class Role:
    def __init__(self, settings: dict[str, Any], descriptor: int) -> None:
        slots, dimension = settings["slots"], settings["dimension"]
        memory = memoryview(mmap.mmap(descriptor, 0))
        os.close(descriptor)
        self.progress = memory[:16].cast("q")
        self.seeds = memory[16 : 16 + 8 * slots].cast("q")
        self.rewards = memory[16 + 8 * slots : 16 + 16 * slots].cast("d")
        vectors = memory[16 + 16 * slots : -slots * FIGURES_SIZE]
        self.vectors = numpy.frombuffer(vectors, "<f4").reshape(slots, dimension)
        self.figures = memory[-slots * FIGURES_SIZE :]
        self.has_figures = False

        self.key = settings["key"]
        self.name = settings.get("function") or settings["factory"]
        self.function = function_at(self.name)
        self.arguments = settings["args"]
        self.reporter = function_at(settings["report"]) if "report" in settings else None
        self.baseline_of = function_at(settings["baseline"]) if "baseline" in settings else None
        self.normalizer = Normalizer(settings["observations"])
        self.keywords = {"normalize": self.normalizer} if settings["observations"] else {}
        if "factory" in settings:
            self.function = self.function(**self.arguments)
            if not callable(self.function):
                raise MisuseError(f"the factory {self.name} must return a function of (x, seed)")
        self.asks = bool(taken_by(self.function, {"validating": None}, by_name=True))

    def keep(self, slot: int, result: Any, name: str) -> None:
        figures: Mapping[Any, Any] = {}
        if isinstance(result, Mapping):
            if self.key not in result:
                raise MisuseError(f"{name} returned a dict with no {self.key!r}: {result!r:.80}")
            figures = dict(result)
            result = figures.pop(self.key)
        elif isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
            result, figures = result
        self.rewards[slot] = as_number(result, name)
        numbers = (
            (str(key), as_number(one, f"{name}, as {key!r},")) for key, one in figures.items()
        )
        pairs = [(key, one if math.isfinite(one) else None) for key, one in numbers]
        text = (json.dumps(pairs).encode() if pairs else b"") + b"\0"
        if len(text) > FIGURES_SIZE:
            raise MisuseError(f"{name} returned {len(pairs)} figures, which is too many")
        self.figures[slot * FIGURES_SIZE : slot * FIGURES_SIZE + len(text)] = text
        self.has_figures = True

    def evaluate(self, count: int, validating: bool) -> None:
        keywords = {"validating": validating} if self.asks else {}
        for slot in range(count):
            # A copy, so that the function may change or keep it.
            result = self.function(self.vectors[slot].copy(), self.seeds[slot], **keywords)
            if type(result) is float and not self.has_figures:
                self.rewards[slot] = result
            else:
                self.keep(slot, result, self.name)
            self.progress[1] = time.monotonic_ns()
            self.progress[0] = slot + 1

    def use_statistics(self, rows: list[float]) -> None:
        self.normalizer.shift, self.normalizer.factor = numpy.array(rows, "f4").reshape(2, -1)

    def evaluate_one(self, seed: int, validating: bool, *item: str) -> list[list[Any]]:
        arguments = (self.vectors[0].copy(), seed, *map(os_text, item))
        keywords = {"validating": validating} if self.asks else {}
        return self.observe(self.name, self.function, *arguments, **keywords)

    def baseline(self, item: str) -> list[list[Any]]:
        return self.observe("the baseline", self.baseline_of, os_text(item))

    def observe(self, name: str, function: Any, *given: Any, **named: Any) -> list[list[Any]]:
        self.normalizer.forget()
        self.keep(0, function(*given, **named, **self.keywords), name)
        self.normalizer.sum_up()
        return self.normalizer.summaries

    def report(self) -> list[tuple[str, float]]:
        assert self.reporter
        keywords = taken_by(self.reporter, self.arguments) | self.keywords
        result = self.reporter(self.vectors[0].copy(), **keywords)
        named = result if isinstance(result, Mapping) else {"value": result}
        figures = [(str(name), as_number(value, "the report")) for name, value in named.items()]
        for name, value in figures:
            if not math.isfinite(value):
                raise MisuseError(f"the report's {name!r} is {value}")
        return figures
