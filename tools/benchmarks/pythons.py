"""Measures python_calls.py under Troupe and under Ray."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from measurements import HERE, SETTLE_SECONDS, pss_mib, read_line, running


@dataclass
class PythonBench:
    troupe: Path
    seconds: float
    # By system: the figures of its latest run that no row has taken yet.
    untaken: dict[str, dict[str, float]] = field(default_factory=dict)

    def python_figure(self, system: str, name: str) -> float:
        """One run gives all the figures of a round."""
        if name not in self.untaken.get(system, {}):
            self.untaken[system] = self._run(system)
        return self.untaken[system].pop(name)

    def recording_percent(self) -> float:
        """The share of a task's time, at the highest rate, that goes into recording it."""
        with tempfile.TemporaryDirectory() as folder:
            program = self.troupe.parent / "tools/benchmarks/recording_cost"
            seconds = float(subprocess.check_output([program, Path(folder, "activity")]))
        return 100 * seconds * self._run("troupe")["tasks"]

    def _run(self, system: str) -> dict[str, float]:
        python = [sys.executable] if system == "ray" else [str(self.troupe), "python", "--as-ray"]
        command = [*python, str(HERE / "python_calls.py"), str(self.seconds)]
        variables = os.environ | {"PYTHON_EXEC": sys.executable}
        with (
            tempfile.TemporaryDirectory() as folder,
            running(*command, cwd=folder, env=variables, stderr=subprocess.DEVNULL) as process,
        ):
            figures = {"first": float(read_line(process))}
            time.sleep(SETTLE_SECONDS)
            figures["memory"] = pss_mib([process.pid])
            # Ray prints warnings among the figures.
            lines = process.communicate("\n")[0].splitlines()
        figures |= json.loads(next(line for line in lines if line.startswith("{")))
        return figures
