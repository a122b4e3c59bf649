"""Troupe as a backend of joblib, and so of scikit-learn."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import joblib
from joblib._parallel_backends import AutoBatchingMixin, ParallelBackendBase

from .._cluster import cluster_resources
from .._executor import Executor


class _Job:
    def __init__(self, future: Future[Any]) -> None:
        self.get = future.result


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_timeout = supports_retrieve_callback = True

    def __init__(self, ray_remote_args: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._options = dict(ray_remote_args or {})

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 has no meaning")
        # With 1, joblib would run everything in this process.
        cpus = max(2, math.ceil(cluster_resources().get("CPU", 1)))
        return n_jobs if n_jobs and n_jobs > 0 else max(1, cpus + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        self._executor = Executor(
            self.effective_n_jobs(n_jobs), **{"name": "joblib", **self._options}
        )
        return self._executor._max_workers

    def submit(
        self, func: Callable[[], Any], callback: Callable[[Any], object] | None = None
    ) -> _Job:
        future = self._executor.submit(func)
        job = _Job(future)
        if callback is not None:
            future.add_done_callback(lambda _: callback(job))
        return job

    # Its name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, job: _Job) -> Any:
        return job.get()

    def terminate(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.terminate()
        if ensure_ready:
            self.configure(self.parallel.n_jobs, self.parallel)


def register_troupe() -> None:
    """Then `with joblib.parallel_backend("troupe"):` runs joblib's calls as tasks."""
    for name in ("troupe", "ray"):
        joblib.register_parallel_backend(name, Backend)


register_ray = register_troupe
