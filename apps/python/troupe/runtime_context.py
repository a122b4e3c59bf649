"""What a task, an actor or a script can find out about itself."""

from __future__ import annotations

from typing import Any

from . import _context
from ._context import Self
from ._session import connection
from .actor import _find


def _in_hex(number: int) -> str | None:
    return f"{number:016x}" if number else None


class RuntimeContext:
    def get_job_id(self) -> str:
        return f"{connection().script:08x}"

    def get_node_id(self) -> str:
        return str(connection().store.ask({"node": 0})[0]["node"])

    def get_worker_id(self) -> str:
        return f"{connection().number:016x}"

    def get_task_id(self) -> str | None:
        return _in_hex(_context.task.get())

    def get_actor_id(self) -> str | None:
        return _in_hex(Self.actor)

    def get_actor_name(self) -> str | None:
        return (Self.actor_name or "") if Self.actor else None

    def get_placement_group_id(self) -> str | None:
        return _in_hex(Self.origin.group._id) if Self.origin.group else None

    def get_assigned_resources(self) -> dict[str, float]:
        return dict(Self.origin.amounts)

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        return {"GPU": list(Self.gpus)}

    def is_canceled(self) -> bool:
        """An actor's method is not interrupted, and can ask this instead."""
        return _context.task.get() in getattr(connection(), "cancelled", ())

    @property
    def node_id(self) -> str:
        return self.get_node_id()

    @property
    def namespace(self) -> str:
        return Self.namespace

    @property
    def runtime_env(self) -> dict[str, Any]:
        return {"env_vars": dict(Self.origin.variables)} if Self.origin.variables else {}

    @property
    def current_actor(self) -> Any:
        if not Self.actor:
            raise RuntimeError("only an actor has a current_actor")
        return _find("", "", Self.actor)

    @property
    def was_current_actor_reconstructed(self) -> bool:
        return bool(connection().ask("restarts"))


def get_runtime_context() -> RuntimeContext:
    connection()
    return RuntimeContext()


def get_gpu_ids() -> list[Any]:
    """The GPUs of this task or actor, as CUDA_VISIBLE_DEVICES names them."""
    return [int(one) if one.isdigit() else one for one in Self.gpus]
