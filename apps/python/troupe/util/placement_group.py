"""Placement groups: resources that are reserved together, in bundles."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _context, _options
from .._objects import get
from .._references import ObjectRef, restore
from .._session import connection
from ..exceptions import RayError

_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")


class PlacementGroup:
    def __init__(self, group_id: int, bundles: list[dict[str, float]]) -> None:
        self._id, self.bundle_specs = group_id, bundles

    @property
    def id(self) -> ObjectRef[None]:
        return restore(self._id)

    @property
    def bundle_count(self) -> int:
        return len(self.bundle_specs)

    def ready(self) -> ObjectRef[PlacementGroup]:
        """Is ready once all bundles are reserved, and fails if they never can be."""
        return restore(self._id)

    def wait(self, timeout_seconds: float = 30) -> bool:
        try:
            get(self.ready(), timeout=timeout_seconds)
        except RayError:
            return False
        return True

    def _check_fits(self, amounts: Mapping[str, float], bundle: int) -> None:
        if not -1 <= bundle < self.bundle_count:
            raise ValueError(
                f"the placement group has {self.bundle_count} bundles, and no bundle {bundle}"
            )
        bundles = self.bundle_specs if bundle < 0 else [self.bundle_specs[bundle]]
        if not any(
            all(one.get(name, 0) >= amount for name, amount in amounts.items()) for one in bundles
        ):
            raise ValueError(f"{dict(amounts)} does not fit into any of the bundles {bundles}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroup) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"PlacementGroup({self._id:016x})"


def placement_group(
    bundles: Sequence[Mapping[str, float]],
    strategy: str = "PACK",
    name: str = "",
    lifetime: str | None = None,
) -> PlacementGroup:
    """Returns at once. The group lasts until it is removed, or its script ends."""
    if strategy not in _STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}")
    _options.checked({"lifetime": lifetime, "name": name}, _options.FOR_ACTORS, "placement groups")
    amounts = [_options.checked_amounts(bundle) for bundle in bundles]
    if not amounts or not all(amounts):
        raise ValueError("a placement group needs bundles, each of which asks for something")
    if name and _named(name):
        raise ValueError(f"the name {name!r} is taken by another placement group")
    group = PlacementGroup(next(connection().ids), amounts)
    connection().tell(
        "add_group",
        id=group._id,
        bundles=amounts,
        strategy=strategy,
        name=name,
        namespace=_context.Self.namespace,
        detached=lifetime == "detached",
        record=pickle.dumps(group, 5).hex(),
    )
    return group


def remove_placement_group(placement_group: PlacementGroup) -> None:
    """Ends its actors and tasks too."""
    connection().tell("remove_group", id=placement_group._id)


def _named(name: str) -> PlacementGroup | None:
    for row in connection().ask("groups"):
        if (row["name"], row["namespace"]) == (name, _context.Self.namespace) and row[
            "state"
        ] != "REMOVED":
            return PlacementGroup(row["id"], row["bundles"])
    return None


def get_placement_group(placement_group_name: str) -> PlacementGroup:
    if (group := _named(placement_group_name)) is None:
        raise ValueError(f"no placement group has the name {placement_group_name!r}")
    return group


def get_current_placement_group() -> PlacementGroup | None:
    group: PlacementGroup | None = _context.Self.origin.group
    return group


def placement_group_table(placement_group: PlacementGroup | None = None) -> dict[str, Any]:
    """Describes one group, or all of them by their ids."""
    table = {
        f"{row['id']:016x}": {
            "placement_group_id": f"{row['id']:016x}",
            "name": row["name"],
            "strategy": row["strategy"],
            "state": row["state"],
            "bundles": dict(enumerate(row["bundles"])),
            "bundles_to_node_id": dict(enumerate(row["nodes"])),
        }
        for row in connection().ask("groups")
    }
    return table if placement_group is None else table[f"{placement_group._id:016x}"]
