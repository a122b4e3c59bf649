"""Jobs and sweeps, in an embedded run."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import TROUPE, until, wait_until

AWKWARD = ["a b", "it's", '"q"', "$HOME", "", "*", "`x`;\\", "{lr}", "é\n"]
ECHO = ["python3", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
SLEEP = "\0".join(["sleep", "600"])
DAEMON = "setsid sh -c 'trap \"\" TERM; (sleep 600 &); sleep 600' & echo up > started; sleep 600"


def texts(logs):
    return [log["text"] for log in logs]


def test_a_job_prints_as_it_runs_and_leaves_a_record(lab):
    git = ["git", "-c", "user.name=x", "-c", "user.email=x@example.com", "-C", lab.folder]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "x", "--allow-empty"], check=True)
    lab.job(f"echo hello; {until('go')}; echo 7 > {{output_dir}}/result")
    run = lab.start_run()
    run.expect("hello")
    wait_until(lambda: lab.start("status", "test").finish()["status"] == "running", "its status")
    lab.write("go", "")
    result = run.finish()
    assert (result["status"], result["job"]["restarts"], result["job"]["exit_code"]) == (
        "succeeded",
        0,
        0,
    )
    assert (Path(result["job"]["output_dir"]) / "result").read_text() == "7\n"
    record = result["record"]
    assert (
        record["git_commit"]
        == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    )
    assert [(p["host"], p["interpreter"]) for p in record["places"]] == [(os.uname()[1], "/bin/sh")]
    assert (
        json.loads((Path(record["folder"]) / "experiment.json").read_text())["job.max_restarts"]
        == 0
    )
    assert lab.start("status").finish() == {"runs": [result]}
    assert lab.run()["id"] == "test@2"
    assert lab.start("rm", "test@1").finish() == {"removed": "test@1"}
    assert not Path(record["folder"]).exists()


def test_arguments_arrive_exactly_as_written(lab):
    lab.job([*ECHO, *AWKWARD], {"setup": "export A=1"})
    lab.run()
    assert json.loads(texts(lab.logs("test"))[0]) == AWKWARD

    shell = (
        subprocess.list2cmdline(ECHO) + """ {v} "<{v}>" '<{v}>' "$V" "$(printf %s {v}.)" {w} ${v}"""
    )
    lab.job(shell, {"env": {"V": "{v}"}, "tune": {"space": {"v": {"choices": AWKWARD}}}})
    lab.run()
    for value, text in zip(AWKWARD, texts(lab.logs("test")), strict=True):
        assert json.loads(text) == [value, f"<{value}>", f"<{value}>", value, f"{value}.", "{w}"]


@pytest.mark.parametrize(
    ("job", "code", "message"),
    [
        ({"command": "echo why >&2; exit 3"}, 3, "exited with status 3\n  why"),
        ({"command": "kill -SEGV $$"}, 139, "was killed by SIGSEGV"),
        ({"command": ["no-such-program"]}, 127, "could not start: cannot run 'no-such-program'"),
        (
            {"command": "sleep 600", "time_limit": "200ms", "max_restarts": 5},
            143,
            "time limit of 200 ms",
        ),
        (
            {"command": "[ $RANK = 1 ] && exit 9; sleep 600", "procs_per_node": 2},
            9,
            "rank 1 on node",
        ),
    ],
)
def test_a_failure_names_its_cause_and_its_node(lab, job, code, message):
    lab.job(**job, resources={"cpus": 0.1})
    result = lab.run(status=1)
    assert (result["status"], result["job"]["exit_code"], result["job"]["restarts"]) == (
        "failed",
        code,
        0,
    )
    assert message in result["error"]
    assert f"node {os.uname()[1]}" in result["error"]


def test_restarts_keep_the_output_folder(lab):
    lab.job(
        "echo try >> $TROUPE_OUTPUT_DIR/tries; [ $(wc -l < {output_dir}/tries) = 3 ]",
        max_restarts=1,
    )
    assert lab.run(status=1)["job"]["restarts"] == 1
    assert (
        "job.max_restarts was 1 and is now 4"
        in lab.run(status=2, settings={"job.max_restarts": 4})["error"]
    )
    result = lab.run()
    assert (result["id"], result["job"]["restarts"]) == ("test@1", 0)


@pytest.mark.parametrize("cgroups", ["on", "off"])
def test_memory_is_enforced_over_the_whole_tree(lab, cgroups):
    lab.environment["TROUPE_CGROUPS"] = cgroups
    hog = "python3 -c 'import time; x = b\"x\" * (60 << 20); time.sleep({})'"
    lab.job(hog.format(0.3), resources={"memory": "100MiB"})
    lab.run()
    lab.job(f"{hog.format(600)} & {hog.format(600)}; wait", resources={"memory": "100MiB"})
    assert "ran out of memory, and was killed at its limit of 100 MiB" in lab.run(status=1)["error"]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"resources": {"cpus": 9999}}, "9999 CPUs on one node, and the largest offer is"),
        ({"resources": {"memory": "900TiB"}}, "of memory on one node, and the largest offer is"),
        ({"resources": {"gpus": 64}}, "64 GPUs on one node, and the largest offer is"),
        ({"nodes": 2}, "it needs 2 nodes"),
    ],
)
def test_what_this_machine_cannot_hold_is_refused(lab, job, message):
    lab.job(["true"], **job)
    assert message in lab.run(status=2)["error"]


def test_groups_run_together_and_an_auxiliary_one_ends_with_the_rest(lab):
    small = {"resources": {"cpus": 0.1}}
    facts = "echo $TROUPE_GROUP $TROUPE_GROUP_RANK $RANK/$WORLD_SIZE $TROUPE_HOSTS_SERVER"
    groups = {
        "server": small | {"command": f"{facts}; touch up; sleep 600", "auxiliary": True},
        "client": small | {"command": f"{until('up')}; {facts}", "procs_per_node": 2},
    }
    lab.job(None, groups=groups)
    lab.run()
    host = os.uname()[1]
    assert texts(lab.logs("test")) == [
        f"{x} {host}\n" for x in ("server 0 0/3", "client 0 1/3", "client 1 2/3")
    ]
    assert texts(lab.logs("test", "--rank", 2)) == [f"client 1 2/3 {host}\n"]
    assert "[rank 1] client 0" in lab.started[0].stderr


def test_a_flood_of_any_bytes_is_cut_in_the_middle(lab):
    lab.job(
        "echo first; head -c 300M /dev/zero | tr '\\0' '\\377'; printf '\\377last' >&2; exit 1",
        log_limit="2MiB",
    )
    assert "last" in lab.run(status=1)["error"]
    log = subprocess.check_output([TROUPE, "logs", "test"], cwd=lab.folder, env=lab.environment)
    assert log.startswith(b"first\n\xff")
    assert b"\xfflast" in log[-70000:]
    assert b"of output left out here; see job.log_limit" in log
    assert 2 << 20 < len(log) < 3 << 20


@pytest.mark.parametrize("how", ["cancel", signal.SIGINT, signal.SIGKILL])
def test_ending_a_run_ends_its_daemons_and_the_same_command_resumes_it(lab, how):
    lab.job(f"[ -e started ] && exit; {DAEMON}", grace="200ms")
    run = lab.start_run()
    wait_until(lambda: len(lab.processes(SLEEP)) == 3, "its daemons")
    if how == "cancel":
        assert (
            lab.start("cancel", "test").finish()["status"] == run.finish(1)["status"] == "cancelled"
        )
    elif how == signal.SIGINT:
        run.send(how)
        assert run.finish(130)["status"] == "interrupted"
    else:
        run.kill()
        assert lab.start("status", "test").finish()["status"] == "interrupted"
    wait_until(lambda: not lab.processes(), "its whole tree to end")
    assert lab.run()["id"] == "test@1"
    assert "waiting" not in lab.stderr


def test_a_program_below_a_shell_gets_its_grace_too(lab):
    lab.write(
        "saver.sh",
        "trap 'sleep 0.3; echo saved >> notes; exit' TERM; echo up >> notes; sleep 600 & wait",
    )
    lab.job("sh saver.sh; echo unreached", grace="1h")
    run = lab.start_run()
    wait_until(lambda: len(lab.processes(SLEEP)) == 1, "it to start")
    run.send(signal.SIGINT)
    run.finish(130)
    assert lab.lines("notes") == ["up", "saved"]


def test_a_sweep_reruns_only_its_failures(lab):
    space = {"n": {"low": 1, "high": 3, "type": "int"}, "act": {"choices": ["relu", "tanh"]}}
    tune = {"space": space, "searcher": {"type": "grid"}}
    lab.job(
        "echo {n}{act} >> ran; touch {output_dir}/{n}; [ {n} != 2 ] || [ -e mended ]",
        {"tune": tune},
    )
    params = [{"n": n, "act": act} for n in (1, 2, 3) for act in ("relu", "tanh")]
    shown = lab.run("--dry-run")
    assert shown["tune"]["candidates"] == params
    assert shown["settings"]["tune.space.n.type"] == "int"
    assert [key for key in shown["settings"] if ".act." in key] == ["tune.space.act.choices"]
    result = lab.run(status=1)
    assert "in one working folder" in lab.stderr
    assert result["error"].startswith("2 of 6 trials failed; in trial 2, ")
    assert [(t["id"], t["params"], t["status"]) for t in result["tune"]["trials"]] == [
        (i, p, "failed" if p["n"] == 2 else "succeeded") for i, p in enumerate(params)
    ]
    assert (
        "--fresh"
        in lab.run("--accept-changes", status=2, settings={"tune.space.n.low": 0})["error"]
    )
    lab.write("mended", "")
    output = Path(lab.run()["job"]["output_dir"])
    assert sorted(lab.lines("ran")[6:]) == ["2relu", "2tanh"]
    assert sorted(str(f.relative_to(output)) for f in output.glob("*/*")) == [
        f"{i}/{i // 2 + 1}" for i in range(6)
    ]


def test_listed_points_run_in_order_and_more_trials_extend_the_sweep(lab):
    points = [{"a": 1, "b": "x"}, {"a": 0.5, "b": "y"}, {"a": 3, "b": "z"}]
    command = "mkdir alone && echo {a}{b} >> ran && sleep 0.05 && rmdir alone"
    lab.job(command, {"tune": {"points": points, "parallel": 1, "trials": 2}})
    lab.run()
    assert "working folder" not in lab.stderr
    assert lab.run(settings={"tune.trials": 3})["id"] == "test@1"
    assert lab.lines("ran") == ["1x", "0.5y", "3z"]


def test_detached_runs_can_be_followed_and_waited_for(lab):
    lab.job(f"echo one; {until('go')}; echo two | tee first", name="first")
    lab.job("cat first", {"after": "first"})
    assert "there is no run 'first'" in lab.run(status=2)["error"]
    assert lab.run("--detach", file="first.json")["id"] == "first@1"
    assert lab.run("--detach")["status"] == "queued"
    lab.job("touch ran", {"after": "test"}, "unwanted")
    unwanted = lab.start_run(file="unwanted.json")
    unwanted.expect("it runs after test@1")
    assert lab.start("cancel", "unwanted").finish()["status"] == "cancelled"
    assert (
        "after unwanted@1, which did not"
        in lab.run("--dir", "x", status=1, settings={"after": "unwanted"})["error"]
    )
    following, second = lab.start("logs", "first", "--follow"), lab.start("wait", "test")
    assert "cancel it first" in lab.start("rm", "first").finish(2)["error"]
    lab.write("go", "")
    assert lab.start("wait", "first").finish()["status"] == second.finish()["status"] == "succeeded"
    assert texts(following.finish()["logs"]) == ["one\ntwo\n"]


def test_service_units_and_completion(lab):
    def call(*words):
        return subprocess.run(
            words, cwd=lab.folder, env=lab.environment, capture_output=True, text=True, check=False
        )

    install = [TROUPE, "service", "install", "worker"]
    assert (
        "enable --now troupe-worker" in call(*install, "--user", "--", "--name", "a 100% $b").stdout
    )
    unit = lab.lines(".config/systemd/user/troupe-worker.service")
    assert f'ExecStart="{TROUPE}" "worker" "--name" "a 100%% $$b"' in unit
    assert {"Restart=always", "WantedBy=default.target"} <= set(unit)
    assert "WantedBy=multi-user.target" in call(*install, "--dry-run").stdout
    assert "--cpu" in call(*install, "--dry-run", "--", "--cpu", "2").stderr

    lab.job(["true"])
    lab.run()
    lab.environment["PATH"] += f":{TROUPE.parent}"
    script = """source <(troupe completion)
        COMP_WORDS=(troupe "$@"); COMP_CWORD=$#; _troupe; echo ${COMPREPLY[@]}"""
    for words, expected in [
        (["sta"], "status"),
        (["run", "--de"], "--detach"),
        (["logs", "t"], "test"),
    ]:
        assert call("bash", "-c", script, "-", *words).stdout.split() == [expected]
