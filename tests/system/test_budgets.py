"""Searches whose trials pause and go on: halving, populations and repeats."""

import collections
import itertools
import runpy
import shutil
import signal
import statistics
from pathlib import Path

import pytest
from harness import EXAMPLES, wait_until
from studies import UNIT, add_private_worker, budgeted, column, search, state_of, values_of

HALVING = {"trials": 9, "searcher": "sobol", "budget": {"name": "epochs", "min": 1, "max": 9}}
PBT = {
    "budget": {"name": "epochs", "step": 2, "max": 8},
    "scheduler": {"type": "pbt", "params": {"population": 4}},
}


def outcome(run):
    keys = ("params", "parent", "budget", "value", "status")
    return [column(run, key) for key in keys], run["tune"]["schedule"]


def rates_by_schedule(run):
    steps = [{"budget": 0}, *run["tune"]["schedule"]]
    return [
        step["params"]["x"]
        for before, step in itertools.pairwise(steps)
        for _ in range(step["budget"] - before["budget"])
    ]


def test_halving_trains_each_epoch_once_and_leaves_no_copies(lab):
    budgeted(lab, HALVING | {"run_best": {"from_checkpoint": True, "epochs": 12}})
    run = lab.run()
    best, epochs = run["tune"]["best"], lab.lines("epochs")
    assert best["params"]["x"] == min(values_of(run), key=lambda x: abs(x - 0.3))
    assert [stage["budget"] for stage in best["stages"]] == [1, 3, 9]
    assert len(epochs) == len(set(epochs)) == sum(column(run, "budget")) + 3 < 9 * 9 / 2
    assert (len(state_of(lab, best["id"])), len(state_of(lab, "best"))) == (9, 12)
    assert run["tune"]["run_best"]["value"] == pytest.approx(best["value"])
    assert not list(lab.folder.glob("troupe-runs/*/*/checkpoints/*/*"))

    more = lab.run(settings={"tune.budget.max": 27, "tune.run_best": "false"})
    assert (more["id"], more["tune"]["best"]["budget"]) == ("test@1", 27)
    assert len(lab.lines("epochs")) == len(epochs) + 18


def test_a_population_ends_the_same_at_any_parallelism_and_through_kills(lab):
    budgeted(lab, PBT | {"parallel": 1})
    calm = lab.run()
    assert state_of(lab, calm["tune"]["best"]["id"]) == rates_by_schedule(calm)
    assert sum(parent is not None for parent in column(calm, "parent")) == 3
    assert "The winner's schedule" in lab.stderr

    settings = {"name": "rough", "tune.parallel": 2}
    # Epochs 2 and 6 end a stage, so the script would find nothing left to do.
    for epoch, number in [(2, signal.SIGKILL), (3, signal.SIGINT), (6, signal.SIGKILL)]:
        lab.write("epochs", "")
        lab.write(f"hold-{epoch}", "")
        running = lab.start_run(settings=settings)
        wait_until(lambda e=epoch: any(one.endswith(f" {e}") for one in lab.lines("epochs")), epoch)
        running.send(number)
        running.popen.wait()
        wait_until(lambda: not lab.processes("fit.py"), "the trials to end")
        (lab.folder / f"hold-{epoch}").unlink()
    assert outcome(lab.run(settings=settings)) == outcome(calm)


@pytest.mark.parametrize("tune", [PBT, HALVING | {"parallel": 1}], ids=["pbt", "halving"])
def test_budgets_need_no_shared_disk(lab, namespaces, coordinator, tune):
    budgeted(
        lab, tune | {"run_best": {"from_checkpoint": True, "epochs": 11}}, {"files": ["fit.py"]}
    )
    embedded = lab.run()
    doomed = add_private_worker(coordinator, "a")
    lab.write("hold-3", "")
    lab.write("epochs", "")
    running = lab.start_run(*coordinator.flags)
    wait_until(lambda: any(line.endswith(" 3") for line in lab.lines("epochs")), "epoch 3")
    doomed.send(signal.SIGTERM)
    doomed.popen.wait()
    (lab.folder / "hold-3").unlink()
    add_private_worker(coordinator, "b")
    add_private_worker(coordinator, "c")
    run = running.finish()
    assert outcome(run) == outcome(embedded)
    assert state_of(lab, "best", "head")[: run["tune"]["best"]["budget"]] == rates_by_schedule(run)
    assert len(state_of(lab, "best", "head")) == 11


