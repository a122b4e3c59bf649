"""Trainers, drivers and their workers are started as jobs are, and get all that jobs get."""

import os
import signal
from pathlib import Path

import pytest
from harness import Coordinator, Gate, sha, wait_until


def calls(lab):
    return (lab.folder / "calls").stat().st_size


@pytest.mark.parametrize("pool", ["cluster", "processes"])
def test_a_training_goes_on_while_its_coordinator_is_dead(lab, gate, coordinator, pool):
    coordinator.add_worker("a", cpus=2)
    run = lab.start_run(*coordinator.flags, settings={"pool.type": pool})
    gate.wait_for(2)
    processes = lab.processes("worker-process") + lab.processes("main-process")
    assert len(processes) == 3
    coordinator.process.kill()
    gate.open()
    wait_until(lambda: calls(lab) >= 20 * 16, "every evaluation, with no coordinator")
    assert lab.processes("worker-process") + lab.processes("main-process") == processes
    coordinator.restart()
    result = run.finish()
    assert sha(result) == gate.expected
    rows = (Path(result["train"]["parameters_file"]).parent / "metrics.csv").read_text()
    assert len(rows.splitlines()) == 1 + 20
    assert not lab.processes("-process")


def test_a_restarted_coordinator_adopts_the_workers_and_their_allocations(lab, gate, coordinator):
    coordinator.add_worker("a", cpus=3)
    run = lab.start_run(*coordinator.flags)
    gate.wait_for(2)
    workers = lab.processes("worker-process")
    coordinator.process.kill()
    coordinator.restart()
    wait_until(lambda: coordinator.nodes().get("a", {}).get("cpus_leased") == 2, "the adoption")
    assert lab.processes("worker-process") == workers
    run.expect("Following")
    os.kill(workers[0], signal.SIGKILL)
    gate.wait_for(3)
    assert workers[1] in lab.processes("worker-process")
    gate.open()
    assert sha(run.finish()) == gate.expected


def test_nothing_outlives_the_lease_of_a_coordinator_that_stays_away(lab, gate):
    coordinator = Coordinator(lab, lease="2s")
    coordinator.add_worker("a", cpus=2)
    coordinator.ask("run", "test.json", "--detach")
    gate.wait_for(2)
    coordinator.process.kill()
    wait_until(lambda: not lab.processes("-process") + lab.processes("local-node"), "their end")
    coordinator.restart()
    gate.open()
    assert sha(coordinator.await_status("test", "succeeded")) == gate.expected


@pytest.mark.parametrize("victim", ["main-process", "local-node"])
def test_a_trainer_that_is_killed_goes_on_from_its_checkpoint(lab, gate, coordinator, victim):
    coordinator.add_worker("a", cpus=2)
    run = lab.start_run(*coordinator.flags)
    gate.wait_for(2)
    wait_until(lambda: list(lab.folder.glob("head/runs/*/test@1/checkpoint")), "a checkpoint")
    os.kill(lab.processes(victim)[0], signal.SIGKILL)
    run.expect("starting another from the last checkpoint")
    gate.open()
    result = run.finish()
    assert sha(result) == gate.expected
    rows = (Path(result["train"]["parameters_file"]).parent / "metrics.csv").read_text()
    assert [row.split(",")[0] for row in rows.splitlines()[1:]] == [str(n + 1) for n in range(20)]


def test_a_job_on_a_standing_coordinators_own_machine_outlives_it(lab, coordinator):
    command = "echo start >>starts; while [ ! -e go ]; do sleep 0.01; done; echo done"
    coordinator.submit("here", command, {"pool": {"type": "processes"}})
    lab.await_lines("starts")
    coordinator.process.kill()
    lab.write("go", "")
    coordinator.restart()
    coordinator.await_status("here", "succeeded")
    assert lab.lines("starts") == ["start"]
    assert [log["text"] for log in lab.logs("here", *coordinator.flags)] == ["done\n"]


@pytest.mark.parametrize("pool", ["threads", "processes", "cluster"])
def test_drivers_and_workers_have_logs_and_surroundings(lab, coordinator, pool):
    coordinator.add_worker("a")
    lab.write("data.txt", "from-files")
    lab.with_plugin(
        {
            "actor": "surveyor",
            "pool": {"type": pool, "workers": 1},
            "env": {"FROM_ENV": "one"},
            "setup": "export FROM_SETUP=two",
            "files": ["data.txt"],
        }
    )
    flags = coordinator.flags if pool == "cluster" else []
    lab.run(*flags)
    seen = "sees one two from-files, in a copy"
    assert f"the driver {seen}" in lab.stderr
    assert f"a worker {seen}" in lab.stderr
    logs = {log["rank"]: log["text"] for log in lab.logs("test", *flags)}
    assert f"the driver {seen}" in logs[0]
    assert f"a worker {seen}" in logs[0 if pool == "threads" else 1]
    assert len(list(lab.folder.glob("**/test@1/**/made-by-*"))) == 2


def test_a_worker_is_held_to_its_memory_limit(lab):
    pool = {"workers": 1, "max_restarts": 1, "resources": {"memory": "200MiB"}}
    source = "def f(x, seed):\n    hoard = np.ones(1 << 27)\n    time.sleep(30)\n"
    lab.python(source, top={"pool": pool})
    assert "memory" in lab.run(status=1)["error"]


def test_a_trial_of_a_training_is_one_process_that_resumes(lab):
    gate = Gate(lab, {"pool": {"workers": 1}})
    settings = {"tune.space": "{seed: [7]}", "tune.metric": "reward"}
    run = lab.start_run(settings=settings)
    gate.wait_for(1)
    (trial,) = lab.processes("trial")
    assert not lab.processes("-process")
    wait_until(lambda: list(lab.folder.glob("troupe-runs/*/*/output/0/*/checkpoint")), "a save")
    run.kill()
    wait_until(lambda: trial not in lab.processes(), "the trial to end")
    gate.open()
    result = lab.run(settings=settings)
    assert calls(lab) < 20 * 16 + 100
    (made,) = Path(result["job"]["output_dir"]).glob("0/*/parameters.npy")
    assert made.read_bytes() == (lab.folder / "undisturbed/test@1/parameters.npy").read_bytes()
