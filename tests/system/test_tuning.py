"""Searches, from the command line."""

import csv
import os
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import EXAMPLES, until, wait_until
from studies import UNIT, column, search

BOWL = ["awk", 'BEGIN { print "loss:", ({x} - 0.3) ^ 2; print {x} >> "ran" }']


def test_a_best_run_that_could_never_start_is_refused_before_any_trial(lab):
    tune = {"space": {"x": [1, 2]}, "metric": "loss", "run_best": {"job.nodes": 3}}
    lab.job("echo loss: {x} | tee ran", {"tune": tune})
    assert "cannot run tune.run_best: it needs 3 nodes" in lab.run(status=2)["error"]
    assert not lab.lines("ran")


def test_the_best_is_found_shown_and_run(lab):
    search(lab, BOWL, {"space": UNIT, "trials": 25, "run_best": True})
    run = lab.run()
    best = run["tune"]["best"]
    assert column(run, "status") == ["succeeded"] * 25
    assert best["value"] == min(column(run, "value")) < 1e-4
    assert float(lab.lines("ran")[25]) == pytest.approx(best["params"]["x"], rel=1e-5)
    shown = lab.start("best", "test").finish()["tune"]
    assert shown["importance"] == {"x": 1}
    again = subprocess.check_output(shown["best"]["command"], shell=True, cwd=lab.folder, text=True)
    assert again == f"loss: {best['value']:g}\n" == lab.logs("test", "--trial", "best")[0]["text"]


def test_only_what_changed_runs_again(lab):
    line = "echo loss: {x}; echo {x} $TROUPE_RESTARTS >> ran; touch {output_dir}/made; echo >> args"
    tune = {"space": {"x": [3, 1, 2, 0]}, "searcher": "grid", "trials": 3, "parallel": 1}
    search(lab, line, tune | {"run_best": {"args": ["--long", "{x} b"]}}, time_limit=60)
    lab.run()
    assert (len(lab.lines("ran")), lab.lines("args")[3]) == (4, "--long 1 b")
    run = lab.run(settings={"tune.run_best": "{job.procs_per_node: 2}"})
    assert (run["id"], lab.lines("ran")[4:]) == ("test@1", ["1 0", "1 0"])
    assert len(list(Path(run["job"]["output_dir"]).glob("best*/made"))) == 2
    run = lab.run(settings={"tune.run_best": "{job.procs_per_node: 2}", "tune.trials": 4})
    assert (run["id"], lab.lines("ran")[6:]) == ("test@1", ["0 0"] * 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_resumed_search_has_the_same_trials_and_no_value_of_an_interrupted_one(lab, number):
    line = f"""trap 'echo loss: -1; exit 0' TERM
        if [ $TROUPE_TRIAL = 12 ] && [ -e gate ]; then
          echo loss: -2; echo >> held; {until("never")}
        fi
        echo loss: {{x}}"""
    search(lab, line, {"space": UNIT, "trials": 16, "parallel": 1})
    expected = lab.run("--dir", "undisturbed")
    lab.write("gate", "")
    running = lab.start_run()
    lab.await_lines("held")
    running.send(number)
    assert running.popen.wait() != 0
    if number == signal.SIGINT:
        assert [running.finish(130)["tune"]["trials"][12][key] for key in ("status", "value")] == [
            "interrupted",
            None,
        ]
    (lab.folder / "gate").unlink()
    run = lab.run()
    assert column(run, "params") == column(expected, "params")
    assert column(run, "value") == column(expected, "value")


def test_bad_values_fail_their_trials_and_are_never_best(lab):
    values = ["nan", "-inf", "", "2", "1; exit 3"]
    search(lab, 'eval "echo loss: $V"', {"space": {"v": values}}, {"env": {"V": "{v}"}})
    run = lab.run()
    assert column(run, "status") == ["failed"] * 3 + ["succeeded", "failed"]
    assert run["tune"]["best"]["value"] == 2
    assert "its loss was nan" in run["tune"]["trials"][0]["error"]


def test_a_search_whose_first_trials_all_fail_stops_and_says_why(lab):
    lab.write("train.sh", "echo val_loss: $1 acc=0.5")
    search(lab, ["sh", "train.sh", "{x}"], {"space": UNIT, "trials": 100})
    run = lab.run(status=1)
    assert len(run["tune"]["trials"]) < 12
    assert "gave no value of 'loss'; it did give acc, val_loss" in run["error"]
    assert "no trial of test@1 has succeeded" in lab.start("best", "test").finish(1)["error"]
    run = lab.run(settings={"tune.metric": "val_loss", "tune.trials": 10})
    assert column(run, "status") == ["succeeded"] * 10


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ({}, 4),
        ({"take": "best"}, 1),
        ({"take": "best", "goal": "maximize", "warmup": 1}, 4),
        ({"take": "mean"}, 14 / 3),
        ({"take": "best", "attempts": "all"}, 0),
        ({"rank": -1}, 40),
        ({"name": "reported", "take": "mean"}, 2),
    ],
)
def test_the_value_is_taken_as_asked(lab, metric, value):
    lab.write(
        "train.py",
        """
import os, sys, time, troupe
if os.environ["TROUPE_ATTEMPT"] == "1":
    time.sleep(100) if os.environ["RANK"] == "1" else sys.exit("loss: 0")
for loss in (9, 1, 4):
    print("loss:", loss * 10 ** int(os.environ["RANK"]), "reported: 7")
troupe.report(1, reported=1), troupe.report(2, reported=3)
""",
    )
    tune = {"space": {"x": [1]}, "metric": {"name": "loss"} | metric}
    search(lab, ["python3", "train.py", "{x}"], tune, procs_per_node=2, max_restarts=1)
    assert lab.run()["tune"]["best"]["value"] == pytest.approx(value)


