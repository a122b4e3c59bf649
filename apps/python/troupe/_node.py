"""What a job's process tells and asks the node that started it."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat, SupportsInt

from ._channel import Channel

# This keeps frames small enough for threads and signal handlers to share the channel.
_NAMES_PER_MESSAGE = 100


def rank() -> int:
    # Some scripts are given -1, to say that they run alone.
    return max(0, int(os.environ.get("RANK", "0")))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


@functools.lru_cache(maxsize=1)
def _connect(_process: int, name: str) -> Channel | None:
    return Channel.connect(name)


def channel() -> Channel | None:
    """None outside a job. A forked child gets its own, so that it takes no answer of its parent."""
    name = os.environ.get("TROUPE_CHANNEL")
    return _connect(os.getpid(), name) if name else None


def send(node: Channel, **message: object) -> None:
    """By the time of sending, the node puts the messages of a rank's processes in order."""
    node.send(message | {"sent": time.clock_gettime_ns(time.CLOCK_MONOTONIC)})


def ask(node: Channel, question: str) -> tuple[dict[str, Any], list[int]]:
    send(node, **{question: True})
    return node.receive()


def _tell(**message: object) -> None:
    if node := channel():
        with contextlib.suppress(OSError):
            send(node, **message)


def announce() -> None:
    """Reports outweigh the log, so the node waits for one before it refuses a doubtful line."""
    _tell(imported=True)


def report(step: SupportsInt | None = None, **metrics: SupportsFloat) -> None:
    """Says that training has finished `step`, counted over all restarts, with these results."""
    if isinstance(step, Mapping):
        raise TypeError("report takes its metrics as keywords; for a dict, write report(**metrics)")
    # As text, since JSON has no NaN.
    values = [(name, repr(float(value))) for name, value in metrics.items()]
    at = {} if step is None else {"step": max(0, int(step))}
    for start in range(0, max(1, len(values)), _NAMES_PER_MESSAGE):
        _tell(metrics=dict(values[start : start + _NAMES_PER_MESSAGE]), **at)


def report_result(figures: Mapping[str, float]) -> None:
    """What a function has returned."""
    values = [(name, repr(value)) for name, value in figures.items()]
    for start in range(0, len(values), _NAMES_PER_MESSAGE):
        _tell(metrics=dict(values[start : start + _NAMES_PER_MESSAGE]), returned=True)


def figures_of(result: Any, metrics: Sequence[str]) -> dict[str, float]:
    """A trial's result by name. It is a number, a sequence of one for each metric, or a dict."""
    if result is None:
        return {}
    if isinstance(result, Mapping):
        figures = {}
        for name, value in result.items():
            # Whatever else it holds, such as a model, is no figure.
            if hasattr(value, "__float__"):
                with contextlib.suppress(TypeError, ValueError, RuntimeError):
                    figures[str(name)] = float(value)
        return figures
    values = (
        list(result)
        if isinstance(result, (tuple, list)) or getattr(result, "ndim", 0) > 0
        else [result]
    )
    names = metrics or ["value"]
    if len(values) > len(names) or not all(hasattr(value, "__float__") for value in values):
        raise TypeError(
            f"a trial's result must be a dict, or a number for each of {list(names)}, "
            f"and not {result!r:.200}"
        )
    return dict(zip(names, map(float, values)))
