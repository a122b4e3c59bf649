"""Putting, getting and waiting for values."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pickle import loads
from typing import Any, TypeVar, overload

from ._connection import Connection
from ._frames import LOST, PICKLE, PUT, SEEN, pack
from ._records import decode, encode, is_error, object_of
from ._references import ObjectRef, ObjectRefGenerator
from ._session import connection as own_connection
from .exceptions import GetTimeoutError, ObjectLostError, RayError

T = TypeVar("T")
Waitable = TypeVar("Waitable", bound="ObjectRef[Any] | ObjectRefGenerator")


def encode_or_explain(connection: Connection, value: object, what: str) -> bytes:
    try:
        return encode(connection, value)
    except RayError:
        raise
    except Exception as problem:
        raise TypeError(f"{what} cannot be pickled: {problem}") from problem


def put_record(connection: Connection, record: bytes) -> ObjectRef[Any]:
    reference: ObjectRef[Any] = ObjectRef(connection, next(connection.ids))
    connection.records[reference._id] = record
    connection.send(pack(len(record), PUT, reference._id, 0, 0, 0) + record)
    return reference


def put(value: T) -> ObjectRef[T]:
    """Stores a copy of the value, which never changes."""
    if isinstance(value, ObjectRef):
        raise TypeError("put takes a value, and this is a reference already; wrap it in a list")
    connection = own_connection()
    return put_record(
        connection, encode_or_explain(connection, value, f"this {type(value).__name__}")
    )


def _deadline(timeout: float | None) -> float | None:
    if timeout is not None and timeout < 0:
        raise ValueError(f"timeout must not be negative, and is {timeout}")
    return None if timeout is None or timeout == float("inf") else time.monotonic() + timeout


def record_of(connection: Connection, ref_id: int, deadline: float | None = None) -> bytes:
    while (record := connection.records.get(ref_id)) is None:
        # Deleting another reference to the same value forgets that it was asked for.
        if ref_id not in connection.records and connection.watch([ref_id]):
            # The value may well exist, which is no reason to time out or to lend a CPU.
            connection.ask("nothing")
        elif not connection.block(lambda: connection.records.get(ref_id, 0) is not None, deadline):
            raise GetTimeoutError("the value was not ready in time")
    return record


class BeingRebuiltError(Exception):
    """Raised by `value_of` in place of waiting, if it is told not to."""


def value_of(
    connection: Connection,
    ref_id: int,
    record: bytes | None = None,
    deadline: float | None = None,
    waits: bool = True,
) -> Any:
    while True:
        if not record and not waits:
            raise BeingRebuiltError
        record = record or record_of(connection, ref_id, deadline)
        if record[0] == PICKLE:
            return loads(record)
        try:
            value = decode(connection, record)
        except ObjectLostError:
            connection.records.pop(ref_id, None)
            connection.hold_back(pack(0, LOST, ref_id, object_of(record), 0, 0))
            record = None
            continue
        if not is_error(record):
            return value
        connection.send(pack(0, SEEN, ref_id, 0, 0, 0))
        try:
            raise value
        finally:
            del value


@overload
def get(object_refs: ObjectRef[T], *, timeout: float | None = None) -> T: ...
@overload
def get(object_refs: Sequence[ObjectRef[T]], *, timeout: float | None = None) -> list[T]: ...
def get(object_refs: Any, *, timeout: float | None = None) -> Any:
    """Waits for one value or a list of them. It raises what their tasks have raised."""
    connection = own_connection()
    deadline = None if timeout is None else _deadline(timeout)
    if type(object_refs) is ObjectRef:
        if object_refs._connection is not connection:
            object_refs._check(connection)
        return value_of(connection, object_refs._id, None, deadline)
    if isinstance(object_refs, ObjectRefGenerator):
        return object_refs
    if not isinstance(object_refs, list):
        raise ValueError(
            f"get takes a reference or a list of them, not a {type(object_refs).__name__}"
        )
    ids = [
        one._id for one in object_refs if type(one) is ObjectRef and one._connection is connection
    ]
    if len(ids) < len(object_refs):
        _check_all(connection, object_refs, (ObjectRef,))
    if connection.watch(ids):
        connection.ask("nothing")
    _await_all(connection, ids, deadline)
    records = connection.records
    return [
        loads(record)
        if (record := records.get(one)) and record[0] == PICKLE
        else value_of(connection, one, record, deadline)
        for one in ids
    ]


def _await_all(connection: Connection, ids: list[int], deadline: float | None) -> None:
    """Or until one has failed, which is raised at once, however long the others take."""
    records, place = connection.records, 0
    errors_seen = -1

    def done() -> bool:
        nonlocal place
        while place < len(ids) and records.get(ids[place], 0) is not None:
            place += 1
        return place == len(ids) or connection.errors != errors_seen

    while True:
        if connection.errors != errors_seen:
            errors_seen = connection.errors
            for one in ids if errors_seen else ():
                if (record := records.get(one)) and is_error(record):
                    value_of(connection, one, record)
        if not done() and not connection.block(done, deadline):
            raise GetTimeoutError(f"{len(ids) - place} of {len(ids)} values were not ready in time")
        if place == len(ids):
            return


def _check_all(connection: Connection, items: list[Any], kinds: tuple[type, ...]) -> None:
    for one in items:
        if not isinstance(one, kinds):
            raise TypeError(f"expected a list of references, and it has a {type(one).__name__}")
        reference: Any = getattr(one, "_task", one)
        reference._check(connection)


def wait(
    ray_waitables: list[Waitable],
    *,
    num_returns: int = 1,
    timeout: float | None = None,
    fetch_local: bool = True,
) -> tuple[list[Waitable], list[Waitable]]:
    """Returns up to `num_returns` that are ready, and the rest. Only `get` fetches a value."""
    connection = own_connection()
    if not isinstance(ray_waitables, list):
        raise TypeError(f"wait takes a list of references, not a {type(ray_waitables).__name__}")
    deadline = _deadline(timeout)
    items: list[Any] = ray_waitables
    if not items:
        return [], []
    generators: dict[int, ObjectRefGenerator] = {}
    ids = [one._id for one in items if type(one) is ObjectRef and one._connection is connection]
    if len(ids) < len(items):
        _check_all(connection, items, (ObjectRef, ObjectRefGenerator))
        ids = [getattr(one, "_task", one)._id for one in items]
        generators = {place: one for place, one in enumerate(items) if type(one) is not ObjectRef}
    if len(set(items) if generators else set(ids)) < len(ids):
        raise ValueError("wait takes a list of references that are all different")
    if not 0 < num_returns <= len(ids):
        raise ValueError(
            f"num_returns must be from 1 to {len(ids)}, the number of references, not {num_returns}"
        )
    ready: list[int] = []
    waiting: Sequence[int] = range(len(ids))

    def enough() -> bool:
        nonlocal waiting
        records, rest = connection.records, []
        for place in waiting:
            record = records.get(ids[place], 0)
            if record == 0:
                connection.watch(ids)
            if record or (place in generators and generators[place].next_ready()):
                ready.append(place)
                if len(ready) == num_returns:
                    return True
            else:
                rest.append(place)
        waiting = rest
        return False

    if connection.watch(ids):
        connection.ask("nothing")
    if not enough():
        connection.block(lambda: len(ready) == num_returns or enough(), deadline)
    ready.sort()
    rest = items[:]
    for place in reversed(ready):
        del rest[place]
    return [items[place] for place in ready], rest


def cancel(
    ray_waitable: ObjectRef[Any] | ObjectRefGenerator,
    *,
    force: bool = False,
    recursive: bool = True,
) -> None:
    """A running task gets KeyboardInterrupt, or with `force` its process is killed."""
    if not isinstance(ray_waitable, (ObjectRef, ObjectRefGenerator)):
        raise TypeError(f"cancel takes a task's reference, not a {type(ray_waitable).__name__}")
    reference: Any = getattr(ray_waitable, "_task", ray_waitable)
    reference._check(own_connection())
    own_connection().tell("cancel", id=reference._id, force=bool(force), recursive=bool(recursive))
