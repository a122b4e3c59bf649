"""Builds, tests and measures programs that the inlining example's training has never seen."""

import filecmp
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

EXAMPLE = Path(__file__).resolve().parents[2] / "apps/examples/inlining"


class Size(NamedTuple):
    """In bytes: all that is loaded from the file, and the machine code among that."""

    loaded: int
    code: int


def call(*words: object, folder: Path | None = None) -> str:
    command = list(map(str, words))
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=folder).stdout


def size_of(program: Path) -> Size:
    text, data = map(int, call("size", program).splitlines()[1].split()[:2])
    sections = [line.split() for line in call("size", "-A", program).splitlines()]
    code = {".init", ".plt", ".plt.got", ".text", ".fini"}
    return Size(text + data, sum(int(row[1]) for row in sections if row and row[0] in code))


def with_cmake(source: Path, build: Path, launcher: list[str], *targets: str) -> None:
    settings = [
        "-DCMAKE_BUILD_TYPE=None",
        "-DBUILD_SHARED_LIBS=OFF",
        "-DJSONCPP_WITH_POST_BUILD_UNITTEST=OFF",
    ]
    for language, compiler in (("C", "clang-19"), ("CXX", "clang++-19")):
        settings += [
            f"-DCMAKE_{language}_COMPILER={compiler}",
            f"-DCMAKE_{language}_FLAGS=-Oz -w",
            f"-DCMAKE_{language}_COMPILER_LAUNCHER={';'.join(launcher)}",
        ]
    # jsoncpp would put ccache in front of the launcher.
    settings += ["-DCCACHE_EXECUTABLE=OFF", "--no-warn-unused-cli"]
    call("cmake", "-S", source, "-B", build, "-G", "Ninja", *settings)
    call("ninja", "-C", build, "-j", len(os.sched_getaffinity(0)), *targets)


def build_ninja(source: Path, build: Path, launcher: list[str]) -> Path:
    with_cmake(source, build, launcher, "ninja", "ninja_test")
    call(build / "ninja_test", folder=build)
    return build / "ninja"


def build_jsoncpp(source: Path, build: Path, launcher: list[str]) -> Path:
    with_cmake(source, build, launcher, "jsontestrunner_exe", "jsoncpp_test")
    call(build / "bin/jsoncpp_test")
    return build / "bin/jsontestrunner_exe"


def build_bzip2(source: Path, build: Path, launcher: list[str]) -> Path:
    shutil.copytree(source, build)
    parts = [
        "blocksort",
        "huffman",
        "crctable",
        "randtable",
        "compress",
        "decompress",
        "bzlib",
        "bzip2",
    ]
    for part in parts:
        call(*launcher, "clang-19", "-Oz", "-w", "-c", f"{part}.c", folder=build)
    call("clang-19", "-o", "bzip2", *(f"{part}.o" for part in parts), folder=build)
    # These are the checks of its own `make test`.
    for level in "123":
        packed, plain = build / f"sample{level}.bz2", build / f"sample{level}.ref"
        for flag, given, expected in ((f"-{level}", plain, packed), ("-d", packed, plain)):
            with given.open("rb") as stdin, (build / "out").open("wb") as stdout:
                subprocess.run([build / "bzip2", flag], stdin=stdin, stdout=stdout, check=True)
            filecmp.clear_cache()
            if not filecmp.cmp(build / "out", expected, shallow=False):
                raise RuntimeError(f"bzip2 {flag} gives the wrong bytes for {given.name}")
    return build / "bzip2"


class Program(NamedTuple):
    package: str
    language: str
    # It raises unless the program passes its tests.
    build: Callable[[Path, Path, list[str]], Path]


PROGRAMS = {
    "ninja": Program("ninja-build", "C++", build_ninja),
    "jsoncpp": Program("libjsoncpp", "C++", build_jsoncpp),
    "bzip2": Program("bzip2", "C", build_bzip2),
}


def measure(sources: Path, folder: Path, launcher: list[str]) -> dict[str, Size]:
    call(EXAMPLE / "unpack", sources, *(program.package for program in PROGRAMS.values()))
    shutil.rmtree(folder, ignore_errors=True)
    return {
        name: size_of(program.build(sources / program.package, folder / name, launcher))
        for name, program in PROGRAMS.items()
    }
