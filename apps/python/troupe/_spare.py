"""A warm spare: imports what is slow, and then forks a rank whenever its keeper asks.

    python _spare.py MODULE,MODULE... (SCRIPT | -m MODULE) ARGUMENT...

A request comes on the channel, with the rank's standard streams. It has the rank's folder,
arguments and variables. The rank answers with its id, once it is the keeper's own child.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import gc
import importlib
import importlib.machinery
import os
import pkgutil
import runpy
import signal
import socket
import sys
import time
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

if TYPE_CHECKING:
    from ._channel import Channel, os_text
else:
    # By its path, since importing the package would tell the node that the script uses it.
    _names = runpy.run_path(os.path.join(os.path.dirname(__file__), "_channel.py"))
    Channel, os_text = _names["Channel"], _names["os_text"]

PR_SET_PDEATHSIG = 1
STORE_PATIENCE = 2
CHANNEL = 3
# The runtimes of AMD's GPUs and of TPUs open these as they start.
DEVICE_FILES = ("/dev/kfd", "/dev/accel", "/dev/vfio/")
# Compiled libraries read these as they load, where Python cannot see it.
READ_BY_LIBRARIES = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NUMEXPR_", "ONEDNN_", "DNNL_", "ATEN_"),
    *("TORCH_CPP_", "TORCH_DISTRIBUTED_DEBUG", "PYTORCH_ALLOC_", "PYTORCH_CUDA_ALLOC_"),
    *("TF_", "FLAGS_", "GLOG_"),
)


class Request(NamedTuple):
    streams: list[int]
    folder: str
    arguments: list[str]
    variables: dict[str, str]
    # For a function: what to call it with, as JSON.
    call: str


def receive(keeper: Channel) -> Request:
    try:
        request, streams = keeper.receive()
    except ConnectionError:
        os._exit(0)
    variables = {name: os_text(value) for name, value in request["variables"].items()}
    arguments = [os_text(word) for word in request["arguments"]]
    return Request(
        streams, os_text(request["folder"]), arguments, variables, request.get("call", "")
    )


def set_by_setup(first: Request) -> list[str]:
    """The variables that `setup` has changed since the first request, and that are to stay so."""
    return [name for name, value in first.variables.items() if os.environ.get(name) != value]


def close_streams() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    os.close(nothing)


def set_first_path(arguments: list[str]) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        script = os.path.realpath(arguments[0])
        sys.path[0] = os.getcwd() if arguments[0] == "-m" else os.path.dirname(script)


def wait_for_the_store() -> None:
    """A rank that dials before rank 0 listens would sleep for up to a second before it redials."""
    module: Any = sys.modules.get("torch.distributed.rendezvous")
    create = getattr(module, "_create_c10d_store", None)

    def create_when_listening(host: str, port: int, rank: int, *more: Any, **named: Any) -> Any:
        deadline = time.monotonic() + STORE_PATIENCE
        while rank != 0 and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection((host, port), 1):
                break
            time.sleep(0.001)
        return create(host, port, rank, *more, **named) if create else None

    if create:
        module._create_c10d_store = create_when_listening


@contextlib.contextmanager
def noting_variables() -> Iterator[set[str]]:
    """Collects the names that are looked up in `os.environ` meanwhile."""
    names: set[str] = set()
    kind: Any = type(os.environ)
    look_up = kind.__getitem__

    def note(environment: Any, name: str | bytes) -> Any:
        # Not those that are merely copied with all the others.
        if sys._getframe(1).f_code.co_name not in (
            "__iter__",
            "update",
            "copy",
            "warm_up",
            "__delitem__",
        ):
            names.add(os.fsdecode(name))
        return look_up(environment, name)

    kind.__getitem__ = note
    try:
        yield names
    finally:
        kind.__getitem__ = look_up


def refuse_late_variables(modules: list[str], read: set[str]) -> None:
    """Ends a script that sets a variable for an import which has already happened without it."""
    packages = {name.partition(".")[0] for name in modules if name in sys.modules}
    began_with, late = dict(os.environ), set()
    plain_import, plain_putenv = builtins.__import__, os.putenv

    def putenv(key: Any, value: Any) -> None:
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        name = os.fsdecode(key)
        # Installed packages set such variables on the off chance, and work either way.
        if "-packages" not in frame.f_code.co_filename and (
            name in read or name.startswith(READ_BY_LIBRARIES)
        ):
            late.add(name)
        plain_putenv(key, value)

    def checked_import(name: str, *more: Any, **named: Any) -> Any:
        if (package := name.partition(".")[0]) in packages:
            packages.remove(package)
            if names := sorted(n for n in late if os.environ.get(n) != began_with.get(n)):
                sys.exit(
                    f"troupe: the script sets {', '.join(names)} before it imports {package}, "
                    "which its warm spare has imported already. Set that in `env` or in the "
                    "launcher's environment, or do without warm spares."
                )
            if not packages and builtins.__import__ is checked_import:
                vars(builtins)["__import__"], vars(os)["putenv"] = plain_import, plain_putenv
        return plain_import(name, *more, **named)

    if packages:
        vars(builtins)["__import__"], vars(os)["putenv"] = checked_import, putenv


def has_started_a_device() -> bool:
    """A process that is forked after that cannot use the device."""
    with contextlib.suppress(OSError, AttributeError):
        cuda = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        # It fails until somebody has called cuInit, as even torch.cuda.is_available does.
        if cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
            return True
    files = (os.path.realpath(f"/proc/self/fd/{one}") for one in os.listdir("/proc/self/fd"))
    return any(file.startswith(DEVICE_FILES) for file in files)


def start_over_without(name: str, command: list[str], environment: dict[str, str]) -> NoReturn:
    """`command` is this spare's own. Its script then imports that module for itself."""
    print(
        f"troupe: importing {name} starts a GPU or TPU, which a forked rank could not use, so the "
        "warm spare does without it",
        file=sys.stderr,
        flush=True,
    )
    place = command.index(sys.argv[0]) + 1
    command[place] = ",".join(other for other in command[place].split(",") if other != name)
    os.set_inheritable(CHANNEL, True)
    os.execve(sys.executable, command, environment)


