"""Reads a build's compile_commands.json, where most entries are units of several sources."""

import json
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Compilation(NamedTuple):
    target: str
    # The compiler and its flags, without the input and the output.
    command: str
    output: str
    # Empty for generated code.
    sources: list[Path]
    is_unit: bool


def compilations(build: Path) -> list[Compilation]:
    found = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        command, _, files = entry["command"].rpartition(" -o ")
        output = files.split()[0]
        target = output.partition("CMakeFiles/")[2].partition(".dir/")[0]
        is_unit = file.is_relative_to(build) and file.parent.name == "units"
        if is_unit:
            sources = [ROOT / name for name in re.findall(r'#include "(.+)"', file.read_text())]
        else:
            sources = [] if file.is_relative_to(build) else [file]
        found.append(Compilation(target, command, output, sources, is_unit))
    return found


def write_unit(file: Path, sources: list[Path]) -> None:
    file.write_text("".join(f'#include "{source}"  // NOLINT\n' for source in sources))
