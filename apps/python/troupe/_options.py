"""Checks the options of tasks and actors, and turns them into what the task manager reads."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Mapping
from typing import Any

from . import _context

_PLACEMENT = (
    "num_cpus", "num_gpus", "memory", "resources", "accelerator_type", "label_selector", "name",
    "scheduling_strategy", "placement_group", "placement_group_bundle_index",
    "placement_group_capture_child_tasks", "runtime_env",
)  # fmt: skip
# These only concern Ray's own services.
_PASSED_OVER = ("enable_task_events", "_metadata", "_labels", "object_store_memory")
FOR_TASKS = (
    *_PLACEMENT,
    *_PASSED_OVER,
    "num_returns",
    "max_retries",
    "retry_exceptions",
    "max_calls",
)
FOR_ACTORS = (
    *_PLACEMENT, *_PASSED_OVER, "namespace", "lifetime", "get_if_exists", "max_restarts",
    "max_task_retries", "max_concurrency", "keep_state",
)  # fmt: skip
FOR_METHODS = (*_PASSED_OVER, "name", "num_returns", "max_task_retries", "retry_exceptions")
_LEAST = {
    "max_retries": -1,
    "max_restarts": -1,
    "max_task_retries": -1,
    "max_calls": 0,
    "max_concurrency": 1,
}


def refuse_unknown(names: Collection[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1, 0.8)
            raise ValueError(
                f"Troupe has no option {name!r} for {what}"
                + (f"; did you mean {close[0]!r}?" if close else "")
            )


def checked(options: Mapping[str, Any], known: Collection[str], what: str) -> dict[str, Any]:
    """Leaves out those that are None, which stands for the default."""
    given = {name: value for name, value in options.items() if value is not None}
    refuse_unknown(given, known, what)
    for name, least in _LEAST.items():
        if name in given and (not isinstance(given[name], int) or given[name] < least):
            raise ValueError(f"{name} must be a whole number from {least} up, not {given[name]!r}")
    returns = given.get("num_returns", 1)
    if returns not in ("streaming", "dynamic") and not (
        isinstance(returns, int) and 0 <= returns <= 1_000_000
    ):
        raise ValueError(f"num_returns must be from 0 to 1000000, or 'streaming', not {returns!r}")
    retried = given.get("retry_exceptions", False)
    if not isinstance(retried, bool) and not (
        isinstance(retried, (list, tuple))
        and all(isinstance(one, type) and issubclass(one, BaseException) for one in retried)
    ):
        raise TypeError(
            f"retry_exceptions must be a bool or a list of exception classes, not {retried!r}"
        )
    if given.get("lifetime", "detached") not in ("detached", "non_detached"):
        raise ValueError(f"lifetime must be 'detached' or None, not {given['lifetime']!r}")
    if not isinstance(given.get("name", ""), str):
        raise TypeError(f"name must be a string, not {given['name']!r}")
    amounts_of(given, 0)
    variables_of(given.get("runtime_env"), what)
    return given


def checked_amounts(amounts: Mapping[str, Any]) -> dict[str, float]:
    for name, amount in amounts.items():
        if isinstance(amount, (bool, str)) or not (math.isfinite(amount) and amount >= 0):
            raise ValueError(f"the amount of {name} must be a number from 0 up, not {amount!r}")
        if amount > (most := 1e4 if name == "GPU" else 1e18):
            raise ValueError(f"the amount of {name} must be at most {most:g}, not {amount!r}")
    if amounts.get("GPU", 0) > 1 and amounts["GPU"] % 1:
        raise ValueError(f"more than one GPU must be a whole number, not {amounts['GPU']}")
    return {name: float(amount) for name, amount in amounts.items() if amount}


def amounts_of(options: Mapping[str, Any], default_cpus: float) -> dict[str, float]:
    own = options.get("resources", {})
    if "CPU" in own or "GPU" in own:
        raise ValueError("ask for CPUs and GPUs with num_cpus and num_gpus, not in resources")
    return checked_amounts(
        {
            "CPU": options.get("num_cpus", default_cpus),
            "GPU": options.get("num_gpus", 0),
            "memory": options.get("memory", 0),
            **own,
        }
    )


def variables_of(
    runtime_env: Mapping[str, Any] | None, what: str, also: Collection[str] = ()
) -> dict[str, str]:
    given = {key: value for key, value in (runtime_env or {}).items() if value}
    refuse_unknown(given, ("env_vars", "config", *also), f"the runtime_env of {what}")
    variables = dict(given.get("env_vars", {}))
    for name, value in variables.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"env_vars takes strings, and has {name!r}: {value!r}")
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"env_vars has {name!r}, which no variable can be")
    return variables


def placement_of(
    options: Mapping[str, Any], default_cpus: float
) -> tuple[dict[str, Any], _context.Origin]:
    """Returns the part for the task manager, and what the worker needs to know of it."""
    parent = _context.Self.origin
    variables = {**parent.variables, **variables_of(options.get("runtime_env"), "a task")}
    amounts = amounts_of(options, default_cpus)
    labels = {
        ("node" if key == "ray.io/node-id" else key): value
        for key, value in options.get("label_selector", {}).items()
    }
    for name in [name for name in amounts if name.startswith("node:")]:
        from ._cluster import node_at

        del amounts[name]
        labels["node"] = node_at(name.removeprefix("node:"))
    for key, value in labels.items():
        if value.startswith(("!", "in(")):
            raise ValueError(f"Troupe's label_selector takes only equal values, not {key}: {value}")
    placement = {
        "amounts": amounts,
        "variables": variables,
        "labels": labels,
        "gpu_kind": options.get("accelerator_type", ""),
    }
    strategy: Any = options.get("scheduling_strategy")
    group, bundle, captures = (
        (parent.group if parent.captures and strategy is None else None),
        -1,
        parent.captures,
    )
    if options.get("placement_group", "default") != "default":
        group, bundle = options["placement_group"], options.get("placement_group_bundle_index", -1)
        captures = bool(options.get("placement_group_capture_child_tasks"))
    if hasattr(strategy, "placement_group"):
        group, bundle = strategy.placement_group, strategy.placement_group_bundle_index
        captures = strategy.placement_group_capture_child_tasks
    elif hasattr(strategy, "node_id"):
        labels["node"], placement["soft"] = strategy.node_id, bool(strategy.soft)
    elif strategy not in (None, "DEFAULT", "SPREAD"):
        raise ValueError(f"Troupe has no scheduling_strategy {strategy!r}")
    placement["spread"] = strategy == "SPREAD"
    if group is not None:
        group._check_fits(amounts, bundle)
        placement |= {"group": group._id, "bundle": bundle}
    return placement, _context.Origin(variables, amounts, group, bool(captures))
