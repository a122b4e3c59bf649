"""The pool does not change the answer, whatever dies."""

import os
import signal
import subprocess

import numpy as np
import pytest
from harness import Coordinator, Gate, sha, wait_until


@pytest.mark.parametrize(
    ("objective", "params"),
    [
        ("cartpole", {"hidden": [8]}),
        ("rastrigin", {"dimension": 1000}),
        ("rosenbrock", {"dimension": 300_000}),
    ],
)
def test_every_pool_and_worker_count(lab, coordinator, objective, params):
    lab.experiment(objective, params, generations=60, population=30)
    coordinator.add_worker("a", cpus=3)
    coordinator.add_worker("b", cpus=2)
    hashes = {
        sha(lab.run(*flags, settings={"pool.type": pool, "pool.workers": workers}))
        for pool, flags in [("threads", []), ("processes", []), ("cluster", coordinator.flags)]
        for workers in (1, 2, 5)
    }
    assert len(hashes) == 1
    assert not lab.processes("worker-process")
    assert sha(lab.run(settings={"seed": 8})) not in hashes


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_process_that_dies_or_freezes(lab, gate, fault, workers):
    run = lab.start_run(settings={"pool.workers": workers})
    gate.wait_for(workers)
    os.kill(lab.processes("worker-process")[0], fault)
    gate.open()
    assert sha(run.finish()) == gate.expected
    if workers == 1:
        assert ("SIGKILL" if fault == signal.SIGKILL else "stopped answering") in run.stderr


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_an_interpreter_that_dies_or_freezes(lab, gate, fault):
    run = lab.start_run(settings={"pool.type": "threads"})
    os.kill(gate.wait_for(2)[0], fault)
    gate.open()
    assert sha(run.finish()) == gate.expected
    assert not lab.processes()


def test_a_killed_run_resumes_on_another_pool(lab, gate):
    run = lab.start_run()
    gate.wait_for(2)
    wait_until((lab.folder / "troupe-runs/test/test@1/checkpoint").exists, "a checkpoint")
    run.kill()
    wait_until(lambda: not lab.processes(), "its workers to end")
    gate.open()
    result = lab.run(settings={"pool.type": "threads", "pool.workers": 3})
    assert "Resuming test@1 from generation" in lab.stderr
    assert sha(result) == gate.expected
    assert result["train"]["evaluations"] == 20 * 16


def test_a_model_that_travels_as_an_object_reaches_a_late_joiner_and_a_resumed_run(
    lab, coordinator
):
    gate = Gate(lab, dimension=200_000, optimizer="adam")
    early = coordinator.add_worker("early")
    run = lab.start_run(*coordinator.flags)
    gate.wait_for(1)
    coordinator.add_worker("late")
    gate.wait_for(2)
    early.kill()
    wait_until(lambda: list(lab.folder.glob("head/runs/*/test@1/checkpoint")), "a checkpoint")
    os.kill(lab.processes("main-process")[0], signal.SIGKILL)
    gate.open()
    assert sha(run.finish()) == gate.expected


def test_a_run_that_is_killed_again_and_again(lab):
    lab.experiment("rastrigin", {"dimension": 20_000}, generations=6000, population=16)
    expected = sha(lab.run("--dir", "undisturbed", settings={"pool.type": "threads"}))
    # At start-up, on opening the store, and around the first checkpoint.
    for moment in ("", "Starting|Resuming", "generation \\d+/", "generation \\d+/"):
        run = lab.start_run()
        run.expect(moment)
        run.kill()
    assert sha(lab.run()) == expected


def test_a_paused_run_blames_no_worker(lab, gate):
    run = lab.start_run()
    gate.wait_for(2)
    run.send(signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired):
        run.popen.wait(5)
    run.send(signal.SIGCONT)
    gate.open()
    assert sha(run.finish()) == gate.expected
    assert "starting another" not in run.stderr


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_nodes_join_and_leave(lab, gate, fault):
    coordinator = Coordinator(lab, lease="4s")
    run = lab.start_run(*coordinator.flags, settings={"pool.workers": 1})
    run.expect("waiting for workers")
    first = coordinator.add_worker("first")
    gate.wait_for(1)
    first.send(fault)
    run.expect("node first (left|was lost)")
    coordinator.add_worker("second")
    gate.wait_for(2)
    gate.open()
    assert sha(run.finish()) == gate.expected
    if fault == signal.SIGSTOP:
        first.send(signal.SIGCONT)
        wait_until(lambda: "first" in coordinator.nodes(), "the frozen node to rejoin")
    wait_until(lambda: not lab.processes("worker-process"), "the workers to end")
    assert coordinator.nodes()["second"]["cpus_leased"] == 0


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM])
def test_a_coordinator_that_restarts(lab, gate, coordinator, fault):
    coordinator.add_worker("a", cpus=2)
    run = lab.start_run(*coordinator.flags)
    gate.wait_for(2)
    coordinator.process.send(fault)
    run.expect("lost the coordinator")
    coordinator.process.popen.wait()
    coordinator.restart()
    gate.open()
    result = run.finish()
    assert sha(result) == gate.expected
    assert result["id"].endswith("/test@1")


def test_across_network_namespaces_and_a_partition(lab, gate, network):
    here, there, set_wire = network
    coordinator = Coordinator(lab, "192.0.2.1:7470", prefix=here)
    # Each is process 1 of its own namespace, so CAF alone would take them for one node.
    for name in ("a", "b"):
        coordinator.add_worker(
            name, prefix=[*there, "unshare", "--pid", "--kill-child", "--mount-proc"]
        )
    assert [node["pid"] for node in coordinator.nodes().values()] == [1, 1]
    run = lab.start_run(*coordinator.flags, prefix=here)
    gate.wait_for(1)
    set_wire("down")
    run.expect("waiting for workers: no node")
    wait_until(lambda: not lab.processes("worker-process"), "the cut-off workers to end")
    set_wire("up")
    gate.open()
    assert sha(run.finish()) == gate.expected


def test_large_parameters_travel_to_and_from_a_coordinator_whose_folder_is_hidden(namespaces, lab):
    (lab.folder / "head").mkdir()
    np.save(lab.folder / "start.npy", np.random.default_rng(0).normal(size=(1000, 5000)))
    lab.experiment(
        "sphere", {"dimension": 5_000_000}, generations=3, population=4, initial="start.npy"
    )
    coordinator = Coordinator(lab)
    coordinator.add_worker("a")
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none head/runs && exec "$@"', "-"]
    (lab.folder / "head/runs").mkdir()
    remote = lab.run(*coordinator.flags, prefix=hide)
    local = lab.run(settings={"pool.type": "threads"})
    assert sha(remote) == sha(local)
    assert "/fetched/" in remote["train"]["parameters_file"]
    assert np.array_equal(*(np.load(r["train"]["parameters_file"]) for r in (remote, local)))
