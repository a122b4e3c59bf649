"""A `worker_manager_class` for ml-compiler-opt's trainers, whose workers are actors."""

from __future__ import annotations

import concurrent.futures
import functools
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from .._cluster import cluster_resources
from .._executor import settle
from .._functions import remote
from .._futures import when_ready
from ..actor import kill
from ..exceptions import RayActorError

# Enough to keep a worker busy, as ml-compiler-opt's own local pool has it.
_CONCURRENCY = 10


class _Host:
    """Runs ordinary methods one at a time and in order, and priority methods at once."""

    def __init__(self, pickled: bytes) -> None:
        worker_class, args, kwargs = pickle.loads(pickled)
        self._worker = worker_class(*args, **kwargs)
        self._ordinary = concurrent.futures.ThreadPoolExecutor(1)

    async def call(self, name: str, pickled: bytes) -> Any:
        import asyncio

        args, kwargs = pickle.loads(pickled)
        method = functools.partial(getattr(self._worker, name), *args, **kwargs)
        urgent = getattr(self._worker, "is_priority_method", lambda _: False)(name)
        return await asyncio.get_running_loop().run_in_executor(
            None if urgent else self._ordinary, method
        )


class _Stub:
    def __init__(self, worker_class: type, actor: Any, pickle_func: Callable[[Any], bytes]) -> None:
        self._class, self._actor, self._pickle = worker_class, actor, pickle_func

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._class) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Callable[..., concurrent.futures.Future[Any]]:
        if name.startswith("_") or not callable(getattr(self._class, name)):
            raise AttributeError(name)
        return functools.partial(self._call, name)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()
        reference = self._actor.call.remote(name, self._pickle((args, kwargs)))

        def finish() -> None:
            outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
            settle(outcome, reference)
            error = outcome.exception()
            if isinstance(error, RayActorError):
                future.set_exception(concurrent.futures.CancelledError(str(error)))
            elif error is not None:
                future.set_exception(error)
            else:
                future.set_result(outcome.result())

        when_ready(reference, finish)
        return future


class _Pool:
    def __init__(self, stubs: list[_Stub]) -> None:
        self._stubs = stubs

    def get_currently_active(self) -> list[_Stub]:
        return self._stubs

    def get_worker_concurrency(self) -> int:
        return _CONCURRENCY


class WorkerManager:
    """As a context manager, it gives the pool. Each worker has one CPU, and restarts if it dies."""

    def __init__(
        self,
        worker_class: type,
        pickle_func: Callable[[Any], bytes] = pickle.dumps,
        *,
        count: int | None,
        worker_args: tuple[Any, ...] = (),
        worker_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        kwargs = dict(worker_kwargs or {})
        # The workers' processes have read no gin files, so the bindings are worked out here.
        if module := sys.modules.get("compiler_opt.distributed.worker"):
            kwargs = module.get_full_worker_args(worker_class, **kwargs)
        # pickle names a class of the script by a module that the workers do not have.
        self._pickle = cloudpickle.dumps if pickle_func is pickle.dumps else pickle_func
        cpus = max(1, int(cluster_resources().get("CPU", 1)))
        # More workers than CPUs share them, rather than waiting for ever.
        host = remote(_Host).options(
            num_cpus=1 if (count or cpus) <= cpus else 0, max_restarts=-1, max_concurrency=10**9
        )
        pickled = self._pickle((worker_class, worker_args, kwargs))
        self._stubs = [
            _Stub(worker_class, host.remote(pickled), self._pickle) for _ in range(count or cpus)
        ]

    def __enter__(self) -> _Pool:
        return _Pool(self._stubs)

    def __exit__(self, *_: object) -> None:
        for stub in self._stubs:
            kill(stub._actor)
