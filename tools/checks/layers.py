"""Checks that each folder includes only from the folders that it may use."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# These are compiled by users, who have only the SDK.
PUBLIC = ("sdk/", "apps/examples/")
ACTOR = "interfaces.hpp runtime/"
# What each folder may include, besides its own files, actors/base, the SDK and the messages. Names
# are below actors/ unless they start with apps/. `x/` does not cover the folders within x.
ALLOWED = {
    "base/": "",
    "net/": "",
    "experiment/": "",
    "interfaces.hpp": "runtime/caf.hpp",
    "runtime/": "interfaces.hpp net/",
    "process/": "experiment/ net/ process/python/channel.hpp",
    "process/python/": "net/ process/",
    "store/": f"{ACTOR} experiment/ objects/store_client.hpp store/files/",
    "store/files/": "experiment/",
    "scheduler/": f"{ACTOR} experiment/ process/device_claims.hpp",
    "scheduler/autoscaler/": f"{ACTOR} experiment/ net/ process/",
    "job/": f"{ACTOR} experiment/ job/policies/ process/exit_status.hpp store/files/",
    "job/policies/": "experiment/ job/ store/files/",
    "client/": f"{ACTOR} experiment/ net/ store/files/",
    "directory/": "",
    "objects/": "directory/letters.hpp net/ process/",
    "host/": f"{ACTOR} directory/ experiment/ net/handshake.hpp objects/store_client.hpp process/",
    "tasks/": "directory/letters.hpp experiment/ host/ net/ process/ process/python/",
    "service/": f"""{ACTOR} client/ experiment/ host/ net/ objects/ process/ trainer/trainer.hpp
        worker/""",
    "worker/": f"{ACTOR} host/ process/ worker/kernels/",
    "worker/kernels/": "runtime/shared_parameters.hpp",
    "worker/kernels/table/": "worker/kernels/",
    "worker/objectives/": "experiment/ process/ process/python/ worker/kernels/",
    "trainer/": f"""{ACTOR} client/ directory/letters.hpp experiment/ host/ process/
        trainer/strategies/ worker/kernels/""",
    "trainer/optimizers/": "worker/kernels/",
    "trainer/schedules/": "process/python/",
    "trainer/strategies/": "trainer/rewards.hpp worker/kernels/",
    "tuner/": f"{ACTOR} experiment/ tuner/parallel/ tuner/searchers/",
    "tuner/metrics/": "experiment/ store/files/tf_record.hpp",
    "tuner/parallel/": "experiment/trial_rows.hpp tuner/proposer.hpp",
    "tuner/searchers/": "",
    "node/": f"""{ACTOR} client/ experiment/ net/ node/checkpoints/ objects/object_server.hpp
        process/ process/python/
        store/files/ tuner/metrics/""",
    "node/checkpoints/": """experiment/ net/sockets.hpp node/assignment_notes.hpp
        node/private_folders.hpp process/ store/files/""",
    # It builds each part once to check it, so it knows many of them, but no actor.
    "experiment/submission/": """experiment/ job/job_plan.hpp node/file_edits.hpp process/
        scheduler/autoscaler/node_group.hpp store/files/ store/input_changes.hpp
        store/kept_split.hpp trainer/corpus.hpp trainer/learner.hpp trainer/strategies/
        tuner/budget_scheduler.hpp tuner/metrics/ tuner/parallel/ tuner/proposer.hpp""",
    "coordinator/": f"""{ACTOR} client/ experiment/ job/ net/ scheduler/ scheduler/autoscaler/
        service/hosting.hpp store/ tuner/tuner.hpp""",
    "apps/inlining/": "process/ worker/kernels/noise.hpp",
    "apps/reports/": "client/ experiment/ job/job_plan.hpp store/ store/files/ tuner/",
    "apps/dashboard/": """apps/reports/ client/ experiment/ net/address.hpp net/descriptors.hpp
        store/files/ tuner/""",
    "apps/cli/launch/": """apps/cli/ apps/reports/ experiment/ net/ node/devices.hpp
        node/own_launch.hpp process/program.hpp tuner/ tuner/parallel/""",
    "apps/cli/": """apps/cli/launch/ apps/dashboard/ apps/inlining/ apps/reports/ client/
        coordinator/ experiment/ experiment/submission/ net/ node/ process/ scheduler/autoscaler/
        host/ process/python/ runtime/ tasks/ service/ store/run_folders.hpp store/run_store.hpp
        store/store.hpp
        store/files/ trainer/trainer.hpp trainer/optimizers/ trainer/schedules/ trainer/strategies/
        tuner/ worker/ worker/objectives/""",
    "apps/": """apps/cli/ experiment/ experiment/submission/ host/ process/
        scheduler/autoscaler/pool_calls.hpp service/process_site.hpp""",
}


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def violations(file: Path) -> list[str]:
    name = str(file.relative_to(ROOT)).removeprefix("actors/")
    text = file.read_text()
    headers = re.findall(r'^#include "(?:actors/|(?=apps/))(.+)"', text, re.MULTILINE)
    if name.startswith(PUBLIC):
        return [f"{file}: users cannot include {header}" for header in headers]
    layer = folder_of(name) or name
    if layer not in ALLOWED:
        return [f"{file}: {layer} is not listed in {Path(__file__).name}"]
    allowed = {layer, "base/", *ALLOWED[layer].split()}
    return [
        f"{file}: {layer} may not include {header}"
        for header in headers
        if not allowed & {header, folder_of(header)}
    ]


def main() -> int:
    files = [file for top in ("actors", "apps") for file in sorted((ROOT / top).rglob("*.[ch]pp"))]
    found = [violation for file in files for violation in violations(file)]
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
