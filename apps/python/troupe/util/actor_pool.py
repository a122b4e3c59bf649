"""Deals values out to whichever of some actors is idle."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._objects import get, wait
from .._references import ObjectRef


class ActorPool:
    def __init__(self, actors: Iterable[Any]) -> None:
        self._idle = list(actors)
        self._waiting: collections.deque[tuple[Callable[..., Any], Any]] = collections.deque()
        # In the order of submission: the calls whose results are not taken, and their actors.
        self._busy: dict[ObjectRef[Any], Any] = {}

    def submit(self, fn: Callable[[Any, Any], ObjectRef[Any]], value: Any) -> None:
        """Calls `fn(actor, value)` once an actor is idle."""
        if self._idle:
            actor = self._idle.pop()
            self._busy[fn(actor, value)] = actor
        else:
            self._waiting.append((fn, value))

    def map(self, fn: Callable[[Any, Any], ObjectRef[Any]], values: Iterable[Any]) -> Iterator[Any]:
        return self._map(fn, values, self.get_next)

    def map_unordered(
        self, fn: Callable[[Any, Any], ObjectRef[Any]], values: Iterable[Any]
    ) -> Iterator[Any]:
        return self._map(fn, values, self.get_next_unordered)

    def _map(
        self,
        fn: Callable[[Any, Any], ObjectRef[Any]],
        values: Iterable[Any],
        take: Callable[[], Any],
    ) -> Iterator[Any]:
        # What was submitted before has no place among these results.
        while self._busy:
            self._release(next(iter(self._busy)))
        for value in values:
            self.submit(fn, value)
        return (take() for _ in itertools.takewhile(lambda _: self.has_next(), itertools.count()))

    def has_next(self) -> bool:
        return bool(self._busy)

    def has_free(self) -> bool:
        return bool(self._idle) and not self._waiting

    def get_next(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """The next result in the order of submission."""
        return self._take(list(itertools.islice(self._busy, 1)), timeout, ignore_if_timedout)

    def get_next_unordered(
        self, timeout: float | None = None, ignore_if_timedout: bool = False
    ) -> Any:
        return self._take(list(self._busy), timeout, ignore_if_timedout)

    def _take(self, calls: list[ObjectRef[Any]], timeout: float | None, gives_up: bool) -> Any:
        if not calls:
            raise StopIteration("the pool has no more results")
        ready, _ = wait(calls, timeout=timeout)
        if ready or gives_up:
            self._release((ready or calls)[0])
        if not ready:
            raise TimeoutError("no result was ready in time")
        return get(ready[0])

    def _release(self, call: ObjectRef[Any]) -> None:
        self._idle.append(self._busy.pop(call))
        if self._waiting:
            self.submit(*self._waiting.popleft())

    def pop_idle(self) -> Any:
        """Takes an idle actor out of the pool. None if there is none."""
        return self._idle.pop() if self.has_free() else None

    def push(self, actor: Any) -> None:
        if actor in self._idle or actor in self._busy.values():
            raise ValueError("that actor is in the pool already")
        self._idle.append(actor)
        if self._waiting:
            self.submit(*self._waiting.popleft())
