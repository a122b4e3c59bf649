"""The interpreter's side of the `python` objective. It is compiled into the binary.

Descriptor 3 carries requests and replies as lines of JSON. Descriptor 4 is shared memory: the
count of finished evaluations and the start time of the current one, then a seed for each slot,
then a reward for each, all 8 bytes wide, and last the slots' float32 vectors.
"""

from __future__ import annotations

import faulthandler
import functools
import importlib
import importlib.util
import json
import math
import mmap
import os
import sys
import time
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Callable

CHANNEL, MEMORY, SCRIPT = 3, 4, 5


class MisuseError(Exception):
    """A mistake whose message says it all, so it needs no traceback."""


@functools.lru_cache(maxsize=None)
def load_file(path: str) -> ModuleType:
    """Imports a file as if it sat on the path, so that its neighbours import too."""
    name = os.path.splitext(os.path.basename(path))[0]
    if name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == path:
            return sys.modules[name]
        name = f"troupe_{name}"
    module = ModuleType(name)
    module.__file__ = path
    sys.modules[name] = module
    sys.path.insert(0, os.path.dirname(path))
    sys.argv = [path]
    # From the source: a cached .pyc can miss an edit made within the same second.
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, module.__dict__)
    return module


def resolve(reference: str) -> Callable[..., Any]:
    where, _, name = reference.rpartition(":")
    is_file = where.endswith(".py")
    found: Any = load_file(os.path.abspath(where)) if is_file else importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            raise MisuseError(f"{where} defines no {name!r}")
        found = getattr(found, part)
    if not callable(found):
        raise MisuseError(f"{reference} is not a function")
    return found  # type: ignore[no-any-return]


def as_number(value: Any, source: str) -> float:
    if not isinstance(value, (str, bytes)):
        try:
            return float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            pass
    raise MisuseError(f"{source} returned something that is not a number: {value!r:.80}")


class Objective:
    def __init__(self, settings: dict[str, Any]) -> None:
        import numpy

        slots, dimension = settings["slots"], settings["dimension"]
        memory = memoryview(mmap.mmap(MEMORY, 0))
        self.progress = memory[:16].cast("q")
        self.seeds = memory[16 : 16 + 8 * slots].cast("q")
        self.rewards = memory[16 + 8 * slots : 16 + 16 * slots].cast("d")
        self.vectors = numpy.frombuffer(memory[16 + 16 * slots :], "<f4").reshape(slots, dimension)

        self.name = settings.get("function") or settings["factory"]
        self.function = resolve(self.name)
        self.reporter = resolve(settings["report"]) if "report" in settings else None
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


def describe(error: BaseException) -> dict[str, str]:
    if isinstance(error, MisuseError):
        return {"error": str(error)}
    import traceback

    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename == "<troupe>":
        frames = frames.tb_next
    summary = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")
    detail = "".join(traceback.format_exception(type(error), error, frames))
    return {"error": summary[:300], "detail": detail[-8000:]}


def send(reply: Mapping[str, Any]) -> None:
    line = json.dumps(reply, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
    while line:
        line = line[os.write(CHANNEL, line) :]


def serve() -> None:
    objective = None
    own_pid = os.getpid()
    for line in os.fdopen(CHANNEL, "rb", closefd=False):
        request = json.loads(line)
        reply: Mapping[str, Any] = {}
        try:
            if objective is None:
                objective = Objective(request["load"])
            elif "evaluate" in request:
                objective.evaluate(request["evaluate"])
            else:
                reply = {"figures": objective.report()}
        except BaseException as error:  # Even sys.exit() fails just this evaluation.
            if os.getpid() != own_pid:
                raise
            reply = describe(error)
        send(reply)


def main() -> None:
    os.close(SCRIPT)
    os.set_inheritable(CHANNEL, False)
    os.set_inheritable(MEMORY, False)
    faulthandler.enable()
    if importlib.util.find_spec("numpy") is None:
        advice = "install it there, or name another Python in the objective's `interpreter`"
        send({"error": f"{sys.executable} has no numpy; {advice}"})
        return
    send({})
    serve()


if __name__ == "__main__":
    main()
