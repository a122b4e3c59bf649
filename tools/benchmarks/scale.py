"""Many real workers, very many parameters, the largest search, many actors and large objects."""

import argparse
import contextlib
import csv
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from measurements import cpu_seconds, memory_mib, pss_mib, read_line, running

NODES = 1000
WORKERS = 256
SLEEP_SECONDS = 0.1
PARAMETERS = 100_000_000
TRIALS = 20_000
NAMES = 16
WATCHED_SECONDS = 20
Process = subprocess.Popen[str]


class Figure(NamedTuple):
    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    def met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or self.value)

    def row(self) -> str:
        target = f"at most {self.at_most}" if self.at_most else ""
        target += f"at least {self.at_least}" if self.at_least else ""
        return (
            f"| {self.name} | {self.value:.3g} | {target}{'' if self.met() else ', **missed**'} |"
        )


def wait_until(condition: Callable[[], object], pause: float = 0.25) -> float:
    """Returns the seconds that it took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > 600:
            raise TimeoutError("the cluster has made no progress for ten minutes")
        time.sleep(pause)
    return time.monotonic() - start


class Cluster:
    """A coordinator on loopback, and all that joins it over TLS."""

    def __init__(self, troupe: Path, cleanup: contextlib.ExitStack) -> None:
        self.troupe, self.cleanup = troupe, cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        homes = {"XDG_STATE_HOME": str(self.folder), "XDG_CACHE_HOME": str(self.folder)}
        self.environment = os.environ | homes
        self.address = "127.0.0.1:0"
        self.start_coordinator()

    def start(
        self, *words: object, stdout: int = subprocess.DEVNULL, prefix: Sequence[str] = ()
    ) -> Process:
        command = [str(word) for word in (*prefix, self.troupe, *words, "--json")]
        process = subprocess.Popen(
            command, env=self.environment, text=True, stdout=stdout, stderr=subprocess.DEVNULL
        )
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def start_coordinator(self) -> None:
        listen = ("--listen", self.address, "--http=0")
        self.coordinator = self.start("coordinator", *listen, stdout=subprocess.PIPE)
        started = json.loads(read_line(self.coordinator))
        self.address, self.dashboard = started["address"], started["dashboard"]

    def add_node(self, name: str, cpus: int) -> Process:
        return self.start("worker", "--name", name, "--cpus", cpus, "--dir", self.folder / name)

    def ask(self, *words: object) -> Any:
        flags = ("--coordinator", self.address)
        with self.start(*words, *flags, stdout=subprocess.PIPE) as command:
            return json.loads(read_line(command))

    def count_nodes(self) -> int:
        return len(self.ask("nodes").get("nodes", []))

    def submit(self, name: str, experiment: dict[str, Any]) -> Callable[[], list[dict[str, str]]]:
        """Returns a reader of the run's generations so far."""
        file = self.folder / f"{name}.json"
        file.write_text(json.dumps(experiment))
        run = self.ask("run", file, "--detach")
        if run["status"] == "failed":
            raise RuntimeError(run["error"])
        metrics = Path(run["record"]["folder"], "metrics.csv")
        wait_until(metrics.exists)
        return lambda: list(csv.DictReader(metrics.read_text().splitlines()))


def descendants_of(pid: int) -> Iterator[int]:
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, file.read_text().split()):
            yield child
            yield from descendants_of(child)


def running_as(role: str, below: Process) -> list[int]:
    """Its descendants that are `troupe ROLE`. None, if one ends while they are being listed."""
    try:
        commands = {
            pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in descendants_of(below.pid)
        }
    except OSError:
        return []
    return [pid for pid, command in commands.items() if command.endswith(f"\0{role}\0")]


