"""A process's line to the node that started it: datagrams of JSON."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
from typing import SupportsFloat, SupportsInt


def rank() -> int:
    # Some scripts are given -1, to say that they run alone.
    return max(0, int(os.environ.get("RANK", "0")))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


@functools.lru_cache(maxsize=1)
def _connect(_process: int, name: str) -> socket.socket | None:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        channel.bind("")
        channel.connect("\0" + name)
    except OSError:
        channel.close()
        return None
    return channel


def channel() -> socket.socket | None:
    """None outside a job. A forked child gets its own, so that it takes no answer of its parent."""
    name = os.environ.get("TROUPE_CHANNEL")
    return _connect(os.getpid(), name) if name else None


def report(step: SupportsInt | None = None, **metrics: SupportsFloat) -> None:
    """Says that training has finished `step`, counted over all restarts, with these results."""
    # As text, since JSON has no NaN.
    message: dict[str, object] = {
        "metrics": {name: repr(float(value)) for name, value in metrics.items()}
    }
    if step is not None:
        message["step"] = max(0, int(step))
    if node := channel():
        with contextlib.suppress(OSError):
            node.send(json.dumps(message).encode())
