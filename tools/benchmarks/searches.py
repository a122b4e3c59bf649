"""What a trial costs in a search. Troupe's are real processes, and each result is stored."""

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
FUNCTION = f'function f(x) {{ return (x^4 - 16*x^2 + 5*x) / 2 }} BEGIN {{ print "loss:", {TERMS} }}'


@dataclass
class SearchBench:
    troupe: Path
    torch_python: Path

    def search(self, command: list[str], **tune: Any) -> tuple[float, dict[int, float]]:
        """The seconds of the whole command, and when each trial's log was written."""
        with tempfile.TemporaryDirectory() as folder:
            experiment = {"job": {"command": command}, "tune": {"metric": "loss"} | tune}
            Path(folder, "b.json").write_text(json.dumps(experiment))
            start = time.perf_counter()
            subprocess.run(
                [self.troupe, "run", "b.json"], cwd=folder, check=True, capture_output=True
            )
            seconds = time.perf_counter() - start
            logs = Path(folder).glob("troupe-runs/b/b@1/logs/*/*")
            return seconds, {int(log.parent.name): log.stat().st_mtime for log in logs}

    def model_ms(self, searcher: str) -> float:
        space = {f"x{axis}": {"low": -5, "high": 5} for axis in range(AXES)}
        trials = TPE_TRIALS.stop + 1 if searcher == "tpe" else GP_TRIALS
        seconds, times = self.search(
            ["awk", FUNCTION], space=space, searcher=searcher, trials=trials, parallel=1
        )
        if searcher == "tpe":
            return 1000 * (times[TPE_TRIALS.stop] - times[TPE_TRIALS.start]) / len(TPE_TRIALS)
        return 1000 * seconds / trials

    def no_op_ms(self) -> float:
        tune = {"space": {"x": {"low": 0, "high": 1}}, "searcher": "random", "parallel": 2}
        return (
            1000
            * self.search(["/bin/echo", "loss: {x}"], trials=NO_OP_TRIALS, **tune)[0]
            / NO_OP_TRIALS
        )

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