def many_nodes(cluster: Cluster) -> Iterator[Figure]:
    for number in range(NODES):
        cluster.add_node(f"node{number}", 1)
    wait_until(lambda: cluster.count_nodes() == NODES)
    before = cpu_seconds(cluster.coordinator.pid)
    time.sleep(WATCHED_SECONDS)
    share = (cpu_seconds(cluster.coordinator.pid) - before) / WATCHED_SECONDS
    name = f"{NODES:,} idle nodes"
    yield Figure(f"{name}: the coordinator's share of a core, %", 100 * share, at_most=10)
    yield Figure(f"{name}: its peak memory, MiB", memory_mib(cluster.coordinator.pid), at_most=256)
    cluster.coordinator.kill()
    cluster.coordinator.wait()
    cluster.start_coordinator()
    seconds = wait_until(lambda: cluster.count_nodes() == NODES)
    yield Figure(f"{name}: from its restart until all have rejoined, s", seconds, at_most=30)
    cost = cpu_seconds(cluster.coordinator.pid) / NODES
    yield Figure(f"{name}: its CPU time for each rejoining, ms", 1000 * cost)


def many_workers(cluster: Cluster) -> Iterator[Figure]:
    node = cluster.add_node("node", WORKERS)
    plugin = cluster.troupe.parent / "tools/benchmarks/libactor_bench.so"
    for each in (4, 1):
        train = {"objective": "sleeper", "population": each * WORKERS, "generations": 10**6}
        experiment = {"plugins": [str(plugin)], "pool": {"workers": WORKERS}, "train": train}
        generations = cluster.submit(f"sleep{each}", experiment)
        wait_until(lambda: len(running_as("worker-process", node)) == WORKERS)
        time.sleep(WATCHED_SECONDS / 2)
        heads = [cluster.coordinator.pid, *running_as("main-process", cluster.coordinator)]
        first, before = len(generations()), sum(map(cpu_seconds, heads))
        time.sleep(WATCHED_SECONDS)
        rows, spent = generations()[first:], sum(map(cpu_seconds, heads)) - before
        seconds = float(rows[-1]["time"]) - float(rows[0]["time"])
        rate = (len(rows) - 1) * each * WORKERS / seconds
        name = f"{WORKERS} workers, a population of {each * WORKERS:,}"
        share = 100 * rate * SLEEP_SECONDS / WORKERS
        yield Figure(f"{name}: share of the ideal rate, %", share, at_least=90)
        cost = 1e6 * spent / WATCHED_SECONDS / rate
        yield Figure(
            f"{name}: the coordinator's and trainer's CPU time for each evaluation, µs", cost
        )
        cluster.ask("cancel", f"sleep{each}")
        wait_until(lambda: not running_as("worker-process", node))


def snapshots_mib(pid: int) -> float:
    """Of the copies of a model that it holds in shared memory, which its own size leaves out."""
    sizes = {}
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if "troupe-model" in os.readlink(descriptor):
                status = descriptor.stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values()) / 2**20


def many_parameters(cluster: Cluster) -> Iterator[Figure]:
    nodes = [cluster.add_node("early", 1)]
    objective = {"type": "sphere", "params": {"dimension": PARAMETERS}}
    train = {"objective": objective, "population": 8, "generations": 10**6, "optimizer": "sgd"}
    generations = cluster.submit("large", {"pool": {"workers": 2}, "train": train})
    (trainer,) = running_as("main-process", cluster.coordinator)
    snapshots = [0.0]

    def has_made(count: int) -> bool:
        snapshots.append(snapshots_mib(trainer))
        return len(generations()) >= count

    def pace_from(first: int) -> float:
        times = [float(row["time"]) for row in generations()[first:]]
        return statistics.median(b - a for a, b in itertools.pairwise(times))

    def both_have_worked() -> bool:
        snapshots.append(snapshots_mib(trainer))
        workers = cluster.ask("status", "large")["train"]["workers"]
        return len([worker for worker in workers if worker["evaluations"] > 0]) == len(nodes)

    wait_until(lambda: has_made(8))
    before = pace_from(0)
    nodes.append(cluster.add_node("late", 1))
    seconds = wait_until(both_have_worked, pause=0.1)
    joined = len(generations())
    wait_until(lambda: has_made(joined + 8))
    copy = 4 * PARAMETERS / 2**20
    program = str(cluster.troupe.parent / "tools/benchmarks/bare_stream")
    with running(program, "127.0.0.1") as sender:
        gibibyte = float(subprocess.check_output([program, "127.0.0.1", read_line(sender).strip()]))
    name = f"{PARAMETERS // 10**6} million parameters"
    yield Figure(f"{name}: a generation of 8 with one worker, s", before)
    yield Figure(f"{name}: the same with two, s", pace_from(joined))
    limit = round(2 * before + gibibyte * copy / 1024, 2)
    yield Figure(f"{name}: until a late joiner's first result, s", seconds, at_most=limit)
    workers = max(memory_mib(pid) for node in nodes for pid in running_as("worker-process", node))
    yield Figure(f"{name}: a worker's peak memory, in copies", workers / copy, at_most=2.5)
    held = memory_mib(trainer) + max(snapshots)
    yield Figure(f"{name}: the trainer's, with its snapshots", held / copy, at_most=4)
    yield Figure(f"{name}: the coordinator's", memory_mib(cluster.coordinator.pid) / copy)


