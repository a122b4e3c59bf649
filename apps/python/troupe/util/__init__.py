"""Ray's `util`, and Troupe's adapters for other libraries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _context, _records
from .._session import connection
from . import queue, scheduling_strategies
from .actor_pool import ActorPool
from .placement_group import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

__all__ = [
    "ActorPool", "deregister_serializer", "get_current_placement_group", "get_node_ip_address",
    "get_placement_group", "list_named_actors", "placement_group", "placement_group_table", "queue",
    "register_serializer", "remove_placement_group", "scheduling_strategies",
]  # fmt: skip


def get_node_ip_address() -> str:
    """The address at which other nodes reach this one."""
    return str(connection().store.ask({"node": 0})[0]["address"] or "127.0.0.1")


def list_named_actors(all_namespaces: bool = False) -> list[Any]:
    names: list[dict[str, str]] = connection().ask("names")
    return (
        names
        if all_namespaces
        else [one["name"] for one in names if one["namespace"] == _context.Self.namespace]
    )


def register_serializer(
    cls: type, *, serializer: Callable[[Any], Any], deserializer: Callable[[Any], Any]
) -> None:
    """Has this process send the class's instances as what `serializer` makes of them."""
    _records.serializers[cls] = (serializer, deserializer)


def deregister_serializer(cls: type) -> None:
    _records.serializers.pop(cls, None)
