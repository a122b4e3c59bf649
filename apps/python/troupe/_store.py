"""A process's way to its node's object store. The other end is actors/tasks/object_channel.cpp."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import resource
import threading
import time
from collections.abc import Sequence
from typing import Any

from ._channel import Channel
from .exceptions import ObjectLostError, ObjectStoreFullError, RaySystemError

# Writing to fresh memory takes several times as long, so a few files are kept to be used again.
_MOST_KEPT_FILES = 4
_SECONDS_KEPT = 2.0
_SMALLEST_KEPT_FILE = 1 << 20
_SECONDS_OF_SHORTAGE = 10.0


class _File:
    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor, self.size = descriptor, size
        self.mapping: mmap.mmap | None = None
        self.used = time.monotonic()

    def is_free(self) -> bool:
        """The store's descriptor has a shared lock, which lasts while anybody has it or maps it."""
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return True

    def write(self, offset: int, part: memoryview) -> None:
        if self.mapping is not None:
            self.mapping[offset : offset + len(part)] = part
            return
        while part:
            written = os.pwrite(self.descriptor, part, offset)
            offset, part = offset + written, part[written:]

    def __del__(self) -> None:
        os.close(self.descriptor)


class Store:
    def __init__(self, agent: str) -> None:
        self._name = "object" + agent[agent.index("-") :]
        # Each thread borrows a connection of its own, since a fetch may take minutes.
        self._idle: list[Channel] = []
        self._kept: list[_File] = []
        self._keeping = threading.Lock()
        self._has_mapped = False

    def ask(self, request: dict[str, int], *descriptors: int) -> tuple[dict[str, Any], list[int]]:
        """Other workers' requests may have the node's last descriptors, but only for a moment."""
        deadline = time.monotonic() + _SECONDS_OF_SHORTAGE
        while (answer := self._ask_once(request, descriptors))[0].get("passes"):
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        return answer

    def _ask_once(
        self, request: dict[str, int], descriptors: Sequence[int]
    ) -> tuple[dict[str, Any], list[int]]:
        try:
            channel: Channel | None = self._idle.pop()
        except IndexError:
            channel = Channel.connect(self._name)
        try:
            if channel is None:
                raise ConnectionError("its socket has gone")
            channel.send(request, descriptors)
            answer = channel.receive()
        except OSError as problem:
            raise RaySystemError(f"the node's object store does not answer: {problem}") from None
        self._idle.append(channel)
        return answer

    def put(self, maker: int, parts: Sequence[tuple[int, memoryview]], size: int) -> int:
        """Stores the parts at their offsets, and returns the object's id."""
        file = self._take_file(size)
        for offset, part in parts:
            file.write(offset, part)
        readable = os.open(f"/proc/self/fd/{file.descriptor}", os.O_RDONLY)
        try:
            fcntl.flock(readable, fcntl.LOCK_SH)
            answer, _ = self.ask({"put": size, "maker": maker}, readable)
        finally:
            os.close(readable)
        if "error" in answer:
            raise ObjectStoreFullError(answer["error"])
        if size >= _SMALLEST_KEPT_FILE:
            file.used = time.monotonic()
            with self._keeping:
                self._kept = [*self._kept[1 - _MOST_KEPT_FILES :], file]
        return int(answer["object"])

    def _take_file(self, size: int) -> _File:
        with self._keeping:
            file = next(
                (one for one in self._kept if size <= one.size <= 1.25 * size and one.is_free()),
                None,
            )
            self._kept = [one for one in self._kept if one is not file]
        if file is not None:
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            file.mapping = file.mapping or mmap.mmap(file.descriptor, file.size, flags)
            return file
        answer, descriptors = self.ask({"file": 0})
        if not descriptors:
            raise ObjectStoreFullError(
                answer.get("error", "this process has run out of descriptors")
            )
        os.ftruncate(descriptors[0], size)
        return _File(descriptors[0], size)

    def tidy_up(self) -> None:
        if self._kept:
            with self._keeping:
                self._kept = [
                    one for one in self._kept if time.monotonic() - one.used < _SECONDS_KEPT
                ]

    def map(self, object_id: int, writable: bool) -> memoryview:
        """Writing to it changes only this process's own copy of those pages."""
        if not self._has_mapped:
            # Python keeps a descriptor open for each mapping.
            self._has_mapped = True
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
        answer, descriptors = self.ask({"get": object_id})
        if not descriptors:
            kind = ObjectLostError if answer.get("lost") else ObjectStoreFullError
            raise kind(answer.get("error", "this process has run out of descriptors"))
        try:
            access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
            return memoryview(
                mmap.mmap(descriptors[0], answer["size"], access=access) if answer["size"] else b""
            )
        finally:
            os.close(descriptors[0])
