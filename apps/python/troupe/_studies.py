"""Searches from Python: `tune` runs a function's trials, and a `Study` leaves them to you."""

from __future__ import annotations

import _socket
import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from . import _node
from ._channel import Channel
from ._program import program
from ._runs import RunError, as_json

# The keys of an experiment, and of its job, that `tune` takes. All others are those of `tune`.
_OF_EXPERIMENT = (
    "seed", "pool", "setup", "env", "files", "inputs", "after", "metrics", "priority",
    "preemptible",
)  # fmt: skip
_OF_JOB = (
    "resources", "max_restarts", "time_limit", "hang_timeout", "interpreter", "reuse_process",
    "nodes", "procs_per_node", "checkpoint_dir",
)  # fmt: skip


def _dimension(name: str, given: Any) -> Any:
    if isinstance(given, range):
        return {"low": min(given), "high": max(given), "step": abs(given.step), "type": "int"}
    if not isinstance(given, tuple):
        is_one_value = given is None or isinstance(given, (str, int, float))
        return [given] if is_one_value else given
    ends, log = given[:2], given[2:] == ("log",)
    if len(given) != 2 + log or not all(isinstance(end, (int, float)) for end in ends):
        raise ValueError(
            f'{name}: a tuple is (low, high) or (low, high, "log"); choices are a list'
        )
    whole = all(isinstance(end, int) for end in ends)
    return {"low": ends[0], "high": ends[1], "log": log, "type": "int" if whole else "float"}


def _tune_section(space: Any, metric: Any, goal: str | None, settings: Mapping[str, Any]) -> Any:
    if goal is not None:
        if not isinstance(metric, str):
            raise ValueError('`goal` is for one metric; write {"name": ..., "goal": ...} for each')
        metric = {"name": metric, "goal": goal}
    section = {key.rstrip("_"): one for key, one in settings.items() if one is not None}
    if isinstance(section.get("from"), os.PathLike):
        section["from"] = os.fspath(section["from"])
    if isinstance(space, Mapping):
        section["space"] = {name: _dimension(name, given) for name, given in space.items()}
    else:
        section["points"] = space
    return section | {"metric": metric}


def _record_of(trial: Mapping[str, Any], tune: Mapping[str, Any]) -> dict[str, Any]:
    record = {"trial": trial["id"], "status": trial["status"], **trial["params"]}
    for metric in (one["name"] for one in tune["metrics"]):
        record[metric] = trial.get("values", {}).get(metric)
        if metric in trial.get("spreads", ()):
            record[f"{metric}_spread"] = trial["spreads"][metric]
    if "budget" in tune:
        record |= {tune["budget"]["name"]: trial["budget"], "parent": trial["parent"]}
    more = {key: trial[key] for key in ("seconds", "error", "outside", "from") if key in trial}
    return record | {
        name: one for name, one in (trial.get("recorded", {}) | more).items() if name not in record
    }


class Results(list[dict[str, Any]]):
    """A flat dict for each trial, as `pandas.DataFrame` takes them."""

    def __init__(self, status: dict[str, Any]) -> None:
        tune = status["tune"]
        super().__init__(_record_of(trial, tune) for trial in tune["trials"])
        best = tune["best"]
        #: All that `troupe status --json` has.
        self.status = status
        #: The winner's record, and its values alone. They are None while no trial has a value.
        self.best = best and _record_of(best, tune)
        self.best_params = best and best["params"]
        self.best_value = best and best["value"]
        #: The winner's output folder, unless it comes from `from_` and has not run here.
        self.best_dir = None
        if best and ("from" not in best or len(best.get("stages", ())) > 1):
            self.best_dir = os.path.join(status["job"]["output_dir"], str(best["id"]))
        #: With several metrics, the records that no other beats in all.
        self.pareto = [_record_of(trial, tune) for trial in tune.get("pareto", ())]
        #: With a budget, the stages that led to the winner.
        self.schedule = tune.get("schedule", [])


def _relay(
    command: list[str], experiment: str, function: int, verbose: bool
) -> tuple[int, str, str]:
    """Runs `troupe run`, whose messages go to `sys.stderr`, since a notebook shows only that."""
    with tempfile.TemporaryFile("w+") as answer, subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=answer, stderr=subprocess.PIPE,
        encoding="utf-8", errors="replace", pass_fds=[function], start_new_session=True,
    ) as run:  # fmt: skip
        assert run.stdin and run.stderr
        last, warns = "", False
        try:
            with contextlib.suppress(BrokenPipeError), run.stdin:
                run.stdin.write(experiment)
            for last in run.stderr:
                warns = last.startswith("warning:") or (warns and last.startswith((" ", "With ")))
                if verbose or warns:
                    print(_in_python_terms(last), end="", file=sys.stderr, flush=True)
        except BaseException:
            run.send_signal(signal.SIGINT)
            run.stderr.read()
            raise
        status = run.wait()
        answer.seek(0)
        return status, answer.read(), last


