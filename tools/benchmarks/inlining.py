"""Trains the inlining example, and measures its policy on programs that training never saw."""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from inlining_programs import EXAMPLE, PROGRAMS, Size, measure

CORES = 2
LEAST_SAVING = 0.03


@dataclass
class Trial:
    minutes: float
    clang_share: float
    busy: float
    programs: dict[str, Size]


def own_ticks(root: int, troupe: Path) -> Iterable[tuple[int, int]]:
    """The id and the CPU time of each of Troupe's own processes in a run."""
    with contextlib.suppress(OSError):
        folder = Path(f"/proc/{root}")
        if (folder / "exe").samefile(troupe):
            fields = (folder / "stat").read_text().rpartition(")")[2].split()
            yield root, int(fields[11]) + int(fields[12])
        for children in list(folder.glob("task/*/children")):
            for child in children.read_text().split():
                yield from own_ticks(int(child), troupe)


def seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


class Bench:
    def __init__(self, troupe: Path, folder: Path) -> None:
        self.troupe, self.folder = troupe, folder
        environment = os.environ | {"TROUPE": str(troupe)}
        subprocess.run(
            [EXAMPLE / "prepare", folder], check=True, env=environment, stdout=sys.stderr
        )
        self.experiment = shutil.copy(EXAMPLE / "experiment.yaml", folder)
        self.stock = measure(folder / "sources", folder / "stock", [])

    def trial(self, seed: int) -> Trial:
        runs = self.folder / f"seed-{seed}"
        shutil.rmtree(runs, ignore_errors=True)
        flags = ["--set", f"seed={seed}", "--set", f"pool.workers={CORES}", "--json"]
        started, spent = time.monotonic(), seconds_of_children()
        own: dict[int, int] = {}
        with subprocess.Popen(
            [self.troupe, "run", self.experiment, "--dir", runs, *flags], stdout=subprocess.PIPE
        ) as run:
            while run.poll() is None:
                own.update(own_ticks(run.pid, self.troupe))
                time.sleep(1)
            result = json.loads(run.communicate()[0])
        seconds, spent = time.monotonic() - started, seconds_of_children() - spent
        if run.returncode != 0:
            sys.exit(result["error"])
        policy = result["train"]["best"]["parameters_file"]

        launcher = [str(self.troupe), "cc", "--policy", policy, "--"]
        return Trial(
            seconds / 60,
            1 - sum(own.values()) / os.sysconf("SC_CLK_TCK") / spent,
            spent / (CORES * seconds),
            measure(self.folder / "sources", runs / "programs", launcher),
        )


def spread(values: list[float], form: str) -> str:
    ends = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"**{statistics.median(values):{form}}**{ends}"


def report(bench: Bench, trials: list[Trial]) -> bool:
    print("| Program | Language | Loaded at -Oz | Loaded | Machine code |\n" + "|---" * 5 + "|")
    results = []
    for name, stock in bench.stock.items():
        loaded = [trial.programs[name].loaded / stock.loaded - 1 for trial in trials]
        code = [trial.programs[name].code / stock.code - 1 for trial in trials]
        language = PROGRAMS[name].language
        results.append(
            max(code) <= 0 and (language == "C" or statistics.median(loaded) <= -LEAST_SAVING)
        )
        cells = [name, language, f"{stock.loaded:,}", spread(loaded, "+.1%"), spread(code, "+.1%")]
        print(f"| {' | '.join(cells)}{'' if results[-1] else ', **missed**'} |")
    minutes, shares = [t.minutes for t in trials], [t.clang_share for t in trials]
    busy = [t.busy for t in trials]
    for title, values, form, met in [
        ("Minutes", minutes, ".1f", max(minutes) <= 20),
        ("Clang's share of the CPU time", shares, ".1%", min(shares) >= 0.95),
        ("Cores busy", busy, ".1%", min(busy) >= 0.9),
    ]:
        results.append(met)
        print(f"{title}: {spread(values, form)}{'' if met else ', **missed**'}")
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench inlining", description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, required=True, help="for the corpus and the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    bench = Bench(options.troupe, options.folder.resolve())
    return 0 if report(bench, [bench.trial(seed) for seed in options.seeds]) else 1


if __name__ == "__main__":
    sys.exit(main())
