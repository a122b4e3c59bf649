"""Makes `import ray` give Troupe, for `troupe python --as-ray`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import troupe

# Ray's other modules from which programs often take a name, and the one that has it here.
_OTHERS = {
    "cloudpickle": "cloudpickle",
    "types": "troupe._references",
    "_raylet": "troupe._references",
    "remote_function": "troupe._functions",
}


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        top, _, rest = name.partition(".")
        if top != "ray":
            return None
        if rest in troupe._RAY_LIBRARIES:
            message = f"Troupe has no {name}: it has Ray Core, and none of Ray's libraries"
            raise ModuleNotFoundError(message, name=name)
        if rest not in _OTHERS and (
            rest.startswith("_") or not importlib.util.find_spec(f"troupe.{rest}")
        ):
            raise ModuleNotFoundError(f"Troupe has no {name}", name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """A placeholder will do."""

    def exec_module(self, module: ModuleType) -> None:
        rest = module.__name__.partition(".")[2]
        real = importlib.import_module(_OTHERS.get(rest, f"troupe.{rest}"))
        sys.modules[module.__name__] = real
        # Importing this one later would put it in the place of the function of the same name.
        if rest == "util":
            sys.modules["ray.util.placement_group"] = sys.modules["troupe.util.placement_group"]


def install() -> None:
    sys.modules["ray"] = troupe
    sys.meta_path.insert(0, _Finder())
