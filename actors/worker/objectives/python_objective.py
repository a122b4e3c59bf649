"""The role that serves the `python` objective. It is compiled into the binary.

Descriptor 5 is shared memory: the count of finished evaluations and the start time of the current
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
from troupe_host import MisuseError, as_number, resolve

MEMORY = 5


def function_at(reference: str) -> Any:
    found = resolve(reference)
    if not callable(found):
        raise MisuseError(f"{reference} is not a function")
    return found


class Role:
    def __init__(self, settings: dict[str, Any]) -> None:
        slots, dimension = settings["slots"], settings["dimension"]
        memory = memoryview(mmap.mmap(MEMORY, 0))
        os.close(MEMORY)
        self.progress = memory[:16].cast("q")
        self.seeds = memory[16 : 16 + 8 * slots].cast("q")
        self.rewards = memory[16 + 8 * slots : 16 + 16 * slots].cast("d")
        self.vectors = numpy.frombuffer(memory[16 + 16 * slots :], "<f4").reshape(slots, dimension)

        self.name = settings.get("function") or settings["factory"]
        self.function = function_at(self.name)
        self.reporter = function_at(settings["report"]) if "report" in settings else None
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

    def report(self) -> list[tuple[str, float]]:
        result = self.reporter(self.vectors[0].copy()) if self.reporter else {}
        named = result if isinstance(result, Mapping) else {"value": result}
        figures = [(str(name), as_number(value, "the report")) for name, value in named.items()]
        for name, value in figures:
            if not math.isfinite(value):
                raise MisuseError(f"the report's {name!r} is {value}")
        return figures
