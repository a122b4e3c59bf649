"""A metric in a log is read right or not at all, and has the goal that its name implies."""

import json
import re
import tarfile

import pytest
from harness import ROOT


def tune_log(lab, log, metric, status=0, **tune):
    lab.write("log", log)
    lab.job("cat log # {x}", {"tune": {"space": {"x": [1]}, "metric": metric} | tune})
    return lab.run("--fresh", status=status)


def value_in(lab, log, metric):
    return tune_log(lab, log, metric)["tune"]["best"]["value"]


@pytest.mark.parametrize(
    ("log", "name", "value"),
    [
        ("train_runtime = 0:12:34.50", "train_runtime", 754.5),
        ("tokens_per_s=12.3k", "tokens_per_s", 12300),
        ("loss=6.412\nloss 5.871", "loss", 5.871),
        ("│ test_acc │ 0.9375 │\n└──────────┴────────┘", "test_acc", 0.9375),
        ("|    loss      | 0.25   |", "loss", 0.25),
        ("box loss: 1.5, cls loss: 2.5, loss: 4.0", "loss", 4),
        ("Epoch 2/2 ━━━ 16/16 v_num: 1.000 val_loss:  \n" + " " * 40 + "5.687", "val_loss", 5.687),
        ("\x1b[2K\x1b[1Aloss: 0.5\x1b[10G7 left", "loss", 0.5),
    ],
)
def test_the_value_is_read(lab, log, name, value):
    assert value_in(lab, log, name) == value


@pytest.mark.parametrize(
    ("log", "name", "values"),
    [
        ("Acc@1:  87.500 ( 61.240)", "Acc@1", [87.5, 61.24]),
        ("training's logloss: 0.54  valid_0's logloss: 0.58", "logloss", [0.54, 0.58]),
        ("step 25: train loss 3.38, val loss 3.36", "loss", [3.38, 3.36]),
        ("train loss: 0.5\nval loss: 0.6", "loss", [0.5, 0.6]),
        ("train Loss: 0.5 Acc: 0.7\nval Loss: 0.4 Acc: 0.9", "Acc", [0.7, 0.9]),
        ("{'a': {'loss': 1.5}, 'b': {'loss': 2.5}}", "loss", [1.5, 2.5]),
        ('{"mode": "train", "loss": 1.5}\n{"mode": "val", "loss": 2.5}', "loss", [1.5, 2.5]),
        ("iter 10: time 123.45ms", "time", [123.45]),
        ("latency: 250 ms\nlatency: 1.2 s", "latency", [1.2]),
        ("Accuracy: 9800/10000", "Accuracy", [9800]),
        ("Accuracy: 20/50 (40%)", "Accuracy", [40, 20]),
        ("Accuracy: 9,850 / 10,000 = 98.5%", "Accuracy", [98.5, 9850]),
        ("loss: 0.52/0.61", "loss", [0.52, 0.61]),
        ("│ test_acc │ 0.9375 │ 0.5 │", "test_acc", [0.9375, 0.5]),
    ],
)
def test_a_doubtful_reading_is_refused_with_what_works(lab, log, name, values):
    error = tune_log(lab, log, name, status=1)["error"]
    assert f"'{name}' cannot be read" in error
    if "`pattern`" in error:
        patterns = re.findall(r"'([^']+)'", error.split("`pattern`")[1])
        offered = [{"name": name, "pattern": pattern} for pattern in patterns]
    else:
        offered = re.findall(r'"([^"]+)"', error)
    assert [value_in(lab, log, metric) for metric in offered] == values


def test_offers_for_equal_numbers_say_which_is_which(lab):
    error = tune_log(lab, "Acc@1  17.19 ( 17.19)", "Acc@1", status=1)["error"]
    offers = {which: pattern for pattern, which in re.findall(r"'(\S+)' for the ([a-z ]+) ", error)}
    values = {
        which: value_in(lab, "Acc@1   9.38 ( 12.50)", {"name": "Acc@1", "pattern": pattern})
        for which, pattern in offers.items()
    }
    assert values == {"first number": 9.38, "one in brackets": 12.5}


def test_a_doubtful_reading_ends_the_first_trial_and_the_search_at_once(lab):
    tune = {"space": {"x": [1, 2, 3]}, "metric": "loss", "parallel": 1}
    lab.job("echo {x} >> ran; echo loss: 0,5; sleep 1000", {"tune": tune})
    assert "decimal comma" in lab.run(status=1)["error"]
    assert lab.lines("ran") == ["1"]


