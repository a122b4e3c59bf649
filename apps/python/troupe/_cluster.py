"""What the run's nodes have."""

from __future__ import annotations

import collections
from typing import Any

from ._session import connection


def _list() -> list[dict[str, Any]]:
    listed: list[dict[str, Any]] = connection().ask("nodes")
    for node in listed:
        node["address"] = node["address"] or "127.0.0.1"
        for amounts in (node["total"], node["free"]):
            amounts[f"node:{node['address']}"] = 1.0
    return listed


def node_at(address: str) -> str:
    """Ray gives each node the resource `node:ADDRESS`, with which a task can ask for it."""
    names = [node["name"] for node in _list() if address in (node["address"], node["host"])]
    # Asking for one that is not there fails the task, and not the call that submits it.
    return str(names[0]) if names else address


def nodes() -> list[dict[str, Any]]:
    """A node's id is its name."""

    return [
        {
            "NodeID": node["name"],
            "NodeName": node["name"],
            "Alive": True,
            "alive": True,
            "NodeManagerHostname": node["host"],
            "NodeManagerAddress": node["address"],
            "Resources": node["total"],
            "Labels": node["labels"],
        }
        for node in _list()
    ]


def _sum(key: str) -> dict[str, float]:
    total: dict[str, float] = collections.defaultdict(float)
    for node in _list():
        for name, amount in node[key].items():
            total[name] += amount
    return {name: round(amount, 4) for name, amount in total.items() if round(amount, 4) > 0}


def cluster_resources() -> dict[str, float]:
    return _sum("total")


def available_resources() -> dict[str, float]:
    return _sum("free")
