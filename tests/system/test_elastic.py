"""What the job manager makes of failures, and of nodes that come and go."""

import json
import os
import signal

import pytest
from harness import until, wait_until

NOTE = 'echo "$TROUPE_ATTEMPT $RANK $WORLD_SIZE $TROUPE_NODE $$" >> worlds; '


def outcomes(run):
    return [(attempt["reason"], attempt["action"]) for attempt in run["job"]["attempts"]]


def names(attempt):
    return [node["name"] for node in attempt["nodes"]]


@pytest.mark.parametrize(
    ("line", "reason", "restarts"),
    [
        ("exit 1", "fatal", 2),
        ("kill -ABRT $$", "fatal", 2),
        ("kill -TERM $$", "killed", 2),
        ("exit 137", "killed", 2),
        ("exit 247", "memory", 0),
        ("exit 201", "hardware", 2),
        ("echo uncorrectable ECC error >&2; exit 1", "hardware", 2),
        ("echo bad cable >&2; exit 1", "hardware", 2),
        ("exit 3", "other", 2),
    ],
)
def test_exits_are_classified(lab, line, reason, restarts):
    command = f"ulimit -c 0; [ $RANK = 0 ] && exec sleep 100; {line}"
    lab.job(command, procs_per_node=2, max_restarts=2, node_errors="bad cable")
    run = lab.run(status=1)
    assert outcomes(run) == [(reason, "restart_ranks")] * restarts + [(reason, "abort")]
    assert run["job"]["attempts"][-1]["rank"] == 1
    assert run["job"] == lab.start("status", "test").finish()["job"]


def test_the_rank_that_raised_first_is_named_although_it_exits_last(lab):
    lab.write(
        "fail.py",
        """
import atexit, os, pathlib, time
if os.environ["RANK"] == "1":
    atexit.register(time.sleep, 100)
    atexit.register(pathlib.Path("raised").touch)
    raise KeyError("the root cause")
while not os.path.exists("raised"):
    time.sleep(0.01)
raise RuntimeError("Connection reset by peer")
""",
    )
    lab.job(["python3", "fail.py"], procs_per_node=2)
    error = lab.run(status=1)["error"]
    assert error.startswith("rank 1 on node")
    assert 'fail.py", line 6' in error
    assert error.endswith("KeyError: 'the root cause'")


@pytest.mark.parametrize("sign", ["print(step)", "troupe.report(step)"])
def test_a_hang_is_dumped_and_restarted_but_slow_progress_is_not(lab, sign):
    lab.write(
        "hang.py",
        f"""
import os, time, troupe
def stuck():
    time.sleep(100)
for step in range(20):
    {sign}
    time.sleep(0.1)
    if step == 2 and os.environ["TROUPE_ATTEMPT"] == "1":
        stuck()
""",
    )
    lab.job(["python3", "hang.py"], max_restarts=1, hang_timeout=1)
    run = lab.run()
    assert outcomes(run) == [("hung", "restart_ranks"), ("succeeded", None)]
    assert 'hang.py", line 4 in stuck' in run["job"]["attempts"][0]["message"]
    assert "line 4 in stuck" in lab.logs("test", "--attempt", "1")[0]["text"]
    assert run["job"]["attempts"][0]["seconds_lost"] > (1 if "report" in sign else 0)


def test_goodput_leaves_out_the_steps_that_were_made_twice(lab):
    lab.write(
        "steps.py",
        """
import os, sys, time, troupe
for step in range(1, 21):
    time.sleep(0.05)
    troupe.report(step, loss=1 / step)
    print(time.time(), step)
    if step == 10 and os.environ["TROUPE_ATTEMPT"] == "1":
        sys.exit(1)
""",
    )
    lab.job(["python3", "steps.py"], max_restarts=1)
    job = lab.run()["job"]
    first, second = (
        [float(line.split()[0]) for line in log["text"].splitlines()] for log in lab.logs("test")
    )
    lost = second[9] - first[9]
    assert job["attempts"][0]["seconds_lost"] == pytest.approx(lost, abs=0.1)
    assert job["goodput"] == pytest.approx(1 - lost / (second[-1] - first[0]), abs=0.08)
    assert (job["step"], job["metrics"]) == (20, {"loss": 0.05})
    assert "starts on 1 node, from zero" in lab.started[0].stderr


def test_a_job_grows_and_shrinks_by_its_unit(lab, coordinator):
    workers = [coordinator.add_worker(name) for name in "abc"]
    nodes = {"min": 1, "max": 5}
    coordinator.submit("test", NOTE + until("end"), nodes=nodes, node_unit=2, last_call=0)
    lab.await_lines("worlds", 2)
    workers.append(coordinator.add_worker("d"))
    lab.await_lines("worlds", 6)
    workers[3].kill()
    lab.await_lines("worlds", 8)
    lab.write("end", "")
    job = coordinator.ask("wait", "test")["job"]
    first, grown, shrunk = map(names, job["attempts"])
    assert (len(first), grown[:2], sorted(grown), len(shrunk)) == (2, first, list("abcd"), 2)
    assert job["restarts"] == 0


