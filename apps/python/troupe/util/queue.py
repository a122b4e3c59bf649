"""A queue that tasks and actors can share."""

from __future__ import annotations

import collections
import queue
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._functions import remote
from .._objects import get, wait
from .._references import ObjectRef
from ..actor import kill


class Empty(queue.Empty):
    pass


class Full(queue.Full):
    pass


class _QueueActor:
    def __init__(self, maxsize: int) -> None:
        import asyncio

        self._room = maxsize if maxsize > 0 else float("inf")
        self._items: collections.deque[Any] = collections.deque()
        self._changed = asyncio.Condition()

    async def _until(self, done: Callable[[], bool], timeout: float | None) -> bool:
        import asyncio

        try:
            if not done() and timeout != 0:
                await asyncio.wait_for(self._changed.wait_for(done), timeout)
        except asyncio.TimeoutError:
            pass
        self._changed.notify_all()
        return done()

    async def put(self, timeout: float | None, *items: Any) -> bool:
        async with self._changed:
            fits = await self._until(lambda: len(self._items) + len(items) <= self._room, timeout)
            self._items.extend(items if fits else ())
            return fits

    async def get(self, timeout: float | None, count: int) -> list[Any] | None:
        async with self._changed:
            enough = await self._until(lambda: len(self._items) >= count, timeout)
            return [self._items.popleft() for _ in range(count)] if enough else None

    def size(self) -> int:
        return len(self._items)


def _patience(block: bool, timeout: float | None) -> float | None:
    if timeout is not None and timeout < 0:
        raise ValueError("timeout must not be negative")
    return timeout if block else 0


def _stored(fitted: bool) -> None:
    if not fitted:
        raise Full


def _taken(items: list[Any] | None) -> list[Any]:
    if items is None:
        raise Empty
    return items


class Queue:
    def __init__(self, maxsize: int = 0, actor_options: Mapping[str, Any] | None = None) -> None:
        self.maxsize = maxsize
        # Calls that wait must never keep out the one that would end their wait.
        self.actor = (
            remote(_QueueActor)
            .options(**{"max_concurrency": 10**9, **(actor_options or {})})
            .remote(maxsize)
        )

    def __len__(self) -> int:
        return self.size()

    def size(self) -> int:
        return int(get(self.actor.size.remote()))

    qsize = size

    def empty(self) -> bool:
        return self.size() == 0

    def full(self) -> bool:
        return 0 < self.maxsize <= self.size()

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        _stored(get(self.actor.put.remote(_patience(block, timeout), item)))

    async def put_async(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        _stored(await self.actor.put.remote(_patience(block, timeout), item))

    def put_nowait(self, item: Any) -> None:
        self.put(item, block=False)

    def put_nowait_batch(self, items: Iterable[Any]) -> None:
        _stored(get(self.actor.put.remote(0, *items)))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return _taken(get(self.actor.get.remote(_patience(block, timeout), 1)))[0]

    async def get_async(self, block: bool = True, timeout: float | None = None) -> Any:
        return _taken(await self.actor.get.remote(_patience(block, timeout), 1))[0]

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        if num_items < 0:
            raise ValueError("num_items must not be negative")
        return _taken(get(self.actor.get.remote(0, num_items)))

    def shutdown(self, force: bool = False, grace_period_s: float = 5) -> None:
        if self.actor is not None and not force:
            last: ObjectRef[None] = self.actor.__ray_terminate__.remote()
            wait([last], timeout=grace_period_s)
        if self.actor is not None:
            kill(self.actor)
        self.actor = None
