"""Packs the function of `troupe.tune` for its trials, with a hash of what it computes.

The file has a line with that hash, a pickle of the function's surroundings, and the function's own.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import importlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable
from typing import IO, Any

from . import _generators, _modules

_VERSION = "{}.{}".format(*sys.version_info)


class _Hashing:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.digest.update(data)


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(one) for one in code.co_consts if isinstance(one, types.CodeType)]
    uses = dis.get_instructions(code)
    return {use.argval for use in uses if use.opname in ("LOAD_GLOBAL", "LOAD_NAME")}.union(*inner)


class _Fingerprint(pickle._Pickler):
    """A pickle is no good as a hash: it holds line numbers, addresses, and the order of sets.

    This leaves those out. The source of the script's own modules counts if the function uses any.
    """

    def __init__(self) -> None:
        self.sink = _Hashing()
        super().__init__(self.sink, pickle.HIGHEST_PROTOCOL)
        self.seen: dict[int, tuple[int, Any]] = {}
        self.own = tuple(os.path.join(folder, "") for folder in _modules.own_folders())
        self.uses_own_modules = False

    def memoize(self, obj: Any) -> None:
        # Whether two equal strings are one object is a matter of chance.
        if not isinstance(obj, (str, bytes, tuple)):
            super().memoize(obj)  # type: ignore[misc]

    def is_imported(self, name: str | None) -> bool:
        module = sys.modules.get(name or "")
        if module is None or name == "__main__":
            return False
        self.uses_own_modules |= (getattr(module, "__file__", None) or "").startswith(self.own)
        return True

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, types.ModuleType):
            return obj.__name__, self.is_imported(obj.__name__)
        if isinstance(obj, (set, frozenset)):
            return sorted(map(repr, obj))
        if isinstance(obj, types.CodeType):
            return obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames
        if type(obj).__module__.startswith("torch") and hasattr(obj, "numpy"):
            return obj.detach().cpu().double().numpy()
        if not isinstance(obj, (types.FunctionType, type)):
            return None
        if id(obj) in self.seen:
            return self.seen[id(obj)][0]
        self.seen[id(obj)] = len(self.seen), obj
        if self.is_imported(obj.__module__) and "<locals>" not in obj.__qualname__:
            return obj.__module__, obj.__qualname__
        if isinstance(obj, type):
            members = vars(obj).items()
            return obj.__bases__, [(n, one) for n, one in members if callable(one) or n[0] != "_"]
        named = sorted(_names_in(obj.__code__) & obj.__globals__.keys())
        cells = [cell.cell_contents for cell in obj.__closure__ or ()]
        defaults = obj.__defaults__, obj.__kwdefaults__
        return obj.__code__, defaults, cells, [obj.__globals__[name] for name in named]

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        try:
            super().save(obj, save_persistent_id)  # type: ignore[misc]
        except (TypeError, ValueError, pickle.PicklingError):
            # Only cloudpickle knows how to pickle it.
            self.sink.write(type(obj).__name__.encode())


def _own_modules() -> dict[str, str]:
    """The script's own that it has imported, with their files."""
    own = tuple(os.path.join(folder, "") for folder in _modules.own_folders())
    files = {name: vars(one).get("__file__") for name, one in sorted(sys.modules.items()) if one}
    return {
        name: file
        for name, file in files.items()
        if file and file.startswith(own) and name not in ("__main__", "__mp_main__")
        and name.partition(".")[0] != __package__
    }  # fmt: skip


def _settings_of(modules: list[str]) -> dict[str, Any]:
    """Their globals, and their classes' attributes, as `module:name` and `module:Class.name`."""
    found = {}
    for module in modules:
        for name, value in vars(sys.modules[module]).items():
            if not name.startswith("__") and not isinstance(value, types.ModuleType):
                found[f"{module}:{name}"] = value
            if isinstance(value, type) and value.__module__ == module:
                members = vars(value).items()
                found |= {f"{module}:{name}.{key}": one for key, one in members if key[0] != "_"}
    return found


def _hashes_of(settings: dict[str, Any]) -> dict[str, str]:
    hashes = {}
    for key, value in settings.items():
        pickler = _Fingerprint()
        pickler.dump(value)
        hashes[key] = pickler.sink.digest.hexdigest()
    return hashes


