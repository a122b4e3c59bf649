"""Python's end of a `PythonChannel`, which is how all Python code talks to Troupe.

It is a Unix stream socket. A frame is a 4-byte length and then a JSON object of that many bytes.
Descriptors travel with the length. This file imports no other of the package, as the warm spare
loads it alone.
"""

from __future__ import annotations

# Not `socket`, whose own imports would hide a user's selectors.py or array.py.
import _socket
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_LENGTH_SIZE = 4
_MAX_DESCRIPTORS = 8


class ClosedError(ConnectionError):
    pass


def os_text(in_hex: str) -> str:
    """Paths, arguments and variables travel in hex, since they need not be UTF-8."""
    return os.fsdecode(bytes.fromhex(in_hex))


def as_frame(message: Mapping[str, Any]) -> bytes:
    body = json.dumps(message, ensure_ascii=False).encode("utf-8", "replace")
    return len(body).to_bytes(_LENGTH_SIZE, sys.byteorder) + body


def dial(name: str) -> _socket.socket | None:
    """Connects to a local socket. None if there is none of that name."""
    dialled = _socket.socket(_socket.AF_UNIX)
    try:
        dialled.settimeout(None)
        dialled.connect("\0" + name)
    except OSError:
        dialled.close()
        return None
    return dialled


class Channel:
    def __init__(self, connected: _socket.socket) -> None:
        self._end = connected

    @classmethod
    def inherited(cls) -> Channel:
        """The one that Troupe gave this process as descriptor 3."""
        os.set_inheritable(3, False)
        return cls(_socket.socket(fileno=3))

    @classmethod
    def connect(cls, name: str) -> Channel | None:
        """Connects to a `PythonListener`. None if there is none of that name."""
        dialled = dial(name)
        return None if dialled is None else cls(dialled)

    def send(self, message: Mapping[str, Any], descriptors: Sequence[int] = ()) -> None:
        """The kernel keeps a frame of up to 32 KiB in one piece, so threads need no lock for it."""
        frame = as_frame(message)
        if descriptors:
            rights = b"".join(number.to_bytes(4, sys.byteorder) for number in descriptors)
            attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
            frame = frame[self._end.sendmsg([frame], attached, _socket.MSG_NOSIGNAL) :]
        if frame:
            self._end.sendall(frame, _socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[dict[str, Any], list[int]]:
        """Waits for a message and its descriptors. Raises ClosedError once Troupe has gone."""
        start, attached, _, _ = self._end.recvmsg(
            _LENGTH_SIZE, _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS), _socket.MSG_CMSG_CLOEXEC
        )
        size = int.from_bytes(start + self._read(_LENGTH_SIZE - len(start)), sys.byteorder)
        descriptors = [number for _, _, data in attached for number in memoryview(data).cast("i")]
        return json.loads(self._read(size)), descriptors

    def close(self) -> None:
        self._end.close()

    def hang_up(self) -> None:
        """Closes it for the processes that have inherited it too."""
        self._end.shutdown(_socket.SHUT_RDWR)
        self.close()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = self._end.recv(size - len(data), _socket.MSG_WAITALL)
            if not more:
                raise ClosedError("Troupe has closed the channel")
            data += more
        return data
