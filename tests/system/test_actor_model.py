"""Actors that send, spawn, supervise and share objects. plugins/puppet_plays.cpp has the plays."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, SANITIZED, Coordinator, wait_until
from test_actors import POOLS, flags_for

CRASH = "its worker was killed by SIGSEGV (signal 11)"


@pytest.fixture
def start(lab):
    def start_play(name, *flags, **pool):
        shutil.copy(BUILD / "tests/libpuppet_plugin.so", lab.folder / "puppets.so")
        lab.write("test.json", '{"plugins": ["puppets.so"], "actor": "play"}')
        settings = {f"pool.{key}": value for key, value in ({"workers": 2} | pool).items()}
        actor = f"{{type: play, params: {{name: {name}}}}}"
        return lab.start_run(*flags, settings=settings | {"actor": actor})

    return start_play


def lines_of(run):
    return run.finish()["actor"]["result"]["said"]


@pytest.mark.parametrize("pool", POOLS)
def test_actors_call_each_other_reply_later_and_set_timers(lab, coordinator, start, pool):
    run = start("messages", *flags_for(pool, coordinator))
    said = lines_of(run)
    circle = "actors wait for each other's replies in a circle: "
    assert said.pop("circle") in (circle + "'a' -> 'b' -> 'a'", circle + "'b' -> 'a' -> 'b'")
    assert said == {
        "relayed": "hello",
        "self": circle + "'a' -> 'a'",
        "taken": "the actor 'a' could not start: its name is taken",
        "nameless": "no actor has the name 'c'",
        "no address": "'a' is not the address of an actor",
        "misfit": "the actor 'a' does not answer puppet.Order with puppet.Lines",
        "misfit spawn": "the actor 'puppet' could not start: "
        "it does not answer puppet.Order with puppet.Lines",
        "timers": "12",
        "dropped": "the actor 'b' has dropped the request unanswered",
        "report": "",
    }
    assert "score" in next(lab.folder.rglob("metrics.csv")).read_text()


def test_a_run_with_very_many_actors_ends(coordinator, start):
    assert lines_of(start("crowd", *flags_for("processes", coordinator))) == {"answered": "100000"}


@pytest.mark.parametrize("pool", POOLS)
def test_futures_and_mailboxes(coordinator, start, pool):
    assert lines_of(start("futures", *flags_for(pool, coordinator))) == {
        "instant": "instant",
        "cancelled": "it was cancelled",
        "first ready": "1",
        "chained": "one two",
        "held": "not ready",
        "full": "the mailbox of the actor 'a' has stayed full",
        "sent": "4000",
        "never ran": "",
        "streamed": "no error",
    }


@pytest.mark.parametrize("pool", POOLS)
def test_failures_climb_and_children_end_with_their_parent(lab, coordinator, start, pool):
    flags = flags_for(pool, coordinator)
    said = lines_of(start("supervision", *flags))
    cause = (
        "the actor 'child' has failed: the actor 'grandchild' has failed: "
        "the actor 'grandchild' threw while it handled puppet.Order: root cause"
    )
    assert said == {
        "family": "",
        "monitor": cause,
        "guardian": cause,
        "again": "",
        "killed": "the actor 'guardian' has ended: it was killed",
        "child's end": "no error",
        "dead child": "the actor 'child' has ended: "
        "the actor 'guardian', from which it descends, has ended",
        "stop": "stopping",
        "stopped": "the actor 'quitter' has ended: it has stopped itself",
    }
    logs = lab.logs("test", *flags * (pool == "cluster"))
    assert "[child] the child says goodbye" in "".join(log["text"] for log in logs)


def test_a_failure_that_nobody_hears_of_fails_the_run(start):
    assert "puppet.Order: nobody listens" in start("unheard").finish(1)["error"]


@pytest.mark.parametrize("pool", POOLS[1:])
def test_a_crash_is_charged_to_the_guilty_alone(coordinator, start, pool):
    said = lines_of(start("crashes", *flags_for(pool, coordinator)))
    assert "step_on_a_rake" in said.pop("backtrace")
    assert said == {
        "second crash": f"the actor 'guilty' restarted before it answered: {CRASH}",
        "third crash": f"the actor 'guilty' restarted before it answered: {CRASH}",
        "guilty": "",
        "innocent": f"{6 << 20} of m",
        "unsaved": "the actor 'unsaved' has failed: "
        f"it has no save hook to keep its state, and {CRASH} in the actor 'guilty'",
        "fresh": "",
        "rare": "",
        "spread": "yes",
        "apart": "0",
    }


def test_exit_in_an_actor_on_threads_fails_the_run(start):
    assert "exit" in start("exits", type="threads").finish(1)["error"]


@pytest.mark.parametrize("pool", POOLS[:2])
def test_a_background_process_ends_with_the_run(lab, start, pool):
    assert lines_of(start("shell", type=pool)) == {"status": "0"}
    wait_until(lambda: not lab.processes("sleep"), "the background process to end")
    assert any("from the shell" in log["text"] for log in lab.logs("test"))


def test_actors_are_listed_and_a_debugger_may_hold_one(lab, start):
    run = start("holds")
    (pid,) = lab.await_lines("go.awaited")

    def listed():
        actors = lab.start("actors").finish()["actors"]
        return actors if actors[0]["queued"] else None

    (actor,) = wait_until(listed, "its mailbox to show")
    assert (actor["name"], actor["type"], actor["state"]) == ("a", "saving", "running")
    assert (actor["pid"], actor["restarts"], actor["queued"]) == (int(pid), 0, 1)
    # It is held for longer than a silent link is given.
    commands = ["-ex", "thread apply all bt", "-ex", "shell sleep 4"]
    stack = subprocess.check_output(
        ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", "-p", pid, *commands],
        text=True,
        timeout=120,
    )
    assert "Puppet::await" in stack or "Puppet::perform" in stack
    lab.write("go", "")
    assert lines_of(run) == {"recalled": "kept", "restarts": "0"}


@pytest.mark.parametrize("fault", [signal.SIGTERM, signal.SIGKILL])
def test_an_actor_moves_once_when_its_node_goes(lab, coordinator, start, fault):
    first = coordinator.add_worker("first", cpus=6)
    run = start("holds", *coordinator.flags, workers=6)
    lab.await_lines("go.awaited")
    coordinator.add_worker("spare", cpus=6)
    (lab.folder / "go.awaited").unlink()
    first.send(fault)
    lab.await_lines("go.awaited")
    lab.write("go", "")
    assert lines_of(run) == {"recalled": "kept", "restarts": "1"}


def test_a_cancelled_driver_has_ended(lab, coordinator, start):
    flags = flags_for("cluster", coordinator)
    start("holds", "--detach", *flags).finish()
    lab.await_lines("go.awaited")
    coordinator.ask("cancel", "test")
    assert not lab.processes("main-process")


@pytest.mark.parametrize("pool", POOLS)
def test_objects_and_large_messages(coordinator, start, pool):
    assert lines_of(start("objects", *flags_for(pool, coordinator))) == {
        "shared": f"{40 << 20} of o",
        "nested": f"{40 << 20} of o",
        "large request": f"{30 << 20} of r",
        "large reply": f"{30 << 20} of f",
        "no id": "'o' is not the id of an object",
        "empty": "0",
    }


def test_objects_are_freed_and_spilled_and_a_full_store_says_so(lab, start):
    lab.environment |= {"TROUPE_OBJECT_MEMORY": "32MiB", "TROUPE_OBJECT_DISK": "32MiB"}
    said = lines_of(start("churns"))
    assert "the driver cannot store an object: the node's object store has no room" in said.pop(
        "full"
    )
    assert said == {
        "last": f"{2 << 20} of c",
        "spilled": f"{4 << 20} of k",
        "kept": "more than fit in memory",
    }


def test_an_object_whose_node_has_died_is_reported_as_lost(lab, coordinator, start):
    coordinator.add_worker("a", cpus=2)
    second = coordinator.add_worker("b", cpus=2)
    run = start("loses_an_object", *coordinator.flags)
    lab.await_lines("made")
    files = [os.readlink(fd) for fd in Path(f"/proc/{second.pid}/fd").iterdir()]
    assert "/memfd:troupe-object (deleted)" in files
    second.kill()
    said = lines_of(run)
    assert "no node has the labels node=b" in said["maker"]
    assert "every node that had it has been lost" in said["lost"]


def test_an_object_in_a_saved_state_survives_its_node(lab, coordinator, start):
    nodes = {name: coordinator.add_worker(name, cpus=3) for name in "ab"}
    run = start("saves_an_object", *coordinator.flags)
    nodes[lab.await_lines("made")[0]].kill()
    lab.write("go", "")
    assert lines_of(run) == {"kept": f"{1 << 20} of s"}


def test_a_large_saved_state_is_an_object_that_survives_its_node(lab, coordinator, start):
    nodes = {name: coordinator.add_worker(name, cpus=3) for name in "ab"}
    run = start("saves_much", *coordinator.flags)
    (node,) = lab.await_lines("made")

    def stored():
        return coordinator.ask("status", "test")["actor"]["object_bytes"]

    # Only the latest of its three states is left.
    wait_until(lambda: 6 << 20 < stored() < 7 << 20, stored)
    nodes[node].kill()
    lab.write("go", "")
    assert lines_of(run) == {"kept": f"{6 << 20} of c"}


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer turns core files off")
def test_a_core_file_leads_a_debugger_to_the_plugin(lab, start):
    if not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        pytest.skip("this machine keeps no core files beside its programs")
    lab.prefix = ["prlimit", "--core=unlimited"]
    start("crashes_once").finish()
    (core,) = lab.folder.glob("core*")
    command = ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", "-ex", "bt"]
    stack = subprocess.check_output([*command, lab.binary, core], text=True, timeout=120)
    core.unlink()
    assert "step_on_a_rake" in stack


def test_an_actor_with_a_process_of_its_own(start):
    said = lines_of(start("own_processes"))
    assert said["own"] == "yes"
    assert "memory" in said["greedy"]
    assert said["killed"] == "the actor 'stuck' has ended: it was killed"
    assert "the actor 'puppet' could not start" in said["too much"]
    assert "5000 CPUs" in said["too much"]
    assert "resources.gpus must be a whole number, or from 0.001 to 1, not 1.5" in said["odd"]


def test_placement_by_label_group_and_gpu(coordinator, start):
    coordinator.add_worker("a", cpus=3, flags=["--gpus", "2"])
    coordinator.add_worker("b", cpus=3, flags=["--label", "disk=ssd"])
    said = lines_of(start("placement", *coordinator.flags))
    assert "disk=tape" in said.pop("no such node")
    assert said == {"apart": "yes", "together": "yes", "labelled": "b", "devices": "[0][1][1][]"}


def run_program(lab, *arguments, prefix=()):
    command = [*prefix, BUILD / "tests/local_session", *arguments]
    return subprocess.run(
        command,
        env=lab.environment,
        cwd=lab.folder,
        check=False,
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_a_program_of_its_own_embeds_actors(lab):
    assert run_program(lab).stdout == "3 of x\n3000000 of x\n"


def test_a_program_of_its_own_uses_a_cluster_from_another_machine(lab, network):
    near, far, _ = network
    coordinator = Coordinator(lab, "192.0.2.1:0", prefix=near)
    coordinator.add_worker("a", cpus=2, prefix=near)
    plugin = BUILD / "tests/libpuppet_plugin.so"
    # In a repository, a submission would run git under a copy of the program.
    (lab.folder / ".git").mkdir()
    lab.write("wrong.key", "0" * 64)
    (lab.folder / "wrong.key").chmod(0o600)
    lab.environment["TROUPE_COORDINATOR"] = coordinator.address
    lab.environment["TROUPE_KEY_FILE"] = str(lab.folder / "wrong.key")
    assert "key" in run_program(lab, plugin, prefix=far).stderr
    lab.environment["TROUPE_KEY_FILE"] = str(coordinator.key_file)
    done = run_program(lab, plugin, prefix=far)
    assert done.stdout == "3 of x\n3000000 of x\n", done.stderr
    wait_until(
        lambda: [run["status"] for run in coordinator.ask("status")["runs"]] == ["succeeded"] * 2,
        "its runs to end with it",
    )


def test_another_account_reaches_no_socket_of_a_run(namespaces, lab, start):
    run = start("holds")
    lab.await_lines("go.awaited")
    files = {os.readlink(fd) for pid in lab.processes() for fd in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()[1:]]
    names = {row[-1][1:] for row in rows if f"socket:[{row[6]}]" in files and row[-1][0] == "@"}
    assert len(names) >= 2
    knock = """if True:
        import socket, sys
        with socket.socket(socket.AF_UNIX) as door:
            door.settimeout(2)
            door.connect("\\0" + sys.argv[1])
            sys.exit(len(door.recv(1)))"""
    for name in names:
        subprocess.run(["/usr/bin/python3", "-c", knock, name], user="nobody", cwd="/", check=True)
    lab.write("go", "")
    run.finish()
