"""How an actor runs several calls at once: on threads, or on an event loop."""

from __future__ import annotations

import asyncio
import inspect
import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _context
from ._frames import GENERATES

if TYPE_CHECKING:
    from ._worker import Call, Worker


class ThreadedCalls:
    """Threads start as they are needed. They are daemons, so that none holds up the actor's end."""

    def __init__(self, worker: Worker, limit: int) -> None:
        self._worker, self._unstarted = worker, limit
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        worker.accept, worker.cancel = self._accept, worker.cancelled.add

    def construct(self, make: Callable[[], Any]) -> Any:
        return make()

    def _accept(self, call: Call) -> None:
        self._calls.put(call)
        if not self._idle.acquire(blocking=False) and self._unstarted > 0:
            self._unstarted -= 1
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._worker.run(self._calls.get())
            self._idle.release()


class AsyncCalls:
    def __init__(self, worker: Worker, limit: int) -> None:
        self._worker, self._limit = worker, limit
        self._loop = asyncio.new_event_loop()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        worker.accept = lambda call: self._loop.call_soon_threadsafe(self._start, call)
        worker.cancel = lambda task: self._loop.call_soon_threadsafe(self._cancel, task)
        threading.Thread(target=self._loop.run_forever, name="troupe loop", daemon=True).start()

    def construct(self, make: Callable[[], Any]) -> Any:
        """On the loop, so that a constructor can make locks and start tasks."""

        async def on_loop() -> tuple[Any, BaseException | None]:
            self._room = asyncio.Semaphore(self._limit)
            try:
                return make(), None
            except BaseException as error:
                return None, error

        instance, error = asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result()
        if error is not None:
            raise error
        return instance

    def _start(self, call: Call) -> None:
        self._tasks[call[0]] = self._loop.create_task(self._run(call))

    def _cancel(self, task: int) -> None:
        if task in self._tasks:
            self._worker.cancelled.add(task)
            # Later, as one that is cancelled before its first step would never answer.
            self._loop.call_soon(self._tasks[task].cancel)

    async def _run(self, call: Call) -> None:
        worker, task, results, plan = self._worker, call[0], call[3], None
        _context.task.set(task)
        try:
            async with self._room:
                if task in worker.cancelled:
                    raise asyncio.CancelledError
                plan, target, args, kwargs = worker.prepare(call)
                value = target(*args, **kwargs)
                if inspect.iscoroutine(value):
                    value = await value
                if results == GENERATES:
                    await self._send_items(task, value)
                    value = None
                elif results > 1 or plan.dynamic:
                    value = worker.spread(
                        plan,
                        results,
                        [one async for one in value] if inspect.isasyncgen(value) else value,
                    )
                worker.succeed(task, plan, results, value)
        except BaseException as error:
            worker.fail(task, plan, error)
        finally:
            del self._tasks[task]

    async def _send_items(self, task: int, items: Any) -> None:
        if not hasattr(items, "__aiter__"):
            for index, item in enumerate(items):
                self._worker.send_item(task, index, item)
            return
        index = 0
        async for item in items:
            self._worker.send_item(task, index, item)
            index += 1
