"""A run's life as its user sees it: progress, interruption, resuming and refusals."""

import contextlib
import os
import pty
import re
import signal
import subprocess

import pytest
from harness import TROUPE, sha, wait_until


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interruption_saves_and_says_how_to_resume(lab, gate, number, status):
    run = lab.start_run()
    gate.wait_for(2)
    # As a terminal does: to the whole group.
    os.killpg(run.pid, number)
    result = run.finish(status)
    assert (result["status"], result["train"]["generations"] > 0) == ("interrupted", True)
    assert "To resume, run the same command" in run.stderr
    assert not lab.processes()

    gate.open()
    assert sha(lab.run()) == gate.expected
    assert f"from generation {result['train']['generations']} " in lab.stderr


def test_a_changed_script_or_setting_needs_a_decision(lab, gate):
    run = lab.start_run()
    gate.wait_for(2)
    run.send(signal.SIGINT)
    run.finish(130)
    gate.open()
    lab.write("objective.py", "def f(x, seed): return float(x[0])")
    error = lab.run(settings={"train.sigma": 0.3}, status=2)["error"]
    for words in ("objective.py changed", "train.sigma was 0.1 and is now 0.3", "--accept-changes"):
        assert words in error
    assert lab.run("--accept-changes")["id"] == "test@1"
    assert "Resuming" in lab.stderr


def test_more_generations_extend_a_run_and_a_repeat_keeps_the_old_one(lab):
    lab.experiment("cartpole", {}, generations=10)
    lab.run()
    extended = lab.run(settings={"train.generations": 25})
    assert "Extending test@1 from generation 10" in lab.stderr
    again = lab.run(settings={"train.generations": 25})
    assert (again["id"], sha(again)) == ("test@2", sha(extended))
    assert os.path.exists(extended["train"]["parameters_file"])


def test_a_folder_in_use_is_refused(lab, gate):
    run = lab.start_run()
    gate.wait_for(1)
    assert f"in use by process {run.pid}" in lab.run("--fresh", status=2)["error"]
    gate.open()
    assert sha(run.finish()) == gate.expected


def test_a_damaged_checkpoint_falls_back_to_the_same_bits(lab):
    lab.experiment("rastrigin", {"dimension": 100}, generations=30)
    expected = sha(lab.run("--dir", "undisturbed"))
    for generations in (10, 20):
        lab.run(settings={"train.generations": generations})
    os.truncate(lab.folder / "troupe-runs/test/test@1/checkpoint", 200)
    assert sha(lab.run()) == expected
    assert "checkpoint is damaged" in lab.stderr


def test_a_full_disk_is_named_and_loses_nothing(namespaces, lab):
    lab.experiment("sphere", {"dimension": 100_000}, generations=20, population=4)
    expected = sha(lab.run("--dir", "undisturbed"))
    (lab.folder / "small").mkdir()
    script = """
        mount -t tmpfs -o size=16m none small
        "$@" --set train.generations=10 >/dev/null
        head -c 200k /dev/zero >small/spare; cat /dev/zero >small/filler; rm small/spare
        "$@" >/dev/null; echo "status $?" >&2
        rm small/filler; "$@"
    """
    result = lab.run("--dir", "small", prefix=["unshare", "--mount", "sh", "-c", script, "-"])
    assert re.search(
        r"error: cannot write \S+checkpoint: No space left on device\n(.*\n)?status 1", lab.stderr
    )
    assert "Resuming test@1 from generation 10 " in lab.stderr
    assert sha(result) == expected


def test_bad_input_exits_2_before_anything_starts(lab):
    lab.write("bad.yaml", "train:\n  objective: cartpole\n  populaton: 8\n")
    error = lab.run(file="bad.yaml", status=2)["error"]
    assert error == "bad.yaml:3: train.populaton: unknown key; did you mean 'population'?"
    assert error in lab.stderr
    assert "No such file" in lab.run(file="none.yaml", status=2)["error"]
    assert "limit of 1 MiB" in lab.run(file="/dev/zero", status=2)["error"]
    assert "--frsh" in lab.run("--frsh", status=2)["error"]
    assert "did you mean 'worker'" in lab.start("wroker").finish(2)["error"]
    assert "--cpus" in lab.start("worker", "--cpus", "0").finish(2)["error"]

    checked = lab.run("--dry-run", file="bad.yaml", settings={"train": "{objective: cartpole}"})
    assert (checked["dimension"], checked["settings"]["train.population"]) == (10, 64)
    assert not (lab.folder / "troupe-runs").exists()


PROGRESS = r"\d+/1000000  reward -[\d.]+  [\d.]+[kM]? evals/s  [\w. ]+ left"


