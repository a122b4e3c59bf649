"""The format of a checkpoint's part: a pickle, followed by the raw bytes of its arrays."""

from __future__ import annotations

import io
import mmap
import pickle
import struct
import sys
from pathlib import Path
from typing import Any

MAGIC = b"troupe-part-1\n\0\0"
# The magic, the part's size, the pickle's size, and the number of arrays. Their sizes follow.
HEADER = struct.Struct("<16sQQQ")
ALIGNMENT = 64


def _offsets(start: int, sizes: list[int]) -> list[int]:
    """Where each array begins, and then where the last ends."""
    offsets = []
    for size in sizes:
        offsets.append(start + -start % ALIGNMENT)
        start = offsets[-1] + size
    return [*offsets, start]


class Snapshot(pickle.Pickler):
    """Lays a value out. Its arrays are not copied until `write`, and then only once."""

    def __init__(self, value: object) -> None:
        self.arrays: list[Any] = []
        self.sizes: list[int] = []
        self.buffers: list[int] = []
        self.known: dict[int, tuple[object, ...]] = {}
        self.stream = io.BytesIO()
        super().__init__(self.stream, protocol=5, buffer_callback=self._take_buffer)
        self.dump(value)
        # Which of the arrays are the pickle's own buffers, which it needs before it is read.
        self.text = pickle.dumps(self.buffers) + self.stream.getvalue()
        self.offsets = _offsets(HEADER.size + 8 * len(self.sizes) + len(self.text), self.sizes)
        self.size = self.offsets[-1]

    def _add(self, array: object, size: int) -> int:
        self.arrays.append(array)
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _take_buffer(self, buffer: pickle.PickleBuffer) -> None:
        self.buffers.append(self._add(buffer.raw(), buffer.raw().nbytes))

    def persistent_id(self, value: Any) -> tuple[object, ...] | None:
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor:
            return None
        if value.layout != torch.strided or value.is_quantized or value.is_meta:
            return None
        if id(value) not in self.known:
            index = self._add(value, value.numel() * value.element_size())
            kind = str(value.dtype).removeprefix("torch.")
            self.known[id(value)] = (index, kind, tuple(value.shape), value.requires_grad)
        return self.known[id(value)]

    def write(self, memory: mmap.mmap) -> None:
        head = HEADER.pack(MAGIC, self.size, len(self.text), len(self.sizes))
        head += struct.pack(f"<{len(self.sizes)}Q", *self.sizes) + self.text
        memory[: len(head)] = head
        for array, offset, size in zip(self.arrays, self.offsets, self.sizes):
            if isinstance(array, memoryview):
                memory[offset : offset + size] = array
            elif size:
                target = sys.modules["torch"].frombuffer(
                    memory, dtype=array.dtype, count=array.numel(), offset=offset
                )
                target.view(array.shape).copy_(array.detach())


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, arrays: list[memoryview]) -> None:
        super().__init__(stream, buffers=[arrays[index] for index in pickle.load(stream)])
        self.arrays = arrays
        self.tensors: dict[int, Any] = {}

    def persistent_load(self, pid: Any) -> Any:
        import torch

        index, kind, shape, requires_grad = pid
        if index not in self.tensors:
            # A copy, so that it owns its memory as any other tensor does.
            tensor = torch.empty(shape, dtype=getattr(torch, kind), device="cpu")
            if tensor.numel():
                tensor.copy_(torch.frombuffer(self.arrays[index], dtype=tensor.dtype).view(shape))
            self.tensors[index] = tensor.requires_grad_(requires_grad)
        return self.tensors[index]


def read(file: Path) -> Any:
    with file.open("rb") as stream:
        head = stream.read(HEADER.size).ljust(HEADER.size, b"\0")
        magic, size, text_size, count = HEADER.unpack(head)
        if magic != MAGIC or size != file.stat().st_size:
            raise ValueError(f"{file} is damaged, or is no part of a checkpoint")
        memory = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))
    sizes = list(struct.unpack_from(f"<{count}Q", memory, HEADER.size))
    start = HEADER.size + 8 * count
    offsets = _offsets(start + text_size, sizes)
    arrays = [memory[offset : offset + size] for offset, size in zip(offsets, sizes)]
    return _Reader(io.BytesIO(memory[start : start + text_size]), arrays).load()
