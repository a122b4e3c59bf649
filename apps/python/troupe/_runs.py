"""Submits and watches runs, through the `troupe` command."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._program import program


class RunError(Exception):
    """The command refused, or could not reach its coordinator."""


class Run:
    """A run at `coordinator`, or in the folder `dir`, or wherever `troupe status` would look."""

    def __init__(
        self,
        name: str,
        *,
        coordinator: str | None = None,
        key_file: str | os.PathLike[str] | None = None,
        dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.name = name
        places = {"coordinator": coordinator, "key-file": key_file, "dir": dir}
        self._flags = [f"--{flag}={value}" for flag, value in places.items() if value]

    def _ask(self, command: str, *flags: str, stdin: str = "") -> dict[str, Any]:
        words = [program(), command, "--json", *self._flags, *flags, "--", self.name]
        try:
            done = subprocess.run(
                words, input=stdin, capture_output=True, encoding="utf-8", check=False
            )
        except FileNotFoundError as missing:
            raise RunError(f"{program()} is not on PATH; TROUPE_PROGRAM may name it") from missing
        answer: dict[str, Any] = json.loads(done.stdout or "{}")
        if "id" not in answer:
            raise RunError(answer.get("error") or done.stderr)
        return answer

    def status(self) -> dict[str, Any]:
        """As `troupe status --json` prints it."""
        return self._ask("status")

    def wait(self) -> dict[str, Any]:
        """Its status once it has ended, however it did."""
        return self._ask("wait")

    def cancel(self) -> dict[str, Any]:
        return self._ask("cancel")

    def logs(self) -> list[dict[str, Any]]:
        """Each has `trial`, `attempt`, `rank` and `text`."""
        return list(self._ask("logs")["logs"])

    def watch(self, interval: float = 1) -> Iterator[dict[str, Any]]:
        """Yields its status whenever that has changed, until it has ended."""
        previous = None
        while True:
            status = self.status()
            if status != previous:
                yield status
            if status["status"] not in ("queued", "running"):
                return
            previous = status
            time.sleep(interval)


def as_json(value: Any) -> Any:
    """For what `json` does not know: numpy's and PyTorch's numbers and arrays, paths and ranges."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"a setting cannot be of type {type(value).__name__}")


def submit(
    experiment: str | os.PathLike[str] | Mapping[str, object],
    settings: Mapping[str, object] | None = None,
    *,
    fresh: bool = False,
    **where: Any,
) -> Run:
    """Starts or resumes a file's experiment, or one given as a mapping, and returns at once.

    `settings` override keys as `--set` does. `where` is as for `Run`.
    """
    keys = dict(settings or {})
    if isinstance(experiment, Mapping):
        keys = {"name": "experiment", **experiment, **keys}
    run = Run("/dev/null" if isinstance(experiment, Mapping) else os.fspath(experiment), **where)
    overrides = [f"{key}={json.dumps(value, default=as_json)}" for key, value in keys.items()]
    # Through a pipe, since `env` and `setup` may hold secrets and anyone can list command lines.
    flags = ["--detach", "--set-from=/dev/stdin", *["--fresh"] * fresh]
    run.name = run._ask("run", *flags, stdin=json.dumps(overrides))["id"]
    return run