def many_trials(cluster: Cluster) -> Iterator[Figure]:
    cluster.add_node("node", 2)
    names = [f"layer_{number}_dropout_rate" for number in range(NAMES)]
    space = {name: {"low": 0, "high": 1} for name in names}
    tune = {"space": space, "metric": "loss", "searcher": "random", "trials": TRIALS}
    command = ["printf", "loss: %s\\n", *(f"{{{name}}}" for name in names)]
    file = cluster.folder / "search.json"
    file.write_text(json.dumps({"job": {"command": command}, "tune": tune}))
    run = cluster.ask("run", file, "--detach", "--wait-for-nodes")
    wait_until(Path(run["record"]["folder"], "logs", str(TRIALS - 500)).exists)

    def peak(when: str) -> Figure:
        name = f"A search of {TRIALS:,} trials with {NAMES} names: the coordinator's peak"
        return Figure(f"{name} {when}, MiB", memory_mib(cluster.coordinator.pid), at_most=150)

    yield peak("while it runs")
    cluster.coordinator.kill()
    cluster.coordinator.wait()
    cluster.start_coordinator()
    if cluster.ask("status", "search")["status"] == "succeeded":
        raise RuntimeError("the search ended before its coordinator was restarted")
    if len(cluster.ask("wait", "search")["tune"]["trials"]) != TRIALS:
        raise RuntimeError("the search has lost trials")
    for path in ("runs", "runs/search", "runs/search/importance"):
        with urllib.request.urlopen(cluster.dashboard.replace("/?", f"/api/{path}?")) as answer:
            json.load(answer)
    report = ("report", "-o", cluster.folder / "report.html")
    for words in (("best",), ("logs",), report, ("rm",)):
        if error := cluster.ask(*words, "search").get("error"):
            raise RuntimeError(error)
    yield peak("when resumed, and over the commands and the dashboard")


def drive(cluster: Cluster, driver: str) -> dict[str, float]:
    plugin = cluster.troupe.parent / "tools/benchmarks/libactor_bench.so"
    file = cluster.folder / f"{driver}.json"
    file.write_text(json.dumps({"plugins": [str(plugin)], "pool": {"workers": 1}, "actor": driver}))
    run = cluster.ask("run", file, "--fresh")
    if run["status"] != "succeeded":
        raise RuntimeError(run["error"])
    figures: dict[str, float] = run["actor"]["result"]["values"]
    return figures


def many_actors(cluster: Cluster) -> Iterator[Figure]:
    cluster.add_node("node", 1)
    start = time.monotonic()
    figures = drive(cluster, "idle_actors")
    whole = time.monotonic() - start
    name = "100,000 idle actors in one process"
    yield Figure(f"{name}: its memory, MiB", figures["worker_mib"], at_most=256)
    yield Figure(f"{name}: its threads", figures["threads"], at_most=100)
    yield Figure(f"{name}: the main process's memory, MiB", figures["main_mib"])
    yield Figure(f"{name}: until all have answered, s", figures["seconds"])
    yield Figure(f"{name}: until the run has ended, s", whole)


