"""Lets a script that was written for a W&B sweep be a trial: `wandb.config` has the trial's values,
and what it logs is reported to its node."""

from __future__ import annotations

import fnmatch
import functools
import json
import math
import os
from collections.abc import Mapping
from typing import Any

from . import _node


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep's nested parameters are `a.b` in the space."""
    config: dict[str, Any] = dict(values)
    for name, value in values.items():
        *parents, last = name.split(".")
        place = config
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = value
    return config


def _flat(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in data.items():
        is_section = isinstance(value, Mapping)
        flat |= _flat(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
    return flat


def _report(data: Mapping[str, Any], step: int | None = None) -> None:
    if figures := _node.figures_of(_flat(data), ()):
        _node.report(figures.pop("step", step), **figures)


class _Summaries:
    """After `define_metric("loss", summary="min")`, a sweep may name `loss.min` as its metric."""

    def __init__(self) -> None:
        self.wanted: dict[str, list[str]] = {}
        self.known: dict[str, dict[str, float]] = {}

    def after(self, data: Mapping[str, Any]) -> dict[str, float]:
        figures: dict[str, Any] = {}
        for name, value in _node.figures_of(_flat(data), ()).items() if self.wanted else ():
            kinds = [
                kind
                for pattern, named in self.wanted.items()
                if fnmatch.fnmatchcase(name, pattern)
                for kind in named
            ]
            if kinds and not math.isnan(value):
                so_far = self.known.setdefault(
                    name, {"first": value, "min": value, "max": value, "mean": 0, "count": 0}
                )
                count = so_far["count"] + 1
                so_far.update(
                    last=value, min=min(so_far["min"], value), max=max(so_far["max"], value),
                    mean=so_far["mean"] + (value - so_far["mean"]) / count, count=count,
                )  # fmt: skip
                figures |= {f"{name}.{kind}": so_far[kind] for kind in kinds if kind in so_far}
        return figures


def adapt(wandb: Any) -> None:
    plain_init = wandb.init

    @functools.wraps(plain_init)
    def init(*given: Any, **named: Any) -> Any:
        # Nothing leaves the machine unless the user asks for it.
        os.environ.setdefault("WANDB_MODE", "offline")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        run = plain_init(*given, **named)
        if "_troupe" not in vars(run):
            watch(wandb, run)
        return run

    wandb.init = init


def watch(wandb: Any, run: Any) -> None:
    plain_log, plain_update, plain_define = run.log, run.summary._update, run.define_metric
    summaries = _Summaries()

    def define_metric(name: str, *more: Any, **named: Any) -> Any:
        if kinds := named.get("summary") or (more[3] if len(more) > 3 else None):
            summaries.wanted[name] = kinds.lower().replace(" ", "").split(",")
        return plain_define(name, *more, **named)

    def log(data: Mapping[str, Any], step: int | None = None, *more: Any, **named: Any) -> Any:
        _report({**data, **summaries.after(data)}, step)
        return plain_log(data, step, *more, **named)

    def update(record: Any) -> Any:
        _report({".".join(item.key): item.value for item in record.update})
        return plain_update(record)

    # As in a sweep, the script's own defaults do not replace them.
    values = _nested(json.loads(os.environ["TROUPE_WANDB_CONFIG"]))
    run.config.update_locked(values, user="sweep", _allow_val_change=True)
    vars(run).update(log=log, define_metric=define_metric, _troupe=True)
    vars(run.summary)["_update"] = update
    wandb.log, wandb.define_metric = log, define_metric
