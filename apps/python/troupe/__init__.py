"""Progress, checkpoints and data shards for jobs that Troupe runs, and a client for runs.

Every job can import this without installing it. Outside a job it reports and saves nothing.
"""

from . import _node
from ._checkpoints import load, load_parts, save
from ._node import report
from ._runs import Run, RunError, submit
from ._shards import Shard, Shards

__all__ = ["Run", "RunError", "Shard", "Shards", "load", "load_parts", "report", "save", "submit"]

_node.announce()
