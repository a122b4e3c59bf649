"""Values for the option `scheduling_strategy`."""

from __future__ import annotations

from dataclasses import dataclass

from .placement_group import PlacementGroup


@dataclass
class PlacementGroupSchedulingStrategy:
    placement_group: PlacementGroup | None
    placement_group_bundle_index: int = -1
    placement_group_capture_child_tasks: bool | None = None


@dataclass
class NodeAffinitySchedulingStrategy:
    """With `soft`, any node will do once that one has gone."""

    node_id: str
    soft: bool
