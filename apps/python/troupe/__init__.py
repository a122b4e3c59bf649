"""Tasks and actors under Ray Core's names; and progress, checkpoints and data shards for jobs.

Every job can import this without installing it. Only tasks and actors need cloudpickle.
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from . import _node
from ._checkpoints import load, load_parts, save
from ._node import report
from ._runs import Run, RunError, submit
from ._shards import Shard, Shards

if TYPE_CHECKING:
    from . import actor, exceptions, runtime_context, runtime_env, util
    from ._cluster import available_resources, cluster_resources, nodes
    from ._executor import Executor
    from ._functions import remote
    from ._native import spawn
    from ._objects import cancel, get, put, wait
    from ._policy import Policy
    from ._references import DynamicObjectRefGenerator, ObjectRef, ObjectRefGenerator
    from ._session import init, is_initialized, shutdown
    from ._studies import Results, Study, Trial, tune
    from .actor import get_actor, kill, method
    from .runtime_context import get_gpu_ids, get_runtime_context

__version__ = "0.2.0"
__all__ = [
    "DynamicObjectRefGenerator", "Executor", "ObjectRef", "ObjectRefGenerator", "Policy", "Results",
    "Run", "RunError", "Shard", "Shards", "Study", "Trial", "actor", "available_resources",
    "cancel", "cluster_resources", "exceptions", "get", "get_actor", "get_gpu_ids",
    "get_runtime_context", "init", "is_initialized", "kill", "load", "load_parts", "method",
    "nodes", "put", "remote", "report", "runtime_context", "runtime_env", "save", "shutdown",
    "spawn", "submit", "tune", "util", "wait",
]  # fmt: skip

# These are imported on first use, so that a job which only reports pays nothing for them.
_HOMES = {
    "_cluster": ("available_resources", "cluster_resources", "nodes"),
    "_executor": ("Executor",),
    "_functions": ("remote",),
    "_native": ("spawn",),
    "_objects": ("cancel", "get", "put", "wait"),
    "_policy": ("Policy",),
    "_references": ("DynamicObjectRefGenerator", "ObjectRef", "ObjectRefGenerator"),
    "_session": ("init", "is_initialized", "shutdown"),
    "_studies": ("Results", "Study", "Trial", "tune"),
    "actor": ("get_actor", "kill", "method"),
    "runtime_context": ("get_gpu_ids", "get_runtime_context"),
}
_RAY_LIBRARIES = ("air", "dag", "data", "llm", "rllib", "serve", "train", "tune", "workflow")


def _find(name: str) -> Any:
    if name == "cloudpickle":
        return importlib.import_module(name)
    # To a program that was written for Ray, `tune` is Ray's library.
    if name in _RAY_LIBRARIES and (
        name != "tune" or sys.modules.get("ray") is sys.modules[__name__]
    ):
        raise AttributeError(
            f"Troupe has no {name!r}: it has Ray Core, and none of Ray's libraries"
        )
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return globals()[name]
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"Troupe has no {name!r}")


if not TYPE_CHECKING:
    __getattr__ = _find

_node.announce()
