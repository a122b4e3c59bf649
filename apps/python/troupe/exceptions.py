"""What `get` raises, under Ray's names."""

from __future__ import annotations

import contextlib
from typing import Any


class RayError(Exception):
    """The base of all of these."""


class RayTaskError(RayError):
    """A task has raised `cause`. What `get` raises is also an instance of that one's class."""

    def __init__(
        self, function_name: str = "", traceback_str: str = "", cause: BaseException | None = None
    ) -> None:
        self.function_name, self.traceback_str, self.cause = function_name, traceback_str, cause

    def __str__(self) -> str:
        return self.traceback_str

    def __reduce__(self) -> tuple[Any, ...]:
        return _task_error, (self.function_name, self.traceback_str, self.cause)

    def as_instanceof_cause(self) -> RayTaskError:
        kind = type(self.cause)
        if self.cause is None or issubclass(RayTaskError, kind) or isinstance(self, kind):
            return self
        try:
            both: Any = type(f"RayTaskError({kind.__name__})", (RayTaskError, kind), {})
            groups = hasattr(self.cause, "exceptions") and hasattr(self.cause, "subgroup")
            error: RayTaskError = both.__new__(both, *(self.cause.args if groups else ()))
        except TypeError:
            return self
        # Built-in exceptions keep their fields in slots, and not in their dictionaries.
        for name in dir(self.cause):
            if not name.startswith("__"):
                with contextlib.suppress(Exception):
                    value = getattr(self.cause, name)
                    if getattr(value, "__self__", None) is not self.cause:
                        setattr(error, name, value)
        RayTaskError.__init__(error, self.function_name, self.traceback_str, self.cause)
        return error


def _task_error(function_name: str, text: str, cause: BaseException | None) -> RayTaskError:
    return RayTaskError(function_name, text, cause).as_instanceof_cause()


class GetTimeoutError(RayError, TimeoutError):
    """The value was not ready in time. Its task goes on."""


class TaskCancelledError(RayError):
    """The task was cancelled."""


class WorkerCrashedError(RayError):
    """The task's process died, and the task has no retries left."""


class OutOfMemoryError(WorkerCrashedError):
    """The same, for lack of memory."""


class RayActorError(RayError):
    """The actor has ended, or has restarted before it answered."""


class ActorDiedError(RayActorError):
    """As `RayActorError`."""


class ActorUnavailableError(RayActorError):
    """Never raised, as calls wait while an actor restarts."""


class ObjectLostError(RayError):
    """The value was lost with its node, and cannot be rebuilt."""


class ObjectStoreFullError(RayError):
    """The node's object store has no room, in memory or on disk."""


class TaskUnschedulableError(RayError):
    """No node could ever run it."""


class RuntimeEnvSetupError(RayError):
    """No worker could start on the node, as when its Python is of another version."""


class RaySystemError(RayError):
    """The run itself has ended, or cannot be reached."""


class OwnerDiedError(ObjectLostError):
    """Never raised, as the run owns every value."""


ActorUnschedulableError = TaskUnschedulableError
ObjectReconstructionFailedError = ObjectLostError
