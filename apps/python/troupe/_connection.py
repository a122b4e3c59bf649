"""A process's link to the task manager.

Whichever thread waits reads the socket itself, as handing each reply from one thread to another
would double the cost of a call. A background thread, the tender, reads while nobody else does, and
sends what has been held back.
"""

from __future__ import annotations

import _socket
import contextlib
import itertools
import json
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ._channel import dial
from ._frames import (
    ANSWER,
    ASK,
    COUNTER_BITS,
    DROP,
    HEADER,
    HELLO,
    ITEM,
    PICKLE,
    PROTOCOL,
    READY,
    WATCH,
    pack,
    pack_ids,
)
from ._store import Store
from .exceptions import RaySystemError

# The first frames of a burst go at once. The rest go in batches, or at the tender's next look.
_SENT_AT_ONCE = 8
_BATCH = 64
_TICK = 0.002
_IDLE_TICK = 0.25
_READ_SIZE = 1 << 16

_unpack = HEADER.unpack_from
_get_ident = threading.get_ident


class Connection:
    def __init__(self, agent: str, end: _socket.socket) -> None:
        self.agent = agent
        self.number = self.script = 0
        self.welcome: dict[str, Any] = {}
        self._socket: _socket.socket | None = None
        self._reset()
        self._attach(end)

    def _reset(self) -> None:
        # The values that have come, and None for those that have been asked for.
        self.records: dict[int, bytes | None] = {}
        # How many of them have been errors.
        self.errors = 0
        # For each generator, the ids of the items that it has made.
        self.items: dict[int, list[int]] = {}
        self.callbacks: dict[int, list[Callable[[], object]]] = {}
        # Destructors may run at any moment, so they only add to this.
        self.dropped: list[int] = []
        self.ids: Iterator[int] = iter(())
        self.store = Store(self.agent)
        self.failure = ""
        self.reading = False
        self._answers: dict[int, Any] = {}
        self._questions = itertools.count(1)
        self._unsent: list[bytes] = []
        self._sending = threading.RLock()
        self._flushing = self._ticking = self._parked = self._waited = False
        self._burst = self._followers = self._at = 0
        self._data = b""
        self._chunks: list[bytes] = []
        # Holds the id of the thread that reads. Unlike a lock, it cannot be left taken by Ctrl-C.
        self._leader: dict[int, int] = {}
        self._news = threading.Condition()
        self._alarm = threading.Lock()

    def _attach(self, end: _socket.socket) -> None:
        self._socket = end
        self._poller = select.poll()
        self._poller.register(end, select.POLLIN)

    def begin(self, number: int) -> None:
        self.number = number
        self.ids = itertools.count((number << COUNTER_BITS) + 1)
        threading.Thread(target=self._tend, name="troupe", daemon=True).start()

    def greet(self) -> None:
        self._unsent.insert(0, pack(0, HELLO, self.script, 0, PROTOCOL, 0))
        self.wait(lambda: 0 in self._answers)
        self.welcome = self._answers.pop(0)
        if "error" in self.welcome:
            raise RaySystemError(self.welcome["error"])
        self.script = self.script or self.welcome["number"]
        self.begin(self.welcome["number"])

    def reserve_ids(self, count: int) -> list[int]:
        """They are consecutive, as no other thread runs while `list` takes them."""
        next(self.ids)
        return list(itertools.islice(self.ids, count))

    def after_fork(self) -> None:
        """The child must not touch its parent's socket. It dials for itself if it needs to."""
        if self._socket is not None:
            self._socket.close()
        self._socket, self.number = None, 0
        failure = self.failure
        self._reset()
        self.failure = failure
        self.ids = iter(lambda: (self._end(), next(self.ids))[1], None)

    def _end(self) -> _socket.socket:
        if self._socket is None and not self.failure and (end := dial(self.agent)):
            self._attach(end)
            self.greet()
        if self._socket is None or self.failure:
            raise RaySystemError(self.failure or "the run has ended")
        return self._socket

    def close(self, why: str) -> None:
        self.failure = self.failure or why
        if self._socket is not None:
            with contextlib.suppress(OSError):
                self._socket.shutdown(_socket.SHUT_RDWR)
        for waiting in list(self.callbacks):
            self._call_back(waiting)
        self._wake_tender()

    # Sending

    def send(self, frame: bytes) -> None:
        self._unsent.append(frame)
        self._burst += 1
        if self._burst <= _SENT_AT_ONCE or not self._ticking or len(self._unsent) >= _BATCH:
            self.flush()

    def send_now(self, frame: bytes) -> None:
        self._unsent.append(frame)
        self.flush()

    def hold_back(self, frame: bytes) -> None:
        """For a frame that another follows at once."""
        self._unsent.append(frame)

    def flush(self, block: bool = True) -> None:
        end = self._socket if self._socket and not self.failure else self._end()
        if not self._sending.acquire(block):
            return
        try:
            # A destructor or a signal's handler may get here while this thread is sending.
            if self._flushing:
                return
            self._flushing = True
            try:
                while self._unsent or self.dropped:
                    # Counted first, so that no drop overtakes a frame that needs its reference.
                    drops = len(self.dropped)
                    frames = self._unsent[:]
                    count = len(frames)
                    if drops:
                        frames.append(
                            pack(8 * drops, DROP, 0, 0, 0, 0) + pack_ids(self.dropped[:drops])
                        )
                    data = b"".join(frames)
                    del self.dropped[:drops], self._unsent[:count]
                    end.sendall(data, _socket.MSG_NOSIGNAL)
            except OSError:
                raise RaySystemError(self.failure or "the run has ended") from None
            finally:
                self._flushing = False
        finally:
            self._sending.release()

    def hurry(self) -> None:
        """Sends the drops now, if that is possible. It is safe in a destructor."""
        if self._socket and not self.failure and not sys.is_finalizing():
            with contextlib.suppress(RaySystemError):
                self.flush(block=False)

    def watch(self, ids: Iterable[int]) -> bool:
        """Asks for the values that have not been asked for. Returns whether there were any."""
        records = self.records
        missing = [one for one in ids if one not in records]
        if missing:
            for one in missing:
                records.setdefault(one, None)
            self.send_now(pack(8 * len(missing), WATCH, 0, 0, 0, 0) + pack_ids(missing))
        return bool(missing)

    def tell(self, topic: str, **details: object) -> None:
        body = json.dumps({"topic": topic, **details}).encode()
        self.send_now(pack(len(body), ASK, 0, 0, 0, 0) + body)

    def ask(self, topic: str, timeout: float | None = None, **details: object) -> Any:
        number = next(self._questions)
        body = json.dumps({"topic": topic, **details}).encode()
        self.hold_back(pack(len(body), ASK, number, 0, 0, 0) + body)
        self.wait(
            lambda: number in self._answers, None if timeout is None else time.monotonic() + timeout
        )
        return self._answers.pop(number, None)

    # Waiting

    def wait(self, done: Callable[[], object], deadline: float | None = None) -> bool:
        """Returns whether `done` has come true before the deadline."""
        self._burst = 0
        self._waited = True
        if self._unsent:
            self.flush()
        me = _get_ident()
        left = None
        while not done():
            if left == 0:
                return False
            if self.failure or self._socket is None:
                self._end()
            if deadline is not None:
                left = max(0.0, deadline - time.monotonic())
            if not self._lead(me, done, left):
                with self._news:
                    self._followers += 1
                    try:
                        if self._leader and not done():
                            self._news.wait(left)
                    finally:
                        self._followers -= 1
        return True

    def block(self, done: Callable[[], object], deadline: float | None = None) -> bool:
        """As `wait`, for what other tasks have yet to do."""
        return self.wait(done, deadline)

    def _lead(self, me: int, done: Callable[[], object], timeout: float | None) -> bool:
        """Reads once, unless another thread is reading."""
        leader = self._leader
        try:
            if leader.setdefault(0, me) != me:
                return False
            if not done():
                self._read(timeout)
            return True
        finally:
            if leader.get(0) == me:
                del leader[0]
                if self._followers:
                    with self._news:
                        self._news.notify_all()
                if self._parked:
                    self._wake_tender()

    def _next_read(self) -> tuple[tuple[int], ...]:
        """The rest of a large frame is read at once, as joining many pieces would take long."""
        begun = len(self._data) - self._at
        missing = 32 + _unpack(self._data, self._at)[0] - begun if begun >= 32 else 0
        return ((missing,), (_socket.MSG_WAITALL,)) if missing > _READ_SIZE else ((_READ_SIZE,),)

    def _read(self, timeout: float | None) -> None:
        """Ctrl-C may end this anywhere, and the next call goes on from there."""
        if not self.reading:
            if not self._chunks:
                if timeout is not None and not self._poller.poll(min(1000 * timeout, 1e9)):
                    return
                try:
                    # No Python code runs between receiving and keeping.
                    self._chunks.extend(map(self._socket.recv, *self._next_read()))  # type: ignore[union-attr]
                except ConnectionError:
                    self._chunks.append(b"")
            if not self._chunks[0]:
                self.lose()
                return
            self._data, self._at, self._chunks, self.reading = (
                self._data[self._at :] + self._chunks[0],
                0,
                [],
                True,
            )
        data, at, records = self._data, self._at, self.records
        last_start = len(data) - 32
        while at <= last_start:
            size, kind, a, b, c, d = _unpack(data, at)
            end = at + 32 + size
            if end > last_start + 32:
                break
            if kind != READY:
                self.take(kind, a, b, c, d, data[at + 32 : end])
            elif a in records or a in self.callbacks:
                records[a] = data[at + 32 : end]
                if data[at + 32] != PICKLE and data[at + 33]:
                    self.errors += 1
                if a in self.callbacks:
                    self._call_back(a)
            self._at = at = end
        self.reading = False

    def take(self, kind: int, a: int, b: int, c: int, d: int, body: bytes) -> None:
        if kind == ANSWER:
            self._answers[a] = json.loads(body)
        elif kind == ITEM:
            items = self.items.get(a)
            if items is None:
                self.dropped.append(b)
            elif c == len(items):
                self.records[b] = body
                items.append(b)
                self._call_back(a)

    def lose(self) -> None:
        self.close("the run has ended; `troupe status` says how")

    def when_ready(self, ref_id: int, callback: Callable[[], object]) -> None:
        """Calls it at the next news of that value, on any thread. It must not block."""
        self.callbacks.setdefault(ref_id, []).append(callback)
        if self.records.get(ref_id) is not None or self.failure:
            self._call_back(ref_id)
        elif self._ticking:
            self._wake_tender()

    def _call_back(self, ref_id: int) -> None:
        callbacks = self.callbacks.pop(ref_id, [])
        while callbacks:
            callbacks.pop()()

    # The tender

    def is_watchful(self) -> bool:
        """Whether `tick` must come often, although nothing is sent or awaited."""
        return False

    def tick(self) -> None:
        self.store.tidy_up()

    def _wake_tender(self) -> None:
        self._parked = False
        with contextlib.suppress(RuntimeError):
            self._alarm.release()

    def _tend(self) -> None:
        me = _get_ident()
        try:
            while not self.failure and not sys.is_finalizing():
                self._waited = False
                sent = self._burst
                if not self.callbacks:
                    self._ticking = True
                    self._alarm.acquire(timeout=_TICK)
                busy = self._waited or self._burst != sent
                self._ticking = busy and not self.callbacks
                self.flush()
                if self._ticking:
                    if not self._waited:
                        self._lead(me, bool, 0)
                else:
                    self._burst = 0
                    pause = _TICK if self.is_watchful() else _IDLE_TICK
                    self._parked = True
                    if (self._followers and not self.callbacks) or not self._lead(me, bool, pause):
                        self._alarm.acquire(timeout=pause if self._leader else _TICK)
                    self._parked = False
                    self._alarm.acquire(False)
                self.tick()
        except RaySystemError:
            self.lose()


# This process's own, once it has one.
current: Connection | None = None


def _after_fork() -> None:
    if current is not None:
        current.after_fork()


os.register_at_fork(after_in_child=_after_fork)
