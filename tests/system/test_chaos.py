"""Mixed work on one cluster, while its processes, links, disks and terminals fail at random.

It lasts over a minute. `tools/stress chaos` runs it for longer.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import termios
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
FULL_DISK = re.compile("No space left|disk is full|disk full|fit on the disk")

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
# Each step folds its number into the sum, so a step that is lost or repeated changes the result.
SAVER = """
import hashlib, os, pathlib, time
state = pathlib.Path("saves/state")
state.parent.mkdir(exist_ok=True)
done, total = state.read_text().split() if state.exists() else (0, "")
for step in range(int(done) + 1, 41):
    total = hashlib.sha256(f"{total} {step}".encode()).hexdigest()
    pathlib.Path("next").write_text(f"{step} {total}")
    os.replace("next", state)
    time.sleep(0.1)
print("weights", total)
"""
LEDGER = """
import time, troupe

@troupe.remote(max_retries=-1, num_cpus=0.25)
def square(number):
    time.sleep(0.05)
    return number * number

@troupe.remote(keep_state=True, max_restarts=-1, max_task_retries=-1)
class Ledger:
    def __init__(self): self.entries = []
    def add(self, entry): self.entries.append(entry)
    def read(self): return self.entries
    def save(self): return self.entries
    def restore(self, entries): self.entries = entries

ledger = Ledger.remote()
for number in range(40):
    troupe.get(ledger.add.remote(square.remote(number)))
