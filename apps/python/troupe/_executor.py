"""Tasks behind the interface of `concurrent.futures`."""

from __future__ import annotations

import collections
import concurrent.futures
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._cluster import cluster_resources
from ._functions import remote
from ._futures import when_ready
from ._objects import get
from ._references import ObjectRef
from .exceptions import RayTaskError

T = TypeVar("T")


def _call(function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    return function(*args, **kwargs)


class _RemoteTraceback(Exception):
    """Shows where an exception was raised, as the standard library's process pool does."""


def settle(future: Future[Any], reference: ObjectRef[Any]) -> None:
    """Callers of these interfaces expect their own exceptions, as they were raised."""
    try:
        future.set_result(get(reference))
    except RayTaskError as error:
        cause = error.cause or error
        cause.__cause__ = _RemoteTraceback(f"\n{error}")
        future.set_exception(cause)
    except BaseException as error:
        future.set_exception(error)


class Executor(concurrent.futures.Executor):
    """Runs each call as a task, with the options that `remote` takes.

    At most `max_workers` run at once, and the rest wait here, where they can be cancelled. By
    default that is as many as the cluster has room for.
    """

    def __init__(self, max_workers: int | None = None, **options: Any) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self._function = remote(_call).options(**{"name": "Executor", **options})
        self._limit, self._cpus_each = max_workers, options.get("num_cpus") or 1
        self._max_workers = max_workers or self._room()
        self._waiting: collections.deque[tuple[Future[Any], tuple[Any, ...]]] = collections.deque()
        self._running = 0
        self._closed = False
        self._changed = threading.Condition()

    def _room(self) -> int:
        return max(1, math.ceil(cluster_resources().get("CPU", 1) / self._cpus_each))

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._waiting.append((future, (fn, args, kwargs)))
        self._start_more()
        return future

    def _start_more(self) -> None:
        # By default twice as many are out, which hides the way there and back, and shows a pool
        # that can grow that it should.
        while True:
            with self._changed:
                if not self._waiting or self._running >= (self._limit or 2 * self._max_workers):
                    self._changed.notify_all()
                    return
                future, call = self._waiting.popleft()
                self._running += 1
            if not self._start(future, call):
                with self._changed:
                    self._running -= 1

    def _start(self, future: Future[Any], call: tuple[Any, ...]) -> bool:
        if not future.set_running_or_notify_cancel():
            return False
        try:
            reference = self._function.remote(*call)
        except Exception as error:
            future.set_exception(error)
            return False

        def finish() -> None:
            settle(future, reference)
            with self._changed:
                self._running -= 1
            if self._limit is None and self._waiting and reference._id % 64 == 0:
                self._max_workers = self._room()
            self._start_more()

        when_ready(reference, finish)
        return True

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._closed = True
            waiting = [future for future, _ in self._waiting] if cancel_futures else []
        for future in waiting:
            future.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not wait or not (self._running or self._waiting))
