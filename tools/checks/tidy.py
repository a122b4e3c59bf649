"""Runs clang-tidy-19 over the project's sources, skipping those that passed with the same input.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER [TARGET...], after a build, which records what each unit
includes. A target's sources are checked together, since nearly all of the time goes into the
headers that they share. That also finds file-local names which clash, whichever units they are in.
"""

import functools
import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compilations import ROOT, Compilation, compilations, write_unit

TIDY = "clang-tidy-19"
SETTINGS = ROOT / ".clang-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def includes_by_object(build: Path) -> dict[str, list[Path]]:
    includes: dict[str, list[Path]] = {}
    for block in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        title, *files = block.splitlines()
        includes[title.partition(":")[0]] = [build / file.strip() for file in files]
    return includes


def flags_for_clang(command: str) -> list[str]:
    """The compiler's flags, less the precompiled header, which clang-tidy cannot read."""
    command = re.sub(r"( -Xclang)? -include(-pch)?( -Xclang)? \S*cmake_pch\S+", "", command)
    command = re.sub(r" -Winvalid-pch| -Wa,\S+", "", command)
    # Clang faults libstdc++ 12's own stable_sort as deprecated. GCC still checks our code for that.
    return [
        *shlex.split(command)[1:],
        "-Wno-unknown-warning-option",
        "-Wno-deprecated-declarations",
    ]


def mark_of(group: list[Compilation], includes: dict[str, list[Path]], cache: Path) -> Path:
    """The file whose existence says that these sources, as they are now, are clean."""
    outputs = [one.output for one in group]
    # A unit's own list lacks what came through the precompiled header.
    outputs += [output for output in includes if "cmake_pch" in output and group[0].is_unit]
    files = {SETTINGS, *(file for output in outputs for file in includes[output])}
    digests = sorted(digest(file) for file in files if "cmake_pch" not in file.name)
    described = [tidy_version(), *flags_for_clang(group[0].command), *digests]
    return cache / hashlib.sha256("\n".join(described).replace(str(ROOT), "").encode()).hexdigest()


def is_clean(group: list[Compilation], mark: Path) -> bool:
    if mark.exists():
        return True
    with tempfile.NamedTemporaryFile(suffix=".cpp") as unit:
        write_unit(Path(unit.name), sources_of(group))
        together = [r"--header-filter=/(actors|apps|tests)/.*\.[ch]pp$", unit.name, "--", "-w"]
        checked = together if group[0].is_unit else [str(group[0].sources[0]), "--"]
        flags = flags_for_clang(group[0].command)
        command = [TIDY, "--quiet", f"--config-file={SETTINGS}", *checked, *flags]
        run = subprocess.run(command, check=False, capture_output=True, text=True)
    if run.returncode == 0:
        mark.touch()
    else:
        print(run.stdout or run.stderr, flush=True)
    return run.returncode == 0


def sources_of(group: list[Compilation]) -> list[Path]:
    return [source for one in group for source in one.sources]


@functools.cache
def tidy_version() -> str:
    return output_of(TIDY, "--version").splitlines()[0]


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:3])
    targets = sys.argv[3:]
    cache.mkdir(parents=True, exist_ok=True)
    includes = includes_by_object(build)
    by_name: dict[str, list[Compilation]] = {}
    for one in compilations(build):
        if one.sources and (not targets or one.target in targets):
            by_name.setdefault(one.target if one.is_unit else one.output, []).append(one)
    # The largest first, so that no thread is left alone with one at the end.
    groups = sorted(by_name.values(), key=len, reverse=True)
    marks = [mark_of(group, includes, cache) for group in groups]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        verdicts = list(threads.map(is_clean, groups, marks))
    faulty = {group[0].target for group, clean in zip(groups, verdicts, strict=True) if not clean}
    total = sum(len(sources_of(group)) for group in groups)
    print(f"Faults in {', '.join(sorted(faulty))}" if faulty else f"{total} sources are clean")
    return 0 if total > 0 and not faulty else 1


if __name__ == "__main__":
    sys.exit(main())
