"""Shows a script what its workers print."""

from __future__ import annotations

import time

from ._output import Output

_SECONDS_FOLDED = 5.0
_MOST_LINES_REMEMBERED = 10_000


class Logs:
    """A line that other processes repeat within a few seconds is shown once, and then counted."""

    def __init__(self) -> None:
        # By stream and line: when it was shown, by which process, and how often others have since.
        self._recent: dict[tuple[int, str], tuple[float, int, int]] = {}
        self._next_look = 0.0
        self.output = Output()

    def take(self, process: int, stream: int, label: str, text: str) -> None:
        shown = []
        for line in text[:-1].split("\n") if text.endswith("\n") else text.split("\n"):
            has_room = len(self._recent) < _MOST_LINES_REMEMBERED
            when, first, repeats = (self._recent.setdefault if has_room else self._recent.get)(
                (stream, line), (time.monotonic(), process, 0)
            )
            if first == process or not line.strip():
                shown.append(f"{label} {line}\n" if label else f"{line}\n")
            else:
                self._recent[stream, line] = (when, first, repeats + 1)
        self.output.show(stream, "".join(shown))

    def tidy_up(self, at_end: bool = False) -> None:
        now = time.monotonic()
        if now < self._next_look and not at_end:
            return
        self._next_look = now + 1
        for (stream, line), (when, _, repeats) in list(self._recent.items()):
            if not at_end and now - when < _SECONDS_FOLDED:
                return
            if self._recent.pop((stream, line), None) and repeats:
                self.output.show(stream, f"{line} [repeated {repeats}x across cluster]\n")
