"""Finds the `troupe` program. In a wheel, this is also the `troupe` command."""

from __future__ import annotations

import os
import sys

_CARRIED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_bundle/bin/troupe")


def program() -> str:
    return os.environ.get("TROUPE_PROGRAM") or (_CARRIED if os.path.exists(_CARRIED) else "troupe")


def main() -> None:
    # The environment that has the wheel is the one whose Python scripts should get.
    os.environ.setdefault("PYTHON_EXEC", sys.executable)
    os.execv(_CARRIED, ["troupe", *sys.argv[1:]])
