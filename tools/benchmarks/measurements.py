"""Single measurements of Troupe and of its peers."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import millisecond
import peers

HERE = Path(__file__).resolve().parent
OBJECTIVES: dict[str, dict[str, Any]] = {
    "rastrigin": {"dimension": peers.SHAPES["rastrigin"][0]},
    "sphere": {"dimension": peers.SHAPES["sphere"][0]},
    "cartpole": {"hidden": [16]},
    "python": {
        "function": f"{HERE}/millisecond.py:reward",
        "dimension": millisecond.DIMENSION,
        "interpreter": sys.executable,
    },
}
SETTLE_SECONDS = 2


def pss_mib(roots: list[int]) -> float:
    """The proportional set size of these processes and of all their descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    tree = list(roots)
    for pid in tree:
        tree += [child for child, parent in parents.items() if parent == pid]
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in tree)
    return sum(int(text.partition("Pss:")[2].split()[0]) for text in rollups if text) / 1024


def memory_mib(pid: int) -> float:
    """The most that has been resident."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(pid: int, niceness: str | None = None) -> float:
    """Of the threads that are alive."""
    threads = [
        thread
        for thread in Path(f"/proc/{pid}/task").iterdir()
        if niceness in (None, (thread / "stat").read_text().rpartition(")")[2].split()[16])
    ]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


@contextlib.contextmanager
def running(*command: str | Path, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        yield process


def read_line(process: "subprocess.Popen[str]") -> str:
    line = process.stdout.readline() if process.stdout else ""
    if not line:
        raise RuntimeError(f"{process.args!r} ended without a result")
    return line


@dataclass
class Bench:
    troupe: Path
    seconds: float
    generations: dict[tuple[str, str], int] = field(default_factory=dict)

    def command(self, task: str, pool: str, generations: int) -> AbstractContextManager[list[str]]:
        experiment = {
            "pool": {"type": pool, "workers": 2},
            "train": {
                "objective": {"type": task, "params": OBJECTIVES[task]},
                "generations": generations,
                "population": peers.SHAPES.get(task, (0, 64))[1],
                "sigma": 0.1,
                "optimizer": {
                    "type": "sgd",
                    "params": {"lr": peers.LEARNING_RATES.get(task, 0.01)},
                },
            },
        }
        return self.command_for(experiment)

    @contextlib.contextmanager
    def command_for(self, experiment: Mapping[str, Any]) -> Iterator[list[str]]:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "bench.json")
            file.write_text(json.dumps(experiment))
            yield [str(self.troupe), "run", str(file), "--json", "--dir", folder]

    def train(self, task: str, pool: str, generations: int) -> tuple[float, float]:
        """The work done, as evaluations or CartPole steps, and the seconds that it took."""
        with self.command(task, pool, generations) as command:
            result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            work = result["train"]["evaluations"]
            if task == "cartpole":
                with contextlib.closing(sqlite3.connect(Path(command[-1], "state.db"))) as state:
                    work *= state.execute("SELECT avg(reward_mean) FROM metrics").fetchone()[0]
        return work, result["train"]["seconds"]

    def troupe_rate(self, task: str, pool: str) -> float:
        """Work per second over a whole run, whose length short trial runs have chosen."""
        generations = 4
        while (task, pool) not in self.generations:
            _, seconds = self.train(task, pool, generations)
            if seconds > 0.2:
                self.generations[task, pool] = round(generations * self.seconds / seconds) + 1
            generations *= 4
        work, seconds = self.train(task, pool, self.generations[task, pool])
        return work / seconds

    def actor_rate(self, mode: str) -> float:
        experiment = {
            "plugins": [str(self.troupe.parent / "tools/benchmarks/libactor_bench.so")],
            "pool": {"type": "processes", "workers": 2},
            "actor": {"type": "measure", "params": {"mode": mode, "seconds": self.seconds}},
        }
        with self.command_for(experiment) as command:
            result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return float(result["actor"]["result"]["per_second"])

    def peer_rate(self, peer: str, task: str) -> float:
        with running(sys.executable, HERE / "peers.py", peer, task, str(self.seconds)) as process:
            return float(read_line(process))

    def bare_rate(self, task: str) -> float:
        """Of two loops that share nothing."""
        loop: list[str | Path] = [sys.executable, HERE / "millisecond.py"]
        if task != "python":
            program = self.troupe.parent / "tools/benchmarks/bare_loop"
            loop = [program, task, *map(str, peers.SHAPES[task])]
        loop.append(str(self.seconds))
        with running(*loop) as first, running(*loop) as second:
            return float(read_line(first)) + float(read_line(second))

    def troupe_launch_ms(self) -> float:
        """Until a one-generation run in a new folder has printed its stored result."""
        with self.command("rastrigin", "processes", 1) as command:
            start = time.perf_counter()
            with running(*command, stderr=subprocess.DEVNULL) as process:
                result = json.loads(read_line(process))
                elapsed = time.perf_counter() - start
        if result["status"] != "succeeded":
            raise RuntimeError(result["error"])
        return 1000 * elapsed

    def ray_launch_ms(self) -> float:
        start = time.perf_counter()
        with running(sys.executable, HERE / "peers.py", "first-result") as process:
            read_line(process)
            elapsed = time.perf_counter() - start
            read_line(process)
        return 1000 * elapsed

    def troupe_idle_mib(self) -> float:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            options = {
                "env": os.environ | {"XDG_STATE_HOME": folder, "XDG_CACHE_HOME": folder},
                "stderr": subprocess.DEVNULL,
            }
            nodes = []
            for arguments in (["coordinator", "--listen", "127.0.0.1:0"], ["worker"], ["worker"]):
                node = stack.enter_context(running(self.troupe, *arguments, "--json", **options))
                stack.callback(node.terminate)
                read_line(node)
                nodes.append(node.pid)
            time.sleep(SETTLE_SECONDS)
            return pss_mib(nodes)

    def ray_idle_mib(self) -> float:
        with running(sys.executable, HERE / "peers.py", "first-result") as process:
            read_line(process)
            read_line(process)
            time.sleep(SETTLE_SECONDS)
            return pss_mib([process.pid])
