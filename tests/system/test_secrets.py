"""Nothing that holds `env`, `setup`, a token or a private file is open to other users."""

import contextlib
import json
import os
import signal
import sqlite3
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import ROOT, TROUPE, Coordinator, until, wait_until

SECRET = "hunter2-of-this-test"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_others(folder):
    """The files that another user could read."""
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode) and mode & 0o011:
                yield from open_to_others(path)
            elif stat.S_ISREG(mode) and mode & 0o044:
                yield path


def leaks(lab, secret=SECRET):
    """In files that are not the test's own, and on command lines."""
    found = lab.processes(secret)
    for folder in lab.folder.iterdir():
        for file in open_to_others(folder) if folder.is_dir() else ():
            with contextlib.suppress(FileNotFoundError):
                found += [file] * (secret.encode() in file.read_bytes())
    return found


def hold(lab):
    """Shell for `setup` that notes its start, and waits."""
    return f"echo >> {lab.folder}/held; {until(lab.folder / 'go')}"


@pytest.mark.parametrize("standing", [False, True], ids=["embedded", "standing"])
def test_a_job_leaks_nothing_while_it_runs_or_afterwards(lab, standing):
    flags = []
    if standing:
        coordinator = Coordinator(lab)
        coordinator.add_worker("node")
        flags = coordinator.flags
    lab.write("key", SECRET)
    (lab.folder / "key").chmod(0o600)
    top = {"files": ["key"], "setup": f"export B={SECRET}; {hold(lab)}"}
    lab.job('echo "$A $B $(cat key) $(stat -c %a key) $TROUPE_SETUP"', top)
    lab.run("--detach", *flags, settings={"env.A": SECRET})
    lab.await_lines("held")
    assert leaks(lab) == []
    lab.write("go", "")
    lab.start("wait", "test", *flags).finish()
    assert lab.logs("test", *flags)[0]["text"] == f"{SECRET} {SECRET} {SECRET} 600 \n"
    assert leaks(lab) == []


@pytest.mark.parametrize("tune", [{}, {"tune": {"space": {"train.sigma": [0.1]}}}])
def test_a_training_leaks_nothing(lab, tune):
    top = {"env": {"A": SECRET}, "setup": f"export B={SECRET}; {hold(lab)}", "pool": {"workers": 1}}
    lab.python("def f(x, seed): return len(os.environ['A'] + os.environ['B'])", top=top | tune)
    running = lab.start_run()
    lab.await_lines("held")
    assert leaks(lab) == []
    lab.write("go", "")
    run = running.finish()
    assert (run["tune"]["best"]["value"] if tune else run["train"]["reward"]) == 2 * len(SECRET)
    (lab.folder / "reports").mkdir()
    lab.start("report", "test", "-o", "reports/test.html").finish()
    assert leaks(lab) == []


def test_the_dashboards_token_is_private_even_in_an_old_log(lab):
    folder = lab.folder / "troupe-runs/test"
    folder.mkdir(parents=True)
    (folder / "troupe.log").touch(0o644)
    lab.job(until("go"))
    lab.run("--detach", "--http", "0")
    token = (folder / "dashboard.token").read_text().strip()
    assert token in lab.stderr
    assert leaks(lab, token) == []
    lab.start("cancel", "test").finish()