def many_tasks(cluster: Cluster) -> Iterator[Figure]:
    """They all wait for one that sleeps, so that the run holds them at once."""
    script = """if True:
        import os, sys, time, troupe
        nothing = troupe.remote(lambda gate: None)
        troupe.get(nothing.remote(0))
        print(flush=True), input()
        def sleep():
            while not os.path.exists("go"):
                time.sleep(0.01)
        gate = troupe.remote(sleep).remote()
        results = [nothing.remote(gate) for _ in range(1_000_000)]
        troupe.nodes()
        print(flush=True), input()
        open("go", "w").close()
        start = time.monotonic()
        troupe.get(results)
        print(time.monotonic() - start)"""
    variables = os.environ | {"PYTHON_EXEC": sys.executable}
    with running(
        cluster.troupe, "python", "-c", script, cwd=cluster.folder, env=variables
    ) as process:
        sizes = []
        for _ in range(2):
            read_line(process)
            sizes.append(pss_mib([process.pid]))
            print(file=process.stdin, flush=True)
        seconds = float(read_line(process))
    name = "A million waiting tasks"
    yield Figure(
        f"{name}: the memory of all processes for each, bytes",
        (sizes[1] - sizes[0]) * 2**20 / 1e6,
        at_most=1024,
    )
    yield Figure(f"{name}: the time to run them, s", seconds)


def large_objects(cluster: Cluster) -> Iterator[Figure]:
    """Nodes of one network namespace would share their memory, so one gets another."""
    holder = cluster.start("worker", prefix=["unshare", "--net", "sh", "-c", "exec sleep 3600"])
    inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    wait_until(lambda: os.readlink(inside[1][6:]) != os.readlink("/proc/self/ns/net"))
    subprocess.run(f"ip link add near type veth peer far netns {holder.pid}".split(), check=True)
    for prefix, end, number in (([], "near", 1), (inside, "far", 2)):
        for line in (f"address add 192.0.2.{number}/24 dev {end}", f"link set {end} up"):
            subprocess.run([*prefix, "ip", *line.split()], check=True)
    cluster.coordinator.kill()
    cluster.coordinator.wait()
    cluster.address = "192.0.2.1:0"
    cluster.start_coordinator()
    for name, prefix in (("near", []), ("far", inside)):
        flags = ("--coordinator", cluster.address, "--dir", cluster.folder / name)
        cluster.start("worker", "--name", name, "--cpus", 2, *flags, prefix=prefix)
    wait_until(lambda: cluster.count_nodes() == len(("near", "far")))

    def bare_seconds() -> float:
        program = str(cluster.troupe.parent / "tools/benchmarks/bare_stream")
        with running(program, "192.0.2.1") as sender:
            port = read_line(sender).strip()
            return float(subprocess.check_output([*inside, program, "192.0.2.1", port]))

    rounds = [drive(cluster, "transfer") | {"bare": bare_seconds()} for _ in range(5)]

    def median(of: Callable[[dict[str, float]], float]) -> float:
        return statistics.median(map(of, rounds))

    name = "A 1 GiB object to another node"
    yield Figure(f"{name}: its time, s", median(lambda one: one["seconds"]))
    share = median(lambda one: 100 * one["bare"] / one["seconds"])
    yield Figure(f"{name}: share of a bare TLS stream's rate, %", share, at_least=70)
    copied = max(0, median(lambda one: one["second_mib"]))
    yield Figure(f"{name}: what a second reader there adds to memory, MiB", copied, at_most=8)
    slowdown = median(lambda one: one["busy_round_trip"] / one["idle_round_trip"])
    yield Figure(f"{name}: the median round trip meanwhile, in idle ones", slowdown, at_most=3)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench scale", description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "words", nargs="*", help="nodes, workers, parameters, trials, actors, tasks or objects"
    )
    options = parser.parse_args()
    print("| | Measured | Target |\n|---|---|---|")
    figures = []
    for measure in (
        many_nodes,
        many_workers,
        many_parameters,
        many_trials,
        many_actors,
        many_tasks,
        large_objects,
    ):
        if any(word in measure.__name__ for word in options.words or [""]):
            with contextlib.ExitStack() as cleanup:
                for figure in measure(Cluster(options.troupe, cleanup)):
                    figures.append(figure)
                    print(figure.row(), flush=True)
    return 0 if figures and all(figure.met() for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