def test_progress_is_plain_lines_when_piped(lab):
    lab.experiment("sphere", {"dimension": 1000}, generations=1_000_000)
    run = lab.start_run()
    run.expect(f"\ngeneration {PROGRESS}.*\ngeneration {PROGRESS}")
    assert not re.search("[\r\x1b]", run.log.read_bytes().decode())


def test_progress_is_a_bar_on_a_terminal(lab):
    lab.experiment("sphere", {"dimension": 1000}, generations=1_000_000)
    terminal, inside = pty.openpty()
    os.set_blocking(terminal, False)
    lab.start_run(stderr=inside)
    screen = bytearray()

    def redrawn():
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(terminal, 4096))
        return len(re.findall(rf"\r\[[#.]+\] {PROGRESS}[^\n]*?\x1b\[J", screen.decode())) >= 3

    wait_until(redrawn, lambda: f"a bar in {screen}")
    os.close(inside)
    os.close(terminal)


def test_without_json_the_result_is_for_people(lab):
    lab.experiment("cartpole", {}, generations=3)
    command = [TROUPE, "run", "test.json"]
    text = subprocess.check_output(command, cwd=lab.folder, env=lab.environment, text=True)
    assert text.startswith("test@1 succeeded: 3 generations, 192 evaluations")
    assert f"parameters: {lab.folder}/troupe-runs/test/test@1/parameters.npy" in text


def test_ctrl_c_only_detaches_from_a_standing_coordinator(lab, gate, coordinator):
    coordinator.add_worker("a", cpus=2)
    first = lab.start_run(*coordinator.flags)
    gate.wait_for(2)
    first.send(signal.SIGINT)
    assert first.finish(130)["status"] == "running"
    assert "Detached" in first.stderr
    assert "is running" in lab.run(*coordinator.flags, "--fresh", status=2)["error"]

    second = lab.start_run(*coordinator.flags)
    second.expect("already running")
    assert lab.start("cancel", "test", *coordinator.flags).finish()["status"] == "cancelled"
    assert second.finish(1)["status"] == "cancelled"
    assert "not running" in lab.start("cancel", "test", *coordinator.flags).finish(2)["error"]

    gate.open()
    assert sha(lab.run(*coordinator.flags)) == gate.expected
    assert "Resuming" in lab.stderr


def test_runs_take_turns_on_a_full_cluster(lab, gate, coordinator):
    coordinator.add_worker("a")
    first = lab.start_run(*coordinator.flags, settings={"pool.workers": 1})
    gate.wait_for(1)
    second = lab.start_run(*coordinator.flags, settings={"name": "second", "pool": "{}"})
    second.expect("waiting for workers")
    assert coordinator.nodes()["a"]["cpus_leased"] == 1
    gate.open()
    assert sha(first.finish()) == sha(second.finish()) == gate.expected


def test_a_node_that_cannot_set_up_is_left_out(lab, coordinator):
    lab.python(
        """
assert "BROKEN" not in os.environ, "no data on this node"
def f(x, seed):
    while not os.path.exists("go"):
        time.sleep(0.01)
    return 0""",
        top={"pool": {}},
    )
    coordinator.add_worker("good")
    coordinator.add_worker("bad", prefix=["env", "BROKEN=1"])
    run = lab.start_run(*coordinator.flags)
    run.expect("on node bad could not set up: AssertionError: no data on this node")
    lab.write("go", "")
    sha(run.finish())


def test_a_run_tries_every_node_before_failing(lab, coordinator):
    lab.python(
        'assert "BROKEN" not in os.environ\ndef f(x, seed): return 0', top={"pool": {"workers": 1}}
    )
    coordinator.add_worker("big", cpus=8, prefix=["env", "BROKEN=1"])
    assert "on node big could not set up" in lab.run(*coordinator.flags, status=1)["error"]
    coordinator.add_worker("small")
    sha(lab.run(*coordinator.flags))


def test_an_embedded_run_does_not_hide_the_standing_coordinator(lab, coordinator):
    coordinator.add_worker("a")
    lab.experiment("cartpole", {}, {"pool": "cluster"})
    lab.start_run("--listen", "127.0.0.1:0").expect("Listening")
    assert [node["name"] for node in lab.start("nodes").finish()["nodes"]] == ["a"]


@pytest.mark.parametrize("objective", ["module", "absolute script"])
def test_code_is_tracked_however_it_is_named(lab, objective):
    script = lab.folder / "objective.py"
    lab.python("def f(x, seed): return 1\nprint(1)", {"function": "objective:f"}, generations=1)
    if objective != "module":
        command = {"command": ["python3", "-c", "print(1)", str(script)], "dimension": 1}
        lab.experiment("command", command, generations=1, population=2)
    lab.run()
    script.write_text(script.read_text() + "\n# edited")
    assert lab.run(settings={"train.generations": 2})["id"] == "test@2"