def test_flags_conditions_and_a_csv_that_keeps_text(lab):
    space = {
        "flags": [[], ["--amp", "O 1"]],
        "note": ["=1+1", "010", 'é, "x"'],
        "beta": {"choices": [-0.5], "when": {"note": "010"}},
    }
    lab.write("t.py", "import sys; print('loss:', len(sys.argv), sys.argv[1:])")
    search(lab, ["python3", "t.py", "{flags}", "--beta", "{beta}", "{note}"], {"space": space})
    assert column(lab.run(), "value") == [2, 4, 2, 4, 6, 4]
    assert (
        "['--amp', 'O 1', '--beta', '-0.5', '010']" in lab.logs("test", "--trial", "4")[0]["text"]
    )
    lab.start("best", "test", "--csv", "trials.csv").finish()
    with (lab.folder / "trials.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["flags"], row["note"], row["beta"]) for row in csv.DictReader(file)]
    assert rows[3:] == [
        ("'--amp O 1", *rest) for rest in [("'=1+1", ""), ("'010", "-0.5"), ('é, "x"', "")]
    ]


def test_budgets_in_time(lab):
    tune = {"space": UNIT, "time": "1s", "trial_time": "300ms", "parallel": 1}
    search(lab, "echo loss: {x}; sleep 100", tune)
    first, *later = column(lab.run(), "status")
    assert first == "succeeded"
    # The search's time may end before its last trial has printed anything.
    assert later[:-1] == ["succeeded"] * len(later[:-1])
    assert later[-1:] in ([], ["succeeded"], ["cancelled"])
    assert len(later) <= 3


def test_a_terminal_gets_a_live_table(lab):
    search(
        lab, f"echo loss: {{x}}; [ {{x}} = 1 ] || {{ {until('go')}; }}", {"space": {"x": [1, 2]}}
    )
    ours, theirs = pty.openpty()
    running = lab.start_run(stderr=theirs)
    os.close(theirs)
    screen = ""
    while "1/2 trials ended, 1 running" not in screen:
        screen += os.read(ours, 4096).decode()
    lab.write("go", "")
    running.finish()
    os.close(ours)
    assert re.search("TRIAL +STATUS +loss +x", screen)


def test_a_plugin_may_be_the_searcher(lab, coordinator):
    tune = {"space": UNIT, "searcher": "halves", "trials": 3, "metric": "loss"}
    lab.with_plugin({"job": {"command": "echo loss: {x}"}, "tune": tune})
    assert column(lab.run(), "value") == [0.5, 0.25, 0.125]
    assert "loads no plugin" in lab.run(*coordinator.flags, status=2)["error"]


def test_training_is_tuned_by_its_keys(lab):
    tune = {
        "space": {"train.optimizer.params.lr": [1e-5, 0.05]},
        "run_best": {"train.generations": 60},
    }
    lab.experiment("sphere", {"dimension": 5}, {"tune": tune}, generations=30)
    run = lab.run()
    assert run["tune"]["best"]["params"] == {"train.optimizer.params.lr": 0.05}
    words = lab.start("best", "test").finish()["best"]["command"].split()[1:]
    assert lab.start(*words).finish()["train"]["reward"] == run["tune"]["best"]["value"]
    longer = lab.start(*words, "--set=train.generations=60").finish()["train"]
    (made,) = Path(run["job"]["output_dir"]).glob("best/*/parameters.npy")
    assert made.read_bytes() == Path(longer["parameters_file"]).read_bytes()
    error = lab.run(status=2, settings={"tune.space": "{train.sigam: [1]}"})["error"]
    assert "did you mean 'sigma'" in error


def test_early_stopping_reaches_the_same_accuracy_in_a_third_of_the_epochs(lab):
    shutil.copytree(EXAMPLES / "tuning", lab.folder, dirs_exist_ok=True)
    # The same points in the same order, so that only the stopping differs.
    settings = {"tune.run_best": "false", "tune.parallel": 1, "tune.searcher": "sobol"}
    searches = {"full": {"name": "full", "tune.early_stop": "null"}, "classifier": {}}
    outcomes = []
    for name, running in [
        (name, lab.start_run(file="classifier.yaml", settings=settings | more))
        for name, more in searches.items()
    ]:
        running.popen.wait(600)
        run = running.finish()
        epochs = sum(log["text"].count("accuracy") for log in lab.logs(name))
        outcomes.append((run["tune"]["best"]["value"], epochs))
    (full, full_epochs), (early, epochs) = outcomes
    assert "stopped" in column(run, "status")
    assert early >= full - 0.01
    assert epochs <= full_epochs / 3


def test_a_trial_that_fails_on_one_node_fails_and_a_late_node_gets_the_winner(lab, coordinator):
    for name in "ab":
        coordinator.add_worker(name)
    line = f"""echo loss: {{x}}
        [ {{x}}$RANK != 11 ] || exit 1
        [ -n "$TROUPE_TRIAL" ] || {{ echo {{x}} $TROUPE_NODE >> best; {until("end")}; }}"""
    best = {"job.nodes": {"min": 2, "max": 3}}
    search(lab, line, {"space": {"x": [1, 2, 3]}, "run_best": best}, nodes=2)
    running = lab.start_run(*coordinator.flags)
    lab.await_lines("best", 2)
    coordinator.add_worker("c")
    assert sorted(lab.await_lines("best", 5)[2:]) == ["2 a", "2 b", "2 c"]
    lab.write("end", "")
    assert column(running.finish(), "status") == ["failed", "succeeded", "succeeded"]


def test_a_search_goes_through_kills_of_its_coordinator(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    line = "echo $TROUPE_TRIAL {x} >> ran; sleep 0.03; echo loss: {x}"
    search(lab, line, {"space": UNIT, "trials": 60})
    running = lab.start_run(*coordinator.flags)
    for count in (10, 25, 40):
        lab.await_lines("ran", count)
        coordinator.process.kill()
        coordinator.restart()
    run = running.finish()
    ran = sorted((int(line.split()[0]), float(line.split()[1])) for line in lab.lines("ran"))
    assert ran == list(enumerate(column(run, "value")))
    assert len(ran) == 60


def test_ddp_is_tuned_on_two_nodes_though_the_coordinator_dies_before_the_winner_runs(
    lab, coordinator, torch
):
    shutil.copy(EXAMPLES / "ddp/ordinary.py", lab.folder)
    for name in "ab":
        coordinator.add_worker(name)
    command = ["python3", "ordinary.py", "--lr={lr}", "--steps=40", "--checkpoints={output_dir}"]
    metric = {"name": "accuracy", "goal": "maximize"}
    # The winner asks for nodes that have yet to come, which holds it between search and run.
    best = {"args": ["--steps=150"], "job.resources.labels": {"kind": "large"}}
    tune = {"space": {"lr": [1e-4, 0.1, 1e-3]}, "metric": metric, "run_best": best}
    search(lab, command, tune, nodes=2, warm_spares=True, preload="sklearn.datasets")
    running = lab.start_run(*coordinator.flags, "--wait-for-nodes")
    running.expect("running the best, trial 1")
    wait_until(lambda: coordinator.ask("status", "test")["waiting"], "the winner to wait")
    coordinator.process.kill()
    coordinator.restart()
    for name in "cd":
        coordinator.add_worker(name, flags=["--label", "kind=large"])
    run = running.finish()
    assert column(run, "status") == ["succeeded"] * 3
    assert sorted(node["name"] for node in run["job"]["nodes"]) == ["c", "d"]
    logs = lab.logs("test", *coordinator.flags)
    assert [log["trial"] for log in logs if "accuracy" in log["text"]] == [0, 1, 2, "best"]
    assert float(logs[-1]["text"].split()[-1]) > run["tune"]["best"]["value"]


def test_an_accepted_goal_gets_its_own_winner_and_another_metric_is_refused(lab):
    line = (
        """echo loss: {x} acc: 0.5; [ -n "$TROUPE_TRIAL" ] || { echo {x} >> won; test -e fine; }"""
    )
    search(lab, line, {"space": {"x": [1, 2]}, "run_best": True}, max_restarts=0)
    lab.start_run().finish(1)
    lab.write("fine", "")
    refused = lab.start_run("--accept-changes", "--set=tune.metric=acc").finish(2)
    assert "another tune.metric" in refused["error"]
    lab.run("--accept-changes", settings={"tune.metric": "{name: loss, goal: maximize}"})
    assert lab.lines("won") == ["1", "2"]


@pytest.mark.parametrize(
    "command",
    [
        [
            "sh",
            "-c",
            'echo loss: 1; echo "$@" >> ran',
            "-",
            "{opt}",
            "--amp",
            "{nest}",
            "-m",
            "{m}",
        ],
        """echo loss: 1; echo {opt} --amp {nest} -m "{m}" >> ran""",
    ],
)
def test_an_absent_name_takes_only_its_own_flag_along(lab, command):
    when = {"when": {"opt": "sgd"}}
    space = {
        "opt": ["adam", "sgd"],
        "nest": {"choices": [["-N"]]} | when,
        "m": {"choices": [9]} | when,
    }
    search(lab, command, {"space": space})
    lab.run()
    assert sorted(lab.lines("ran")) == ["adam --amp", "sgd --amp -N -m 9"]


def test_a_rerun_trial_has_the_new_time_limit(lab):
    line = "touch {output_dir}/made; sleep 0.5; echo loss: {x}"
    search(lab, line, {"space": {"x": [1]}, "trial_time": 0.1})
    lab.start_run().finish(1)
    assert (
        lab.run("--accept-changes", settings={"tune.trial_time": 60})["tune"]["best"]["value"] == 1
    )


def test_a_stopped_trial_needs_only_the_first_metric(lab):
    line = f"""echo epoch 1 loss: {{x}}; [ {{x}} = 1 ] || {until("never")}
        echo epoch 2 loss: {{x}} size: 5"""
    tune = {"space": {"x": [1, 2]}, "metric": ["loss", "size"], "early_stop": "asha", "parallel": 1}
    search(lab, line, tune)
    run = lab.run()
    assert (column(run, "status"), column(run, "value")) == (["succeeded", "stopped"], [1, 2])


def test_more_trials_of_a_used_up_space_repeat_nothing(lab):
    search(lab, BOWL, {"space": {"x": [1, 2]}, "trials": 5})
    lab.run()
    assert (lab.run(settings={"tune.trials": 9})["id"], len(lab.lines("ran"))) == ("test@1", 2)


def test_a_waiting_trial_does_not_begin_after_the_time(lab):
    pool = {"pool": {"type": "processes", "workers": 1}}
    line = "echo {x} >> ran; sleep 1; echo loss: {x}"
    search(
        lab,
        line,
        {"space": UNIT, "time": 0.3},
        pool,
        resources={"cpus": len(os.sched_getaffinity(0))},
    )
    assert column(lab.run(), "status") == ["succeeded", "cancelled"]
    assert len(lab.lines("ran")) == 1


@pytest.mark.parametrize("end", ["| cat", "# note", "&"])
def test_arguments_that_would_miss_the_program_are_refused(lab, end):
    search(lab, "echo loss: {x} " + end, {"space": {"x": [1]}, "run_best": {"args": ["--long"]}})
    assert "tune.run_best.args" in lab.start_run().finish(2)["error"]
