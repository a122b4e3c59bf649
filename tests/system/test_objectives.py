"""Users' own objectives, and the ways in which they fail."""

import collections
import os
import signal

import numpy as np
import pytest
from harness import sha, wait_until

GOOD = "return -float(np.sum((x - 1) ** 2))"


def calls_by_vector(lab):
    return collections.Counter((lab.folder / "calls").read_text().split())


def test_a_python_function_is_called_as_documented(lab):
    lab.python(
        f"""
def f(x, seed):
    assert x.dtype == np.float32 and x.shape == (4,) and type(seed) is int
    with open("calls", "a") as calls:
        calls.write(f"{{os.getpid()}}:{{seed}}\\n")
    {GOOD}""",
        top={"pool": {"workers": 1}},
        generations=150,
        optimizer={"type": "adam", "params": {"lr": 0.03}},
    )
    theta = np.load(lab.run()["train"]["parameters_file"])
    assert theta == pytest.approx(np.ones(4), abs=0.1)
    calls = calls_by_vector(lab)
    assert len({call.split(":")[0] for call in calls}) == 1
    assert list(calls.values()) == [2] * (150 * 8)


def test_python_and_command_agree_whatever_they_print(lab):
    lab.python(
        """
def f(x, seed):
    print("{}", flush=True); os.write(1, b"\\xff\\0 chatter\\n"); print("1.5", file=sys.stderr)
    assert sys.stdin.read() == ""
    value = -float(np.sum((x - 1) ** 2)) + seed % 5
    x[:] = 0
    return value
if __name__ == "__main__":
    print(f(np.load(sys.argv[1]), int(sys.argv[2])))""",
        generations=2,
        population=4,
    )
    expected = sha(lab.run())
    assert "chatter" not in lab.stderr
    assert b"chatter" in (lab.folder / "troupe-runs/test/test@1/output.log").read_bytes()
    words = ["python3", "objective.py", "{parameters}", "{seed}"]
    (lab.folder / "tmp").rename(lab.folder / "it's tmp")
    (lab.folder / "tmp").symlink_to("it's tmp")
    lab.environment["TMPDIR"] = str(lab.folder / "it's tmp")
    for command in (words, " ".join(words)):
        lab.experiment("command", {"command": command, "dimension": 4}, generations=2, population=4)
        assert sha(lab.run()) == expected


def test_a_factory_runs_once_for_each_worker_with_its_arguments_and_environment(lab):
    lab.write("neighbour.py", "OFFSET = 100")
    lab.python(
        """
import neighbour
def make(scale, names):
    open("made", "a").write(".")
    assert (os.environ["A"], os.environ["B"], os.environ["OMP_NUM_THREADS"]) == ("1", "1 2", "2")
    return lambda x, seed: np.float32(scale * len(names) + neighbour.OFFSET)""",
        {"factory": "objective.py:make", "args": {"scale": 0.5, "names": ["a", "b"]}},
        {
            "env": {"A": 1},
            "setup": 'export B="$A 2"',
            "pool": {"workers": 1, "resources": {"cpus": 2}},
        },
    )
    assert lab.run()["train"]["reward"] == 101
    assert (lab.folder / "made").read_text() == "."


def test_set_up_has_its_own_time_limit(lab):
    source = "def make():\n    time.sleep(float(os.environ['WAIT']))\n    return lambda x, seed: 0"
    lab.python(source, {"factory": "objective.py:make"}, timeout=0.5)
    sha(lab.run(settings={"env.WAIT": 1}))
    result = lab.run(
        settings={"env.WAIT": 600, "train.objective.params.setup_timeout": "1s"}, status=1
    )
    assert "timed out after 1 s (the objective's setup_timeout)" in result["error"]


@pytest.mark.parametrize("shaping", ["rank", "standardize", "none"])
def test_equal_rewards_leave_the_parameters_alone(lab, shaping):
    start = np.array([0.1, -2, 3, 4], np.float32)
    np.save(lab.folder / "start.npy", start)
    lab.python("def f(x, seed): return 0.3", shaping=shaping, initial="start.npy")
    assert np.array_equal(np.load(lab.run()["train"]["parameters_file"]), start)


FAILURES = {
    "raise KeyError(seed)": ('File "', 1),
    "sys.exit(3)": ("SystemExit: 3", 1),
    "return 'high'": ("not a number: 'high'", 1),
    "return None": ("not a number: None", 1),
    "return x": ("not a number: array", 1),
    "return float('nan')": ("the reward is NaN", 1),
    "return -float('inf')": ("the reward is infinite", 1),
    "os.kill(os.getpid(), signal.SIGSEGV)": ("killed by SIGSEGV", 3),
    "os._exit(7)": ("exited with status 7", 3),
    "time.sleep(600)": ("timed out after 700 ms", 3),
}


def test_every_kind_of_failure_is_counted_explained_once_and_kept_out(lab):
    hashes = set()
    for action, (explanation, tries) in FAILURES.items():
        lab.python(
            f"""
def f(x, seed):
    if seed % 11 == 0 and x[0] > 0:
        with open("calls", "a") as calls:
            calls.write(x.tobytes().hex() + "\\n")
        {action}
    {GOOD}""",
            top={"pool": {"workers": 1}},
            timeout=0.7,
            generations=3,
        )
        result = lab.run()["train"]
        calls = calls_by_vector(lab)
        (lab.folder / "calls").unlink()
        assert len(calls) > 1
        assert set(calls.values()) == {tries}, action
        assert result["failed_evaluations"] == len(calls)
        assert lab.stderr.count(explanation) == 1, lab.stderr
        assert np.isfinite(np.load(result["parameters_file"])).all()
        hashes.add(result["parameters_sha256"])
    assert len(hashes) == 1


