"""How soon the dashboard shows large runs, and what it costs one that is training."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from measurements import HERE, OBJECTIVES, cpu_seconds, read_line, running

WATCHED_SECONDS = 20
DASHBOARD_NICENESS = "10"
CURVE = 'BEGIN { for (i = 1; i <= 10; i++) print "loss:", ({x} - 0.3) ^ 2 + {y} / i }'
UNIT = {"low": 0, "high": 1}
LARGE: dict[str, dict[str, Any]] = {
    "generations": {
        "pool": {"type": "threads", "workers": 1},
        "train": {
            "objective": {"type": "sphere", "params": {"dimension": 4}},
            "generations": 1_000_000,
            "population": 4,
        },
    },
    "trials": {
        "job": {"command": ["awk", CURVE]},
        "tune": {
            "space": {"x": UNIT, "y": UNIT},
            "metric": "loss",
            "searcher": "random",
            "trials": 10_000,
        },
    },
    "log": {"job": {"command": "seq -f 'step %.0f of a long and talkative job, loss: 0.31' 20e6"}},
    "actors": {"actor": "fewer_actors", "plugins": ["libactor_bench.so"]},
}
MILLION_TASKS = """
import troupe
nothing = troupe.remote(lambda: None)
for _ in range(1000):
    troupe.get([nothing.remote() for _ in range(1000)])
"""


@dataclass
class DashboardBench:
    troupe: Path
    kept: tempfile.TemporaryDirectory[str] = field(default_factory=tempfile.TemporaryDirectory)

    def experiment(self, name: str, content: dict[str, Any]) -> list[str | Path]:
        file = Path(self.kept.name, f"{name}.json")
        file.write_text(json.dumps(content))
        return [self.troupe, "run", file, "--dir", file.with_suffix("")]

    @contextlib.contextmanager
    def serving(self, *command: str | Path) -> Iterator[tuple[int, str]]:
        with running(*command, "--http=0", stderr=subprocess.PIPE) as server:
            try:
                yield server.pid, (server.stderr.readline() if server.stderr else "").split()[-1]
            finally:
                server.terminate()
                server.communicate()

    def make_run(self, name: str, folder: Path) -> None:
        command: list[str | Path]
        if name == "tasks.py":
            Path(self.kept.name, "script").mkdir()
            Path(self.kept.name, "script", name).write_text(MILLION_TASKS)
            command, place = [self.troupe, "python", name], Path(self.kept.name, "script")
            folder.symlink_to(place / "troupe-runs")
        else:
            shutil.copy(self.troupe.parent / "tools/benchmarks/libactor_bench.so", self.kept.name)
            command, place = self.experiment(name, LARGE[name]), Path(self.kept.name)
        variables = os.environ | {"PYTHON_EXEC": sys.executable}
        quiet = subprocess.DEVNULL
        subprocess.run(command, check=True, stdout=quiet, stderr=quiet, cwd=place, env=variables)

    def opening_ms(self, name: str) -> float:
        folder = Path(self.kept.name, name)
        if not folder.exists():
            self.make_run(name, folder)
        view = f"#/runs/{name}" + "/logs" * (name == "log")
        with (
            self.serving(self.troupe, "dashboard", folder) as (_, link),
            running("/usr/bin/python3", HERE / "browser.py", link + view) as browser,
        ):
            return float(read_line(browser))

    def watching_percent(self) -> float:
        """The share of a training process's CPU time that its dashboard's threads take."""
        objective = {"type": "rastrigin", "params": OBJECTIVES["rastrigin"]}
        train = {"objective": objective, "generations": 10**9, "population": 256}
        command = self.experiment("watched", {"pool": {"type": "threads"}, "train": train})
        with (
            self.serving(*command) as (pid, link),
            running("/usr/bin/python3", HERE / "browser.py", link + "#/runs/watched") as browser,
        ):
            read_line(browser)
            serving, everything = cpu_seconds(pid, DASHBOARD_NICENESS), cpu_seconds(pid)
            time.sleep(WATCHED_SECONDS)
            serving = cpu_seconds(pid, DASHBOARD_NICENESS) - serving
            return 100 * serving / (cpu_seconds(pid) - everything)

    def limit(self, value: str) -> float:
        return float(value)