def print_fresh_hashes() -> None:
    """What `_hashes_when_fresh` runs."""
    sys.path[:], modules, descriptor = json.load(sys.stdin)
    for module in modules:
        with contextlib.suppress(Exception, SystemExit):
            importlib.import_module(module)
    imported = [module for module in modules if module in sys.modules]
    with open(descriptor, "w") as answer:
        json.dump([imported, _hashes_of(_settings_of(imported))], answer)
    os._exit(0)


def _hashes_when_fresh(modules: list[str]) -> tuple[list[str], dict[str, str]]:
    """The modules that another process can import, and their settings just after it has."""
    home = os.path.dirname(os.path.dirname(__file__))
    code = (
        f"import sys; sys.path.insert(0, {home!r}); from {__name__} import *; print_fresh_hashes()"
    )
    with tempfile.TemporaryFile("w+") as answer:
        subprocess.run(
            [sys.executable, "-c", code],
            input=json.dumps([sys.path, modules, answer.fileno()]).encode(),
            pass_fds=[answer.fileno()], capture_output=True, check=False,
        )  # fmt: skip
        answer.seek(0)
        imported, hashes = json.loads(answer.read() or "[[], {}]")
    return imported, hashes


def _changed_settings() -> dict[str, Any]:
    """What the script has set in its own modules, which a trial would lose by importing them."""
    modules, fresh = _hashes_when_fresh(list(_own_modules()))
    settings = _settings_of(modules)
    changed = [key for key, now in _hashes_of(settings).items() if now != fresh.get(key)]
    # Some differ with each import, such as the time or a generator with no seed.
    again = _hashes_when_fresh(modules)[1] if fresh.keys() & changed else {}
    return {key: settings[key] for key in changed if fresh.get(key) == again.get(key)}


def _apply_settings(settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        module, _, path = key.partition(":")
        *parents, name = path.split(".")
        setattr(functools.reduce(getattr, parents, importlib.import_module(module)), name, value)


def fingerprint(function: Callable[..., Any]) -> tuple[str, dict[str, Any]]:
    """With the settings that must go along."""
    pickler = _Fingerprint()
    pickler.dump(function)
    if not pickler.uses_own_modules:
        return pickler.sink.digest.hexdigest(), {}
    for file in _own_modules().values():
        with open(file, "rb") as source:
            pickler.sink.write(source.read())
    settings = _changed_settings()
    pickler.dump(sorted(settings.items()))
    return pickler.sink.digest.hexdigest(), settings


def dump_function(function: Callable[..., Any], file: IO[bytes], *, with_modules: bool) -> None:
    """`with_modules` is for nodes that may not share this disk."""
    import cloudpickle

    digest, settings = fingerprint(function)
    try:
        pickled = cloudpickle.dumps((function, settings, _generators.numpy_generators()))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"the function, or something that it refers to, cannot be pickled: {error}"
        ) from error
    surroundings = {
        "version": _VERSION,
        "executable": sys.executable,
        "path": [os.path.abspath(entry) for entry in sys.path],
        "own_path": _modules.own_folders(),
        "modules": _modules.collect({}) if with_modules else {},
    }
    file.writelines([digest.encode(), b"\n", pickle.dumps(surroundings, 4), pickled])


def load_function(file: IO[bytes], scratch: str) -> tuple[Any, list[tuple[Any, bool]]]:
    """With the generators that the script had."""
    file.readline()
    surroundings = pickle.load(file)
    if surroundings["version"] != _VERSION:
        sys.exit(
            f"troupe: the script has Python {surroundings['version']}, and {sys.executable} here "
            f"is {_VERSION}; use `setup` to choose the same"
        )
    _modules.unpack(surroundings["modules"], scratch, 0)
    # Another installation has packages of its own.
    path = surroundings["path" if sys.executable == surroundings["executable"] else "own_path"]
    copies = [_modules.place_of(scratch, 0, folder) for folder in path]
    here = [copy if os.path.isdir(copy) else folder for copy, folder in zip(copies, path)]
    sys.path[:] = dict.fromkeys([*here, *sys.path])
    function, settings, generators = pickle.load(file)
    _apply_settings(settings)
    return function, generators