def test_a_failed_stage_keeps_its_checkpoint_for_a_retry(lab):
    line = (
        "cd {output_dir}; [ {epochs} = 1 ] || cat made || exit 3; touch made; ln -sf $PWD/made link"
    )
    line += (
        "; [ {epochs} = 1 ] || [ -e $LAB/mended ] || { rm made; exit 1; }; cat link; echo loss: {x}"
    )
    search(lab, line, {"space": {"x": [1, 2]}, "budget": {"name": "epochs", "max": 3}})
    assert column(lab.run(status=1), "stages") == [[{"budget": 1, "value": x}] for x in (1, 2)]
    lab.write("mended", "")
    run = lab.run("--retry-failed")
    assert (run["id"], column(run, "status")) == ("test@1", ["succeeded"] * 2)


@pytest.mark.parametrize(
    ("command", "tune", "status", "complaint"),
    [
        ("echo loss: {x}", HALVING, 2, "does not use its budget; write {epochs}"),
        ("echo {epochs}; echo epoch 50 loss: {x}", HALVING, 1, "did not keep to its budget"),
        ("echo {epochs}; echo loss: {x}", PBT, 0, "left nothing in {output_dir}"),
        ("echo {epochs} {x}", PBT | {"budget": HALVING["budget"]}, 2, "budget.step: missing"),
        ("echo {epochs} {x}", HALVING | {"early_stop": "asha"}, 2, "short of its `budget`"),
        ("echo {x}", {"trials": 2, "scheduler": "halving"}, 2, "tune.budget: missing"),
    ],
)
def test_a_script_that_does_not_use_its_budget_is_named(lab, command, tune, status, complaint):
    search(lab, command, {"space": UNIT} | tune)
    lab.run(status=status)
    assert complaint in lab.stderr


def test_a_points_value_is_the_mean_of_its_repeats(lab):
    line = "case {x}{repeat} in a0) v=0;; a?) v=9;; *) v=$((3 + {repeat}));; esac; echo loss: $v"
    search(lab, line + "; touch {output_dir}/made", {"space": {"x": ["a", "b"]}, "repeats": 3})
    run = lab.run()
    best = run["tune"]["best"]
    assert (best["params"], best["value"], best["spread"]) == ({"x": "b"}, 4, 1)
    assert (column(run, "value"), [one["value"] for one in best["repeats"]]) == ([6, 4], [3, 4, 5])
    assert len(list(Path(run["job"]["output_dir"]).glob("*/made"))) == 6
    assert "4 +-1" in lab.stderr


def around_train(lab, tune, **train):
    space = {"train.sigma": {"low": 0.01, "high": 1, "log": True}}
    lab.experiment("sphere", {"dimension": 8}, {"tune": {"space": space} | tune}, **train)
    return lab.run("--fresh")


def plain_reward(lab, sigma, generations, seed=7):
    lab.experiment("sphere", {"dimension": 8}, {"seed": seed}, sigma=sigma, generations=generations)
    return lab.run("--fresh")["train"]["reward"]


def test_repeats_around_train_take_the_following_seeds(lab):
    best = around_train(lab, {"trials": 2, "repeats": 2}, generations=5)["tune"]["best"]
    rewards = [plain_reward(lab, best["params"]["train.sigma"], 5, seed) for seed in (7, 8)]
    assert best["value"] == pytest.approx(statistics.mean(rewards), rel=1e-12)


def test_halving_around_train_ends_where_one_whole_training_does(lab):
    tune = {"trials": 3, "budget": {"name": "generations", "min": 3, "max": 27}}
    run = around_train(lab, tune | {"run_best": {"from_checkpoint": True, "train.generations": 40}})
    sigma = run["tune"]["best"]["params"]["train.sigma"]
    assert run["tune"]["best"]["value"] == plain_reward(lab, sigma, 27)
    assert run["tune"]["run_best"]["value"] == plain_reward(lab, sigma, 40)