@pytest.mark.parametrize("action", ["os._exit(1)", "time.sleep(600)"])
def test_an_evaluation_that_is_lost_twice_changes_nothing(lab, action):
    lab.python(
        f"""
def f(x, seed):
    if os.path.exists("victim"):
        victim = open("victim").read() or x.tobytes().hex()
        open("victim", "w").write(victim)
        if victim == x.tobytes().hex() and not os.path.exists("twice"):
            open("twice" if os.path.exists("once") else "once", "w").close()
            {action}
    {GOOD}""",
        top={"pool": {"workers": 1}},
        timeout=0.7,
    )
    expected = sha(lab.run())
    lab.write("victim", "")
    assert sha(lab.run()) == expected
    assert (lab.folder / "twice").exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "def f(x, seed): raise ValueError('no data')",
            "every evaluation failed: ValueError: no data",
        ),
        ("def f(x, seed): os.abort()", "SIGABRT"),
        ("def f(x): return 0", "takes 1 positional argument"),
        ("def g(x, seed): return 0", "objective.py defines no 'f'"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def f(x, seed) return 0", "SyntaxError"),
        ("os._exit(9)", "exited with status 9"),
    ],
)
def test_a_python_objective_that_always_fails_ends_the_run_with_its_cause(lab, source, cause):
    lab.python(source, generations=1_000_000, population=1000)
    result = lab.run(status=1)
    assert result["status"] == "failed"
    assert cause in result["error"]
    assert lab.stderr.count("Traceback") <= 1
    assert not lab.processes()

    lab.python(f"def f(x, seed): {GOOD}")
    assert lab.run()["id"] == "test@1"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo 1; echo out of licences >&2; exit 4", "the command exited with status 4"),
        ("echo loss: 0.3", "last line is not a number: 'loss: 0.3'"),
        ("true", "printed nothing"),
        ("echo nan", "the reward is NaN"),
        ("kill -9 $$", "SIGKILL"),
        ("sleep 600 & sleep 600", "timed out"),
        (["./missing"], "cannot run './missing'"),
    ],
)
def test_a_command_that_always_fails_ends_the_run_with_its_cause(lab, command, cause):
    timeout = 0.1 if cause == "timed out" else 60
    lab.experiment(
        "command", {"command": command, "dimension": 1}, generations=10**6, timeout=timeout
    )
    assert cause in lab.run(status=1)["error"]
    assert lab.stderr.count("out of licences") == ("licences" in command)
    assert not lab.processes()


def test_a_broken_environment_is_named(lab):
    lab.python(f"def f(x, seed): {GOOD}")
    assert (
        "nowhere: No such file" in lab.run(settings={"setup": "source nowhere"}, status=1)["error"]
    )
    interpreter = "train.objective.params.interpreter"
    assert "cannot run 'pyhton'" in lab.run(settings={interpreter: "pyhton"}, status=1)["error"]

    (lab.folder / "bare").mkdir()
    lab.write("bare/python3", '#!/bin/sh\nexec /usr/bin/python3 -S "$@"')
    (lab.folder / "bare/python3").chmod(0o755)
    assert "has no numpy" in lab.run(settings={interpreter: "bare/python3"}, status=1)["error"]
    lab.environment["PATH"] = f"{lab.folder}/bare:/usr/bin"
    sha(lab.run())
    assert "has no numpy" in lab.run(settings={"env.VIRTUAL_ENV": "bare"}, status=1)["error"]


def test_parameters_that_overflow_end_the_run(lab):
    lab.python("def f(x, seed): return 1e300 * float(x[0])", shaping="none")
    assert "overflowed in generation 1" in lab.run(status=1)["error"]


@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_no_daemon_outlives_a_killed_run(lab, pool):
    command = "(setsid sleep 601 &); trap '' TERM HUP; sleep 602"
    lab.experiment("command", {"command": command, "dimension": 1})
    run = lab.start_run(settings={"pool.type": pool, "pool.workers": 1})
    wait_until(
        lambda: lab.processes("sleep\x00601") and lab.processes("sleep\x00602"), "both sleeps"
    )
    for worker in lab.processes("worker-process"):
        os.kill(worker, signal.SIGSTOP)
    run.kill()
    wait_until(lambda: not lab.processes(), "the whole tree to end")


def test_a_run_resumed_after_an_outage_repeats_the_barren_generations(lab):
    source = f"""
def f(x, seed):
    assert not os.path.exists("outage")
    {GOOD}"""
    lab.python(source, generations=20)
    expected = sha(lab.run("--dir", "undisturbed"))
    lab.run(settings={"train.generations": 5})
    lab.write("outage", "")
    result = lab.run(status=1)
    assert "now fails every time" in result["error"]
    assert result["train"]["skipped_generations"] >= 2
    (lab.folder / "outage").unlink()
    assert sha(lab.run()) == expected


def test_what_a_hung_evaluation_or_a_failed_factory_printed_can_be_read(lab):
    lab.python("def f(x, seed):\n    print('about to hang')\n    time.sleep(600)")
    lab.start_run()
    log = lab.folder / "troupe-runs/test/test@1/output.log"
    wait_until(lambda: log.exists() and "about to hang" in log.read_text(), "the print")

    lab.python("def f():\n    print('loading')\n    raise OSError", {"factory": "objective.py:f"})
    assert "It had printed:\n  loading" in lab.run("--dir", "other", status=1)["error"]
