"""A worker: the process that runs tasks, or is one actor."""

from __future__ import annotations

import _socket
import collections
import contextlib
import errno
import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pickle import loads
from typing import Any, NoReturn

from . import _connection, _context, _surroundings
from ._connection import Connection
from ._frames import (
    ACTOR_DIED,
    BLOCKED,
    CANCEL,
    CANCELLED,
    DONE,
    EXIT,
    FORGET,
    GENERATES,
    GIVEN,
    GIVEN_BACK,
    MORE,
    PICKLE,
    QUIT,
    RECORD,
    RESULT,
    RETRY,
    RUN,
    STATE,
    YIELD,
    pack,
)
from ._functions import Plan
from ._objects import BeingRebuiltError, encode_or_explain, put_record, value_of
from ._records import decode, encode, encode_error
from ._references import DynamicObjectRefGenerator
from .actor import BUILT_IN, ActorExit
from .exceptions import ObjectStoreFullError

# The task's id, its definition's id and record, how many results it has, its arguments' record, and
# the id and record of each argument that was a reference.
Call = tuple[int, int, bytes, int, bytes, "list[tuple[int, bytes]]"]
# Tasks that wait behind one that has taken so long go back to the task manager.
_SECONDS_BEFORE_GIVING_BACK = 0.004
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)


