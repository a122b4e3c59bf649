"""An objective that takes a millisecond. Run as a script, it is the bare loop to compare with."""

import sys
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

DIMENSION = 100


def reward(x: NDArray[Any], seed: int) -> float:
    # CPU time, so that whatever else runs on this core makes the evaluation longer.
    end = time.thread_time() + 0.001
    while time.thread_time() < end:
        pass
    return -float(x @ x)


def calls_per_second(seconds: float) -> float:
    x = np.ones(DIMENSION, np.float32)
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        reward(x, calls)
        calls += 1
    return calls / (time.perf_counter() - start)


if __name__ == "__main__":
    print(calls_per_second(float(sys.argv[1])))
