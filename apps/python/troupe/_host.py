"""The Python side of `Interpreter`, which runs users' objectives and schedules.

The first request names a module of this package, whose class `Role` is built from the request's
settings and descriptors. Later requests call its methods.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ._channel import Channel, ClosedError

# The descriptor on which `_boot.py` arrived.
SCRIPT = 4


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


def resolve(reference: str) -> Any:
    where, _, name = reference.rpartition(":")
    is_file = where.endswith(".py")
    found: Any = load_file(os.path.abspath(where)) if is_file else importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            raise MisuseError(f"{where} defines no {name!r}")
        found = getattr(found, part)
    return found


def as_number(value: Any, source: str) -> float:
    if not isinstance(value, (str, bytes)):
        try:
            return float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            pass
    raise MisuseError(f"{source} returned something that is not a number: {value!r:.80}")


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


def serve(channel: Channel) -> None:
    role = None
    own_pid = os.getpid()
    while True:
        request, descriptors = channel.receive()
        reply: Mapping[str, Any] = {}
        try:
            if role is None:
                module = importlib.import_module(f".{request['module']}", __package__)
                role = module.Role(request["settings"], *descriptors)
            else:
                reply = {"value": getattr(role, request["method"])(*request["arguments"])}
        except BaseException as error:  # Even sys.exit() fails just this request.
            if os.getpid() != own_pid:
                raise
            reply = describe(error)
        channel.send(reply)


def main() -> None:
    os.close(SCRIPT)
    faulthandler.enable()
    with contextlib.closing(Channel.inherited()) as channel, contextlib.suppress(ClosedError):
        if importlib.util.find_spec("numpy") is None and "numpy" in sys.argv:
            advice = "install it there, or name another Python as the `interpreter`"
            channel.send({"error": f"{sys.executable} has no numpy; {advice}"})
            return
        channel.send({})
        serve(channel)
