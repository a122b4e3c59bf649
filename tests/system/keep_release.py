"""Writes tests/releases/VERSION.tar.gz, with state as this build leaves it. Run it once for each
release that changes what is stored: unshare --uts /usr/bin/python3 tests/system/keep_release.py"""

import json
import shutil
import signal
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import ROOT, TROUPE, Coordinator, Lab, sha, wait_until

TRAINING = {
    "pool": "threads",
    "train": {
        "objective": {"type": "rastrigin", "params": {"dimension": 4200}},
        "generations": 200,
        "population": 2048,
        "lr_schedule": {"type": "ExponentialLR", "params": {"gamma": 0.99}},
    },
}
# Trials from the fourth on wait for the later release.
SCRIPT = """
[ "${TROUPE_TRIAL:-0}" -lt 3 ] || [ -n "$LATER" ] || exec sleep 600
echo "loss: $1"
echo "$1" > "$TROUPE_OUTPUT_DIR/value"
"""
JOB = {"files": ["trial.sh"], "job": {"command": ["sh", "trial.sh", "{x}"]}}
SEARCH = {"space": {"x": {"low": 0, "high": 1}}, "metric": "loss", "run_best": True}
FINISHED = {
    "trained": TRAINING,
    "searched": JOB | {"tune": SEARCH | {"trials": 3}},
    "failed": {"files": ["trial.sh"], "job": {"command": "echo broken >&2; exit 3"}},
}
UNFINISHED = {
    "sweeping": JOB | {"tune": {"space": {"x": [1, 2, 3, 4, 5]}, "parallel": 1}},
    "searching": JOB | {"tune": SEARCH | {"trials": 6, "parallel": 1}},
    "waiting": {"after": ["sweeping"], "files": ["trial.sh"], "job": {"command": "echo after"}},
    "training": TRAINING,
}


def leave_state(lab):
    lab.write("trial.sh", SCRIPT)
    for name, experiment in (FINISHED | UNFINISHED).items():
        lab.write(f"{name}.json", json.dumps(experiment))
    coordinator = Coordinator(lab)
    worker = coordinator.add_worker("node", cpus=2)
    said = {}
    for name in FINISHED:
        run = coordinator.ask("run", f"{name}.json", status=int(name == "failed"))
        said[run["id"]] = {word: coordinator.ask(word, name) for word in ("status", "logs")}
    unfinished = {name: coordinator.ask("run", f"{name}.json", "--detach") for name in UNFINISHED}
    wait_until(lambda: len(lab.processes("sleep")) == 2, "the fourth trials")
    wait_until(lambda: coordinator.ask("status", "training")["train"]["generations"], "a step")
    assert coordinator.ask("status", "training")["status"] == "running"
    trials = coordinator.ask("status", "searching")["tune"]["trials"][:3]
    for process in (worker, coordinator.process):
        process.send(signal.SIGTERM)
        process.popen.wait()
    coordinator.key_file.unlink()

    embedded = lab.start("run", "training.json", "--dir", "embedded")
    metrics = lab.folder / "embedded/training@1/metrics.csv"
    wait_until(lambda: metrics.exists() and len(metrics.read_text().splitlines()) > 1, "a step")
    embedded.send(signal.SIGTERM)
    assert embedded.finish(143)["train"]["generations"] < TRAINING["train"]["generations"]
    expected = {
        "said": said,
        "unfinished": {name: run["id"] for name, run in unfinished.items()},
        "trials": trials,
        "sha256": sha(next(iter(said.values()))["status"]),
    }
    lab.write("expected.json", json.dumps(expected, indent=1))


if __name__ == "__main__":
    # So that nothing in it names the machine that made it.
    socket.sethostname("localhost")
    folder = Path(tempfile.gettempdir(), "release")
    folder.mkdir()
    lab = Lab(folder)
    try:
        leave_state(lab)
        version = subprocess.check_output([TROUPE, "--version"], text=True).split()[-1]
        with tarfile.open(ROOT / f"tests/releases/{version}.tar.gz", "x:gz") as archive:
            for name in ("head", "embedded", "training.json", "expected.json"):
                archive.add(folder / name, name)
    finally:
        lab.close()
        shutil.rmtree(folder)
