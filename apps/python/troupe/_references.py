"""References to values that may not exist yet."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Generic, List, TypeVar

from . import _connection
from ._connection import Connection
from ._frames import HOLD, PICKLE, pack
from .exceptions import RaySystemError

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


class ObjectRef(Generic[T]):
    """A task's result, or what `put` has stored. The value is freed with its last reference."""

    __slots__ = ("__weakref__", "_connection", "_id")

    def __init__(self, connection: Connection, ref_id: int) -> None:
        """Takes over a reference that the task manager has counted for this process."""
        self._connection = connection
        self._id = ref_id

    def __del__(self) -> None:
        connection = self._connection
        record = connection.records.pop(self._id, None)
        connection.dropped.append(self._id)
        # The memory of a large value should be free before the next one needs it.
        if record is not None and record[0] != PICKLE and record[16:24].strip(b"\0"):
            connection.hurry()

    def _check(self, connection: Connection) -> None:
        if self._connection is not connection:
            raise RaySystemError(f"{self} is of a run that has been shut down")

    def __hash__(self) -> int:
        return hash(self._id)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is ObjectRef
            and other._id == self._id
            and other._connection is self._connection
        )

    def __repr__(self) -> str:
        return f"ObjectRef({self.hex()})"

    def hex(self) -> str:
        return f"{self._id:016x}"

    def binary(self) -> bytes:
        return self._id.to_bytes(8, "big")

    def __copy__(self) -> ObjectRef[T]:
        return self

    def __deepcopy__(self, memo: object) -> ObjectRef[T]:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """For a pickle that Troupe cannot follow. The value then lasts as long as this process."""
        self._connection.send_now(pack(0, HOLD, self._id, 0, 0, 0))
        return restore, (self._id,)

    def future(self) -> Future[T]:
        from ._futures import future_of

        return future_of(self)

    def __await__(self) -> Generator[Any, None, T]:
        from ._futures import await_value

        return await_value(self).__await__()


def restore(ref_id: int) -> ObjectRef[Any]:
    connection = _connection.current
    if connection is None:
        raise RaySystemError("a reference cannot be unpickled outside its run")
    connection.hold_back(pack(0, HOLD, ref_id, 0, 0, 0))
    return ObjectRef(connection, ref_id)


class DynamicObjectRefGenerator(List[ObjectRef[Any]]):
    """The result of a task with `num_returns="dynamic"`: a reference for each of its items."""

    def __repr__(self) -> str:
        return f"<DynamicObjectRefGenerator of {len(self)} references>"


class ObjectRefGenerator:
    """Gives a reference for each item of a remote generator, and then one for its error if any."""

    def __init__(self, task: ObjectRef[None]) -> None:
        self._task = task
        self._items = task._connection.items[task._id]
        self._taken = 0
        self._ended = False

    def completed(self) -> ObjectRef[None]:
        """Is ready once the generator has ended."""
        return self._task

    def next_ready(self) -> bool:
        """Whether `next` would return or stop without waiting."""
        return (
            self._taken < len(self._items)
            or self._task._connection.records.get(self._task._id) is not None
        )

    def is_finished(self) -> bool:
        record = self._task._connection.records.get(self._task._id)
        return (
            record is not None
            and self._taken == len(self._items)
            and (self._ended or record[0] == PICKLE)
        )

    def __iter__(self) -> ObjectRefGenerator:
        return self

    def __next__(self) -> ObjectRef[Any]:
        connection = self._task._connection
        if not self.next_ready():
            connection.watch([self._task._id])
            connection.block(self.next_ready)
        if self._taken < len(self._items):
            self._taken += 1
            return ObjectRef(connection, self._items[self._taken - 1])
        if self.is_finished():
            raise StopIteration
        self._ended = True
        return self._task

    def __aiter__(self) -> ObjectRefGenerator:
        return self

    async def __anext__(self) -> ObjectRef[Any]:
        from ._futures import await_news

        await await_news(self._task, self.next_ready)
        with contextlib.suppress(StopIteration):
            return next(self)
        raise StopAsyncIteration

    def __del__(self) -> None:
        connection = self._task._connection
        connection.items.pop(self._task._id, None)
        for item in self._items[self._taken :]:
            ObjectRef(connection, item)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a generator of references cannot be passed on; pass its references")
