"""Starting and ending a script's run."""

from __future__ import annotations

import _socket
import atexit
import contextlib
import json
import os
import pickle
import re
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from . import _connection, _context, _modules, _node, _options
from ._channel import as_frame, dial, os_text
from ._connection import Connection
from ._frames import LOG
from ._logs import Logs
from ._program import program
from .exceptions import RaySystemError

# These only concern Ray's own services.
_PASSED_OVER = (
    "include_dashboard", "dashboard_host", "dashboard_port", "configure_logging", "logging_level",
    "logging_format", "logging_config", "enable_resource_isolation", "object_spilling_directory",
    "_node_ip_address", "_temp_dir", "_redis_password", "_redis_max_memory", "_plasma_directory",
    "_metrics_export_port", "_system_config", "_enable_object_reconstruction",
    "_driver_object_store_memory",
)  # fmt: skip
_starting = threading.RLock()


class Script(Connection):
    """A script's own connection. Its helper is the coordinator, or its way to a standing one."""

    def __init__(
        self,
        agent: str,
        end: _socket.socket,
        helper: subprocess.Popen[bytes],
        tether: _socket.socket,
    ) -> None:
        super().__init__(agent, end)
        self.helper: subprocess.Popen[bytes] | None = helper
        # The helper ends when this closes, so only the script itself may hold it.
        self.tether = tether
        self.logs = Logs()

    def take(self, kind: int, a: int, b: int, c: int, d: int, body: bytes) -> None:
        if kind == LOG:
            self.logs.take(
                a, c, body[:d].decode("utf-8", "replace"), body[d:].decode("utf-8", "replace")
            )
        else:
            super().take(kind, a, b, c, d, body)

    def tick(self) -> None:
        super().tick()
        self.logs.tidy_up()

    def after_fork(self) -> None:
        super().after_fork()
        self.logs = Logs()
        self.tether.close()
        if self.helper is not None:
            # It is no child of this process, to be waited for.
            self.helper.returncode = 0
        self.helper = None


class Context:
    """What `init` returns. As a context manager, it shuts down at the end."""

    dashboard_url = None

    def __init__(self, connection: Connection) -> None:
        self.run: str = connection.welcome.get("run", "")
        self.address_info = {"address": self.run, "webui_url": None}

    def __getitem__(self, key: str) -> Any:
        return self.address_info[key]

    def __repr__(self) -> str:
        return f"<Troupe run {self.run}>"

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *_: object) -> None:
        shutdown()

    def disconnect(self) -> None:
        shutdown()


def is_initialized() -> bool:
    return _connection.current is not None


def connection() -> Connection:
    """The first call starts a run, if `init` has not."""
    if _connection.current is None:
        init(ignore_reinit_error=True)
    return _connection.current  # type: ignore[return-value]


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    object_store_memory: float | None = None,
    ignore_reinit_error: bool = False,
    log_to_driver: bool = True,
    namespace: str | None = None,
    runtime_env: Mapping[str, Any] | None = None,
    key_file: str | os.PathLike[str] | None = None,
    pool: Mapping[str, Any] | None = None,
    plugins: Sequence[str | os.PathLike[str]] = (),
    setup: str | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    **others: Any,
) -> Context:
    """Starts this script's run: here, on a `pool`, or at the coordinator at `address`."""
    with _starting:
        if _connection.current is not None:
            if ignore_reinit_error:
                return Context(_connection.current)
            raise RuntimeError(
                "init has been called; pass ignore_reinit_error=True, or call shutdown first"
            )
        memory = others.pop("_memory", None)
        _options.refuse_unknown(
            [name for name, value in others.items() if value], _PASSED_OVER, "init"
        )
        variables = _options.variables_of(
            runtime_env, "init", ("working_dir", "py_modules", "excludes")
        )
        given = {"CPU": num_cpus, "GPU": num_gpus, "memory": memory, **(resources or {})}
        offer = {name: amount for name, amount in given.items() if amount is not None}
        _options.checked_amounts(offer)
        settings = {
            "pool": pool,
            "setup": setup,
            "plugins": [os.path.abspath(one) for one in plugins],
        }
        request: dict[str, Any] = {
            "socket": f"troupe-{os.urandom(12).hex()}",
            "offer": {name: float(amount) for name, amount in offer.items()},
            "experiment": {
                "name": _run_name(namespace),
                **{key: one for key, one in settings.items() if one},
            },
            "shared": bool(namespace),
            "key_file": os.fspath(key_file or os.environ.get("TROUPE_KEY_FILE", "")),
            "listen": listen or "",
            "advertise": advertise or "",
        }
        _choose_cluster(request, address)
        if address and "coordinator" in request and offer:
            raise ValueError(
                "init takes no num_cpus, num_gpus or resources with an address; nodes offer those"
            )
        folders = _modules.search_path(runtime_env or {})
        script = _connection.current = _start(request, object_store_memory)
        try:
            _context.Self.namespace = namespace or os.urandom(8).hex()
            _context.Self.origin = _context.Origin(variables)
            _describe(script, runtime_env or {}, folders, log_to_driver)
        except BaseException:
            shutdown()
            raise
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)
        return Context(script)


