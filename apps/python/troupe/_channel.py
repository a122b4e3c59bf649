"""A process's line to the node that started it: datagrams of JSON."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
from typing import SupportsFloat, SupportsInt

# So many always fit in one datagram.
_NAMES_PER_MESSAGE = 100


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


def _tell(message: dict[str, object]) -> None:
    if node := channel():
        with contextlib.suppress(OSError):
            node.send(json.dumps(message).encode())


def announce() -> None:
    """Reports outweigh the log, so the node waits for one before it refuses a doubtful line."""
    _tell({"imported": True})


def report(step: SupportsInt | None = None, **metrics: SupportsFloat) -> None:
    """Says that training has finished `step`, counted over all restarts, with these results."""
    # As text, since JSON has no NaN.
    values = [(name, repr(float(value))) for name, value in metrics.items()]
    at = {} if step is None else {"step": max(0, int(step))}
    for start in range(0, max(1, len(values)), _NAMES_PER_MESSAGE):
        _tell({"metrics": dict(values[start : start + _NAMES_PER_MESSAGE]), **at})
