"""Values and errors as records, which actors/tasks/frames.hpp describes.

A value is a pickle, and the buffers that were kept out of it. Large ones go into one object,
buffers first, so the object of a single array is exactly that array's bytes.
"""

from __future__ import annotations

import io
import pickle
import struct
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from . import exceptions
from ._connection import Connection
from ._frames import BY_USER, CANCELLED, PICKLE, RECORD, pack_ids
from ._references import ObjectRef, restore

try:
    import cloudpickle
except ImportError:
    raise ImportError(
        f"tasks and actors need the package cloudpickle, which {sys.executable} lacks"
    ) from None

LARGEST_INLINE = 100 << 10
_ALIGNMENT = 64
# Flags in a part's size.
_WRITABLE, _STORED = 1 << 63, 1 << 62
SIMPLE = frozenset((int, float, bool, type(None), str, bytes))

_RAISED = (
    exceptions.TaskCancelledError,
    exceptions.WorkerCrashedError,
    exceptions.ActorDiedError,
    exceptions.ObjectLostError,
    exceptions.TaskUnschedulableError,
    exceptions.OutOfMemoryError,
    exceptions.RuntimeEnvSetupError,
)

# By class: what turns an instance into something that can be pickled, and what turns that back.
serializers: dict[type, tuple[Any, Any]] = {}


class Record(bytes):
    """It keeps the references that it names, until it has been sent."""

    references: Sequence[ObjectRef[Any]] = ()


class _Bytes:
    """Keeps `bytes` out of the pickle."""

    def __init__(self, value: bytes) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (pickle.PickleBuffer(self.value),)


def _restore_tensor(buffer: Any, dtype: Any, shape: Any, requires_grad: bool) -> Any:
    flat = sys.modules["torch"].frombuffer(buffer, dtype=dtype)
    return flat.reshape(shape).requires_grad_(requires_grad)


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.file = io.BytesIO()
        self.buffers: list[pickle.PickleBuffer] = []
        self.writable: set[int] = set()
        self.references: list[ObjectRef[Any]] = []
        super().__init__(self.file, protocol=5, buffer_callback=self.buffers.append)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is ObjectRef:
            self.references.append(value)
            return restore, (value._id,)
        if kind in serializers:
            return serializers[kind][1], (serializers[kind][0](value),)
        if kind.__module__ == "torch" and kind.__name__ == "Tensor" and _is_plain(value):
            # PyTorch has no tensor that cannot be written to, so readers map it copy-on-write.
            raw = value.detach().reshape(-1).view(sys.modules["torch"].uint8).numpy()
            buffer = pickle.PickleBuffer(raw)
            self.writable.add(id(buffer))
            return _restore_tensor, (buffer, value.dtype, tuple(value.shape), value.requires_grad)
        return super().reducer_override(value)


def _is_plain(tensor: Any) -> bool:
    """Any other is left to PyTorch, which keeps its strides, its device and its attributes."""
    return bool(
        tensor.device.type == "cpu"
        and tensor.layout == sys.modules["torch"].strided
        and not (
            tensor.is_quantized
            or tensor.is_nested
            or tensor.is_conj()
            or tensor.is_neg()
            or vars(tensor)
        )
        and tensor.is_contiguous()
        and tensor.dim() > 0
        and tensor.stride(-1) == 1
        and tensor.numel() > 0
    )


def encode(
    connection: Connection,
    value: Any,
    raised: int = 0,
    text: bytes = b"",
    store: bool | None = None,
) -> bytes:
    kind = type(value)
    if kind in SIMPLE and not raised:
        if kind is bytes and len(value) > LARGEST_INLINE:
            value = _Bytes(value)
        elif len(data := pickle.dumps(value, 5)) <= LARGEST_INLINE:
            return data
    pickler = _Pickler()
    pickler.dump(value)
    if (
        not (pickler.buffers or pickler.references or raised)
        and pickler.file.tell() <= LARGEST_INLINE
    ):
        return pickler.file.getvalue()
    parts = [*(buffer.raw() for buffer in pickler.buffers), pickler.file.getbuffer()]
    flags = [_WRITABLE * (id(buffer) in pickler.writable) for buffer in pickler.buffers] + [0]
    return assemble(connection, parts, flags, pickler.references, raised, text, store)


