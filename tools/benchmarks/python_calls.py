"""One program for Ray and for `troupe python --as-ray`. It prints its figures as JSON."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

START = time.perf_counter()
import ray  # noqa: E402

BATCH = 1000


def rate(step: Callable[[], object], seconds: float, count: int = 1) -> float:
    for _ in range(3):
        step()
    start, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        done += count
    return done / elapsed


def nothing() -> None:
    pass


class Echo:
    def echo(self) -> None:
        pass

    def call(self, other: Any, seconds: float) -> float:
        return rate(lambda: ray.get(other.echo.remote()), seconds)


def main(seconds: float) -> None:
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )
    task, echoes = ray.remote(nothing), ray.remote(Echo)
    ray.get(task.remote())
    print(1000 * (time.perf_counter() - START), flush=True)
    # Its memory is measured meanwhile.
    sys.stdin.readline()

    import numpy as np

    array = np.random.default_rng(0).random(12_500_000)
    actor, caller = echoes.remote(), echoes.remote()
    figures = {
        "call": rate(lambda: ray.get(actor.echo.remote()), seconds),
        "between": ray.get(caller.call.remote(actor, seconds)),
        "calls": rate(lambda: ray.get([actor.echo.remote() for _ in range(BATCH)]), seconds, BATCH),
        "task": rate(lambda: ray.get(task.remote()), seconds),
        "tasks": rate(lambda: ray.get([task.remote() for _ in range(BATCH)]), seconds, BATCH),
        "put": rate(lambda: ray.put(array), seconds),
        "new": rate(lambda: ray.get(echoes.remote().echo.remote()), seconds),
    }
    print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
