"""Measures each row beside its peer, in alternating rounds, and prints the median ratios."""

import argparse
import functools
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from dashboards import DashboardBench
from launchers import LaunchBench
from pythons import PythonBench
from searches import SearchBench
from sweeps import SweepBench

# The name of a method of one of the benches, then its arguments.
Measurement = tuple[str, ...]
BARE = "two bare loops"


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: Measurement
    peer_name: str
    peer: Measurement
    target: float
    lower_is_better: bool = False
    # The target is for our own figure, and not for the ratio.
    absolute: bool = False


def training(task: str, pool: str, peer: str, target: float) -> Row:
    unit = "steps/s" if task == "cartpole" else "evaluations/s"
    ours = ("troupe_rate", task, pool)
    theirs = ("bare_rate", task) if peer == BARE else ("peer_rate", peer.lower(), task)
    return Row(f"`{task}`, `{pool}`", unit, ours, peer, theirs, target)


def calls(name: str, unit: str, mode: str, target: float) -> Row:
    return Row(name, unit, ("actor_rate", mode), "Ray", ("peer_rate", "ray-calls", mode), target)


def python(name: str, unit: str, figure: str, target: float) -> Row:
    ours, theirs = (("python_figure", system, figure) for system in ("troupe", "ray"))
    return Row(f"Python, {name}", unit, ours, "Ray", theirs, target, not unit.endswith("/s"))


def launcher(name: str, unit: str, method: str, target: float) -> Row:
    return Row(name, unit, (method, "troupe"), "torchrun", (method, "torchrun"), target, True)


def tuning(name: str, ours: Measurement, peer_name: str, peer: str, target: float) -> Row:
    return Row(f"`tune`, {name}", "ms", ours, peer_name, ("tuner_peer_ms", peer), target, True)


def dashboard(name: str, unit: str, ours: Measurement, limit: str) -> Row:
    return Row(f"dashboard, {name}", unit, ours, "the limit", ("limit", limit), 1, True)


