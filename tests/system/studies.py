"""What the tests of searches share."""

import json
import shutil

from harness import hiding

# It trains from its output folder as most scripts do, and prints nothing if nothing is left.
RESUMING = """
import json, os, pathlib, sys, time
x, total, state = float(sys.argv[1]), int(sys.argv[2]), pathlib.Path(sys.argv[3], "state.json")
rates = json.loads(state.read_text()) if state.exists() else []
lab = pathlib.Path(os.environ["LAB"])
while len(rates) < total:
    rates.append(x)
    state.write_text(json.dumps(rates))
    with (lab / "epochs").open("a") as log:
        print(os.environ.get("TROUPE_TRIAL"), len(rates), file=log)
    print(f"epoch {len(rates)} loss: {sum((rate - 0.3) ** 2 for rate in rates) / len(rates)!r}")
    while (lab / f"hold-{len(rates)}").exists():
        time.sleep(0.01)
"""
UNIT = {"x": {"low": 0, "high": 1}}


def search(lab, command, tune, top=(), name="test", **job):
    top = {"seed": 5, "env": {"LAB": str(lab.folder)}, "tune": {"metric": "loss"} | tune} | dict(
        top
    )
    lab.job(command, top, name, **job)


def budgeted(lab, tune, top=()):
    lab.write("fit.py", RESUMING)
    command = ["python3", "-SE", "fit.py", "{x}", "{epochs}", "{output_dir}"]
    search(lab, command, {"space": UNIT} | tune, top)


def column(run, key):
    return [trial.get(key) for trial in run["tune"]["trials"]]


def values_of(run, name="x"):
    return [params.get(name) for params in column(run, "params")]


def state_of(lab, trial, store="troupe-runs"):
    (file,) = (lab.folder / store).glob(f"**/output/{trial}/state.json")
    return json.loads(file.read_text())


def add_private_worker(coordinator, name, cpus=1):
    """One that cannot see the coordinator's folder."""
    lab = coordinator.lab
    key = shutil.copy(coordinator.key_file, lab.folder)
    words = ["--coordinator", coordinator.address, "--key-file", key, "--name", name]
    prefix = hiding(coordinator.key_file.parent)
    worker = lab.start("worker", *words, "--cpus", cpus, "--dir", lab.folder / name, prefix=prefix)
    worker.expect("joined")
    return worker
