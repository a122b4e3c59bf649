"""Python runs this as it starts in a rank, since its folder comes first in PYTHONPATH.

torchrun serves PyTorch's store at MASTER_PORT before any rank starts, and some scripts connect to
it before `init_process_group`, or never call that. Under Troupe rank 0 serves the store. This makes
it begin when it first connects. Using PyTorch's own server suits every release of its protocol.

In a trial of a W&B sweep, it also adapts `wandb` once the script has imported that.

It imports nothing slow, and leaves `sys.path` as it would have been.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def serve_on_first_use(store: Any) -> None:
    """`store` is the class TCPStore."""
    construct = store.__init__
    servers: list[Any] = []

    def construct_served(self: Any, *values: Any, **named: Any) -> None:
        given = dict(zip(("host_name", "port", "world_size", "is_master"), values), **named)
        place = os.environ.get("RANK"), os.environ.get("MASTER_PORT")
        if not servers and not given.get("is_master") and place == ("0", str(given.get("port"))):
            # With multi_tenant, `init_process_group` shares this server instead of failing to bind.
            options = {"is_master": True, "wait_for_workers": False, "multi_tenant": True}
            try:
                servers.append(store("127.0.0.1", given["port"], **options))
            except (RuntimeError, TypeError):
                # The script, or the process that has started this one, serves it already.
                servers.append(None)
        construct(self, *values, **named)

    store.__init__ = construct_served


class Watcher:
    """Finds no module, but notices once `torch.distributed` has the class."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name == "torch.distributed.distributed_c10d":
            store = getattr(sys.modules.get("torch._C._distributed_c10d"), "TCPStore", None)
            if store is not None:
                serve_on_first_use(store)
        return None


class WandbWatcher:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "wandb":
            return None
        import importlib.machinery

        from troupe._wandb import adapt

        # It stays in place, since libraries look for a package before they import it.
        spec: Any = importlib.machinery.PathFinder.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: Any) -> None:
            execute(module)
            if hasattr(module, "init"):
                adapt(module)

        spec.loader.exec_module = execute_and_adapt
        return spec  # type: ignore[no-any-return]


def run_the_hidden_one() -> None:
    """The installation or the user may have a module of this name too."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


sys.meta_path.insert(0, Watcher())
if "TROUPE_WANDB_CONFIG" in os.environ:
    sys.meta_path.insert(0, WandbWatcher())
run_the_hidden_one()
