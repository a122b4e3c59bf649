"""Calls the function of `job.function`.

    python -m troupe._function (FILE.py | MODULE | -) NAME [--KEY=VALUE...]

Under a keeper it is a warm spare: it imports the function once, and then forks a process for each
call, so that no call sees what another has changed. `-` is a function that `troupe.tune` has
pickled. Given a call as JSON after NAME, it makes only that one.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import importlib.util
import inspect
import json
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NoReturn

from . import _generators, _node, _spare
from ._channel import Channel, os_text
from ._spare import Request

# A function that takes only one of these gets all values in it, as under Ray Tune.
_WHOLE = ("config", "cfg", "params", "hparams")
# These differ from call to call, so an import that has read one is good for one call only.
_OF_ONE_CALL = {
    "TROUPE_OUTPUT_DIR", "TROUPE_TRIAL", "TROUPE_ATTEMPT", "TROUPE_RESTARTS", "TROUPE_CHECKPOINT",
    "TROUPE_CHECKPOINT_DIR", "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT",
}  # fmt: skip


def find(source: str, name: str) -> Any:
    if not source.endswith(".py"):
        found: Any = importlib.import_module(source)
    else:
        path = os.path.abspath(source)
        sys.path[0] = os.path.dirname(path)
        module = os.path.basename(path)[: -len(".py")]
        # A file may be called as a module is that this one has imported.
        module = f"_{module}_" if module in sys.modules else module
        spec: Any = importlib.util.spec_from_file_location(module, path)
        found = sys.modules[module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(found)
    for part in name.split("."):
        if not hasattr(found, part):
            sys.exit(f"troupe: {source} has no {name}")
        found = getattr(found, part)
    if not callable(found):
        sys.exit(f"troupe: {name} in {source} is no function")
    return found


class Caller:
    def __init__(self, function: Callable[..., Any], arguments: list[str]) -> None:
        self.function = function
        self.takes = inspect.signature(function).parameters
        self.fixed: dict[str, Any] = {}
        for key, _, text in (word.lstrip("-").partition("=") for word in arguments):
            try:
                self.fixed[key] = json.loads(text or "true")
            except ValueError:
                self.fixed[key] = text

    def keywords(self, call: Mapping[str, Any]) -> dict[str, Any]:
        values = call["values"] | self.fixed
        folders = {name: os_text(path) for name, path in call.get("folders", {}).items()}
        folders |= call.get("paths", {})
        takes, first = self.takes, next(iter(self.takes), "")
        if list(takes) == ["trial"] and "trial" not in values:
            sys.exit(
                "troupe: the function takes `trial`, as under Optuna. Here the space is declared "
                f"apart, and the function takes its values: def f({', '.join(values)})"
            )
        takes_all = len(takes) == 1 and first in _WHOLE and first not in values
        if takes_all and takes[first].kind is not inspect.Parameter.VAR_KEYWORD:
            return {first: values | folders}
        for name in call.get("absent", ()):
            if name in takes and takes[name].default is inspect.Parameter.empty:
                values.setdefault(name, None)
        any_name = any(one.kind is one.VAR_KEYWORD for one in takes.values())
        if "repeat" not in takes and not any_name:
            values.pop("repeat", None)
        given = values | {
            name: path
            for name, path in folders.items()
            if name in takes or (any_name and name != "output_dir")
        }
        spelt = {name: name.replace("-", "_").replace(".", "_") for name in given}
        return {spelt[name] if spelt[name] in takes else name: given[name] for name in given}

    def results(self, call: Mapping[str, Any]) -> Iterator[tuple[Any, bool]]:
        """Each with whether it is the returned one. A generator yields as it goes."""
        result = self.function(**self.keywords(call))
        if inspect.isgenerator(result):
            try:
                while True:
                    yield next(result), False
            except StopIteration as end:
                result = end.value
            if result is None:
                return
        yield result, True

    def run(self, call: Mapping[str, Any]) -> int:
        """Returns the exit status that a script would have had."""
        try:
            for step, (result, returned) in enumerate(self.results(call), 1):
                figures = _node.figures_of(result, call["metrics"])
                if not returned:
                    _node.report(figures.pop("step", step), **figures)
                elif figures:
                    _node.report_result(figures)
        except SystemExit as end:
            if end.code is None or isinstance(end.code, int):
                return end.code or 0
            print(end.code, file=sys.stderr)
            return 1
        except BaseException as error:
            print_own_part(error)
            return 1
        return 0


def print_own_part(error: BaseException) -> None:
    """Leaves this file's frames out of the traceback."""
    trace = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)


