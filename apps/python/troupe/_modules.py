"""Brings a script's own modules, and its `working_dir`, to nodes that do not share its disk."""

from __future__ import annotations

import fnmatch
import hashlib
import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_MOST_BYTES = 500 << 20
_MOST_FILES = 100_000
_SKIPPED = ("__pycache__", ".git", "troupe-runs", ".ipynb_checkpoints")
# By folder, the content of each file below it.
Files = dict[str, dict[str, bytes]]


def own_folders() -> list[str]:
    """The entries of `sys.path` that are no part of Python's installation, or of Troupe."""
    installed = [
        *sysconfig.get_paths().values(),
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    installed = [os.path.join(one, "") for one in installed if "python" in one]
    folders = [os.path.abspath(entry) for entry in sys.path]
    return [
        folder for folder in dict.fromkeys(folders)
        if os.path.isdir(folder) and not os.path.join(folder, "").startswith(tuple(installed))
        and not os.path.exists(f"{folder}/troupe/_forker.py") and not folder.endswith("/as-ray")
    ]  # fmt: skip


def _below(top: str, start: str, excludes: Sequence[str]) -> Iterator[str]:
    def wanted(path: str) -> bool:
        names = (os.path.basename(path), os.path.relpath(path, top))
        return names[0] not in _SKIPPED and not any(
            fnmatch.fnmatch(name, pattern.strip("/")) for name in names for pattern in excludes
        )

    for folder, folders, files in os.walk(start):
        folders[:] = [
            one
            for one in folders
            if wanted(f"{folder}/{one}") and not os.path.exists(f"{folder}/{one}/pyvenv.cfg")
        ]
        yield from (path for one in files if wanted(path := f"{folder}/{one}"))


def _source_in(folder: str) -> Iterator[str]:
    """A script may lie in a home folder, so only what looks like a package is searched."""
    for name in sorted(os.listdir(folder)):
        path = f"{folder}/{name}"
        if name.endswith(".py"):
            yield path
        elif (
            name.isidentifier()
            and os.path.isdir(path)
            and os.access(path, os.R_OK)
            and (name in sys.modules or any(one.endswith(".py") for one in os.listdir(path)))
        ):
            is_package = name in sys.modules or os.path.exists(f"{path}/__init__.py")
            found = (
                _below(folder, path, ())
                if is_package
                else (f"{path}/{one}" for one in os.listdir(path))
            )
            yield from (one for one in found if one.endswith(".py"))


def search_path(runtime_env: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    """The `working_dir`, and the path of each of the `py_modules`."""
    paths = [runtime_env.get("working_dir")]
    for module in runtime_env.get("py_modules") or ():
        paths.append(
            module
            if isinstance(module, (str, os.PathLike))
            else next(iter(getattr(module, "__path__", [module.__file__])))
        )
    for path in filter(None, paths):
        if not os.path.exists(path) or os.fspath(path).endswith((".zip", ".whl")):
            raise ValueError(
                f"runtime_env takes folders and modules on this machine, and {path} is none"
            )
    return paths[0] and os.path.abspath(paths[0]), [
        os.path.abspath(path) for path in paths[1:] if path
    ]


def collect(runtime_env: Mapping[str, Any]) -> Files:
    working_dir, modules = search_path(runtime_env)
    excludes = runtime_env.get("excludes") or ()
    sources = [(folder, _source_in(folder)) for folder in own_folders()]
    sources += [(working_dir, _below(working_dir, working_dir, excludes))] if working_dir else []
    sources += [
        (os.path.dirname(one), _below(one, one, excludes) if os.path.isdir(one) else iter([one]))
        for one in modules
    ]
    files: Files = {}
    size = count = 0
    for folder, paths in sources:
        for path in filter(os.path.isfile, paths):
            size, count = size + os.path.getsize(path), count + 1
            if size > _MOST_BYTES or count > _MOST_FILES:
                raise ValueError(
                    f"the files to send from {folder} exceed 500 MiB or 100,000; "
                    "name what to leave out in runtime_env's `excludes`"
                )
            with open(path, "rb") as file:
                files.setdefault(folder, {})[os.path.relpath(path, folder)] = file.read()
    return files


def place_of(scratch: str, script: int, folder: str) -> str:
    return f"{scratch}/{script}/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}"


def _is_here(path: str, content: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read() == content
    except OSError:
        return False


def unpack(files: Files, scratch: str, script: int) -> None:
    """Copies the folders that this node does not have as they are. Several workers may at once."""
    staged = tempfile.mkdtemp(dir=scratch)
    for folder, contents in files.items():
        if not all(_is_here(f"{folder}/{name}", content) for name, content in contents.items()):
            for name, content in contents.items():
                path = f"{staged}/{os.path.basename(place_of(scratch, script, folder))}/{name}"
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as file:
                    file.write(content)
    # A folder that is not empty cannot be replaced by the next worker's.
    os.mkdir(f"{staged}/unpacked")
    try:
        os.rename(staged, f"{scratch}/{script}")
    except OSError:
        if not os.path.isdir(f"{scratch}/{script}"):
            raise