def assemble(
    connection: Connection,
    parts: Sequence[memoryview],
    flags: Sequence[int] = (),
    references: Sequence[ObjectRef[Any]] = (),
    raised: int = 0,
    text: bytes = b"",
    store: bool | None = None,
) -> Record:
    """`store` says whether the buffers go into an object. By default large ones do."""
    for reference in references:
        reference._check(connection)
    stored = 0
    if store or (store is None and sum(map(len, parts)) > LARGEST_INLINE):
        stored = len(parts) - (len(parts) > 1 and len(parts[-1]) <= LARGEST_INLINE)
    inline, placed, size = bytearray(), [], 0
    for part in parts[:stored]:
        size += -size % _ALIGNMENT
        placed.append((size, part))
        size += len(part)
    for part in parts[stored:]:
        inline += bytes(-len(inline) % _ALIGNMENT)
        inline += part
    sizes = [
        len(part) | flags[index] | _STORED * (index < stored) for index, part in enumerate(parts)
    ]
    if stored and not connection.number:
        next(connection.ids)
    stored_in = connection.store.put(connection.number, placed, size) if stored else 0
    header = RECORD.pack(1, raised, len(references), len(parts), len(text), stored_in)
    record = Record(
        b"".join((header, pack_ids([one._id for one in references] + sizes), text, inline))
    )
    record.references = references
    return record


def object_of(record: bytes) -> int:
    return 0 if record[0] == PICKLE else RECORD.unpack_from(record)[5]


def is_error(record: bytes) -> bool:
    return record[0] != PICKLE and record[1] != 0


def decode(connection: Connection, record: bytes) -> Any:
    """For an error's record, it returns the exception. Raises ObjectLostError if its object is."""
    if record[0] == PICKLE:
        return pickle.loads(record)
    _, raised, references, count, text_size, stored_in = RECORD.unpack_from(record)
    start = RECORD.size + 8 * references
    sizes = struct.unpack_from(f"={count}Q", record, start)
    start += 8 * count + text_size
    text = record[start - text_size : start].decode("utf-8", "replace")
    if raised == CANCELLED:
        # Under Ray it is also a RayTaskError if the task had begun.
        cancelled = exceptions.TaskCancelledError(text)
        return exceptions.RayTaskError("", text, cancelled).as_instanceof_cause()
    if raised > BY_USER:
        return _RAISED[raised - 2](text)
    writable = any(size & _WRITABLE for size in sizes)
    sources = [memoryview((bytearray if writable else bytes)(memoryview(record)[start:]))] * 2
    if stored_in:
        sources[1] = connection.store.map(stored_in, writable)
    if not sizes:
        return exceptions.RayTaskError("", text) if raised else sources[1]
    parts, offsets = [], [0, 0]
    for size in sizes:
        source = bool(size & _STORED)
        begin = offsets[source] + -offsets[source] % _ALIGNMENT
        offsets[source] = begin + (size & (_STORED - 1))
        part = sources[source][begin : offsets[source]]
        parts.append(part if size & _WRITABLE else part.toreadonly())
    if not raised:
        return pickle.loads(parts[-1], buffers=parts[:-1])
    try:
        name, cause = pickle.loads(parts[-1], buffers=parts[:-1])
    except Exception as problem:
        name, cause = "", exceptions.RayError(f"its exception cannot be unpickled here: {problem}")
    return exceptions.RayTaskError(name, text, cause).as_instanceof_cause()


class _Rebuilt:
    """Pickles an exception whose constructor does not take its `args`, which pickle expects."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_error, (type(self.error), self.error.args, vars(self.error))


def _rebuild_error(
    kind: type[BaseException], args: tuple[Any, ...], fields: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(fields)
    return error


def encode_error(connection: Connection, name: str, where: str, error: BaseException) -> bytes:
    # The frames of this package, above the user's own, tell them nothing.
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    text = f"{name}() {where}\n{''.join(lines).rstrip()}".encode("utf-8", "replace")
    if isinstance(error, exceptions.RayTaskError) and error.cause is not None:
        error = error.cause
    why = ""
    for cause in (error, _Rebuilt(error)):
        try:
            # A constructor may also build its message from its arguments, and so twice.
            if pickle.loads(cloudpickle.dumps(cause)).args == error.args or cause is not error:
                return encode(connection, (name, cause), BY_USER, text)
        except Exception as problem:
            why = str(problem)
    stand_in = exceptions.RayError(f"{error!r} cannot be pickled: {why}")
    return encode(connection, (name, stand_in), BY_USER, text)
