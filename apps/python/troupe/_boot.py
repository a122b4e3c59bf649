"""The script with which `Interpreter` starts Python, where this package has no files on disk.

A call of `boot` with the package's sources is appended to it. They become the package `_troupe`, so
that a user's own `import troupe` finds what it would find anywhere else.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class Importer:
    def __init__(self, files: dict[str, str]) -> None:
        self.sources = {f"_troupe.{name[:-3]}": text for name, text in files.items()}
        self.sources["_troupe"] = ""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        return ModuleSpec(name, self, is_package=name == "_troupe")  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's ordinary kind of module will do."""

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], "<troupe>", "exec"), vars(module))


def boot(files: dict[str, str]) -> None:
    sys.meta_path.append(Importer(files))
    importlib.import_module("_troupe._host").main()
