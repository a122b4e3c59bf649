"""Prints for a script's workers, without making its calls wait for a stopped terminal or pipe."""

from __future__ import annotations

import contextlib
import select
import struct
import sys
import threading
from typing import IO, Any

_HEADER = struct.Struct("<BI")
_MOST_IN_MEMORY = 1 << 20
# One backlog may be this large while the one before it is being printed.
_MOST_ON_DISK = 128 << 20
# While the reader keeps up, a task's lines come before whatever the script prints of its result.
_SECONDS_IN_STEP = 0.2


class Output:
    """Text that cannot be written at once goes to a backlog, which a thread of its own prints."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._printer: threading.Thread | None = None
        self._backlog: IO[bytes] | None = None
        self._size = self._left_out = 0

    def show(self, stream: int, text: str) -> None:
        data = text.encode("utf-8", "replace")
        with self._lock:
            behind = self._printer is not None and self._printer.is_alive()
            if not behind and self._backlog is None and _takes_at_once(stream, len(data)):
                _write(stream, text)
                return
            self._keep(stream, data)
            if behind:
                return
            printer = self._printer = threading.Thread(target=self._print_backlog, daemon=True)
            try:
                printer.start()
            except RuntimeError:
                # From Python 3.12, no thread can start once the script has begun to exit.
                self._print_backlog()
                return
        printer.join(_SECONDS_IN_STEP)

    def finish(self) -> None:
        """Waits until all has been printed."""
        printer = self._printer
        if printer is not None and printer.is_alive():
            printer.join()

    def _keep(self, stream: int, data: bytes) -> None:
        # Importing it would slow down the start of every script.
        import tempfile

        if self._backlog is None:
            self._backlog = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, buffering=0)  # noqa: SIM115
        record = _HEADER.pack(stream, len(data)) + data
        with contextlib.suppress(OSError):
            has_room = not self._left_out and self._size < _MOST_ON_DISK
            if has_room and self._backlog.write(record) == len(record):
                self._size += len(record)
                return
        self._left_out += len(data)

    def _print_backlog(self) -> None:
        while True:
            with self._lock:
                backlog, size, left_out = self._backlog, self._size, self._left_out
                self._backlog, self._size, self._left_out = None, 0, 0
                if backlog is None:
                    self._printer = None
                    return
            with backlog, contextlib.suppress(OSError, struct.error):
                backlog.seek(0)
                while backlog.tell() < size:
                    stream, length = _HEADER.unpack(backlog.read(_HEADER.size))
                    _write(stream, backlog.read(length).decode("utf-8", "replace"))
            if left_out:
                _write(2, f"[troupe: {left_out} bytes left out here; see `troupe logs`]\n")


def _file_for(stream: int) -> Any:
    return sys.stdout if stream == 1 else sys.stderr


def _takes_at_once(stream: int, size: int) -> bool:
    poller = select.poll()
    try:
        poller.register(_file_for(stream), select.POLLOUT)
    except (OSError, ValueError, TypeError):
        # The script has closed the stream, or replaced it with something that is no file.
        return True
    return size <= select.PIPE_BUF and bool(poller.poll(0))


def _write(stream: int, text: str) -> None:
    file = _file_for(stream)
    # The script may have closed it, or have an encoding that lacks some character.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        encoding = file.encoding or "utf-8"
        file.write(text.encode(encoding, "replace").decode(encoding))
        file.flush()
