"""Users' own actors and plugins, and the ways in which they fail."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, sha, wait_until

POOLS = ["threads", "processes", "cluster"]


@pytest.fixture
def script(lab):
    def write(name):
        actor = {"type": "script", "params": {"name": name, "folder": str(lab.folder)}}
        lab.with_plugin({"actor": actor, "pool": {"workers": 2}})

    return write


def flags_for(pool, coordinator):
    if pool != "cluster":
        return ["--set", f"pool.type={pool}"]
    coordinator.add_worker("a")
    coordinator.add_worker("b")
    return coordinator.flags


@pytest.mark.parametrize("pool", POOLS)
def test_requests_broadcast_and_map(lab, coordinator, script, pool):
    script("basics")
    result = lab.run(*flags_for(pool, coordinator))["actor"]["result"]
    checksum = 0
    for amount in [*range(1, 20_001), 1]:
        checksum = (checksum * 31 + amount) % 1_000_003
    assert result["numbers"] == [checksum, 1 if pool == "threads" else 2, 150_000]
    assert result["said"] == {
        "first": str(20_000 * 20_001 // 2 + 1),
        "second": "1",
        "thrown": "the actor 'counter' threw while it handled testing.Add: thrown on request",
        "huge": "2",
        "late": "the actor 'counter' did not answer within 400 ms",
        "after": "3",
        "unknown": "the actor 'countr' could not start: "
        "unknown actor 'countr'; did you mean 'counter'? "
        "The known ones are: counter, halving, surveyed, unborn",
        "params": "the actor 'counter' could not start: "
        "it takes google.protobuf.Empty as its params, not testing.Total",
        "unborn": "the actor 'unborn' could not start: no licence",
        "map": "no error",
    }


@pytest.mark.parametrize("pool", POOLS[1:])
def test_what_callers_learn_of_a_crash(lab, coordinator, script, pool):
    script("crashes")
    result = lab.run(*flags_for(pool, coordinator))["actor"]["result"]
    said, killed = result["said"], "its worker was killed by SIGSEGV (signal 11)"
    assert said["once"] == f"the actor 'counter' restarted before it answered: {killed}"
    assert (said["before"], said["repeatable"], result["numbers"]) == ("5", "5", [2])
    assert said["spent"] == said["dead"]
    assert said["dead"] == f"the actor 'counter' has failed: it has no restarts left, and {killed}"


@pytest.mark.parametrize("pool", POOLS[1:])
def test_an_item_that_kills_its_workers_fails_alone(lab, coordinator, script, pool):
    script("killer_item")
    result = lab.run(*flags_for(pool, coordinator))["actor"]["result"]
    assert result["numbers"] == [-1 if i in (123, 321) else i for i in range(500)]
    assert (
        "lost three times; the last time, the actor 'counter' has ended: "
        "its worker was killed by SIGSEGV" in result["said"]["killer"]
    )
    assert result["said"]["thrower"].endswith("testing.Peek: thrown on request")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGINT])
def test_a_driver_resumes_from_its_checkpoint(lab, script, fault):
    script("checkpoints")
    first = lab.start_run()
    wait_until((lab.folder / "holding").exists, "three checkpoints")
    first.send(fault)
    assert first.popen.wait() == (130 if fault == signal.SIGINT else -9)
    lab.write("go", "")
    second = lab.start_run()
    numbers = second.finish()["actor"]["result"]["numbers"]
    assert [pid == numbers[0] for pid in numbers] == [True] * 3 + [False] * 2
    assert "a driver may print" in second.stderr


def test_standing_nodes_load_no_plugin_and_survive_its_crash(lab, coordinator, script):
    worker = coordinator.add_worker("a", cpus=2)
    script("checkpoints")
    run = lab.start_run(*coordinator.flags)
    wait_until((lab.folder / "holding").exists, "three checkpoints")
    loaded = [
        pid for pid in lab.processes() if "plugin.so" in Path(f"/proc/{pid}/maps").read_text()
    ]
    assert loaded == sorted([run.pid, *lab.processes("-process")])
    assert worker.pid not in loaded

    (owner,) = lab.processes("main-process")
    os.kill(owner, signal.SIGKILL)
    assert "was killed by SIGKILL" in run.finish(1)["error"]
    lab.write("go", "")
    numbers = lab.run(*coordinator.flags)["actor"]["result"]["numbers"]
    assert [pid == owner for pid in numbers] == [True] * 3 + [False] * 2

    script("crash")
    assert "was killed by SIGABRT" in lab.run(*coordinator.flags, status=1)["error"]
    wait_until(lambda: not lab.processes("worker-process"), "its processes to end")


def test_a_plugin_optimizer_gives_the_same_bits_everywhere(lab, coordinator):
    # Replicas on the workers, and a checkpoint larger than any frame between machines.
    objective = {"type": "sphere", "params": {"dimension": 5_000_000}}
    train = {"objective": objective, "optimizer": "sign", "generations": 4, "population": 4}
    lab.with_plugin({"train": train, "pool": {"workers": 2}})
    coordinator.add_worker("a", cpus=2)
    hashes = {sha(lab.run(settings={"pool.type": "threads"}))}
    for pool in POOLS:
        settings = {"pool.type": pool, "name": pool}
        lab.run(*coordinator.flags, settings=settings | {"train.generations": 2})
        hashes.add(sha(lab.run(*coordinator.flags, settings=settings)))
        assert "Extending" in lab.stderr
    assert len(hashes) == 1


def test_a_crashing_objective_and_then_a_rebuilt_one(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    train = {"objective": "crasher", "generations": 2, "population": 16}
    lab.with_plugin({"seed": 7, "train": train, "pool": {"workers": 2}})
    result = lab.run(*coordinator.flags)["train"]
    assert (result["reward"], 0 < result["failed_evaluations"] < 5) == (1, True)
    assert "an evaluation was lost: its worker was killed by SIGSEGV" in lab.stderr

    library = lab.folder / "plugin.so"
    library.write_bytes(library.read_bytes().replace(b"build-mark=1", b"build-mark=2"))
    assert lab.run(*coordinator.flags)["train"]["reward"] == 2


def test_a_node_that_cannot_load_the_plugin_is_named(lab, coordinator, script):
    script("basics")
    coordinator.add_worker("odd", prefix=["env", "PLUGIN_TROUBLE=sphere"])
    error = lab.run(*coordinator.flags, status=1)["error"]
    assert "on node odd could not set up: cannot load the plugin plugin.so" in error


def test_bad_plugins_are_named_before_anything_starts(lab):
    lab.with_plugin({"actor": "scrpit"})
    library = (lab.folder / "plugin.so").read_bytes()
    (lab.folder / "old.so").write_bytes(library.replace(b"sdk-version=0", b"sdk-version=9"))
    (lab.folder / "needy.so").write_bytes(library.replace(b"libtroupe.so", b"libabsent.so"))
    shutil.copy(lab.folder / "plugin.so", lab.folder / "twin.so")
    for plugins, cause in {
        "[none.so]": "--set plugins: plugins: cannot read",
        "[test.json]": "test.json is not a Troupe plugin",
        "[old.so]": "old.so was built for version '9.",
        "[needy.so]": "cannot load the plugin needy.so: libabsent.so: cannot open",
        "[plugin.so, twin.so]": "twin.so",
        "[plugin.so]": "unknown driver 'scrpit'; did you mean 'script'? The known ones are: echo",
        "[]": "name its library under `plugins`",
    }.items():
        assert cause in lab.run(settings={"plugins": plugins}, status=2)["error"]
    lab.environment["PLUGIN_TROUBLE"] = "sphere"
    assert "the objective 'sphere' is registered twice" in lab.run(status=2)["error"]
    assert not (lab.folder / "troupe-runs").exists()


def test_params_of_every_type_go_in_and_results_come_out(lab):
    params = {
        "small": -3,
        "ratio": 0.1,
        "flag": True,
        "names": {"1": "one"},
        "scripts": [{"name": "a", "folder": ""}],
        "big": 2**64 - 1,
    }
    lab.with_plugin({"actor": {"type": "echo_params", "params": params}, "pool": "threads"})
    assert lab.run()["actor"]["result"] == params
    error = lab.run(settings={"actor.params.flag": "maybe"}, status=2)["error"]
    assert "actor.params.flag: expected true or false" in error


def test_list_shows_parts_with_their_defaults(lab):
    listed = lab.start("list", BUILD / "tests/libtest_plugin.so").finish()["parts"]
    parts = {(part["kind"], part["name"]): part["params"] for part in listed}
    assert {kind for kind, _ in parts} == {
        "actor",
        "driver",
        "early_stop",
        "framework",
        "lr_schedule",
        "objective",
        "optimizer",
        "pool",
        "scheduler",
        "searcher",
        "strategy",
    }
    assert parts["optimizer", "sgd"][0] == {
        "name": "lr",
        "type": "number",
        "required": False,
        "default": 0.01,
    }
    assert parts["objective", "sphere"][0]["required"]
    assert parts["driver", "echo_params"][2]["type"] == "true|false"


def test_a_schedule_that_lacks_a_member_does_not_compile_and_says_why(lab):
    lab.write(
        "bad.cpp",
        """#include <troupe/troupe.hpp>
        struct Idle { double get_lr(); };
        TROUPE_PLUGIN(registry) { troupe::use_schedule(registry, Idle()); }""",
    )
    include = [f"-I{ROOT}/actors/sdk", f"-I{BUILD}/generated"]
    command = ["g++", "-std=c++20", "-fsyntax-only", *include, lab.folder / "bad.cpp"]
    output = subprocess.run(command, check=False, capture_output=True, text=True).stderr
    errors = [line for line in output.splitlines() if "error" in line]
    assert len(errors) == 1
    assert "a schedule needs a member step()" in errors[0]
