"""Packs the function of `troupe.tune` for its trials, with a hash of what it computes.

The file has a line with that hash, a pickle of the function's surroundings, and the function's own.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import types
from collections.abc import Callable
from typing import IO, Any

from . import _modules

_VERSION = "{}.{}".format(*sys.version_info)


class _Hashing:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.digest.update(data)


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(one) for one in code.co_consts if isinstance(one, types.CodeType)]
    return set(code.co_names).union(*inner)


class _Fingerprint(pickle._Pickler):
    """A pickle is no good as a hash: it holds line numbers, addresses, and the order of sets.

    This leaves those out. The source of the script's own modules counts if the function refers to any.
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
            super().memoize(obj)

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
            super().save(obj, save_persistent_id)
        except (TypeError, ValueError, pickle.PicklingError):
            # Only cloudpickle knows how to pickle it.
            self.sink.write(type(obj).__name__.encode())


def fingerprint(function: Callable[..., Any]) -> str:
    pickler = _Fingerprint()
    pickler.dump(function)
    for name in sorted(sys.modules) if pickler.uses_own_modules else ():
        file = vars(sys.modules[name]).get("__file__") if sys.modules[name] else None
        if name not in ("__main__", "__mp_main__") and file and file.startswith(pickler.own):
            with open(file, "rb") as source:
                pickler.sink.write(source.read())
    return pickler.sink.digest.hexdigest()


def dump_function(function: Callable[..., Any], file: IO[bytes], *, with_modules: bool) -> None:
    """`with_modules` is for nodes that may not share this disk."""
    import cloudpickle

    try:
        pickled = cloudpickle.dumps(function)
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
    file.writelines([fingerprint(function).encode(), b"\n", pickle.dumps(surroundings, 4), pickled])


def load_function(file: IO[bytes], scratch: str) -> Any:
    file.readline()
    surroundings = pickle.load(file)
    if surroundings["version"] != _VERSION:
        sys.exit(
            f"troupe: the script has Python {surroundings['version']}, and {sys.executable} here is "
            f"{_VERSION}; use `setup` to choose the same"
        )
    _modules.unpack(surroundings["modules"], scratch, 0)
    # Another installation has packages of its own.
    path = surroundings["path" if sys.executable == surroundings["executable"] else "own_path"]
    copies = [_modules.place_of(scratch, 0, folder) for folder in path]
    here = [copy if os.path.isdir(copy) else folder for copy, folder in zip(copies, path)]
    sys.path[:] = dict.fromkeys([*here, *sys.path])
    return pickle.load(file)