def test_a_restart_keeps_its_place_ahead_of_the_queue(lab, coordinator):
    coordinator.add_worker("a")
    line = f"echo first >> order; {until('go')}; [ $TROUPE_ATTEMPT = 3 ]"
    coordinator.submit("first", line, max_restarts=2)
    lab.await_lines("order")
    coordinator.submit("second", "echo second >> order")
    lab.write("go", "")
    coordinator.ask("wait", "second")
    assert lab.lines("order") == ["first"] * 3 + ["second"]


def test_a_restart_of_the_coordinator_interrupts_nothing_and_forgets_nothing(lab, coordinator):
    for name in "ab":
        coordinator.add_worker(name)
    coordinator.submit("test", NOTE + until("end"), nodes={"min": 1, "max": 3}, max_restarts=1)
    os.kill(int(lab.await_lines("worlds", 2)[0].split()[-1]), signal.SIGKILL)
    lab.await_lines("worlds", 4)
    for number in (signal.SIGKILL, signal.SIGTERM):
        coordinator.process.send(number)
        coordinator.process.popen.wait()
        coordinator.restart()
        wait_until(lambda: len(coordinator.nodes()) == 2, "the nodes to come back")
    lab.write("end", "")
    run = coordinator.ask("wait", "test")
    assert outcomes(run) == [("killed", "restart_ranks"), ("succeeded", None)]
    assert (len(lab.lines("worlds")), run["job"]["restarts"]) == (4, 1)


@pytest.mark.parametrize(("status", "failures"), [(1, 3), (202, 1)])
def test_a_node_that_keeps_failing_is_replaced(lab, coordinator, status, failures):
    for name in "ab":
        coordinator.add_worker(name)
    line = f"echo >> started; {until('go')}; [ $TROUPE_NODE != b ] || exit {status}"
    coordinator.submit("test", line, nodes=2, max_restarts=5)
    lab.await_lines("started", 2)
    coordinator.add_worker("c")
    lab.write("go", "")
    job = coordinator.ask("wait", "test")["job"]
    assert (job["restarts"], list(job["quarantined"])) == (failures, ["b"])
    assert job["attempts"][-2]["action"] == "replace_node"
    assert sorted(names(job["attempts"][-1])) == ["a", "c"]


def test_a_job_that_has_no_other_node_goes_on_where_it_failed(coordinator):
    coordinator.add_worker("a")
    coordinator.submit("test", "[ $TROUPE_ATTEMPT = 5 ]", max_restarts=5)
    assert coordinator.ask("wait", "test")["job"]["restarts"] == 4


def test_the_node_check_tells_a_faulty_and_a_slow_node_from_their_partners(lab, coordinator):
    for name in "abcdefgh":
        coordinator.add_worker(name)
    lab.write(
        "check.py",
        """
import glob, os, sys, time, troupe
pair = f"pair-{os.environ['TROUPE_ATTEMPT']}-{os.environ['MASTER_PORT']}-"
open(pair + os.environ["TROUPE_NODE"], "w")
while len(names := [name[-1] for name in glob.glob(pair + "*")]) < int(os.environ["WORLD_SIZE"]):
    time.sleep(0.01)
troupe.report(seconds=9 if "c" in names else 1)
sys.exit("f" in names)
""",
    )
    check = {"command": ["python3", "check.py"], "exclude_slow": True}
    coordinator.submit("test", NOTE, nodes={"min": 2, "max": 8}, node_check=check)
    run = coordinator.ask("wait", "test")
    assert outcomes(run)[:2] == [("node_check", "check_again"), ("node_check", "replace_node")]
    assert sorted(run["job"]["quarantined"]) == ["c", "f"]
    assert sorted(line.split()[3] for line in lab.lines("worlds")) == list("abdegh")


def test_a_failed_check_of_few_nodes_ends_the_job(lab):
    lab.job(NOTE, node_check={"command": "echo no device >&2; exit 1"})
    assert (
        "failed the node check: it exited with status 1\n  no device" in lab.run(status=1)["error"]
    )
    assert lab.lines("worlds") == []


def test_jax_and_tensorflow_get_their_own_variables(lab, coordinator):
    for name in "ab":
        coordinator.add_worker(name, cpus=2)
    for framework in ("jax", "tensorflow"):
        line = f"env > {framework}-$RANK"
        coordinator.submit(framework, line, nodes=2, procs_per_node=2, framework=framework)
        coordinator.ask("wait", framework)
    jax, tensorflow = (
        [dict(line.split("=", 1) for line in lab.lines(f"{name}-{rank}")) for rank in range(4)]
        for name in ("jax", "tensorflow")
    )
    assert [env["JAX_PROCESS_ID"] + env["TPU_WORKER_ID"] for env in jax] == ["00", "10", "21", "31"]
    assert len({(env["JAX_COORDINATOR_ADDRESS"], env["JAX_NUM_PROCESSES"]) for env in jax}) == 1
    configs = [json.loads(env["TF_CONFIG"]) for env in tensorflow]
    assert [config["task"]["index"] for config in configs] == [0, 1, 2, 3]
    assert all(config["cluster"] == configs[0]["cluster"] for config in configs)
    assert len(set(configs[0]["cluster"]["worker"])) == 4


def test_a_file_may_set_the_master_port_itself(lab):
    lab.job(
        "echo $MASTER_ADDR $MASTER_PORT > seen",
        {"env": {"MASTER_PORT": "1234"}},
        framework="pytorch",
    )
    lab.run()
    assert lab.lines("seen") == ["127.0.0.1 1234"]