def tune(
    function: Callable[..., Any],
    space: Any,
    *,
    metric: Any = "value",
    goal: str | None = None,
    name: str | None = None,
    fresh: bool = False,
    accept_changes: bool = False,
    retry_failed: bool = False,
    verbose: bool = True,
    coordinator: str | None = None,
    key_file: str | os.PathLike[str] | None = None,
    dir: str | os.PathLike[str] | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    **settings: Any,
) -> Results:
    """Searches `space` for the values with which `function` gives the best `metric`.

    `settings` are the keys of an experiment's `tune` section, with `from_` for `from`, and such
    keys as `pool`, `seed` and `resources`. The same call resumes a search that was interrupted.
    """
    from ._pickling import dump_function

    own_name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    own_name = re.sub(r"\W", "", own_name)
    job = {"function": own_name, "interpreter": sys.executable}
    job |= {key: settings.pop(key) for key in _OF_JOB if key in settings}
    experiment = {key: settings.pop(key) for key in _OF_EXPERIMENT if key in settings}
    experiment |= {"name": name or own_name, "job": job}
    experiment["tune"] = _tune_section(space, metric, goal, settings)
    given = {"coordinator": coordinator, "key-file": key_file, "dir": dir}
    given |= {"listen": listen, "advertise": advertise}
    switches = {"fresh": fresh, "accept-changes": accept_changes, "retry-failed": retry_failed}
    flags = [f"--{flag}={value}" for flag, value in given.items() if value]
    flags += [f"--{flag}" for flag, on in switches.items() if on]
    is_local = not (coordinator or "pool" in experiment or os.environ.get("TROUPE_COORDINATOR"))
    with tempfile.TemporaryFile() as file:
        dump_function(function, file, with_modules=not is_local)
        file.flush()
        command = [
            program(),
            "run",
            "--json",
            f"--pickled-function=/dev/fd/{file.fileno()}",
            *flags,
            "/dev/stdin",
        ]
        status, printed, last = _relay(
            command, json.dumps(experiment, default=as_json), file.fileno(), verbose
        )
    answer = json.loads(printed or "{}")
    if status != 0:
        raise RunError(_in_python_terms(answer.get("error") or last))
    return Results(answer)


def _in_python_terms(error: str) -> str:
    error = re.sub(r"^(/dev/stdin|troupe\.Study\(\))(:\d+)?: ", "", error)
    for flag in ("fresh", "accept-changes", "retry-failed"):
        error = error.replace(f"--{flag}", flag.replace("-", "_") + "=True")
    return error


@dataclasses.dataclass(frozen=True)
class Trial:
    """What `Study.ask` gives. `trial["lr"]` is short for `trial.params["lr"]`."""

    id: int
    params: dict[str, Any]
    #: Counts from 0, with `repeats`.
    repeat: int

    def __getitem__(self, name: str) -> Any:
        return self.params[name]


def _end_helper(helper: subprocess.Popen[bytes], channel: Channel, owner: int) -> None:
    if os.getpid() == owner:
        channel.hang_up()
        helper.communicate()


class Study:
    """A stored search whose trials the caller runs: `ask` for one, and `tell` its value.

    It goes on with the search of this name, if there is one. Its `space` can then be left out.
    """

    def __init__(
        self,
        space: Any = None,
        *,
        name: str = "study",
        metric: Any = "value",
        goal: str | None = None,
        seed: int | None = None,
        dir: str | os.PathLike[str] | None = None,
        fresh: bool = False,
        accept_changes: bool = False,
        retry_failed: bool = False,
        **settings: Any,
    ) -> None:
        experiment: dict[str, Any] = {"name": name, "job": {}} | (
            {} if seed is None else {"seed": seed}
        )
        if space is not None:
            experiment["tune"] = _tune_section(space, metric, goal, settings)
        ours, theirs = _socket.socketpair()
        with contextlib.closing(theirs):
            # In a session of its own, so that Ctrl-C leaves it to close the study.
            self._helper = subprocess.Popen(
                [program(), "study-helper"], stdin=theirs.fileno(), stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL, start_new_session=True,
            )  # fmt: skip
        self._channel = Channel(ours)
        self._lock = threading.Lock()
        self._unanswered = 0
        self.close = weakref.finalize(self, _end_helper, self._helper, self._channel, os.getpid())
        greeting = self._call(
            experiment=json.loads(json.dumps(experiment, default=as_json)),
            dir=os.fspath(dir or f"troupe-runs/{name}"),
            fresh=fresh, accept_changes=accept_changes, retry_failed=retry_failed,
        )  # fmt: skip
        #: Such as "study@1".
        self.id: str = greeting["id"]
        self._metrics: list[str] = greeting["metrics"]
        for warning in greeting["warnings"]:
            warnings.warn(warning, stacklevel=2)

    def _call(self, **request: Any) -> dict[str, Any]:
        with self._lock:
            if not self.close.alive:
                raise RunError("the study has been closed")
            try:
                self._channel.send(request)
                # Ctrl-C may have left an earlier answer unread.
                self._unanswered += 1
                while self._unanswered:
                    answer = self._channel.receive()[0]
                    self._unanswered -= 1
            except OSError:
                self.close.detach()
                self._channel.close()
                error = json.loads(self._helper.communicate()[0] or "{}").get("error")
                raise RunError(_in_python_terms(error or "the study's process has died")) from None
        if "refused" in answer:
            raise RunError(answer["refused"])
        return answer

    def ask(self) -> Trial | None:
        """The next trial, or None if the space is used up. Several may be asked for at once."""
        answer = self._call(ask=True)
        return Trial(**answer) if answer else None

    def tell(self, trial: Trial | int, result: Any = None, *, error: object = None) -> None:
        """Stores a result, in any form that a function may return it. None or an error fails it."""
        failed = error is not None or result is None
        figures = {} if failed else _node.figures_of(result, self._metrics)
        self._call(
            tell=getattr(trial, "id", trial),
            figures={name: repr(value) for name, value in figures.items()},
            error=(str(error or "") or "it was told no value") if failed else "",
        )

    @property
    def results(self) -> Results:
        """The trials so far, as `tune` returns them."""
        return Results(self._call(status=True))

    def __enter__(self) -> Study:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