ROWS = [
    python("calls to an actor, one at a time", "calls/s", "call", 8),
    python("calls between two actors", "calls/s", "between", 8),
    python("calls to an actor, 1,000 at a time", "calls/s", "calls", 20),
    python("tasks, one at a time", "tasks/s", "task", 10),
    python("tasks, 1,000 at a time", "tasks/s", "tasks", 20),
    python("`put` of 100 MB", "puts/s", "put", 3),
    python("a new actor, to its first reply", "actors/s", "new", 20),
    python("from importing to the first result", "ms", "first", 10),
    python("memory, idle after a task", "MiB", "memory", 5),
    training("rastrigin", "threads", "numpy", 5),
    training("rastrigin", "threads", "Ray", 20),
    training("rastrigin", "threads", BARE, 0.75),
    training("rastrigin", "processes", "Ray", 8),
    training("sphere", "threads", "Ray", 2),
    training("sphere", "threads", BARE, 0.75),
    training("cartpole", "processes", "Ray", 50),
    Row(
        "`python` of 1 ms, `processes`",
        "evaluations/s",
        ("troupe_rate", "python", "processes"),
        BARE,
        ("bare_rate", "python"),
        0.9,
    ),
    Row("launch to first result", "ms", ("troupe_launch_ms",), "Ray", ("ray_launch_ms",), 50, True),
    Row("idle memory", "MiB", ("troupe_idle_mib",), "Ray", ("ray_idle_mib",), 10, True),
    calls("actor round trips", "calls/s", "round_trip", 5),
    calls("round trips between two actors", "calls/s", "between", 10),
    calls("pipelined calls to one actor", "calls/s", "pipelined", 12),
    calls("mapped no-op items", "items/s", "map", 200),
    Row(
        "a sweep of 10,000 `/bin/true` jobs",
        "jobs/s",
        ("sweep_rate",),
        "`xargs -P2`",
        ("xargs_rate",),
        0.5,
    ),
    Row(
        "a job's cost with 100,000 queued",
        "µs",
        ("queue_cost_us", "100000"),
        "with 10,000",
        ("queue_cost_us", "10000"),
        0.5,
        True,
    ),
    Row(
        "the coordinator's memory with 100,000 queued",
        "MiB",
        ("queue_memory_mib",),
        "the limit",
        ("memory_limit_mib",),
        1,
        True,
    ),
    launcher("`launch` to the script's first line", "ms", "first_line_ms", 15),
    launcher("`launch`, the launcher's memory", "MiB", "launcher_mib", 8),
    launcher("`launch`, dead rank to next step", "ms", "dead_rank_ms", 10),
    launcher("`launch`, dead node to next step", "ms", "dead_node_ms", 10),
    Row(
        "`launch`, goodput with a rank killed every 20 s",
        "%",
        ("goodput", "troupe"),
        "torchrun",
        ("goodput", "torchrun"),
        95,
        absolute=True,
    ),
    Row(
        "`launch`, pause for a 1 GiB checkpoint",
        "ms",
        ("pause_ms", "troupe"),
        "`torch.save` with fsync",
        ("pause_ms", "torch"),
        5,
        True,
    ),
    tuning(
        "TPE's trial 1,000, with `reuse_process`",
        ("model_ms", "tpe", "reuse"),
        "Optuna",
        "tpe",
        20,
    ),
    tuning("the same, forked", ("model_ms", "tpe", "fork"), "Optuna", "tpe", 20),
    tuning("the same, as a command", ("model_ms", "tpe", "command"), "Optuna", "tpe", 20),
    tuning("a trial of the Gaussian process", ("model_ms", "gp", "fork"), "Optuna", "gp", 10),
    tuning("a no-op trial, with `reuse_process`", ("no_op_ms", "reuse"), "Ray Tune", "ray", 50),
    tuning("a no-op trial, forked", ("no_op_ms", "fork"), "Ray Tune", "ray", 50),
    tuning("a no-op command", ("no_op_ms", "command"), "Ray Tune", "ray", 10),
    dashboard("opening a million generations", "ms", ("opening_ms", "generations"), "1000"),
    dashboard("opening 10,000 trials", "ms", ("opening_ms", "trials"), "1000"),
    dashboard("opening a 1 GB log", "ms", ("opening_ms", "log"), "1000"),
    dashboard("opening a million tasks", "ms", ("opening_ms", "tasks.py"), "1000"),
    dashboard("opening 10,000 actors", "ms", ("opening_ms", "actors"), "1000"),
    dashboard("recording tasks, as a share of their time", "%", ("recording_percent",), "10"),
    dashboard("its share of a watched run's CPU time", "%", ("watching_percent",), "2"),
]


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def describe(row: Row, rounds: list[tuple[float, float]]) -> tuple[str, bool]:
    ours, peer = (rounded(statistics.median(side)) for side in zip(*rounds, strict=True))
    ratios = [b / a if row.lower_is_better else a / b for a, b in rounds]
    ratio = statistics.median(ratios)
    form = "1/{}" if row.lower_is_better else "{}x"
    met = (statistics.median(a for a, _ in rounds) if row.absolute else ratio) >= row.target
    target = f"{row.target} {row.unit}" if row.absolute else form.format(row.target)
    cells = [
        row.name,
        f"{ours} {row.unit}",
        f"{row.peer_name}: {peer}",
        f"**{form.format(rounded(ratio))}**",
        " to ".join(form.format(rounded(end(ratios))) for end in (min, max)),
        target + ("" if met else ", **missed**"),
    ]
    return f"| {' | '.join(cells)} |", met


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--torch-python", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of each timed run")
    parser.add_argument(
        "words", nargs="*", help="measure only the rows whose name has one of these"
    )
    options = parser.parse_args()
    rows = [row for row in ROWS if any(word in row.name for word in options.words or [""])]
    if not rows:
        parser.error(f"no row matches; they are: {'; '.join(row.name for row in ROWS)}")
    benches = [
        SweepBench(options.troupe, options.seconds),
        LaunchBench(options.troupe, options.torch_python),
        SearchBench(options.troupe, options.torch_python),
        DashboardBench(options.troupe),
        PythonBench(options.troupe, options.seconds),
    ]

    @functools.cache
    def measure(number: int, method: str, *arguments: str) -> float:
        bench = next(bench for bench in benches if hasattr(bench, method))
        value: float = getattr(bench, method)(*arguments)
        print(
            f"round {number + 1}: {method} {' '.join(arguments)}: {rounded(value)}", file=sys.stderr
        )
        return value

    results: dict[Row, list[tuple[float, float]]] = {row: [] for row in rows}
    for number in range(options.rounds):
        for row in rows:
            results[row].append((measure(number, *row.ours), measure(number, *row.peer)))

    lines, met = zip(*(describe(row, results[row]) for row in rows), strict=True)
    print(
        "| Two workers | Troupe | Peer | Median ratio | Range | Target |",
        "|---" * 6 + "|",
        *lines,
        sep="\n",
    )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
