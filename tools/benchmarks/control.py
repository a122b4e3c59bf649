"""Trains the examples of apps/examples/control to their targets, and times HalfCheetah's steps."""

import argparse
import csv
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

EXAMPLES = Path(__file__).resolve().parents[2] / "apps/examples/control"
CORES = 2
SEEDS = (1, 2, 3)
ROUNDS = 3
BARE_SECONDS = 10
LEAST_SHARE = 0.9


class Task(NamedTuple):
    name: str
    reward: float
    steps: int


TASKS = (
    Task("swimmer", 325, 2_000_000),
    Task("hopper", 3120, 7_000_000),
    Task("half_cheetah", 3430, 12_500_000),
)


def train(troupe: Path, name: str, settings: dict[str, object]) -> tuple[Any, list[dict[str, str]]]:
    """Returns the result, and the rows of its metrics."""
    settings = settings | {
        "train.objective.params.interpreter": sys.executable,
        "pool.workers": CORES,
    }
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [
            str(troupe),
            "run",
            str(EXAMPLES / f"{name}.yaml"),
            "--dir",
            folder,
            "--json",
            *flags,
        ]
        before = sum(os.times()[2:4])
        run = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        run["train"]["cpu_seconds"] = sum(os.times()[2:4]) - before
        rows = Path(run["record"]["folder"], "metrics.csv").read_text().splitlines()
    return run["train"], list(csv.DictReader(rows))


def reach(troupe: Path, task: Task) -> bool:
    runs = [
        train(troupe, task.name, {"seed": seed, "train.stop.reward": task.reward})[0]
        for seed in SEEDS
    ]
    passed = [run["stopped_by"] == "stop.reward" and run["steps"] <= task.steps for run in runs]
    for seed, run, met in zip(SEEDS, runs, passed, strict=True):
        (fresh,) = run["report"].values()
        print(
            f"| `{task.name}` | {seed} | {run['best']['reward']:,.0f}"
            f"{'' if met else ', **missed**'} "
            f"| {fresh:,.0f} | {run['steps'] / 1e6:.2f}M | {run['cpu_seconds'] / 60:.1f} |",
            flush=True,
        )
    return 2 * passed.count(True) > len(SEEDS)


def bare_rate(seed: int) -> float:
    """Steps a second of one loop with a linear policy, and nothing else."""
    import gymnasium
    import numpy

    environment = gymnasium.make("HalfCheetah-v5")
    generator = numpy.random.default_rng(seed)
    steps, start = 0, time.monotonic()
    while time.monotonic() - start < BARE_SECONDS:
        # As large as the example's perturbations, since the physics costs more the wilder it gets.
        weights = generator.normal(0, 0.03, (6, 17))
        (observation, _), over = environment.reset(seed=steps), False
        while not over:
            observation, _, ended, cut_short, _ = environment.step(weights @ observation)
            steps, over = steps + 1, ended or cut_short
    return steps / (time.monotonic() - start)


def speed(troupe: Path) -> bool:
    pairs = []
    for seed in range(ROUNDS):
        # It stays where it starts, so that both sides simulate the same kind of episode.
        settings = {"seed": seed, "train.strategy.params.step_size": 0, "train.generations": 4}
        rows = train(troupe, "half_cheetah", settings | {"train.validation.every": 100})[1]
        steps, seconds = (
            float(rows[-1][key]) - float(rows[0][key]) for key in ("steps", "seconds")
        )
        with multiprocessing.Pool(CORES) as pool:
            pairs.append((steps / seconds, sum(pool.map(bare_rate, range(CORES)))))
    ratios = [ours / bare for ours, bare in pairs]
    met = statistics.median(ratios) >= LEAST_SHARE
    rates = [statistics.median(side) for side in zip(*pairs, strict=True)]
    print(
        f"HalfCheetah: {rates[0]:,.0f} steps/s; two bare loops: {rates[1]:,.0f}; "
        f"**{statistics.median(ratios):.2f}x** ({min(ratios):.2f}x to {max(ratios):.2f}x)"
        f"{'' if met else ', **missed**'}"
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench control", description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("words", nargs="*", help="swimmer, hopper, half_cheetah or speed")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    words = options.words or [*(task.name for task in TASKS), "speed"]
    print(
        "| Example | Seed | Validation | Fresh episodes | Steps | CPU minutes |\n"
        + "|---" * 6
        + "|"
    )
    met = [reach(options.troupe, task) for task in TASKS if task.name in words]
    met += [speed(options.troupe)] if "speed" in words else []
    return 0 if met and all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
