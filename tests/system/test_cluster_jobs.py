"""Jobs on a standing cluster, whose coordinator and workers come and go."""

import os
import signal

import pytest
from harness import Coordinator, sha, until, wait_until


def sweep(count):
    return {"tune": {"space": {"i": {"low": 1, "high": count, "type": "int"}}}}


def test_a_run_that_waits_says_why(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    lab.job(["true"], resources={"gpus": "a100:1"})
    assert (
        "1 GPU of the kind a100 on one node, and the largest offer is 0"
        in lab.run(*coordinator.flags, status=2)["error"]
    )
    coordinator.submit("gpu", ["true"], flags=["--wait-for-nodes"], resources={"gpus": "a100:1"})
    coordinator.submit("first", until("go"), resources={"cpus": 2})
    coordinator.submit("second", ["true"])
    coordinator.submit("third", ["true"], {"after": ["first"]})
    assert "a100" in coordinator.await_status("gpu", "queued")["waiting"]
    assert (
        "1 CPU, which others are using" in coordinator.await_status("second", "queued")["waiting"]
    )
    assert "runs after" in coordinator.await_status("third", "queued")["waiting"]
    coordinator.add_worker("b", flags=["--gpus", "a100:1"])
    lab.write("go", "")
    for name in ("gpu", "first", "second", "third"):
        coordinator.ask("wait", name)
    assert [run["name"] for run in coordinator.ask("status")["runs"]] == [
        "third",
        "second",
        "first",
        "gpu",
    ]


def test_a_run_fails_with_the_one_that_it_comes_after(lab, coordinator):
    coordinator.add_worker("a")
    coordinator.submit("first", "sleep 600")
    coordinator.submit("second", "touch ran", after="first")
    coordinator.process.kill()
    coordinator.restart()
    assert "has not ended" in coordinator.ask("rm", "first", status=2)["error"]
    assert coordinator.ask("cancel", "first")["status"] == "cancelled"
    assert "which did not succeed" in coordinator.ask("wait", "second", status=1)["error"]
    assert not (lab.folder / "ran").exists()


def test_preemption_gives_a_grace_period_and_spends_no_restart(lab, coordinator):
    coordinator.add_worker("a")
    patient = """
        trap 'sleep 0.2; echo saved >> order; exit' TERM
        echo low >> order
        [ $TROUPE_ATTEMPT = 2 ] || while :; do sleep 0.01; done"""
    coordinator.submit("low", patient, {"preemptible": True})
    lab.await_lines("order")
    coordinator.submit("high", "echo high >> order", {"priority": 1})
    assert coordinator.ask("wait", "low")["job"]["restarts"] == 0
    assert lab.lines("order") == ["low", "saved", "high", "low"]


def test_a_job_gets_room_from_a_pool_that_took_all(lab, gate, coordinator):
    coordinator.add_worker("a", cpus=2)
    run = lab.start_run(*coordinator.flags, settings={"pool": "{}"})
    gate.wait_for(2)
    coordinator.submit("job", ["true"])
    coordinator.ask("wait", "job")
    gate.open()
    assert sha(run.finish()) == gate.expected


def test_a_drained_node_finishes_its_jobs_and_stays_drained(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    coordinator.submit("first", f"echo >> started; {until('go')}")
    lab.await_lines("started")
    assert "did you mean" in coordinator.ask("drain", "aa", status=2)["error"]
    coordinator.ask("drain", "a")
    coordinator.process.kill()
    coordinator.restart()
    coordinator.submit("second", ["true"])
    lab.write("go", "")
    coordinator.ask("wait", "first")
    assert "drained" in coordinator.await_status("second", "queued")["waiting"]
    coordinator.ask("drain", "a", "--undo")
    coordinator.ask("wait", "second")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM])
def test_jobs_carry_on_without_their_coordinator_and_are_adopted(lab, coordinator, fault):
    for name in "ab":
        coordinator.add_worker(name, cpus=2, flags=["--gpus", 1])
    command = "echo before; echo $TROUPE_RUN >> started; {}; echo after; echo >> ended"
    coordinator.submit("gang", command.format(until("late")), nodes=2, resources={"gpus": 1})
    coordinator.submit("short", command.format(until("early")) + "; exit 4")
    lab.await_lines("started", 3)
    coordinator.process.send(fault)
    coordinator.process.popen.wait()
    lab.write("early", "")
    lab.await_lines("ended")
    coordinator.restart()
    assert coordinator.ask("wait", "short", status=1)["job"]["exit_code"] == 4
    wait_until(lambda: len(coordinator.nodes()) == 2, "the nodes")
    coordinator.submit("next", ["true"], resources={"gpus": 1})
    assert "which others are using" in coordinator.await_status("next", "queued")["waiting"]
    lab.write("late", "")
    coordinator.ask("wait", "next")
    logs = [
        log["text"] for name in ("gang", "short") for log in coordinator.ask("logs", name)["logs"]
    ]
    assert logs == ["before\nafter\n"] * 3
    assert len(lab.lines("started")) == 3


