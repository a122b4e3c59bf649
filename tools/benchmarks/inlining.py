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

from inlining_programs import PROGRAMS, Size, measure

EXAMPLE = Path(__file__).resolve().parents[2] / "apps/examples/inlining"
CORES = 2
LEAST_SAVING = 0.03


@dataclass
class Trial:
    minutes: float
    clang_share: float
    busy: float
    programs: dict[str, Size]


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
        self.stock = measure(folder / "sources", folder / "stock", [])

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

        launcher = [str(self.troupe), "cc", "--policy", policy, "--"]
        return Trial(
            seconds / 60,
            sum(clang.values()) / ticks,
            ticks / os.sysconf("SC_CLK_TCK") / (CORES * seconds),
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
