"""Measurements of `troupe launch` and of torchrun, on one script."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from measurements import HERE, pss_mib

PATIENCE = 60
KILL_INTERVAL = 20
KILLS = 3
SAVE_DIGITS = (
    "import numpy as np; from sklearn.datasets import load_digits; "
    "np.save('digits.npy', np.column_stack(load_digits(return_X_y=True)).astype('float32'))"
)
FIRST_LINE = "import time; now = time.monotonic(); import os; print(now, os.getpid()); input()"


class Step(NamedTuple):
    at: float
    process: int
    rank: int
    world: int
    number: int


def descendants(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        for file in Path(f"/proc/{parent}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                found += map(int, file.read_text().split())
    return found


def kill_tree(pid: int) -> None:
    for member in descendants(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


class Launchers:
    """Launchers of one kind in a new folder. torchrun gets its best settings."""

    def __init__(self, program: list[str], python: Path, folder: Path) -> None:
        self.program, self.folder = program, folder
        self.started: list[subprocess.Popen[str]] = []
        self.environment = os.environ | {
            "PATH": f"{python.parent}:{os.environ['PATH']}",
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "TMPDIR": str(folder),
            "XDG_STATE_HOME": str(folder),
            "XDG_CACHE_HOME": str(folder),
        }
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.endpoint = f"127.0.0.1:{probe.getsockname()[1]}"

    def start(self, *words: str) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        with (self.folder / "stderr").open("a") as errors:
            self.started.append(
                subprocess.Popen(
                    [*self.program, *words],
                    cwd=self.folder,
                    env=self.environment,
                    text=True,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=errors,
                )
            )
        return self.started[-1]

    def train(self, *words: str) -> "subprocess.Popen[str]":
        spares = ["--warm-spares"] if "launch" in self.program else []
        flags = ["--max-restarts=100", "--monitor-interval=0.01", *spares, *words]
        meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={self.endpoint}"]
        return self.start(*flags, *meeting, str(HERE / "ddp_steps.py"))

    def steps(self) -> list[Step]:
        file = self.folder / "steps"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [Step(float(at), *map(int, rest)) for at, *rest in map(str.split, lines)]

    def await_step(self, wanted: Callable[[Step], bool]) -> Step:
        """The first such step. Its own time counts, so looking seldom costs the ranks nothing."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            time.sleep(1)
            if found := next(filter(wanted, self.steps()), None):
                return found
        raise RuntimeError(f"training is stuck:\n{(self.folder / 'stderr').read_text()[-3000:]}")

    def recovery_ms(self, kill: Callable[[], None]) -> float:
        before = {step.process for step in self.steps()}
        start = time.monotonic()
        kill()
        return 1000 * (self.await_step(lambda step: step.process not in before).at - start)

    def rank_one(self) -> int:
        with (self.folder / "steps").open("rb") as file:
            file.seek(-2000, os.SEEK_END)
            lines = [line.split() for line in file.read().split(b"\n")[1:-1]]
        return next(int(line[1]) for line in reversed(lines) if line[2] == b"1")


@dataclass
class LaunchBench:
    troupe: Path
    python: Path

    @contextlib.contextmanager
    def launchers(self, kind: str, *, digits: bool = True) -> Iterator[Launchers]:
        ours, theirs = [str(self.troupe), "launch"], [str(self.python.with_name("torchrun"))]
        with tempfile.TemporaryDirectory() as folder:
            if digits:
                subprocess.run([self.python, "-c", SAVE_DIGITS], cwd=folder, check=True)
            launchers = Launchers(ours if kind == "troupe" else theirs, self.python, Path(folder))
            try:
                yield launchers
            finally:
                for launcher in launchers.started:
                    if launcher.poll() is None:
                        kill_tree(launcher.pid)
                    launcher.communicate()

    def idle_script(self, kind: str) -> tuple[float, float]:
        """Milliseconds until its first line, and the MiB of all processes but the script's."""
        with self.launchers(kind, digits=False) as launchers:
            (launchers.folder / "first.py").write_text(FIRST_LINE)
            start = time.monotonic()
            launcher = launchers.start("--standalone", "first.py")
            now, rank = (launcher.stdout.readline() if launcher.stdout else "").split()
            time.sleep(0.5)
            return 1000 * (float(now) - start), pss_mib([launcher.pid]) - pss_mib([int(rank)])

    def first_line_ms(self, kind: str) -> float:
        return sorted(self.idle_script(kind)[0] for _ in range(3))[1]

    def launcher_mib(self, kind: str) -> float:
        return self.idle_script(kind)[1]

    def dead_rank_ms(self, kind: str) -> float:
        with self.launchers(kind) as launchers:
            launchers.train("--nproc-per-node=2")
            launchers.await_step(lambda step: step.number > 100)
            return launchers.recovery_ms(lambda: os.kill(launchers.rank_one(), signal.SIGKILL))

    def dead_node_ms(self, kind: str) -> float:
        with self.launchers(kind) as launchers:
            quick = "--rdzv-conf=last_call_timeout=1,keep_alive_interval=1,is_host="
            launchers.train("--nnodes=1:2", quick + "1")
            other = launchers.train("--nnodes=1:2", quick + "0")
            first = launchers.await_step(lambda step: step.world == 2)
            launchers.await_step(lambda step: step.number > first.number + 100)
            return launchers.recovery_ms(lambda: kill_tree(other.pid))

    def goodput(self, kind: str) -> float:
        """The share of the time that rank 0 spent on steps that it had not made before."""
        with self.launchers(kind) as launchers:
            launchers.train("--nproc-per-node=2")
            launchers.await_step(lambda step: step.number > 100)
            start = time.monotonic()
            for kill in range(KILLS):
                time.sleep(start + (kill + 0.25) * KILL_INTERVAL - time.monotonic())
                os.kill(launchers.rank_one(), signal.SIGKILL)
            time.sleep(start + KILLS * KILL_INTERVAL - time.monotonic())
            steps = [step for step in launchers.steps() if step.rank == 0]
        useful, furthest = 0.0, 0
        for before, step in itertools.pairwise(steps):
            timed = start <= before.at and step.at <= start + KILLS * KILL_INTERVAL
            if timed and step.process == before.process and step.number > furthest:
                useful += step.at - before.at
            furthest = max(furthest, step.number)
        return 100 * useful / (KILLS * KILL_INTERVAL)

    def pause_ms(self, way: str) -> float:
        with self.launchers("troupe", digits=False) as launchers:
            launcher = launchers.start(str(HERE / "checkpoint_pause.py"), way)
            return 1000 * float(launcher.stdout.read() if launcher.stdout else "")