print(troupe.get(ledger.read.remote()))
"""
# A script cannot go on without its run's main process, or while its coordinator is away for long.
LOST_RUN = re.compile("coordinator|run has ended|driver's process|" + FULL_DISK.pattern)
EXPERIMENTS = {
    "saver": {
        "files": ["saver.py"],
        "job": {
            "command": ["python3", "saver.py"],
            "checkpoint_dir": "saves",
            "resources": {"cpus": 0.5},
            "max_restarts": 20,
            "grace": 1,
        },
    },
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


class Terminal:
    """What the process that prints here says is copied to its log."""

    def __init__(self, cleanup):
        self.screen, self.device = os.openpty()
        cleanup.callback(os.close, self.device)
        self.log = None

    def show_in(self, log):
        if self.log is None:
            threading.Thread(target=self.copy, daemon=True).start()
        self.log = log

    def copy(self):
        with contextlib.suppress(OSError), open(self.screen, "rb", buffering=0) as screen:
            while text := screen.read(65536):
                with wait_until(lambda: self.log, "a log").open("ab") as log:
                    log.write(text)


class Site:
    """A coordinator and three nodes, each with a small disk and a network namespace of its own."""

    def __init__(self, lab, cleanup):
        self.lab = lab
        self.head = lab.folder / "head"
        self.terminals = {name: Terminal(cleanup) for name in ["head", *NODES]}
        for name in ["head", *NODES]:
            (lab.folder / name).mkdir()
            self.call(f"mount -t tmpfs -o size=64m none {lab.folder / name}")
            cleanup.callback(self.call, f"umount --lazy {lab.folder / name}")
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
        self.next_log_shows("head")
        self.coordinator = Coordinator(lab, "192.0.2.1:7070", self.on_terminal("head"), lease="4s")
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

    def on_terminal(self, name):
        device = os.ttyname(self.terminals[name].device)
        return [*self.inside(name), "sh", "-c", f'exec "$@" 2>{device}', "-"]

    def next_log_shows(self, name):
        self.terminals[name].show_in(self.lab.folder / f"{len(self.lab.started)}.stderr")

    def used(self, name):
        """MiB of that disk."""
        return shutil.disk_usage(self.lab.folder / name).used / (1 << 20)

    def start_node(self, name):
        flags = ["--coordinator", self.coordinator.address, "--key-file", self.key]
        prefix = self.on_terminal(name) + (hiding(self.head) if name == "apart" else [])
        self.next_log_shows(name)
        self.nodes[name] = self.lab.start(
            "worker", *flags, "--name", name, "--cpus", 2, "--dir", f"{name}/node", prefix=prefix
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
        if kind == "ledger":
            return self.ledger()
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

    def ledger(self):
        site = self.site
        command = [*site.inside("head"), site.lab.binary, "python", *site.coordinator.flags]
        options = {"cwd": site.lab.folder, "env": site.lab.environment, "timeout": 600}
        while True:
            ended = subprocess.run(
                [*command, "project/ledger.py"],
                check=False,
                capture_output=True,
                text=True,
                **options,
            )
            if ended.returncode == 0:
                return json.loads(ended.stdout)
            assert ended.returncode < 0 or LOST_RUN.search(ended.stderr), ended.stderr
            self.rounds["scripts run again"] += 1
            time.sleep(1)

    def learn(self, kind):
        self.expected[kind] = self.outcome(kind, kind)
        assert self.expected[kind]

    def repeat(self, kind, calm):
        for number in itertools.count():
            name = f"{kind}{number}"
            assert self.outcome(kind, name) == self.expected[kind], name
            self.rounds[kind] += 1
            self.site.insist("rm", f"{kind}*")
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
        self.site.next_log_shows("head")
        self.site.coordinator.restart()

    @contextlib.contextmanager
    def kill_node(self):
        name = self.pick.choice(NODES[1:])
        self.site.nodes[name].kill()
        yield
        self.site.start_node(name)

    @contextlib.contextmanager
    def kill_process(self):
        kinds = [
            "worker-process",
            "main-process",
            "weights.py",
            "flock -w",
            "project/",
            "saver.py",
            "_boot.py",
        ]
        found = [pids for kind in kinds if (pids := self.site.lab.processes(kind))]
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(self.pick.choice(self.pick.choice(found)), signal.SIGKILL)
        yield

    @contextlib.contextmanager
    def strike_keeper(self):
        with contextlib.suppress(ProcessLookupError, IndexError):
            keeper = self.pick.choice(self.site.lab.processes("troupe\0keeper"))
            os.kill(keeper, self.pick.choice([signal.SIGKILL, signal.SIGSTOP]))
        yield

    @contextlib.contextmanager
    def take_descriptors(self):
        node = self.pick.choice(list(self.site.nodes.values()))
        limits = resource.prlimit(node.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (footprint(node)[1], limits[1]))
        yield
        resource.prlimit(node.pid, resource.RLIMIT_NOFILE, limits)

    @contextlib.contextmanager
    def stop_terminals(self):
        for terminal in self.site.terminals.values():
            termios.tcflow(terminal.device, termios.TCOOFF)
        yield
        assert "nodes" in self.site.insist("nodes")
        for terminal in self.site.terminals.values():
            termios.tcflow(terminal.device, termios.TCOON)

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
    def fill_disk(self, name="head"):
        ballast = self.site.lab.folder / name / "ballast"
        with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        yield
        ballast.unlink()

    def fill_nodes_disk(self):
        return self.fill_disk(self.pick.choice(NODES))

    def schedule(self, start):
        """Every kind in turn. The coordinator lives through the second half, to be measured."""
        kinds = [self.kill_node, self.kill_process, self.freeze, self.partition, self.fill_disk]
        kinds += [
            self.fill_nodes_disk,
            self.strike_keeper,
            self.take_descriptors,
            self.stop_terminals,
        ]
        yield from self.pick.sample([*kinds, self.kill_coordinator], len(kinds) + 1)
        while (share := (time.monotonic() - start) / SECONDS) < 1:
            yield self.pick.choice(kinds + [self.kill_coordinator] * (share < 0.5))


def descriptors_of(process):
    return sorted(map(os.path.realpath, Path(f"/proc/{process.pid}/fd").iterdir()))


def listeners_of(process):
    command = ["nsenter", f"--net=/proc/{process.pid}/ns/net", "ss", "-Hltxp"]
    return subprocess.check_output(command, text=True).count(f"pid={process.pid},")


def footprint(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    mib = int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024
    return mib, len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


def is_idle_again(process, descriptors, listeners):
    """The object store opens two listeners when it first needs them, of two descriptors each."""
    opened = listeners_of(process) - listeners
    return opened <= 2 and footprint(process)[1] <= descriptors + 2 * max(1, opened)


@pytest.fixture
def site(lab):
    project = lab.folder / "project"
    shutil.copytree(EXAMPLES / "ddp", project)
    for name, source in {"weights": WEIGHTS, "saver": SAVER, "ledger": LEDGER}.items():
        (project / f"{name}.py").write_text(source)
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
    listening = {name: listeners_of(process) for name, process in survivors().items()}
    workload, pick, calm = Workload(site), random.Random(SEED), threading.Event()
    struck, samples = collections.Counter(), collections.defaultdict(list)
    kinds, disks = [*EXPERIMENTS, "ledger"], collections.defaultdict(list)
    with ThreadPoolExecutor(len(kinds)) as threads:
        list(threads.map(workload.learn, kinds))
        assert workload.expected["ledger"] == [number * number for number in range(40)]
        users = [threads.submit(workload.repeat, kind, calm) for kind in kinds]
        try:
            for fault in Faults(site, pick).schedule(time.monotonic()):
                time.sleep(pick.uniform(0, LONGEST_FAULT))
                with fault():
                    time.sleep(pick.uniform(0, LONGEST_FAULT))
                struck[fault.__name__] += 1
                for process in survivors().values():
                    samples[process.pid].append(footprint(process))
                for name in site.terminals:
                    disks[name].append(site.used(name))
                if any(user.done() for user in users):
                    break
        finally:
            calm.set()
        for user in users:
            user.result()
    assert lab.lines("twins") == []

    print(f"\nfaults: {dict(struck)}\nruns: {dict(workload.rounds)}")
    for name, process in survivors().items():
        # Idle keepers go after ten seconds, and so do the listeners of the last runs.
        wait_until(
            lambda process=process, name=name: is_idle_again(process, idle[name], listening[name]),
            lambda process=process: f"descriptors to close: {descriptors_of(process)}",
        )
        memory = [mib for mib, _ in samples[process.pid]] + [footprint(process)[0]]
        early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
        print(
            f"{name}: at most {early:.1f} MiB in the first half of its life and {late:.1f} in the "
            f"second; {idle[name]} descriptors before and {footprint(process)[1]} after"
        )
        # AddressSanitizer holds on to what is freed.
        assert SANITIZED or late < early + 8
    for name, used in disks.items():
        early, late = max(used[: len(used) // 2]), max(used[len(used) // 2 :])
        print(
            f"{name}'s disk: at most {early:.1f} MiB in the first half and {late:.1f} in the second"
        )
        assert late < early + 8
    wait_until(
        lambda: not list(lab.folder.glob("*/node/work/*/")),
        lambda: f"copies to go: {list(lab.folder.glob('*/node/work/*/'))}",
    )