class ImportedState:
    """What a fork must renew, to be as if it had just imported the function itself."""

    def __init__(self, generators: _generators.Seeding) -> None:
        self.generators = generators
        # Forks share the position in each file that is open.
        self.positions = {}
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                self.positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
        generators.settle()

    def renew(self) -> None:
        self.generators.renew()
        for descriptor, position in self.positions.items():
            if descriptor > _spare.CHANNEL:
                with contextlib.suppress(OSError):
                    os.lseek(descriptor, position, os.SEEK_SET)


def obstacle_to_forking(variables_read: set[str]) -> str:
    if names := sorted(variables_read & _OF_ONE_CALL):
        return f"reads {names[0]}"
    if _spare.has_started_a_device():
        return "starts a GPU or TPU"
    # Libraries that can be forked stop their threads for it.
    if (probe := os.fork()) == 0:
        os._exit(0)
    os.waitpid(probe, 0)
    threads = []
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm") as name:
            threads.append(name.read())
    return "starts threads" if sum("jemalloc" not in name for name in threads) > 1 else ""


def enter(keeper: Channel, kept: Collection[str], request: Request | None = None) -> Any:
    """Waits for a call, and takes on its streams, folder and variables other than `kept`."""
    request = request or _spare.receive(keeper)
    for target, stream in enumerate(request.streams):
        os.dup2(stream, target)
        os.close(stream)
    os.environ.update({n: v for n, v in request.variables.items() if n not in kept})
    os.chdir(request.folder)
    keeper.send({"pid": os.getpid()})
    return json.loads(request.call)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def serve_in_fork(
    keeper: Channel, caller: Caller, state: ImportedState, next_call: Callable[[], Any]
) -> NoReturn:
    # What the import has registered is for the end of the spare.
    atexit._clear()
    os.setpgid(0, 0)
    state.renew()
    call = next_call()
    keeper.close()
    status = caller.run(call)
    # As at the end of a script, but without the milliseconds that freeing all modules takes.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    gc.collect()
    if logging := sys.modules.get("logging"):
        logging.shutdown()
    flush()
    os._exit(status)


def load(source: str, name: str, generators: _generators.Seeding) -> tuple[Any, bool]:
    """Returns the function, and whether its calls are to share this process."""
    node = _node.channel()
    answer, descriptors = _node.ask(node, "function") if node else ({"error": "it has no node"}, [])
    if "error" in answer:
        sys.exit(f"troupe: {answer['error']}")
    # An earlier spare of this keeper may have used it.
    scratch = os_text(answer["scratch"]) + "/function"
    shutil.rmtree(scratch, ignore_errors=True)
    os.makedirs(scratch)
    with open(descriptors[0], "rb") as file:
        if source == "-":
            from ._pickling import load_function

            function, generators.known = load_function(file, scratch)
            return function, answer["reuse"]
    if answer["in_a_copy"]:
        # This call's copy of `files` ends with it, but the modules are to serve later calls too.
        sys.path[0] = shutil.copytree(".", f"{scratch}/files", symlinks=True)
        source = os.path.join(sys.path[0], source) if source.endswith(".py") else source
    return find(source, name), answer["reuse"]


def serve(source: str, name: str, arguments: list[str]) -> None:
    keeper = Channel.inherited()
    with _spare.noting_variables() as read, _generators.Seeding() as generators:
        function, reuse = load(source, name, generators)
    caller, state = Caller(function, arguments), ImportedState(generators)
    obstacle = obstacle_to_forking(read) if not reuse or read & _OF_ONE_CALL else ""
    first: Request | None = _spare.receive(keeper)
    kept = _spare.set_by_setup(first) if first else []

    def next_call() -> Any:
        return enter(keeper, kept, first)

    if obstacle:
        print(f"troupe: importing {name} {obstacle}, so each call imports it anew", file=sys.stderr)
        sys.exit(caller.run(next_call()))
    # Collections would otherwise copy all of these pages in each fork.
    gc.freeze()
    while True:
        flush()
        _spare.close_streams()
        if reuse:
            status = caller.run(next_call()) % 256 << 8
            flush()
        elif (child := os.fork()) == 0:
            serve_in_fork(keeper, caller, state, next_call)
        else:
            for stream in first.streams if first else ():
                os.close(stream)
            status = os.waitpid(child, 0)[1]
        first = None
        keeper.send({"status": status})


def main() -> None:
    source, name, *arguments = sys.argv[1:]
    del sys.argv[1:]
    if not arguments or not arguments[0].startswith("{"):
        serve(source, name, arguments)
        return
    call = json.loads(arguments[0])
    os.makedirs(call["paths"]["output_dir"], exist_ok=True)
    for result, _ in Caller(find(source, name), arguments[1:]).results(call):
        print(result)


if __name__ == "__main__":
    main()
