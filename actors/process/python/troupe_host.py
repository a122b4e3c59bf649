"""The interpreter's side of `Interpreter`. It is compiled into the binary.

Descriptor 3 carries requests and replies as lines of JSON. The first request brings the source of
a role, whose class `Role` is built from the request's settings. Later ones call its methods.
"""

from __future__ import annotations

import faulthandler
import functools
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

CHANNEL, SCRIPT = 3, 4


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


def send(reply: Mapping[str, Any]) -> None:
    line = json.dumps(reply, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
    while line:
        line = line[os.write(CHANNEL, line) :]


def load_role(source: str, settings: dict[str, Any]) -> Any:
    names: dict[str, Any] = {"__name__": "troupe_role"}
    exec(compile(source, "<troupe>", "exec"), names)
    return names["Role"](settings)


def serve() -> None:
    role = None
    own_pid = os.getpid()
    for line in os.fdopen(CHANNEL, "rb", closefd=False):
        request = json.loads(line)
        reply: Mapping[str, Any] = {}
        try:
            if role is None:
                role = load_role(request["source"], request["settings"])
            else:
                reply = {"value": getattr(role, request["method"])(*request["arguments"])}
        except BaseException as error:  # Even sys.exit() fails just this request.
            if os.getpid() != own_pid:
                raise
            reply = describe(error)
        send(reply)


def main() -> None:
    os.close(SCRIPT)
    os.set_inheritable(CHANNEL, False)
    sys.modules["troupe_host"] = sys.modules[__name__]
    faulthandler.enable()
    if importlib.util.find_spec("numpy") is None and "numpy" in sys.argv:
        advice = "install it there, or name another Python as the `interpreter`"
        send({"error": f"{sys.executable} has no numpy; {advice}"})
        return
    send({})
    serve()


if __name__ == "__main__":
    main()
