"""Runs clang-tidy-19 over the project's sources, skipping those that passed with the same input.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER, after a build, which records what each source includes.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIDY = "clang-tidy-19"
SETTINGS = ROOT / ".clang-tidy"
Flags = tuple[str, ...]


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
    """The compiler's flags, less GCC's precompiled header, which clang cannot read."""
    command = re.sub(
        r" -include \S*cmake_pch\.hxx| -Winvalid-pch| -Wa,\S+| -o \S+ -c \S+$", "", command
    )
    # Clang faults libstdc++ 12's own stable_sort as deprecated. GCC still checks our code for that.
    return [
        *shlex.split(command)[1:],
        "-Wno-unknown-warning-option",
        "-Wno-deprecated-declarations",
    ]


def mark_of(source: Path, flags: Flags, includes: list[Path], cache: Path) -> Path:
    """The file whose existence says that this source, as it is now, is clean."""
    inputs = [
        file for file in (SETTINGS, *includes) if "cmake_pch" not in file.name and file.exists()
    ]
    described = [tidy_version(), str(source), *flags, *sorted(map(digest, inputs))]
    return cache / hashlib.sha256("\n".join(described).replace(str(ROOT), "").encode()).hexdigest()


def count_faulty(sources: list[tuple[Path, Path]], flags: Flags) -> int:
    """Checks sources as one unit, since nearly all of the time goes into the headers they share.

    If that does not compile, perhaps only because two of them use one name, it is halved.
    """
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{source}"  // NOLINT\n' for source, _ in sources)
        unit.flush()
        together = [
            r"--header-filter=/(actors|apps|tests|tools)/.*\.[ch]pp$",
            unit.name,
            "--",
            "-w",
        ]
        target = together if len(sources) > 1 else [str(sources[0][0]), "--"]
        command = [TIDY, "--quiet", f"--config-file={SETTINGS}", *target, *flags]
        run = subprocess.run(command, check=False, capture_output=True, text=True)
    if run.returncode == 0:
        for _, mark in sources:
            mark.touch()
        return 0
    errors = re.findall(r"^(\S+):\d+:\d+: (?:fatal )?error: .*$", run.stdout, re.MULTILINE)
    faulted = {Path(file) for file in errors}
    if errors and "[clang-diagnostic-error]" not in run.stdout:
        print(run.stdout, flush=True)
        # A finding in a header belongs to any of them.
        others = [mark for source, mark in sources if source not in faulted]
        clean = others if len(others) + len(faulted) == len(sources) else []
        for mark in clean:
            mark.touch()
        return len(sources) - len(clean)
    if len(sources) == 1:
        print(run.stdout or run.stderr, flush=True)
        return 1
    return count_faulty(sources[::2], flags) + count_faulty(sources[1::2], flags)


@functools.cache
def tidy_version() -> str:
    return output_of(TIDY, "--version").splitlines()[0]


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    includes = includes_by_object(build)
    total = 0
    unchecked: dict[tuple[Path, Flags], list[tuple[Path, Path]]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, flags = Path(entry["file"]), tuple(flags_for_clang(entry["command"]))
        if not source.is_relative_to(build):
            total += 1
            built = entry["command"].rpartition(" -o ")[2].split()[0]
            if not (mark := mark_of(source, flags, includes[built], cache)).exists():
                # Highway's sources include themselves, once for each target.
                group = source if "foreach_target.h" in source.read_text() else source.parent
                unchecked.setdefault((group, flags), []).append((source, mark))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        checks = [
            threads.submit(count_faulty, sources, flags)
            for (_, flags), sources in unchecked.items()
        ]
    faulty = sum(finished.result() for finished in checks)
    print(f"{total - faulty} of {total} sources are clean")
    return 0 if total > 0 and faulty == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