def stand_in(lab, name, script):
    (lab.folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (lab.folder / name).chmod(0o755)
    lab.environment["PATH"] = f"{lab.folder}:{lab.environment['PATH']}"


def test_submit_passes_its_settings_on_no_command_line(lab):
    stand_in(lab, "troupe", f'echo "$@" >> words; exec {TROUPE} "$@"')
    experiment = {"env": {"A": SECRET}, "job": {"command": f"echo $A > seen; {hold(lab)}"}}
    lab.write("submit.py", f"import troupe; troupe.submit({experiment})")
    environment = lab.environment | {"PYTHONPATH": str(ROOT / "apps/python")}
    subprocess.run(["python3", "-B", "submit.py"], cwd=lab.folder, env=environment, check=True)
    lab.await_lines("held")
    assert lab.lines("seen") == [SECRET]
    assert SECRET not in str(lab.lines("words"))
    assert leaks(lab) == []
    lab.start("cancel", "experiment").finish()


@pytest.mark.parametrize("flag", ["--batch", "--batch=true"])
def test_a_batch_script_is_private_and_passes_overrides_on_no_command_line(lab, flag):
    stand_in(lab, "sbatch", 'echo "$@" >> words; echo 7')
    stand_in(lab, "squeue", "")
    stand_in(lab, "scancel", "")
    lab.job(["true"], {"pool": "slurm"})
    value = f"{SECRET} '$(a)'"
    lab.run(flag, "--listen=127.0.0.1:0", "--fresh=true", settings={"env.A": value})
    script = lab.folder / "troupe-runs/test/coordinator.sh"
    assert lab.lines("words")[0].endswith(f"{script} --fresh")
    assert "--batch" not in script.read_text()
    assert "--fresh" not in script.read_text()
    assert (script.parent / "troupe.log").stat().st_mode & 0o077 == 0

    job = subprocess.Popen(["sh", script], cwd=lab.folder, env=lab.environment)
    try:
        lab.await_lines("words", 2)
        settings = json.loads((script.parent / "test@1/experiment.json").read_text())
        assert settings["env.A"] == value
        assert SECRET not in str(lab.lines("words"))
        assert leaks(lab) == []
    finally:
        job.terminate()
        job.wait()


@pytest.mark.parametrize("end", ["wait", "cancel"])
def test_an_inherited_environment_is_erased_when_its_run_ends(lab, coordinator, end):
    def holders():
        return [f for f in lab.folder.glob("head/state.db*") if SECRET.encode() in f.read_bytes()]

    lab.environment |= {"INHERITED": SECRET, "LARGE": "x" * 20_000 + SECRET}
    coordinator.submit("test", until("go"), {"pool": "processes"})
    assert holders()
    if end == "wait":
        lab.write("go", "")
    coordinator.ask(end, "test")
    wait_until(lambda: not holders(), "it to be erased")


def test_what_the_first_release_left_open_is_closed(lab):
    with tarfile.open(ROOT / "tests/releases/0.1.0.tar.gz") as archive:
        archive.extractall(lab.folder)
    with contextlib.closing(sqlite3.connect(lab.folder / "head/state.db")) as database:
        database.executescript(
            f"""PRAGMA secure_delete = OFF;
            INSERT INTO pending VALUES (99, '{SECRET * 1000}');
            DELETE FROM pending WHERE run = 99"""
        )
    assert SECRET.encode() in (lab.folder / "head/state.db").read_bytes()

    def exposed():
        return [
            file
            for file in open_to_others(lab.folder)
            if file.name in ("experiment.json", "summary") or {"chunks", "logs"} & set(file.parts)
        ]

    assert len(exposed()) > 10
    head = Coordinator(lab).process
    head.send(signal.SIGTERM)
    head.popen.wait()
    lab.start("rm", "training", "--dir", "embedded").finish()
    assert exposed() == []
    assert SECRET.encode() not in (lab.folder / "head/state.db").read_bytes()


def listed(lab, patterns):
    lab.job("find . -type f | sort", {"files": patterns}, "project/test")
    lab.run(file="project/test.json")
    return [name[2:] for name in lab.logs("test")[0]["text"].split() if name != "./test.json"]


@pytest.fixture
def project(lab):
    names = ["a.py", ".env", "wandb/x", "src/wandb", "src/b.py", "src/b.pt", "data/big", "data/few"]
    for name in [*names, "conda/conda-meta/history", "conda/bin/python"]:
        path = Path(lab.folder, "project", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    subprocess.run(
        ["python3", "-m", "venv", "--without-pip", lab.folder / "project/ve"], check=True
    )


@pytest.mark.parametrize(
    "patterns, expected",
    [
        (["."], ".env a.py data/big data/few src/b.pt src/b.py src/wandb wandb/x"),
        (
            [".", "!wandb/", "!*.pt", "!.env", "!data", "data/few"],
            "a.py data/few src/b.py src/wandb",
        ),
        (["!/wandb", "*", "!data/*", "!**/*.py"], "src/b.pt src/wandb"),
        (["*/*", "!./src/", "!wandb"], "data/big data/few"),
    ],
)
def test_files_leaves_out_environments_and_what_it_is_told_to(lab, project, patterns, expected):
    assert listed(lab, patterns) == expected.split()


def test_files_that_only_leaves_out_is_refused(lab):
    lab.job(["true"], {"files": ["!data"]})
    assert "put `.` first" in lab.run(status=2)["error"]
