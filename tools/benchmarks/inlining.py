"""Trains the inlining example from three seeds, and measures each policy on the test modules."""

import argparse
import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).resolve().parents[2] / "apps/examples/inlining"
CORES = 2
SIZES = {"text": "Berkeley text", "executable": "Executable sections"}
LARGE_MODULE = 20_000


@dataclass
class Trial:
    minutes: float
    clang_share: float
    busy: float
    # For each kind of size: the test modules, and the linked program.
    modules: dict[str, list[dict[str, Any]]]
    program: dict[str, int]
    tests_passed: int


def call(*words: object) -> str:
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def troupe_processes(root: int) -> Iterable[tuple[int, bool, int, int]]:
    """Each process of a run: its id, whether it is a keeper, its ticks, and its children's."""
    with contextlib.suppress(OSError):
        folder = Path(f"/proc/{root}")
        fields = (folder / "stat").read_text().rpartition(")")[2].split()
        keeper = b"keeper" in (folder / "cmdline").read_bytes()
        yield root, keeper, int(fields[11]) + int(fields[12]), int(fields[13]) + int(fields[14])
        for children in [] if keeper else list(folder.glob("task/*/children")):
            for child in children.read_text().split():
                yield from troupe_processes(int(child))


class Bench:
    def __init__(self, troupe: Path, folder: Path) -> None:
        self.troupe, self.folder = troupe, folder
        environment = os.environ | {"TROUPE": str(troupe)}
        subprocess.run(
            [EXAMPLE / "prepare", folder], check=True, env=environment, stdout=sys.stderr
        )
        self.experiment = shutil.copy(EXAMPLE / "experiment.yaml", folder)
        self.stock_program, self.stock_tests = self.link(folder / "build")

    def trial(self, seed: int) -> Trial:
        runs = self.folder / f"seed-{seed}"
        shutil.rmtree(runs, ignore_errors=True)
        flags = ["--set", f"seed={seed}", "--set", f"pool.workers={CORES}", "--json"]
        started = time.monotonic()
        own: dict[int, int] = {}
        clang: dict[int, int] = {}
        with subprocess.Popen(
            [self.troupe, "run", self.experiment, "--dir", runs, *flags], stdout=subprocess.PIPE
        ) as run:
            while run.poll() is None:
                for pid, keeper, ticks, children in troupe_processes(run.pid):
                    own[pid], clang[pid] = ticks, children if keeper else 0
                time.sleep(1)
            result = json.loads(run.communicate()[0])
        seconds = time.monotonic() - started
        if run.returncode != 0:
            sys.exit(result["error"])
        policy = result["train"]["best"]["parameters_file"]
        ticks = sum(own.values()) + sum(clang.values())

        def score(size: str) -> Any:
            choice = ["--set", f"train.objective.params.size={size}", "--dir", runs / "scores"]
            command = [self.troupe, "evaluate", self.experiment, "--policy", policy]
            return json.loads(call(*command, "--split", "test", *choice, *flags))["evaluate"][
                "items"
            ]

        launcher = f"{self.troupe};cc;--policy;{policy};--"
        settings = [f"-DPACKAGES={self.folder}/packages"]
        for language, compiler in (("C", "clang-19"), ("CXX", "clang++-19")):
            settings += [
                f"-DCMAKE_{language}_COMPILER={compiler}",
                f"-DCMAKE_{language}_COMPILER_LAUNCHER={launcher}",
            ]
        call("cmake", "-S", EXAMPLE, "-B", runs / "build", "-G", "Ninja", *settings)
        return Trial(
            seconds / 60,
            sum(clang.values()) / ticks,
            ticks / os.sysconf("SC_CLK_TCK") / (CORES * seconds),
            {size: score(size) for size in SIZES},
            *self.link(runs / "build"),
        )

    @staticmethod
    def link(build: Path) -> tuple[dict[str, int], int]:
        """Builds googletest's samples, and returns their sizes and how many of their tests pass."""
        call("ninja", "-C", build, "-j", CORES, "samples")
        program = build / "samples"
        passed = re.search(r"PASSED +\] (\d+)", call(program))
        sections = [line.split() for line in call("size", "-A", program).splitlines()]
        code = {".init", ".plt", ".plt.got", ".text", ".fini"}
        sizes = {
            "text": int(call("size", program).splitlines()[1].split()[0]),
            "executable": sum(int(row[1]) for row in sections if row and row[0] in code),
        }
        return sizes, int(passed[1]) if passed else 0


def change(modules: list[dict[str, Any]], names: set[str]) -> float:
    chosen = [module for module in modules if module["name"] in names]
    return float(sum(m["cost"] for m in chosen) / sum(m["baseline"] for m in chosen) - 1)


def spread(values: list[float], form: str) -> str:
    return f"**{statistics.median(values):{form}}** ({min(values):{form}} to {max(values):{form}})"


def report(bench: Bench, trials: list[Trial]) -> bool:
    baselines = {module["name"]: module["baseline"] for module in trials[0].modules["text"]}
    packages = sorted({name.split("/")[0] for name in baselines})
    large = {name for name, size in baselines.items() if size >= LARGE_MODULE}
    groups = {
        "All test modules": set(baselines),
        **{f"`{p}`": {name for name in baselines if name.startswith(f"{p}/")} for p in packages},
        f"Under {LARGE_MODULE // 1000} kB": set(baselines) - large,
        f"{LARGE_MODULE // 1000} kB and over": large,
    }
    print(
        f"| Against -Oz | Modules | Text at -Oz | {' | '.join(SIZES.values())} |\n"
        + "|---" * 5
        + "|"
    )
    for title, names in groups.items():
        cells = [spread([change(t.modules[size], names) for t in trials], "+.1%") for size in SIZES]
        total = sum(baselines[name] for name in names)
        print(f"| {title} | {len(names)} | {total:,.0f} | {' | '.join(cells)} |")
    stock = bench.stock_program
    cells = [spread([t.program[size] / stock[size] - 1 for t in trials], "+.1%") for size in SIZES]
    print(f"| `samples`, linked | | {stock['text']:,} | {' | '.join(cells)} |\n")

    savings = [-change(trial.modules["text"], set(baselines)) for trial in trials]
    minutes, shares = [t.minutes for t in trials], [t.clang_share for t in trials]
    busy, passed = [t.busy for t in trials], [float(t.tests_passed) for t in trials]
    checks = [
        ("Saving on the test modules", savings, ".1%", statistics.median(savings) >= 0.03),
        ("Minutes", minutes, ".1f", max(minutes) <= 20),
        ("Clang's share of the CPU time", shares, ".1%", min(shares) >= 0.95),
        ("Cores busy", busy, ".1%", min(busy) >= 0.9),
        ("Tests of `samples` passed", passed, ".0f", min(passed) == bench.stock_tests > 0),
    ]
    for title, values, form, met in checks:
        print(f"{title}: {spread(values, form)}{'' if met else ', **missed**'}")
    for trial in trials:
        grown = [m for m in trial.modules["text"] if m["cost"] > m["baseline"]]
        worst = max(trial.modules["text"], key=lambda m: m["cost"] / max(m["baseline"], 1))
        growth = worst["cost"] / max(worst["baseline"], 1) - 1
        name = Path(worst["name"]).name
        print(f"Modules that grew: {len(grown)}; most of all {name}, {growth:+.1%}")
    return all(met for *_, met in checks)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench inlining", description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, required=True, help="for the corpus and the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    bench = Bench(options.troupe, options.folder.resolve())
    return 0 if report(bench, [bench.trial(seed) for seed in options.seeds]) else 1


if __name__ == "__main__":
    sys.exit(main())
