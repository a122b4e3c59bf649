"""Runs real troupe processes in a private folder, and accounts for all that they start."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TROUPE_TEST_BUILD", ROOT / "build"))
TROUPE = BUILD / "troupe"
EXAMPLES = ROOT / "apps/examples"
SANITIZED = BUILD.name == "build-sanitized"
PATIENCE = 600 if SANITIZED else 60


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"gave up waiting for {what() if callable(what) else what}"
        )
        time.sleep(0.01)
    return value


class Process:
    def __init__(self, lab, arguments, prefix=(), **options):
        self.log = lab.folder / f"{len(lab.started)}.stderr"
        self.output = self.log.with_suffix(".stdout")
        with self.log.open("w") as stderr, self.output.open("w") as stdout:
            self.popen = subprocess.Popen(
                [*(prefix or lab.prefix), lab.binary, *map(str, arguments)],
                cwd=lab.folder,
                env=lab.environment,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **{"stdout": stdout, "stderr": stderr} | options,
            )
        self.pid = self.popen.pid

    @property
    def stderr(self):
        return self.log.read_text(errors="replace")

    def expect(self, pattern):
        """Waits for this on stderr."""

        def seen():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.stderr)
            assert match or not ended, f"it ended without saying {pattern!r}:\n{self.stderr}"
            return match

        return wait_until(seen, lambda: f"{pattern!r} in:\n{self.stderr}")

    def send(self, number):
        assert self.popen.poll() is None, f"it ended too soon:\n{self.stderr}"
        self.popen.send_signal(number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.popen.wait()

    def finish(self, status=0):
        """Waits for the exit status, and returns stdout as the one JSON object that it must be."""
        assert self.popen.wait(PATIENCE) == status, self.stderr
        return json.loads(self.output.read_text())


class Coordinator:
    def __init__(self, lab, listen="127.0.0.1:0", prefix=(), lease="60s", flags=()):
        self.lab, self.prefix, self.lease, self.own_flags = lab, prefix, lease, flags
        self.start(listen)

    def start(self, listen):
        self.process = self.lab.start(
            "coordinator",
            "--dir",
            "head",
            "--listen",
            listen,
            "--lease",
            self.lease,
            *self.own_flags,
            prefix=self.prefix,
        )
        self.address = self.process.expect(r"Listening on (\S+),")[1]
        self.key_file = self.lab.folder / "head/cluster.key"
        self.flags = ["--coordinator", self.address, "--key-file", self.key_file]

    def restart(self):
        self.start(self.address)

    def add_worker(self, name, cpus=1, prefix=(), flags=()):
        worker = self.lab.start(
            "worker", *self.flags, "--name", name, "--cpus", cpus, *flags, prefix=prefix
        )
        worker.expect("joined")
        return worker

    def ask(self, *words, status=0):
        return self.lab.start(*words, *self.flags, prefix=self.prefix).finish(status)

    def submit(self, name, command, top=(), flags=(), **job):
        self.lab.job(command, top, name, **job)
        return self.ask("run", f"{name}.json", "--detach", *flags)

    def await_status(self, name, status):
        def reached():
            run = self.ask("status", name)
            return (
                run if run["status"] == status and (status != "queued" or run["waiting"]) else None
            )

        return wait_until(reached, f"{name} to be {status}")

    def nodes(self):
        listed = self.lab.start("nodes", *self.flags, prefix=self.prefix).finish()
        return {node["name"]: node for node in listed["nodes"]}


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.binary = TROUPE
        self.prefix = ()
        self.started = []
        # Every descendant inherits this, however it detaches itself.
        self.mark = uuid.uuid4().hex
        (folder / "tmp").mkdir()
        self.environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "TROUPE_LINK_TIMEOUT": "3s",
            "TROUPE_TEST_MARK": self.mark,
        }

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def experiment(self, objective, params, top=(), **train):
        train = {"objective": {"type": objective, "params": params}} | train
        self.write("test.json", json.dumps({"seed": 7, "train": train} | dict(top)))

    def job(self, command, top=(), name="test", **job):
        job = ({"command": command} if command else {}) | job
        self.write(f"{name}.json", json.dumps({"job": job} | dict(top)))

    def lines(self, name):
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def await_lines(self, name, count=1):
        wait_until(
            lambda: len(self.lines(name)) >= count, lambda: f"{count} in {name}: {self.stderr}"
        )
        return self.lines(name)

    def logs(self, *words):
        return self.start("logs", *words).finish()["logs"]

    def with_plugin(self, experiment):
        shutil.copy(BUILD / "tests/libtest_plugin.so", self.folder / "plugin.so")
        self.write("test.json", json.dumps({"plugins": ["plugin.so"]} | experiment))

    def python(self, source, params=(), top=(), **train):
        """An experiment around the function `f` in `source`."""
        self.write("objective.py", "import os, signal, sys, time\nimport numpy as np\n" + source)
        params = {"dimension": 4} | (dict(params) or {"function": "objective.py:f"})
        top = {"pool": {"workers": 2}} | dict(top)
        self.experiment("python", params, top, **{"generations": 4, "population": 16} | train)

    def start(self, *arguments, **options):
        self.started.append(Process(self, [*arguments, "--json"], **options))
        return self.started[-1]

    def launch(self, *arguments, as_json=True, **options):
        """Everything after the script is the script's, so --json goes first."""
        self.started.append(Process(self, ["launch", *["--json"] * as_json, *arguments], **options))
        return self.started[-1]

    def start_run(self, *flags, file="test.json", settings=(), **options):
        overrides = [
            word for item in dict(settings).items() for word in ("--set", "{}={}".format(*item))
        ]
        return self.start("run", file, *flags, *overrides, **options)

    def run(self, *flags, status=0, **options):
        return self.start_run(*flags, **options).finish(status)

    @property
    def stderr(self):
        return self.started[-1].stderr

    def processes(self, containing=""):
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                ours = self.mark.encode() in (entry / "environ").read_bytes()
                if ours and containing.encode() in (entry / "cmdline").read_bytes():
                    found.append(int(entry.name))
        return sorted(found)

    def close(self):
        """Kills what the test started itself. Everything below must then go without help."""
        for process in self.started:
            process.popen.kill()
            process.popen.wait()
        # A killed coordinator leaves this one to keep its runs going until the lease ends.
        for pid in self.processes("local-node"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        try:
            wait_until(lambda: not self.processes(), lambda: f"{self.processes()} to end")
        finally:
            for pid in self.processes():
                os.kill(pid, signal.SIGKILL)
        assert not list((self.folder / "tmp").glob("troupe*"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def hiding(*folders):
    """A prefix for a process that has empty disks of its own there."""
    mounts = " && ".join(f"mount -t tmpfs none {folder}" for folder in folders)
    return ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "-"]


def until(file):
    """Shell that waits for a file."""
    return f"while [ ! -e {file} ]; do sleep 0.01; done"


def sha(result):
    assert result["status"] == "succeeded"
    assert result["train"]["failed_evaluations"] == 0
    return result["train"]["parameters_sha256"]


class Gate:
    """An objective that a test can hold at a generation, so that a fault lands mid-run for certain.

    Its rewards do not depend on the gate. At dimension 5,000, workers keep replicas.
    """

    SOURCE = """
def f(x, seed):
    with open("calls", "ab") as calls:
        calls.write(b".")
        count = calls.tell()
    while os.path.exists("gate") and count > 100:
        open(f"held-{os.getpid()}", "w").close()
        time.sleep(0.005)
    return -float(np.sum((x - 1) ** 2)) + seed % 3
"""

    def __init__(self, lab, top=(), dimension=5000, **train):
        self.lab = lab
        params = {"function": "objective.py:f", "dimension": dimension}
        lab.python(self.SOURCE, params, top, generations=20, **train)
        self.expected = sha(lab.run("--dir", "undisturbed", settings={"pool.type": "threads"}))
        (lab.folder / "calls").unlink()
        lab.write("gate", "")

    def wait_for(self, count):
        """Waits until this many interpreters have been held, and returns their ids."""
        wait_until(lambda: len(self.held()) >= count, lambda: f"{count} held:\n{self.lab.stderr}")
        return self.held()

    def held(self):
        return [int(file.name[5:]) for file in self.lab.folder.glob("held-*")]

    def open(self):
        (self.lab.folder / "gate").unlink()