def test_a_report_outweighs_a_doubtful_line_before_it(lab):
    lab.write(
        "t.py",
        """import time, troupe
print("loss: 0.5 (0.7)")
time.sleep(0.3)  # Time enough for a refusal to end the trial.
troupe.report(1, loss=0.25)""",
    )
    lab.job(["python3", "t.py", "{x}"], {"tune": {"space": {"x": [1]}, "metric": "loss"}})
    assert lab.run()["tune"]["best"]["value"] == 0.25


@pytest.mark.parametrize("name", ["mAP50", "mAP50-95"])
def test_a_heading_points_to_the_file(lab, name):
    log = """   Class   Images  Instances    Box(P      R    mAP50  mAP50-95: 100%|██████| 1/1
     all        4         17    0.621  0.833    0.888     0.63"""
    assert "results.csv" in tune_log(lab, log, name, status=1)["error"]


def test_the_hint_has_the_names_that_would_work(lab):
    log = "tokens per iteration will be: 512\nseed = 7\nstep 25: train loss 3.38, val loss 3.36"
    error = tune_log(lab, log, "val_loss", status=1)["error"]
    assert error.endswith("it did give train loss, val loss")
    settings = "".join(f"setting{i} = 0.5\n" for i in range(500))
    assert "val loss" in tune_log(lab, settings + log, "val_loss", status=1)["error"]


def test_a_settled_value_is_not_rounded(lab):
    metric = {"name": "loss", "take": "settled"}
    lab.job("echo loss: {x}", {"tune": {"space": {"x": [4e-6, 1e-7]}, "metric": metric}})
    assert lab.run()["tune"]["best"]["value"] == 1e-7


@pytest.mark.parametrize(
    ("metric", "goal"),
    [
        *(
            (name, "maximize")
            for name in ["accuracy", "val/top1_acc", "valAcc", "mAP50", "eval_f1"]
        ),
        *((name, "maximize") for name in ["tokens_per_s", "rougeL", "neg_mean_squared_error"]),
        *((name, "minimize") for name in ["dice_loss", "top1_error", "accumulated", "cost"]),
        ({"name": "accuracy", "goal": "minimize"}, "minimize"),
    ],
)
def test_the_goal_follows_from_the_name_and_is_said_first(lab, metric, goal):
    name = metric if isinstance(metric, str) else metric["name"]
    lab.job(f"echo {name}: {{x}}", {"tune": {"space": {"x": [0.1, 0.9]}, "metric": metric}})
    assert lab.run()["tune"]["best"]["value"] == (0.9 if goal == "maximize" else 0.1)
    assert f"to {goal} {name}" in lab.stderr.splitlines()[0]


def test_the_goals_of_further_names(lab):
    higher = """val_BinaryF1Score pass@1 hits@10 log_likelihood mean_log_likelihood eval_em valacc
        sharpe score val_score bertscore anomaly_auc neg_log_loss neg_brier_score"""
    lower = """neg_log_likelihood NegativeLogLikelihood neg_log_likelihood_loss nll poisson-nloglik
        brier_score FIDScore anomaly_score loss_score error_score valrmse mem"""
    goals = dict.fromkeys(higher.split(), "maximize") | dict.fromkeys(lower.split(), "minimize")
    goals |= {"log likelihood": "maximize", "negative log likelihood": "minimize"}
    run = tune_log(lab, json.dumps(dict.fromkeys(goals, 1)), list(goals))
    assert {metric["name"]: metric["goal"] for metric in run["tune"]["metrics"]} == goals


def test_a_run_of_the_first_release_keeps_its_goal(lab):
    """In the archive, 0.1.0 has minimised `accuracy` over two of three points."""
    with tarfile.open(ROOT / "tests/releases/goals/0.1.0.tar.gz") as archive:
        archive.extractall(lab.folder)
    run = lab.run(file="goal.yaml", settings={"tune.trials": 3})
    assert (run["id"], run["tune"]["best"]["value"]) == ("goal@1", 0.1)
    assert "to minimize accuracy" in lab.stderr.splitlines()[0]
    assert (
        '"goal":"minimize"' in (lab.folder / "troupe-runs/goal/goal@1/experiment.json").read_text()
    )
    run = lab.run("--fresh", file="goal.yaml")
    assert (run["id"], run["tune"]["best"]["value"]) == ("goal@2", 0.9)
