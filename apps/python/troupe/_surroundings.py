"""Makes a new worker see what its script sees: variables, modules and the working folder."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import sys
from typing import Any

from . import _as_ray, _context, _modules
from ._connection import Connection
from ._objects import value_of

_RESTART = """import sys, json
sys.path[0] = sys.argv[1]
from troupe._worker import main
main(json.load(sys.stdin))"""


def set_variables(order: dict[str, Any]) -> dict[str, Any]:
    """Returns the script's surroundings. For some variables, it starts Python again instead."""
    surroundings: dict[str, Any] = pickle.loads(bytes.fromhex(order["settings"]["surroundings"]))
    if "gpu_ids" not in order:
        # HIP prefers its own list, but falls back on CUDA's when that is empty.
        lists = ["HIP_VISIBLE_DEVICES"] if os.environ.get("HIP_VISIBLE_DEVICES") else []
        lists.append("CUDA_VISIBLE_DEVICES")
        visible = [one for one in os.environ.get(lists[0], "").split(",") if one]
        order["gpu_ids"] = [
            visible[gpu] if gpu < len(visible) else str(gpu) for gpu in order["gpus"]
        ]
        os.environ.update(dict.fromkeys(lists, ",".join(order["gpu_ids"])))
        if order["gpu_ids"]:
            os.environ["TROUPE_DEVICE"] = "gpu"
        if not surroundings["keeps_threads"]:
            os.environ["OMP_NUM_THREADS"] = str(order["threads"])
        for name, value in order["variables"].items():
            os.environ[name] = os.path.expandvars(value) if "${" in value else value
        # The loader and Python read these as a process starts, so a fork would not heed them.
        if any(
            name.startswith(("LD_", "PYTHON", "MALLOC_", "LC_", "LANG", "TZ"))
            for name in order["variables"]
        ):
            _restart(order)
    _context.Self.gpus = tuple(order["gpu_ids"])
    _context.Self.namespace = surroundings["namespace"]
    return surroundings


def _restart(order: dict[str, Any]) -> None:
    with open(f"{order['scratch']}/order-{order['number']}", "w+") as file:
        os.unlink(file.name)
        json.dump(order, file)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    os.execv(sys.executable, [sys.executable, "-u", "-c", _RESTART, sys.path[0]])


def enter(connection: Connection, order: dict[str, Any], surroundings: dict[str, Any]) -> None:
    scratch, script, modules = order["scratch"], order["script"], order["settings"]["modules"]
    if modules and not os.path.isdir(f"{scratch}/{script}"):
        _modules.unpack(value_of(connection, modules), scratch, script)

    def here(folder: str) -> str:
        copy = _modules.place_of(scratch, script, folder) if modules else folder
        return copy if os.path.isdir(copy) else folder

    # Another installation has packages of its own.
    same = sys.executable == order["settings"]["python"]["executable"]
    added = [one for one in order["variables"].get("PYTHONPATH", "").split(":") if one]
    sys.path[:] = dict.fromkeys(
        [*added, *map(here, surroundings["path" if same else "own_path"]), *sys.path]
    )
    sys.argv[:] = [""]
    folder = surroundings["folder"]
    with contextlib.suppress(OSError):
        os.chdir(
            folder
            if os.path.isdir(folder) and not surroundings["has_working_dir"]
            else here(folder)
        )
        os.environ["PWD"] = os.getcwd()
    if surroundings["as_ray"]:
        _as_ray.install()
    # When memory runs out, the kernel should kill a worker, and not what would say so.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
