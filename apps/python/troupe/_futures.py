"""References as futures of `concurrent.futures` and asyncio."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from ._objects import value_of
from ._records import object_of
from ._references import ObjectRef

T = TypeVar("T")


@functools.lru_cache(maxsize=1)
def _errands(_process: int) -> queue.SimpleQueue[Callable[[], object]]:
    """A thread of its own runs them, as unpickling and users' callbacks may block."""
    errands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def run() -> None:
        while True:
            errands.get()()

    threading.Thread(target=run, name="troupe futures", daemon=True).start()
    return errands


def when_ready(reference: ObjectRef[Any], callback: Callable[[], object]) -> None:
    errands = _errands(os.getpid())
    reference._connection.watch([reference._id])
    reference._connection.when_ready(reference._id, lambda: errands.put(callback))


def future_of(reference: ObjectRef[T]) -> Future[T]:
    future: Future[T] = Future()

    def settle() -> None:
        with contextlib.suppress(InvalidStateError):
            try:
                value = value_of(reference._connection, reference._id)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(value)

    when_ready(reference, settle)
    return future


async def await_news(reference: ObjectRef[Any], done: Callable[[], object]) -> None:
    import asyncio

    connection, loop = reference._connection, asyncio.get_running_loop()

    def wake(news: asyncio.Event) -> None:
        # The loop may have been closed meanwhile.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(news.set)

    while not done() and not connection.failure:
        news = asyncio.Event()
        connection.watch([reference._id])
        connection.when_ready(reference._id, functools.partial(wake, news))
        if not done():
            await news.wait()


async def await_value(reference: ObjectRef[T]) -> T:
    import asyncio

    connection = reference._connection
    await await_news(reference, lambda: connection.records.get(reference._id))
    record = connection.records.get(reference._id)
    value: T
    if record is not None and not object_of(record):
        value = value_of(connection, reference._id, record)
    else:
        value = await asyncio.get_running_loop().run_in_executor(
            None, value_of, connection, reference._id
        )
    return value
