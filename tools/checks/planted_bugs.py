"""Puts one bug at a time into a copy of the actors, and expects the simulation to catch it.

Usage: planted_bugs.py BUILD_FOLDER, after a build of the tests. No source or object is changed.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from compilations import ROOT, compilations, write_unit


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    promise: str


BUGS = [
    Bug(
        "a lost node's jobs run again after half of its lease",
        "actors/job/job_table.cpp",
        "lease + std::max(1.0, lease / 10)",
        "lease / 2",
        "no job runs twice at once",
    ),
    Bug(
        "a node that rejoins is taken to be empty",
        "actors/scheduler/scheduler.cpp",
        "placement_.adopt({holder, held.token()}, id, held);",
        "(void)held, (void)holder;",
        "no device is allocated twice",
    ),
    Bug(
        "a failed commit is taken for a good one",
        "actors/job/job_manager.cpp",
        "if (saved) {",
        "if (saved || !told) {",
        "nothing acknowledged is lost",
    ),
    Bug(
        "a stopped trial that exits with 0 has succeeded",
        "actors/job/diagnosis.cpp",
        "return succeeded(exit) || (",
        "return exit.signal() == 0 || (",
        "each search has one winner",
    ),
    Bug(
        "a resumed run forgets its optimizer's state",
        "actors/worker/kernels/model.cpp",
        "state.optimizer_type() == model.optimizer_type_",
        "false",
        "training ends on the undisturbed bits",
    ),
    Bug(
        "an order to start that was lost with a link is awaited for ever",
        "actors/job/job_run.cpp",
        "if (!tokens.contains(token)) {",
        "if (false) {",
        "everything finishes",
    ),
    Bug(
        "an order to meet or to stop that was lost with a link is not repeated",
        "actors/job/job_run.cpp",
        "attempt.repeat_orders();",
        "",
        "everything finishes",
    ),
    Bug(
        "a node starts an assignment while one that was given up still has the device",
        "actors/node/node_agent.cpp",
        "return other.launched && other.running() &&",
        "return false &&",
        "no device is allocated twice",
    ),
    Bug(
        "a node's failure to start a job counts against the job",
        "actors/job/attempt.cpp",
        "if (exit.cause() == pb::Exit::NOT_STAGED)",
        "if (false)",
        "Troupe's own failure is never the user's",
    ),
    Bug(
        "attempts that are lost with their nodes are not counted",
        "actors/job/policies/batch.cpp",
        "if (record.progressed() != attempt) {",
        "if (false) {",
        "everything finishes",
    ),
    Bug(
        "a checkpoint is published before all of its parts have come",
        "actors/store/files/publication.cpp",
        ">= delivery.parts()) {",
        ">= 1) {",
        "a checkpoint is whole",
    ),
    Bug(
        "a message that must run at most once is sent again after a restart",
        "actors/host/access.cpp",
        "repeatable(is_repeatable)",
        "repeatable(true)",
        "a message runs at most once",
    ),
    Bug(
        "a reply overtakes the state behind it",
        "actors/host/residents.cpp",
        "if (!by_directory) {",
        "if (by_directory || !by_directory) {",
        "no answered state is lost",
    ),
    Bug(
        "a message that is repeated after a restart goes behind later ones",
        "actors/host/calls.cpp",
        "target.unsent.emplace(id, std::move(call));",
        "target.unsent.emplace(~id, std::move(call));",
        "messages keep their order",
    ),
    Bug(
        "a dead process keeps its references",
        "actors/directory/object_table.cpp",
        "departed_[host] = now + references_linger;",
        "",
        "no object is leaked",
    ),
    Bug(
        "children outlive a parent that was killed",
        "actors/directory/lives.cpp",
        "parent->children.insert(actor);",
        "",
        "no actor is orphaned",
    ),
    Bug(
        "a Python actor answers before the values in its state have left its node",
        "actors/tasks/lost_values.cpp",
        "value->precious = true;",
        "continue;",
        "no answered state is lost",
    ),
    Bug(
        "a Python worker that could not be started costs its task a retry",
        "actors/tasks/setbacks.cpp",
        "if (loss.kind == Loss::Kind::false_start) {",
        "if (false) {",
        "a start that fails costs a task nothing",
    ),
]
# By folder, the storm that should catch a bug there, unless it is that of runs.
SUBJECTS = {"actors/host": "actors", "actors/directory": "actors", "actors/tasks": "tasks"}


def build_with(bug: Bug, build: Path, folder: Path) -> Path:
    """Compiles the unit that holds the bug's file, with a changed copy in that file's place.

    The linker prefers this object to the library's member that defines the same.
    """
    text = (ROOT / bug.file).read_text()
    if text.count(bug.right) != 1:
        sys.exit(f"{bug.file} must have this exactly once: {bug.right}")
    source, unit = folder / "bug.cpp", folder / "unit.cpp"
    compiled, program = folder / "unit.o", folder / "tests"
    source.write_text(text.replace(bug.right, bug.wrong))
    holder = next(one for one in compilations(build) if ROOT / bug.file in one.sources)
    write_unit(unit, [source if file == ROOT / bug.file else file for file in holder.sources])
    commands = subprocess.check_output(["ninja", "-t", "commands", "-s", "troupe_tests"], cwd=build)
    for command in (
        f"{holder.command} -w -o {compiled} -c {unit}",
        commands.decode().replace(" -o troupe_tests", f" {compiled} -o {program}"),
    ):
        subprocess.run(["sh", "-c", command], cwd=build, check=True)
    return program


def is_caught(bug: Bug, build: Path) -> bool:
    # Not under TMPDIR, which may be a place where nothing can be executed.
    with tempfile.TemporaryDirectory(dir=build) as folder:
        program = build_with(bug, build, Path(folder))
        subject = SUBJECTS.get(os.path.dirname(bug.file), "runs")
        command = [str(program), f"-tc=*{subject} holds through a storm of faults"]
        output = subprocess.run(command, check=False, capture_output=True, text=True).stdout
    seeds = re.findall(rf"simulate (\d+)\s+broken: {bug.promise}", output)
    found = f"caught by {len(seeds)} seeds, first by {seeds[0]}" if seeds else "NOT CAUGHT"
    print(f"{bug.name}: {found} ({bug.promise})", flush=True)
    return bool(seeds)


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        caught = list(threads.map(lambda bug: is_caught(bug, build), BUGS))
    return 0 if all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())
