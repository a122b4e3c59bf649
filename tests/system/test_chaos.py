"""Training, tuning and PyTorch on one cluster, while its processes, links and disk fail at random.

It lasts a minute. `tools/stress chaos` runs it for longer.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import EXAMPLES, SANITIZED, Coordinator, hiding, sha, wait_until

pytestmark = pytest.mark.usefixtures("torch", "namespaces")

SECONDS = 60 * float(os.environ.get("TROUPE_CHAOS_MINUTES", "1"))
SEED = int(os.environ.get("TROUPE_CHAOS_SEED", "1"))
LONGEST_FAULT = 7
# The first is never killed, so that a leak in a node would show. The last shares no disk.
NODES = ["steady", "plain", "apart"]
FULL_DISK = re.compile("No space left|disk is full|disk full")

WEIGHTS = """
import hashlib, runpy
model = runpy.run_path("elastic.py", run_name="__main__")["model"]
weights = b"".join(value.numpy().tobytes() for value in model.state_dict().values())
print("weights", hashlib.sha256(weights).hexdigest())
"""
TRIAL = (
    'exec 9>"$LAB/locks/${TROUPE_RUN##*/}-${TROUPE_TRIAL:-best}"; '
    'flock -w 0.5 9 || echo "$TROUPE_RUN $TROUPE_TRIAL" >>"$LAB/twins"; '
    "echo loss: -1; sleep 0.5; awk -v x={x} 'BEGIN { print \"loss:\", (x - 0.3) ^ 2 }'"
)
EXPERIMENTS = {
    "train": {
        "pool": {"workers": 2, "resources": {"cpus": 0.5}},
        "train": {
            "objective": {"type": "rastrigin", "params": {"dimension": 20_000}},
            "generations": 3000,
            "population": 32,
        },
    },
    "tune": {
        "job": {"command": TRIAL, "max_restarts": 20, "resources": {"cpus": 0.5}, "grace": 1},
        "tune": {
            "space": {"x": {"low": 0, "high": 1}},
            "metric": "loss",
            "searcher": "sobol",
            "trials": 12,
            "parallel": 3,
            "run_best": True,
        },
    },
    "torch": {
        "files": ["*.py"],
        "job": {
            "command": ["python3", "weights.py"],
            "nodes": 2,
            "elastic": True,
            "max_restarts": 20,
            "hang_timeout": 20,
            "grace": 1,
        },
    },
}


class Site:
    """A coordinator on a small disk, and three nodes, each in a network namespace of its own."""

    def __init__(self, lab, cleanup):
        self.lab = lab
        self.head = lab.folder / "head"
        self.head.mkdir()
        self.call(f"mount -t tmpfs -o size=64m none {self.head}")
        cleanup.callback(self.call, f"umount --lazy {self.head}")
        for name in ["head", *NODES]:
            self.call(f"ip netns add {self.space(name)}")
            cleanup.callback(self.call, f"ip netns delete {self.space(name)}")
            self.ip(name, "link set lo up")
        self.ip("head", "link add wire up type bridge")
        self.ip("head", "address add 192.0.2.1/24 dev wire")
        for number, name in enumerate(NODES, 2):
            self.ip("head", f"link add {name} type veth peer name wire netns {self.space(name)}")
            self.ip("head", f"link set {name} master wire up")
            self.ip(name, f"address add 192.0.2.{number}/24 dev wire")
            self.ip(name, "link set wire up")
        self.coordinator = Coordinator(lab, "192.0.2.1:7070", self.inside("head"), lease="4s")
        self.key = shutil.copy(self.coordinator.key_file, lab.folder)
        self.nodes = {}
        for name in NODES:
            self.start_node(name).expect("joined")

    def call(self, line):
        subprocess.run(line.split(), check=True, env=self.lab.environment)

    def space(self, name):
        return f"troupe-{self.lab.mark[:8]}-{name}"

    def ip(self, name, line):
        self.call(f"ip -n {self.space(name)} {line}")

    def inside(self, name):
        return ["ip", "netns", "exec", self.space(name)]

    def start_node(self, name):
        flags = ["--coordinator", self.coordinator.address, "--key-file", self.key]
        prefix = self.inside(name) + (hiding(self.head) if name == "apart" else [])
        self.nodes[name] = self.lab.start(
            "worker", *flags, "--name", name, "--cpus", 2, "--dir", name, prefix=prefix
        )
        return self.nodes[name]

    def ask(self, *words):
        """What the command prints, however it ends."""
        command = [*self.inside("head"), self.lab.binary, *words, *self.coordinator.flags, "--json"]
        options = {"cwd": self.lab.folder, "env": self.lab.environment, "timeout": 600}
        ended = subprocess.run(command, check=False, capture_output=True, **options)
        return json.loads(ended.stdout or '{"status": "killed"}')

    def insist(self, *words):
        """As a user would, repeats a command that was killed or could not reach the coordinator."""
        deadline = time.monotonic() + 600
        while True:
            result = self.ask(*words)
            excused = "coordinator" in str(result.get("error")) and "id" not in result
            if result.get("status") != "killed" and not excused:
                return result
            assert time.monotonic() < deadline, result
            time.sleep(0.5)


class Workload:
    def __init__(self, site):
        self.site = site
        self.rounds = collections.Counter()
        self.expected = {}

    def outcome(self, kind, name):
        """Runs it to its end. Only a full disk may stop it, and the same command then goes on."""
        command = ["run", f"project/{kind}.json", "--set", f"name={name}", "--wait-for-nodes"]
        while (run := self.site.insist(*command))["status"] != "succeeded":
            assert FULL_DISK.search(json.dumps(run)), run
            self.rounds["stopped by the disk"] += 1
            time.sleep(1)
        if kind == "train":
            return sha(run)
        if kind == "tune":
            values = [trial["value"] for trial in run["tune"]["trials"]]
            return run["tune"]["run_best"], values
        last = max(self.site.insist("logs", name)["logs"], key=lambda log: log["attempt"])
        return re.findall(r"weights (\w+)", last["text"])

    def learn(self, kind):
        self.expected[kind] = self.outcome(kind, kind)
        assert self.expected[kind]

    def repeat(self, kind, calm):
        for number in itertools.count():
            name = f"{kind}{number}"
            assert self.outcome(kind, name) == self.expected[kind], name
            self.rounds[kind] += 1
            self.site.insist("rm", name)
            if calm.is_set():
                return


class Faults:
    """Each holds for the length of a `with` block."""

    def __init__(self, site, pick):
        self.site, self.pick = site, pick

    @contextlib.contextmanager
    def kill_coordinator(self):
        self.site.coordinator.process.kill()
        yield
        self.site.coordinator.restart()

    @contextlib.contextmanager
    def kill_node(self):
        name = self.pick.choice(NODES[1:])
        self.site.nodes[name].kill()
        yield
        self.site.start_node(name)

    @contextlib.contextmanager
    def kill_process(self):
        kinds = ["worker-process", "main-process", "weights.py", "flock -w", "project/"]
        found = [pids for kind in kinds if (pids := self.site.lab.processes(kind))]
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(self.pick.choice(self.pick.choice(found)), signal.SIGKILL)
        yield

    @contextlib.contextmanager
    def freeze(self):
        process = self.pick.choice([self.site.coordinator.process, *self.site.nodes.values()])
        process.send(signal.SIGSTOP)
        yield
        process.send(signal.SIGCONT)

    @contextlib.contextmanager
    def partition(self):
        name = self.pick.choice(NODES)
        self.site.ip("head", f"link set {name} nomaster")
        yield
        self.site.ip("head", f"link set {name} master wire")

    @contextlib.contextmanager
    def fill_disk(self):
        ballast = self.site.head / "ballast"
        with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        yield
        ballast.unlink()

    def schedule(self, start):
        """Every kind in turn. The coordinator lives through the second half, to be measured."""
        kinds = [self.kill_node, self.kill_process, self.freeze, self.partition, self.fill_disk]
        yield from self.pick.sample([*kinds, self.kill_coordinator], len(kinds) + 1)
        while (share := (time.monotonic() - start) / SECONDS) < 1:
            yield self.pick.choice(kinds + [self.kill_coordinator] * (share < 0.5))


def footprint(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    mib = int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024
    return mib, len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


@pytest.fixture
def site(lab):
    project = lab.folder / "project"
    shutil.copytree(EXAMPLES / "ddp", project)
    (project / "weights.py").write_text(WEIGHTS)
    for kind, experiment in EXPERIMENTS.items():
        (project / f"{kind}.json").write_text(json.dumps(experiment))
    (lab.folder / "locks").mkdir()
    lab.environment |= {"GLOO_SOCKET_IFNAME": "wire", "LAB": str(lab.folder)}
    with contextlib.ExitStack() as cleanup:
        yield Site(lab, cleanup)


def test_mixed_work_ends_the_same_through_every_fault(lab, site):
    def survivors():
        return {"coordinator": site.coordinator.process, "node": site.nodes["steady"]}

    idle = {name: footprint(process)[1] for name, process in survivors().items()}
    workload, pick, calm = Workload(site), random.Random(SEED), threading.Event()
    struck, samples = collections.Counter(), collections.defaultdict(list)
    with ThreadPoolExecutor(len(EXPERIMENTS)) as threads:
        list(threads.map(workload.learn, EXPERIMENTS))
        users = [threads.submit(workload.repeat, kind, calm) for kind in EXPERIMENTS]
        try:
            for fault in Faults(site, pick).schedule(time.monotonic()):
                time.sleep(pick.uniform(0, LONGEST_FAULT))
                with fault():
                    time.sleep(pick.uniform(0, LONGEST_FAULT))
                struck[fault.__name__] += 1
                for process in survivors().values():
                    samples[process.pid].append(footprint(process))
                if any(user.done() for user in users):
                    break
        finally:
            calm.set()
        for user in users:
            user.result()
    assert lab.lines("twins") == []

    print(f"\nfaults: {dict(struck)}\nruns: {dict(workload.rounds)}")
    for name, process in survivors().items():
        # Idle keepers go after ten seconds.
        wait_until(
            lambda process=process, name=name: footprint(process)[1] <= idle[name] + 2,
            lambda process=process: f"descriptors to close: {footprint(process)}",
        )
        memory = [mib for mib, _ in samples[process.pid]] + [footprint(process)[0]]
        early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
        print(
            f"{name}: at most {early:.1f} MiB in the first half of its life and {late:.1f} in the "
            f"second; {idle[name]} descriptors before and {footprint(process)[1]} after"
        )
        # AddressSanitizer holds on to what is freed.
        assert SANITIZED or late < early + 8
