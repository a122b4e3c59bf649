"""What the running task knows of itself. A script has the defaults."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, NamedTuple


class Origin(NamedTuple):
    """What a task or an actor was started with. Those that it starts inherit some of this."""

    variables: dict[str, str] = {}  # noqa: RUF012
    amounts: dict[str, float] = {}  # noqa: RUF012
    group: Any = None
    captures: bool = False


class Self:
    origin = Origin()
    namespace = ""
    gpus: tuple[str, ...] = ()
    # For an actor: its id and its name.
    actor = 0
    actor_name: str | None = None


task: ContextVar[int] = ContextVar("task", default=0)