def warm_up(modules: list[str]) -> None:
    path, environment = list(sys.path), dict(os.environ)
    command = list(getattr(sys, "orig_argv", [sys.executable, *sys.argv]))
    for name in filter(None, modules):
        try:
            importlib.import_module(name)
        except ImportError as error:
            # Older releases of PyTorch lack it.
            if name != "torch._dynamo":
                print(f"troupe: the warm spare cannot import {name}: {error}", file=sys.stderr)
        if has_started_a_device():
            start_over_without(name, command, environment)
    sys.path[:] = path
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    wait_for_the_store()
    # Collections would otherwise copy all of these pages in each rank.
    gc.freeze()


def serve(keeper: Channel) -> Request:
    """Returns in a rank, and never in the spare."""
    keeper_id = os.getppid()
    close_streams()
    kept = None
    while True:
        request = receive(keeper)
        kept = set_by_setup(request) if kept is None else kept
        child = os.fork()
        if child == 0:
            if os.fork() != 0:
                os._exit(0)
            break
        for stream in request.streams:
            os.close(stream)
        if os.waitpid(child, 0)[1] != 0:
            os._exit(1)

    os.setpgid(0, 0)
    for target, stream in enumerate(request.streams):
        os.dup2(stream, target)
        os.close(stream)
    for name in kept:
        request.variables.pop(name, None)
    while os.getppid() != keeper_id:
        os.kill(keeper_id, 0)
        time.sleep(0.0002)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    keeper.send({"pid": os.getpid()})
    keeper.close()
    return request


def start_afresh(request: Request) -> None:
    os.environ.update(request.variables)
    os.chdir(request.folder)
    set_first_path(request.arguments)
    importlib.invalidate_caches()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def run(arguments: list[str], main: types.ModuleType) -> None:
    """As the interpreter itself would."""
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    script = os.path.join(os.getcwd(), arguments[0])
    if arguments[0] == "-m":
        sys.argv[:] = ["-m", *arguments[2:]]
        run_module(arguments[1])
        return
    sys.argv[:] = arguments
    if pkgutil.get_importer(script) is not None:
        sys.path[0] = script
        run_module("__main__", alter_argv=False)
        return
    loader = importlib.machinery.SourceFileLoader("__main__", script)
    vars(main).update(__file__=script, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(script), script, "exec", dont_inherit=True), vars(main))


def main() -> None:
    keeper = Channel.inherited()
    interpreter = getattr(sys, "orig_argv", [])[: -len(sys.argv)]
    set_first_path(sys.argv[2:])
    modules = sys.argv[1].split(",")
    with noting_variables() as read:
        warm_up(modules)
    request = serve(keeper)
    start_afresh(request)
    refuse_late_variables(modules, read)
    if interpreter:
        vars(sys)["orig_argv"] = interpreter + request.arguments
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    try:
        run(request.arguments, module)
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


if __name__ == "__main__":
    main()
