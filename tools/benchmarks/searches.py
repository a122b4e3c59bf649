"""What a trial costs in a search. Each of Troupe's runs in another process, and is stored."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

AXES = 5
TPE_TRIALS = range(950, 1050)
GP_TRIALS = 100
NO_OP_TRIALS = 1000
TERMS = "+".join(f"f({{x{axis}}})" for axis in range(AXES))
AWK = f'function f(x) {{ return (x^4 - 16*x^2 + 5*x) / 2 }} BEGIN {{ print "loss:", {TERMS} }}'
FUNCTIONS = """
def styblinski_tang(**values):
    return sum(x**4 - 16 * x**2 + 5 * x for x in values.values()) / 2

def nothing(x):
    return 0
"""


def job_of(kind: str, command: list[str], function: str) -> dict[str, Any]:
    """`kind` is "command", "fork" for a function, or "reuse" for one with `reuse_process`."""
    if kind == "command":
        return {"command": command}
    return {
        "function": f"f.py:{function}",
        "interpreter": sys.executable,
        "reuse_process": kind == "reuse",
    }


@dataclass
class SearchBench:
    troupe: Path
    torch_python: Path

    def search(self, job: dict[str, Any], **tune: Any) -> list[float]:
        """When each trial's value was known, in seconds from the start of the command."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "f.py").write_text(FUNCTIONS)
            Path(folder, "b.json").write_text(
                json.dumps({"job": job, "tune": {"metric": "loss"} | tune})
            )
            start = time.time()
            subprocess.run(
                [self.troupe, "run", "b.json"], cwd=folder, check=True, capture_output=True
            )
            with Path(folder, "troupe-runs/b/b@1/metrics.csv").open() as file:
                return sorted(
                    float(row["time"]) - start for row in csv.DictReader(file) if not row["step"]
                )

    def model_ms(self, searcher: str, kind: str) -> float:
        space = {f"x{axis}": {"low": -5, "high": 5} for axis in range(AXES)}
        trials = TPE_TRIALS.stop + 1 if searcher == "tpe" else GP_TRIALS
        job = job_of(kind, ["awk", AWK], "styblinski_tang")
        times = self.search(job, space=space, searcher=searcher, trials=trials, parallel=1)
        if searcher == "tpe":
            return 1000 * (times[TPE_TRIALS.stop] - times[TPE_TRIALS.start]) / len(TPE_TRIALS)
        return 1000 * times[-1] / trials

    def no_op_ms(self, kind: str) -> float:
        """From the tenth trial to the last, as for Ray Tune."""
        tune = {"space": {"x": {"low": 0, "high": 1}}, "searcher": "random", "parallel": 2}
        job = job_of(kind, ["/bin/echo", "loss: {x}"], "nothing")
        times = self.search(job, trials=NO_OP_TRIALS, **tune)[10:]
        return 1000 * (times[-1] - times[0]) / (len(times) - 1)

    def tuner_peer_ms(self, peer: str) -> float:
        here = Path(__file__).parent
        python = sys.executable if peer == "ray" else self.torch_python
        done = subprocess.run(
            [python, here / "tuner_peers.py", peer],
            env=os.environ | {"PYTHONPATH": str(here)},
            check=True,
            capture_output=True,
        )
        return float(done.stdout.split()[-1])