def test_a_population_around_train_goes_on_from_its_parents(lab):
    run = around_train(lab, PBT | {"budget": {"name": "generations", "step": 5, "max": 15}})
    copy = next(trial for trial in run["tune"]["trials"] if trial["parent"] is not None)
    (metrics,) = Path(run["job"]["output_dir"]).glob(f"{copy['id']}/*/metrics.csv")
    (parents,) = Path(run["job"]["output_dir"]).glob(f"{copy['parent']}/*/metrics.csv")
    assert metrics.read_text().splitlines()[:5] == parents.read_text().splitlines()[:5]
    assert collections.Counter(column(run, "budget"))[15] == 4


# The expected loss of gradient descent on a noisy bowl. At first a high rate is best, then a low.
DESCENT = """
import pathlib
def descend(rate, steps, loss=1.0):
    for _ in range(steps):
        loss = (1 - rate) ** 2 * loss + rate**2
    return loss

def f(rate, steps, output_dir):
    file = pathlib.Path(output_dir, "state")
    done, loss = eval(file.read_text()) if file.exists() else (0, 1000.0)
    file.write_text(repr((steps, loss := descend(rate, steps - done, loss))))
    return loss
"""


def test_a_population_beats_every_fixed_rate_where_the_best_rate_changes(lab):
    lab.write("fit.py", DESCENT)
    tune = {"space": {"rate": {"low": 1e-3, "high": 1, "log": True}}, "scheduler": "pbt"}
    search(
        lab, None, tune | {"budget": {"name": "steps", "step": 4, "max": 100}}, function="fit.py:f"
    )
    run = lab.run()
    descend = runpy.run_path(lab.folder / "fit.py")["descend"]
    assert run["tune"]["best"]["value"] < min(descend(n / 2000, 100, 1000) for n in range(2, 2001))
    rates = [step["params"]["rate"] for step in run["tune"]["schedule"]]
    assert rates[0] > 2 * rates[-1]


@pytest.mark.parametrize("example", ["halving", "pbt"])
def test_the_examples_learn_the_digits(lab, torch, example):
    shutil.copytree(EXAMPLES / "tuning", lab.folder, dirs_exist_ok=True)
    run = lab.run(file=f"{example}.yaml", settings={"tune.trials": 12, "tune.budget.max": 9})
    assert run["tune"]["best"]["value"] > 0.88


def test_an_interrupted_population_ranks_its_members_by_their_finished_stages(lab):
    budgeted(lab, PBT | {"parallel": 1})
    lab.write("hold-3", "")
    running = lab.start_run()
    wait_until(lambda: any(one.endswith(" 3") for one in lab.lines("epochs")), "the second round")
    running.send(signal.SIGINT)
    running.popen.wait()
    run = lab.start("status", "test").finish()
    assert run["tune"]["best"]["params"]["x"] == min(values_of(run)[:4], key=lambda x: abs(x - 0.3))
    assert column(run, "budget")[:4] == [2] * 4


@pytest.mark.parametrize("source", ["short", "short.csv"])
def test_imported_trials_keep_their_budgets_and_are_trained_further(lab, source):
    short = {"name": "short", "tune.budget.max": 2, "tune.enqueue": "[{x: 0.3}]", "seed": 9}
    budgeted(lab, HALVING | {"parallel": 1})
    lab.run(settings=short)
    lab.write("short.csv", "x,loss,epochs\n0.3,0,2\n0.9,0.36,1\n")
    best = lab.run(settings={"tune.from": source})["tune"]["best"]
    assert (best["params"], [stage["budget"] for stage in best["stages"]]) == (
        {"x": 0.3},
        [2, 3, 9],
    )
    assert len(state_of(lab, best["id"], "troupe-runs/test")) == 9


def test_an_imported_trial_of_another_or_no_budget_cannot_win(lab):
    budgeted(lab, HALVING | {"from": ["long.csv", "bare.csv"]})
    lab.write("long.csv", "x,loss,epochs\n0.31,-1,27\n")
    lab.write("bare.csv", "x,loss\n0.32,-1\n")
    assert "from" not in lab.run()["tune"]["best"]
    assert lab.stderr.count("cannot win") == 2
