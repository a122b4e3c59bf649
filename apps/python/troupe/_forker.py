"""A warm interpreter that forks workers. The other end is actors/tasks/forker.cpp.

It imports only this package, and starts no thread, so a worker is as safe as a new process.
"""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import sys
from typing import Any

from ._channel import Channel, ClosedError


def main() -> None:
    try:
        from . import _worker
    except ImportError as problem:
        sys.exit(str(problem))
    # The collector would otherwise touch, and so copy, these pages in each worker.
    gc.freeze()
    order = _serve(Channel.inherited())
    _worker.main(order)


def _serve(channel: Channel) -> dict[str, Any]:
    """Returns only in a worker, whose socket is then descriptor 3."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    numbers: dict[int, int] = {}
    while True:
        ready, _, _ = select.select([3, woken], [], [])
        if woken in ready:
            os.read(woken, 4096)
            _reap(channel, numbers)
        if 3 not in ready:
            continue
        try:
            order, streams = channel.receive()
        except ClosedError:
            os._exit(0)
        try:
            pid = os.fork()
        except OSError as problem:
            channel.send({"number": order["number"], "error": f"cannot fork: {problem}"})
            pid = -1
        if pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            channel.close()
            os.setpgid(0, 0)
            for stream, number in zip(streams, (3, 1, 2)):
                os.dup2(stream, number)
        for stream in [*streams, *((woken, wake) if pid == 0 else ())]:
            os.close(stream)
        if pid == 0:
            return order
        if pid > 0:
            numbers[pid] = order["number"]
            channel.send({"number": order["number"], "pid": pid})


def _reap(channel: Channel, numbers: dict[int, int]) -> None:
    while numbers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        pid, status = ended
        # What a worker has started ends with it.
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        channel.send({"number": numbers.pop(pid), "status": status})
