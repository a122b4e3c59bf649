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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIDY = "clang-tidy-19"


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


def check(source: Path, flags: list[str], includes: list[Path], cache: Path) -> bool:
    settings = [folder / ".clang-tidy" for folder in source.parents]
    inputs = [
        file for file in (*settings, *includes) if "cmake_pch" not in file.name and file.exists()
    ]
    described = [tidy_version(), str(source), *flags, *sorted(map(digest, inputs))]
    key = hashlib.sha256("\n".join(described).replace(str(ROOT), "").encode()).hexdigest()
    if (cache / key).exists():
        return True
    run = subprocess.run(
        [TIDY, "--quiet", source, "--", *flags], check=False, capture_output=True, text=True
    )
    if run.returncode == 0:
        (cache / key).touch()
    else:
        print(run.stdout or run.stderr, flush=True)
    return run.returncode == 0


@functools.cache
def tidy_version() -> str:
    return output_of(TIDY, "--version").splitlines()[0]


def main() -> int:
    build, cache = (Path(argument).resolve() for argument in sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    includes = includes_by_object(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        checks = [
            threads.submit(
                check,
                Path(entry["file"]),
                flags_for_clang(entry["command"]),
                includes[entry["command"].rpartition(" -o ")[2].split()[0]],
                cache,
            )
            for entry in json.loads((build / "compile_commands.json").read_text())
            if not Path(entry["file"]).is_relative_to(build)
        ]
    clean = sum(finished.result() for finished in checks)
    print(f"{clean} of {len(checks)} sources are clean")
    return 0 if checks and clean == len(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