class Worker(Connection):
    def __init__(self, order: dict[str, Any], surroundings: dict[str, Any]) -> None:
        super().__init__(order["socket"], _socket.socket(fileno=3))
        self.script, self.welcome = order["script"], surroundings["welcome"]
        self._order, self._surroundings = order, surroundings
        self._pid = os.getpid()
        self._queue: collections.deque[Call] = collections.deque()
        # It takes each call as it comes. A concurrent actor has its own.
        self.accept: Callable[[Call], object] = self._queue.append
        self.cancel: Callable[[int], object] = self._cancel
        self._given: list[tuple[int, bytes]] = []
        self._definitions: dict[int, bytes] = {}
        # By definition: its plan, and what to call.
        self._plans: dict[int, tuple[Plan, Any]] = {}
        self._functions: dict[int, Any] = {}
        self._saved: bytes | None = None
        # The values in its latest state, which the main process's node has too.
        self._secured: set[int] | None = None
        self.instance: Any = None
        self._keeps_state = self._quits = self._entered = self._in_user_code = False
        self.cancelled: set[int] = set()
        self._running = self._blocked_threads = 0
        self._blocking = threading.Lock()
        self._watched = (0, 0.0)

    # What comes from the task manager

    def take(self, kind: int, a: int, b: int, c: int, d: int, body: bytes) -> None:
        if kind == RUN:
            given, self._given = self._given, []
            self.accept((a, b, self._definitions[b], c, body, given))
        elif kind == GIVEN and c == 0:
            self._given.append((a, body))
        elif kind == GIVEN and c == 1:
            self._definitions[a] = body
        elif kind == GIVEN:
            self._saved = body
        elif kind == CANCEL:
            self.cancel(a)
        elif kind == FORGET:
            self._definitions, self._plans, self._functions = {}, {}, {}
        elif kind == QUIT:
            self._quits = True
        else:
            super().take(kind, a, b, c, d, body)

    def lose(self) -> None:
        if os.getpid() == self._pid:
            os._exit(1)
        super().lose()

    def _cancel(self, task: int) -> None:
        self.cancelled.add(task)
        for call in list(self._queue):
            if call[0] == task and self._withdraw(call):
                self.fail(task, None, KeyboardInterrupt())
        self._interrupt_if_cancelled()

    def _withdraw(self, call: Call) -> bool:
        """False if the main thread has taken it meanwhile."""
        try:
            self._queue.remove(call)
        except (ValueError, IndexError):
            return False
        return True

    def _interrupt_if_cancelled(self) -> None:
        if self._running in self.cancelled and self._in_user_code and self.instance is None:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _on_interrupt(self, *_: object) -> None:
        """Raising while a frame is being read could take it twice, so `tick` tries again."""
        if self._in_user_code and not self.reading and self._running in self.cancelled:
            self._in_user_code = False
            raise KeyboardInterrupt

    def tick(self) -> None:
        super().tick()
        self._interrupt_if_cancelled()
        if self._running != self._watched[0]:
            self._watched = (self._running, time.monotonic())
        elif self._running and time.monotonic() - self._watched[1] > _SECONDS_BEFORE_GIVING_BACK:
            self._give_back()

    def is_watchful(self) -> bool:
        return bool(self._running and self.instance is None and (self._queue or self.cancelled))

    def _give_back(self) -> None:
        if self._queue and not _context.Self.actor:
            for call in reversed(list(self._queue)):
                if self._withdraw(call):
                    self.hold_back(pack(0, GIVEN_BACK, call[0], 0, 0, 0))
            self.flush()

    def block(self, done: Callable[[], object], deadline: float | None = None) -> bool:
        """A task that waits lends its CPU, or tasks that wait for tasks could fill them all."""
        if (
            _context.Self.actor
            or os.getpid() != self._pid
            or (deadline is not None and deadline <= time.monotonic())
        ):
            return self.wait(done, deadline)
        self._count_blocked(1)
        try:
            return self.wait(lambda: self._give_back() or done(), deadline)  # type: ignore[func-returns-value]
        finally:
            self._count_blocked(-1)

    def _count_blocked(self, change: int) -> None:
        with self._blocking:
            self._blocked_threads += change
            self.send_now(pack(0, BLOCKED, 0, 0, int(self._blocked_threads > 0), 0))

    def after_fork(self) -> None:
        super().after_fork()
        self._queue.clear()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    # Running calls

    def serve(self) -> None:
        signal.signal(signal.SIGINT, self._on_interrupt)
        queue, has_news = self._queue, lambda: self._queue or self._quits
        while not self._quits:
            try:
                call = queue.popleft()
            except IndexError:
                self.wait(has_news)
            else:
                self.run(call)
                del call

    def prepare(self, call: Call) -> tuple[Plan, Any, Any, dict[str, Any]]:
        """Returns its plan, and the function with its arguments."""
        _, definition, plan_record, _, record, given = call
        plan, target = self._plans.get(definition) or self._learn(definition, plan_record)
        if not record:
            return plan, target, (), {}
        args, kwargs, places = loads(record) if record[0] == PICKLE else decode(self, record)
        if places:
            # Rebuilding an argument may need the resources that a task would hold while it waited.
            waits = self.instance is not None
            for place, (ref_id, value) in zip(places, given):
                holder = args if isinstance(place, int) else kwargs
                holder[place] = value_of(self, ref_id, value, None, waits)
        return plan, target, args, kwargs or {}

    def _learn(self, definition: int, record: bytes) -> tuple[Plan, Any]:
        if not self._entered:
            try:
                _surroundings.enter(self, self._order, self._surroundings)
            except OSError as problem:
                if problem.errno in _SHORTAGES:
                    self.give_up(problem)
                raise
            self._entered = True
        plan: Plan = decode(self, record)
        if isinstance(plan.target, str):
            built_in = BUILT_IN.get(plan.target)
            target = (
                built_in.__get__(self.instance) if built_in else getattr(self.instance, plan.target)
            )
        elif (target := self._functions.get(plan.target._id)) is None:
            target = self._functions[plan.target._id] = value_of(self, plan.target._id)
        # Without the references, which would keep an actor alive for ever.
        plan = plan._replace(
            target=None, actor=None if isinstance(plan.target, str) else plan.actor
        )
        self._plans[definition] = plan, target
        return plan, target

    def give_up(self, problem: Exception) -> NoReturn:
        """Its machine lacks what it needs to begin, which must cost its task nothing."""
        self.tell("false_start", how=f"could not start: {problem}")
        os._exit(1)

    def run(self, call: Call) -> None:
        task, plan = call[0], None
        self._running = task
        _context.task.set(task)
        try:
            plan, target, args, kwargs = self.prepare(call)
            if plan.origin is not None:
                _context.Self.origin = plan.origin
            if plan.actor is not None:
                self._construct(call, plan, lambda: target(*args, **kwargs))
                return
            try:
                self._in_user_code = True
                if task in self.cancelled:
                    raise KeyboardInterrupt
                value = target(*args, **kwargs)
                if call[3] == GENERATES:
                    for index, item in enumerate(value):
                        self.send_item(task, index, item)
                    value = None
                elif call[3] > 1 or plan.dynamic:
                    value = self.spread(plan, call[3], value)
            finally:
                self._in_user_code = False
            self.succeed(task, plan, call[3], value)
        except BeingRebuiltError:
            self.send_now(pack(0, GIVEN_BACK, task, 0, 0, 0))
        except BaseException as error:
            self.fail(task, plan, error)
        finally:
            self._running = 0

    def _construct(self, call: Call, plan: Plan, make: Callable[[], Any]) -> None:
        shape = plan.actor
        _context.Self.actor, _context.Self.actor_name = call[0], shape.name
        if shape.is_async or shape.concurrency > 1:
            from ._concurrency import AsyncCalls, ThreadedCalls

            self.instance = (AsyncCalls if shape.is_async else ThreadedCalls)(
                self, shape.concurrency
            ).construct(make)
        else:
            self.instance = make()
        if self._saved is not None:
            self.instance.restore(decode(self, self._saved))
            self._saved = None
        self._keeps_state = shape.keeps_state
        self.succeed(call[0], plan, 1, None)

    # Results

    def send_item(self, task: int, index: int, item: object) -> None:
        record = encode_or_explain(self, item, "what it has yielded")
        self.send_now(pack(len(record), YIELD, task, next(self.ids), index, 0) + record)

    def spread(self, plan: Plan, results: int, value: Iterable[Any]) -> Any:
        """What a generator has yielded before an error stands, and the other results get that."""
        records: list[bytes] = []
        try:
            for item in value:
                if len(records) == results and not plan.dynamic:
                    raise ValueError(f"it returned more values than the {results} of num_returns")
                records.append(encode_or_explain(self, item, "its result"))
            if len(records) < results and not plan.dynamic:
                raise ValueError(f"it returned {len(records)} values, and num_returns is {results}")
        except Exception as error:
            if not inspect.isgenerator(value) or _is_retried(plan, error):
                raise
            if len(records) == results and not plan.dynamic:
                print(f"{plan.name} raised {error!r} after its last result", file=sys.stderr)
            failure = self._encode_error(plan.name, error)
            records += [failure] * (1 if plan.dynamic else results - len(records))
        if plan.dynamic:
            return DynamicObjectRefGenerator(put_record(self, one) for one in records)
        return records

    def succeed(self, task: int, plan: Plan, results: int, value: Any) -> None:
        if task in self.cancelled:
            self.fail(task, plan, KeyboardInterrupt())
        elif results == 1 or results == GENERATES:
            self._finish(task, [encode_or_explain(self, value, "its result")], DONE)
        else:
            self._finish(task, value, DONE)

    def fail(self, task: int, plan: Plan | None, error: BaseException) -> None:
        if isinstance(error, SystemExit):
            code = error.code
            if not isinstance(code, (int, type(None))):
                print(code, file=sys.stderr)
            if os.getpid() != self._pid:
                raise error
            os._exit(code if isinstance(code, int) else int(code is not None))
        name = plan.name if plan else "the task"
        if isinstance(error, ActorExit):
            self._finish(task, [_bare_error(ACTOR_DIED, "the actor has called exit_actor")], EXIT)
        elif task in self.cancelled and not isinstance(error, Exception):
            self._finish(task, [_bare_error(CANCELLED, f"{name} was cancelled")], DONE)
        else:
            verdict = RETRY if plan and _is_retried(plan, error) else DONE
            self._finish(task, [self._encode_error(name, error)], verdict)

    def _encode_error(self, name: str, error: BaseException) -> bytes:
        where = f"(pid={os.getpid()}, node={self.store.ask({'node': 0})[0]['node']})"
        return encode_error(self, name, where, error)

    def _finish(self, task: int, records: list[bytes], verdict: int) -> None:
        if self.number != self._order["number"]:
            # A child that the task has forked has come back here. It must not answer too.
            os._exit(0)
        last = records[-1]
        frames = pack(len(last), RESULT, task, 0, 0, verdict) + last
        if len(records) > 1:
            frames = (
                b"".join(pack(len(one), RESULT, task, 0, 0, MORE) + one for one in records[:-1])
                + frames
            )
        if self._keeps_state and self._running == task:
            try:
                # An object would be lost with this node, so the task manager gets all of it.
                state = encode(self, self.instance.save(), store=False)
                self._secure(state)
            except Exception as problem:
                print(f"the actor's state cannot be saved: {problem!r}", file=sys.stderr)
                os._exit(1)
            frames = pack(len(state), STATE, 0, 0, 0, 0) + state + frames
        self.send_now(frames)
        if self.cancelled:
            self.cancelled.discard(task)

    def _secure(self, state: bytes) -> None:
        """Waits until the values that the state refers to would outlast this node."""
        if not self.welcome["cluster"]:
            return
        ids = {one._id for one in getattr(state, "references", ())}
        new = ids - (self._secured or set())
        # The first question also covers the constructor's arguments.
        if (new or self._secured is None) and (problem := self.ask("secure", ids=list(new))):
            raise ObjectStoreFullError(problem)
        self._secured = ids


def _is_retried(plan: Plan, error: BaseException) -> bool:
    return plan.retried if isinstance(plan.retried, bool) else isinstance(error, plan.retried)


def _bare_error(raised: int, text: str) -> bytes:
    return RECORD.pack(1, raised, 0, 0, len(text.encode()), 0) + text.encode()


def main(order: dict[str, Any]) -> None:
    surroundings = _surroundings.set_variables(order)
    os.set_inheritable(3, False)
    worker = _connection.current = Worker(order, surroundings)
    try:
        worker.begin(order["number"])
    except RuntimeError as no_thread:
        worker.give_up(no_thread)
    worker.serve()
    with contextlib.suppress(AttributeError):
        worker.instance.__ray_shutdown__()
    # So that its destructor runs while the run can still be used.
    worker._plans.clear()
    worker.instance = None
