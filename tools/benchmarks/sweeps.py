"""Measurements of sweeps: their rate, and what a long queue costs the coordinator."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measurements import Bench, cpu_seconds, memory_mib, read_line, running

SWEEP_SIZE = 10_000
# Few enough that a run asks the scheduler for all of its jobs at once.
JOBS_PER_RUN = 125
JOBS_TIMED = 5_000
MEMORY_LIMIT_MIB = 300


def sweep(count: int, *command: str) -> dict[str, Any]:
    space = {"i": {"low": 1, "high": count, "type": "int"}}
    return {"job": {"command": [*command, "{i}"]}, "tune": {"space": space}}


@dataclass
class SweepBench(Bench):
    peak_mib: float = 0

    def sweep_rate(self) -> float:
        """Over the whole command, from its start until its result is stored and printed."""
        with self.command_for(sweep(SWEEP_SIZE, "/bin/true") | {"pool": "processes"}) as command:
            start = time.perf_counter()
            subprocess.run([*command, "--set", "tune.parallel=2"], check=True, capture_output=True)
            return SWEEP_SIZE / (time.perf_counter() - start)

    @staticmethod
    def xargs_rate() -> float:
        numbers = "\n".join(map(str, range(SWEEP_SIZE)))
        start = time.perf_counter()
        subprocess.run(["xargs", "-P2", "-n1", "/bin/true"], input=numbers, text=True, check=True)
        return SWEEP_SIZE / (time.perf_counter() - start)

    def queue_cost_us(self, queued: str) -> float:
        """The coordinator's CPU time for each job, while a worker takes jobs off that queue."""
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            environment = os.environ | {"XDG_STATE_HOME": folder, "XDG_CACHE_HOME": folder}
            options: dict[str, Any] = {"env": environment, "stderr": subprocess.DEVNULL}

            def start(*words: str) -> "subprocess.Popen[str]":
                node = stack.enter_context(running(self.troupe, *words, "--json", **options))
                stack.callback(node.terminate)
                return node

            coordinator = start("coordinator", "--listen", "127.0.0.1:0")
            flags = ["--coordinator", json.loads(read_line(coordinator))["address"]]

            def ask(*words: str) -> None:
                command = [str(self.troupe), *words, *flags]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)

            file = Path(folder, "sweep.json")
            # Sweeps take turns, so their ends do not count the jobs. Each job adds a byte here.
            tally = Path(folder, "tally")
            tally.touch()
            file.write_text(json.dumps(sweep(JOBS_PER_RUN, "/bin/sh", "-c", "echo >> tally")))
            submit = ["run", str(file), "--detach", "--wait-for-nodes", "--set"]
            with ThreadPoolExecutor(2) as pool:
                runs = range(int(queued) // JOBS_PER_RUN)
                list(pool.map(lambda number: ask(*submit, f"name=run{number}"), runs))
            before = cpu_seconds(coordinator.pid)
            start("worker", "--cpus", "2")
            deadline = time.monotonic() + 300
            while (done := tally.stat().st_size) < JOBS_TIMED:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"only {done} of {JOBS_TIMED} jobs have run")
                time.sleep(0.02)
            spent = cpu_seconds(coordinator.pid) - before
            self.peak_mib = max(self.peak_mib, memory_mib(coordinator.pid))
            return 1e6 * spent / done

    def queue_memory_mib(self) -> float:
        if not self.peak_mib:
            self.queue_cost_us("100000")
        return self.peak_mib

    @staticmethod
    def memory_limit_mib() -> float:
        return MEMORY_LIMIT_MIB
