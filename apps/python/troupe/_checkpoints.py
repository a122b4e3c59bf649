"""Checkpoints that are copied into the node's memory, which the node then writes out."""

from __future__ import annotations

import mmap
import os
import time
import warnings
from pathlib import Path
from typing import Any, SupportsInt

from . import _shards
from ._channel import Channel
from ._node import ask, channel, rank, send, world_size
from ._snapshot import Snapshot, read

_mapped: dict[int, mmap.mmap] = {}
_sharded: bool | None = None


def _claim_buffer(node: Channel, size: int) -> tuple[int, mmap.mmap]:
    while True:
        answer, descriptors = ask(node, "claim")
        if descriptors:
            break
        if "error" in answer:
            raise OSError(f"cannot save a checkpoint: {answer['error']}")
        # Both buffers are still being written out.
        time.sleep(0.002)
    index = answer["buffer"]
    try:
        if index not in _mapped or len(_mapped[index]) < size:
            # With room to grow, since mapping it again costs more than filling it.
            size += 1 << 16
            os.ftruncate(descriptors[0], size)
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
            _mapped[index] = mmap.mmap(descriptors[0], size, flags=flags)
    finally:
        os.close(descriptors[0])
    return index, _mapped[index]


def save(state: object, step: SupportsInt, *, sharded: bool = False) -> None:
    """Takes a checkpoint of `state`, and of the position of every `Shards`.

    Only rank 0's state is kept, unless `sharded`: then every rank must call this equally often.
    """
    global _sharded  # noqa: PLW0603
    node = channel()
    if node is None:
        warnings.warn("troupe.save keeps nothing outside a Troupe job", stacklevel=2)
        return
    if _sharded not in (None, sharded):
        raise ValueError("a process's checkpoints must all be sharded, or none of them")
    _sharded = sharded
    if rank() != 0 and not sharded:
        return
    snapshot = Snapshot({"state": state, "shards": _shards.positions()})
    index, memory = _claim_buffer(node, snapshot.size)
    snapshot.write(memory)
    part = {"buffer": index, "size": snapshot.size, "step": max(0, int(step))}
    send(node, part=part | {"parts": world_size() if sharded else 1})


def _find(folder: str | os.PathLike[str] | None) -> list[Path]:
    """The paths of all parts. A node may have been sent only those of its own ranks."""
    folder = folder or os.environ.get("TROUPE_CHECKPOINT")
    if not folder:
        return []
    some = next(Path(folder).glob("part-*-of-*[0-9]"), None)
    if some is None:
        raise FileNotFoundError(f"{folder} holds no checkpoint")
    count = int(some.name.rpartition("-")[2])
    return [some.with_name(f"part-{part}-of-{count}") for part in range(count)]


def _restore(file: Path, *, own: bool) -> Any:
    content = read(file)
    if own:
        _shards.restore(content["shards"])
    return content["state"]


def load(folder: str | os.PathLike[str] | None = None) -> Any:
    """The state that this rank goes on from, with its tensors on the CPU; or None at first.

    With `folder`, that checkpoint's instead, and no `Shards` move.
    It is a pickle: load only what you trust.
    """
    parts = _find(folder)
    if len(parts) not in (0, 1, world_size()):
        raise ValueError(
            f"the checkpoint has the parts of {len(parts)} ranks, and there are {world_size()} "
            "now; use troupe.load_parts(), and share them out again"
        )
    return _restore(parts[rank() % len(parts)], own=not folder) if parts else None


def load_parts(folder: str | os.PathLike[str] | None = None) -> list[Any]:
    """The state of each rank that saved, for a world of another size. Empty at first."""
    parts = _find(folder)
    if not folder and not all(part.exists() for part in parts) and (node := channel()):
        answer, _ = ask(node, "fetch")
        if "error" in answer:
            raise OSError(f"cannot fetch the other ranks' parts: {answer['error']}")
    return [_restore(part, own=not folder) for part in parts]
