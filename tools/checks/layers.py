"""Checks that each folder includes only what docs/architecture.md allows it to."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RUNTIME = ("actors/base/", "actors/runtime/", "actors/interfaces.hpp")
REPORTS = (
    "actors/base/",
    "actors/runtime/",
    "actors/coordinator/",
    "actors/tuner/",
    "actors/job/job_plan.hpp",
)
# A file belongs to the longest prefix here that it has, and may include that folder too.
ALLOWED = {
    "actors/sdk/": (),
    "actors/base/": (),
    "actors/interfaces.hpp": ("actors/runtime/caf.hpp",),
    "actors/runtime/": RUNTIME,
    "actors/store/": RUNTIME,
    "actors/scheduler/": RUNTIME,
    "actors/job/": RUNTIME,
    "actors/pool/": RUNTIME,
    "actors/tuner/": RUNTIME,
    "actors/worker/": RUNTIME,
    "actors/worker/kernels/": ("actors/base/", "actors/runtime/shared_parameters.hpp"),
    "actors/trainer/": (*RUNTIME, "actors/worker/kernels/", "actors/pool/"),
    "actors/coordinator/": ("actors/",),
    "apps/examples/": (),
    "apps/reports/": REPORTS,
    "apps/dashboard/": (*REPORTS, "apps/reports/"),
    "apps/node/": (
        *REPORTS,
        "apps/reports/",
        "apps/dashboard/",
        "actors/worker/inlining/",
        "actors/node/devices.hpp",
        "actors/node/own_launch.hpp",
        "actors/node/private_folders.hpp",
        "actors/pool/fleet/",
    ),
}


def violations(file: Path) -> list[str]:
    name = str(file.relative_to(ROOT))
    layer = max((prefix for prefix in ALLOWED if name.startswith(prefix)), key=len, default=None)
    if layer is None:
        return [f"{name}: its folder is not listed in {Path(__file__).name}"]
    return [
        f"{name}: {layer} may not include {header}"
        for header in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)
        if "/" in header and not header.startswith((layer, "messages/", "troupe/", *ALLOWED[layer]))
    ]


def main() -> int:
    files = [file for top in ("actors", "apps") for file in sorted((ROOT / top).rglob("*.[ch]pp"))]
    found = [violation for file in files for violation in violations(file)]
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