def test_200_jobs_run_exactly_once_though_the_coordinator_is_killed_five_times(lab, coordinator):
    for name in "abc":
        coordinator.add_worker(name, cpus=2)
    command = "echo {0} >> ran; seq 2000; sleep 0.1; echo end {0}"
    coordinator.submit("sweep", command.format("{i}"), sweep(160))
    for batch in range(5):
        for number in range(161 + 8 * batch, 169 + 8 * batch):
            coordinator.submit(f"job{number}", command.format(number))
        lab.await_lines("ran", 25 * (batch + 1))
        coordinator.process.kill()
        coordinator.restart()
    logs = []
    for name in ["sweep", *(f"job{number}" for number in range(161, 201))]:
        coordinator.ask("wait", name)
        logs += [log["text"] for log in coordinator.ask("logs", name)["logs"]]
    assert sorted(map(int, lab.lines("ran"))) == list(range(1, 201))
    counted = "".join(f"{n}\n" for n in range(1, 2001))
    assert logs == [f"{counted}end {number}\n" for number in range(1, 201)]


# Each copy holds a lock for as long as any of its processes lives.
LONER = "exec 9> lock; flock -n 9 || touch twice; echo $TROUPE_NODE >> nodes; " + until("go")


def test_a_partition_never_leaves_two_copies_running(lab, network):
    here, there, set_wire = network
    coordinator = Coordinator(lab, "192.0.2.1:7470", prefix=here, lease="5s")
    coordinator.add_worker("far", prefix=there)
    coordinator.submit("job", LONER)
    lab.await_lines("nodes")
    coordinator.add_worker("near", prefix=here)
    set_wire("down")
    assert lab.await_lines("nodes", 2) == ["far", "near"]
    set_wire("up")
    wait_until(lambda: "far" in coordinator.nodes(), "the far node to return")
    lab.write("go", "")
    assert coordinator.ask("wait", "job")["job"]["restarts"] == 0
    assert (lab.lines("nodes"), (lab.folder / "twice").exists()) == (["far", "near"], False)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_job_moves_when_its_worker_dies_freezes_or_leaves(lab, fault):
    coordinator = Coordinator(lab, lease="60s" if fault == signal.SIGTERM else "2s")
    first = coordinator.add_worker("first")
    coordinator.submit(
        "job", f"(setsid sh -c 'exec 9> daemon; flock -n 9 || touch twice; sleep 600' &); {LONER}"
    )
    lab.await_lines("nodes")
    coordinator.add_worker("second")
    first.send(fault)
    assert lab.await_lines("nodes", 2) == ["first", "second"]
    lab.write("go", "")
    assert coordinator.ask("wait", "job")["job"]["restarts"] == 0
    assert not (lab.folder / "twice").exists()


def test_a_rank_that_fails_because_its_peers_node_leaves_spends_no_restart(lab, coordinator):
    workers = {name: coordinator.add_worker(name) for name in "ab"}
    script = f"""
        [ $TROUPE_ATTEMPT = 2 ] && exit
        echo >> started
        [ $TROUPE_NODE = b ] && {{ {until("leaving")}; touch failed; exit 1; }}
        trap 'touch leaving; {until("failed")}; sleep 0.3; exit' TERM
        echo >> started; {until("never")}"""
    coordinator.submit("job", script, nodes=2)
    lab.await_lines("started", 3)
    workers["a"].send(signal.SIGTERM)
    coordinator.add_worker("c")
    assert coordinator.ask("wait", "job")["job"]["restarts"] == 0


def test_a_worker_leaves_a_folder_of_other_files_alone(lab, coordinator):
    (lab.folder / "mine/work").mkdir(parents=True)
    assert "a folder of its own" in coordinator.ask("worker", "--dir", "mine", status=2)["error"]
    assert (lab.folder / "mine/work").exists()


def test_all_runs_finish_after_every_process_is_killed_at_once(lab, gate, coordinator):
    for name in "ab":
        coordinator.add_worker(name, cpus=3)
    coordinator.ask("run", "test.json", "--detach")
    gate.wait_for(2)
    coordinator.submit("local", f"echo >> started; {until('go')}", {"pool": "processes"})
    coordinator.submit("sweep", f"echo {{i}} >> started; {until('go')}", sweep(10))
    lab.await_lines("started", 5)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in lab.processes():
            if os.path.exists(f"/proc/{pid}"):
                os.kill(pid, number)
    wait_until(lambda: not lab.processes(), "them to die")
    gate.open()
    lab.write("go", "")
    coordinator.lease = "1h"
    coordinator.restart()
    for name in "ab":
        coordinator.add_worker(name, cpus=3)
    assert sha(coordinator.ask("wait", "test")) == gate.expected
    for name in ("local", "sweep"):
        coordinator.ask("wait", name)
    for leftover in (lab.folder / "tmp").glob("troupe*"):
        leftover.rmdir()


def test_the_key_stays_out_of_jobs_and_logs(lab, coordinator):
    coordinator.add_worker("a")
    coordinator.submit(
        "spy", "env; ls -l /proc/self/fd/; cat /proc/$PPID/cmdline /proc/$PPID/environ"
    )
    coordinator.ask("wait", "spy")
    seen = coordinator.ask("logs", "spy")["logs"][0]["text"]
    assert "TROUPE_RUN=" in seen
    assert "socket:" not in seen
    key = coordinator.key_file.read_text().strip()
    assert all(key not in text for text in [seen, *(process.stderr for process in lab.started)])