def _run_name(namespace: str | None) -> str:
    name = namespace or os.path.basename(
        getattr(sys.modules["__main__"], "__file__", None) or "python"
    )
    return re.sub(r"^\.|[^\w .+-]", "_", name)[:50]


def _choose_cluster(request: dict[str, Any], address: str | None) -> None:
    if address not in (None, "auto", "local") and "://" in str(address):
        raise ValueError(f"address takes a coordinator's HOST:PORT, not {address}")
    chosen = address if address not in (None, "auto") else os.environ.get("TROUPE_COORDINATOR")
    node = _node.channel()
    job = _node.ask(node, "cluster")[0] if node else {}
    if job and program() == "troupe":
        os.environ["TROUPE_PROGRAM"] = os_text(job["program"])
    if job:
        request["offer"].setdefault("CPU", job["cpus"])
    if "route" in job and not chosen:
        request["route"] = job["route"]
    elif (chosen or (address and not job)) and chosen != "local":
        request["coordinator"] = chosen or "auto"
    else:
        # Its main process is all that an embedded run needs.
        request["experiment"].setdefault("pool", {"type": "threads"})


def _start(request: dict[str, Any], object_store_memory: float | None) -> Script:
    environment = dict(os.environ)
    if object_store_memory is not None:
        environment["TROUPE_OBJECT_MEMORY"] = str(int(object_store_memory))
    tether, theirs = _socket.socketpair()
    try:
        # In a session of its own, so that Ctrl-C interrupts the script and not its run.
        helper = subprocess.Popen(
            [program(), "script-helper"],
            stdin=theirs.fileno(),
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise RaySystemError(
            f"{program()} is not on PATH; install the wheel, or name it in TROUPE_PROGRAM"
        ) from None
    finally:
        theirs.close()
    try:
        tether.sendall(as_frame(request))
        while (end := dial(request["socket"])) is None:
            if helper.poll() is not None:
                answer = json.loads(helper.communicate()[0] or "{}")
                raise ConnectionError(answer.get("error") or "Troupe ended before the run began")
            time.sleep(0.002)
        _, user, _ = struct.unpack(
            "3i", end.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        )
        if user != os.geteuid():
            raise ConnectionError("another user has taken the run's socket")
        script = Script(request["socket"], end, helper, tether)
        script.greet()
    except BaseException:
        tether.close()
        helper.terminate()
        raise
    return script


def _describe(
    script: Script,
    runtime_env: Mapping[str, Any],
    folders: tuple[str | None, list[str]],
    wants_logs: bool,
) -> None:
    """Tells the task manager what each worker needs, to see what this script sees."""
    from ._objects import put

    working_dir, modules = folders
    first = [*filter(None, [working_dir]), *map(os.path.dirname, modules)]
    modules_ref = put(_modules.collect(runtime_env)) if script.welcome["cluster"] else None
    surroundings = {
        "path": first + [os.path.abspath(entry) for entry in sys.path],
        "own_path": first + _modules.own_folders(),
        "folder": working_dir or os.getcwd(),
        "has_working_dir": bool(working_dir),
        "namespace": _context.Self.namespace,
        "as_ray": os.environ.get("TROUPE_AS_RAY") == "1",
        "keeps_threads": "OMP_NUM_THREADS" in os.environ and not script.welcome["cluster"],
        "welcome": script.welcome,
    }
    settings = {
        "python": {"executable": sys.executable, "version": "{}.{}".format(*sys.version_info)},
        "modules": modules_ref._id if modules_ref else 0,
        # Paths need not be UTF-8, which JSON must be.
        "surroundings": pickle.dumps(surroundings).hex(),
    }
    script.tell("settings", settings=settings, wants_logs=bool(wants_logs))


def shutdown(_failure: str = "") -> None:
    """Ends this script's tasks and actors, apart from detached ones. `init` may follow."""
    with _starting:
        script = _connection.current
        if not isinstance(script, Script) or script.helper is None:
            return
        try:
            with contextlib.suppress(RaySystemError):
                script.ask("farewell", timeout=10, failure=_failure)
        finally:
            _connection.current = None
            script.close("the run has been shut down")
            script.tether.close()
            script.logs.tidy_up(at_end=True)
            with contextlib.suppress(subprocess.TimeoutExpired):
                script.helper.communicate(timeout=30)
            script.logs.output.finish()


def _at_exit() -> None:
    # Python notes an exception that nobody has caught. A console does so too, and goes on.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    text = f"the script raised {type(error).__name__}: {error}"[:2000] if error else ""
    shutdown(text.encode("utf-8", "replace").decode())
