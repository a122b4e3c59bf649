"""Plugins' pool managers, which serve jobs as the built-in ones do."""

import os
import re
import shutil
import signal

import pytest
from harness import BUILD, Coordinator, sha, until, wait_until


@pytest.fixture(params=["embedded", "standing"])
def flags(request, lab):
    return Coordinator(lab).flags if request.param == "standing" else []


def prefixed(lab, prefix=("env", "THROUGH=plugin"), **pool):
    """The example, which overrides only `place`."""
    shutil.copy(BUILD / "tests/examples/pool_manager/libprefixed.so", lab.folder / "plugin.so")
    pool = {"type": "prefixed", "params": {"prefix": prefix}} | pool
    return {"plugins": ["plugin.so"], "pool": pool}


def queue(lab, **pool):
    shutil.copy(BUILD / "tests/libqueue_plugin.so", lab.folder / "plugin.so")
    (lab.folder / "queue").mkdir(exist_ok=True)
    return {"plugins": ["plugin.so"], "pool": {"type": "folder_queue"} | pool}


def requests(lab):
    return sorted(file.name for file in (lab.folder / "queue").iterdir())


def nodes(lab):
    return lab.processes("\0worker\0--fleet")


def test_a_manager_that_only_places_serves_a_search_of_jobs_on_two_nodes(lab, flags):
    tune = {"space": {"x": [2, 1]}, "metric": "loss", "parallel": 1}
    line = "echo $THROUGH $TROUPE_NODE >> seen; echo loss: {x}"
    lab.job(line, prefixed(lab) | {"tune": tune}, nodes=2)
    assert lab.run(*flags)["tune"]["best"]["params"] == {"x": 1}
    seen = lab.lines("seen")
    assert (len(seen), len(set(seen))) == (4, 2)
    assert all(line.startswith("plugin ") for line in seen)
    assert not nodes(lab)
    wait_until(lambda: not lab.processes("pool-manager"), "the helper to end")


def test_its_nodes_follow_the_queue_and_are_replaced(lab):
    top = prefixed(lab, workers={"max": 2}, idle=0.2) | {"tune": {"space": {"x": [1, 2]}}}
    lab.job(f"echo {{x}} >> began; {until('end-{x}')}", top)
    running = lab.start_run()
    running.expect("Listening on 127.0.0.1")
    lab.await_lines("began", 2)
    lab.write("end-1", "")
    wait_until(lambda: len(nodes(lab)) == 1, "the idle node to go")
    os.kill(nodes(lab)[0], signal.SIGTERM)
    assert lab.await_lines("began", 3)[2] == "2"
    lab.write("end-2", "")
    running.finish()


def test_it_serves_a_range_of_workers_and_a_search_around_a_training(lab, flags):
    lab.experiment("sphere", {"dimension": 5}, {"pool": "threads"}, generations=3)
    expected = sha(lab.run("--dir", "plain"))
    lab.experiment("sphere", {"dimension": 5}, prefixed(lab, workers={"max": 2}), generations=3)
    assert sha(lab.run(*flags)) == expected
    top = prefixed(lab) | {"name": "tuned", "tune": {"space": {"seed": [1, 2]}}}
    lab.experiment("sphere", {"dimension": 5}, top, generations=3)
    assert [trial["status"] for trial in lab.run(*flags)["tune"]["trials"]] == ["succeeded"] * 2


def test_a_job_fails_with_the_reason_that_it_got_no_node(lab):
    lab.job(["true"], prefixed(lab, ["sh", "-c", "echo no such queue >&2; exit 3"]))
    refused = lab.start_run()
    refused.expect("no such queue")
    lab.job(["true"], queue(lab, type="idle"), name="idle")
    idle = lab.start_run(file="idle.json")
    assert "exited with status 3\n  no such queue" in refused.finish(1)["error"]
    assert "started no node" in idle.finish(1)["error"]


def test_a_manager_of_machines_is_checked_described_and_scaled(lab, flags):
    top = queue(lab, workers={"max": 5}, idle=0.2) | {"tune": {"space": {"x": [1, 2]}}}
    lab.job(f"echo {{x}} >> began; {until('end-{x}')}", top, resources={"cpus": 0.5})
    assert lab.run("--dry-run", *flags)["pool"]["submission"] == "2 of 0.5 CPUs\n"
    refused = lab.run(*flags, status=2, settings={"job.resources.cpus": 9})
    assert "pool: no machine has so many CPUs" in refused["error"]
    assert not requests(lab)

    running = lab.start_run(*flags)
    wait_until(lambda: len(requests(lab)) == 2, "two requests")
    workers = [lab.start("worker", *lab.lines(f"queue/{name}")) for name in requests(lab)]
    lab.await_lines("began", 2)
    lab.write("end-1", "")
    wait_until(lambda: len(requests(lab)) == 1, "the idle machine to be released")
    lab.write("end-2", "")
    running.finish()
    assert not requests(lab)
    for worker in workers:
        worker.send(signal.SIGTERM)
        worker.popen.wait()


def test_a_managers_crash_ends_its_run_and_spares_a_standing_coordinator(lab, coordinator):
    lab.job(["true"], queue(lab))
    lab.write("crash", "")
    error = lab.run(*coordinator.flags, status=1)["error"]
    assert "the process that runs the pool manager exited with status 7" in error
    assert coordinator.ask("status", "test")["status"] == "failed"


def test_a_plugin_that_was_built_for_the_last_release_is_refused(lab):
    lab.job(["true"], queue(lab))
    library = lab.folder / "plugin.so"
    old = re.sub(
        rb"(?<=troupe-sdk-version=)[^;]+;",
        lambda version: b"0.1.0;".ljust(len(version[0])),
        library.read_bytes(),
    )
    library.write_bytes(old)
    assert "rebuild it" in lab.run(status=2)["error"]
