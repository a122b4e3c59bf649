"""Strategies, validation, stopping and scoring, through the command line."""

import contextlib
import json
import os
import signal
import sqlite3

import numpy as np
import pytest
from harness import Gate, sha, wait_until

STRATEGIES = {
    "forward": {"params": {"differences": "forward", "top_directions": 5}},
    "linear": {"params": {"estimator": "linear", "scale_by_initial": True}},
    "ridge": {"params": {"estimator": "ridge", "weight_decay": 0.1}},
    "lasso": {"params": {"estimator": "lasso", "alpha": 0.001}},
    "trust_region": {"params": {"trust_region": {"reject_threshold": 0}}},
    "snes": "snes",
    "cma_es": "cma_es",
}
BOWL = "def f(x, seed): return -float(np.sum((x - 1) ** 2))\n"


def bowl(file):
    return -float(np.sum((np.load(file) - 1) ** 2))


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_gives_the_same_bits_on_every_pool(lab, coordinator, name):
    coordinator.add_worker("a", cpus=3)
    for dimension in (30, 5000):
        params = {"dimension": dimension}
        lab.experiment(
            "rosenbrock", params, generations=15, population=8, strategy=STRATEGIES[name]
        )
        results = [
            lab.run(*flags, settings={"pool.type": pool, "pool.workers": workers})
            for pool, workers, flags in [
                ("threads", 1, []),
                ("processes", 2, []),
                ("cluster", 3, coordinator.flags),
            ]
        ]
        assert len({(sha(r), r["train"]["best"]["parameters_sha256"]) for r in results}) == 1
        assert "differ from the trainer's" not in lab.stderr


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_keeps_its_bits_through_kills_and_a_resume(lab, name):
    gate = Gate(lab, strategy=STRATEGIES[name])
    run = lab.start_run()
    gate.wait_for(2)
    os.kill(lab.processes("worker-process")[0], signal.SIGKILL)
    gate.wait_for(3)
    wait_until((lab.folder / "troupe-runs/test/test@1/checkpoint").exists, "a checkpoint")
    run.kill()
    gate.open()
    assert sha(lab.run()) == gate.expected
    assert "Resuming test@1 from generation" in lab.stderr


def test_cma_es_solves_rosenbrock(lab):
    stop = {"reward": -1e-6}
    lab.experiment("rosenbrock", {"dimension": 10}, strategy="cma_es", generations=1500, stop=stop)
    train = lab.run()["train"]
    assert (train["stopped_by"], train["evaluations"]) == ("stop.reward", 10 * train["generations"])
    assert np.load(train["parameters_file"]) == pytest.approx(np.ones(10), abs=0.01)


def test_settings_that_a_strategy_ignores_are_named(lab):
    lab.experiment("sphere", {"dimension": 3}, strategy="snes", optimizer="sgd", generations=1)
    lab.run()
    assert "train.optimizer has no effect" in lab.stderr


@pytest.mark.parametrize("strategy", ["gradient", "cma_es"])
def test_the_best_candidate_was_really_evaluated(lab, strategy):
    # Every reward is negative, and the optimizer's steps are so large that the end is not the best.
    lab.python(BOWL, strategy=strategy, generations=10, optimizer={"params": {"lr": 3}})
    train = lab.run()["train"]
    assert bowl(train["best"]["parameters_file"]) == train["best"]["reward"] < 0
    with contextlib.closing(sqlite3.connect(lab.folder / "troupe-runs/test/state.db")) as state:
        rows = state.execute("SELECT max(reward_max) FROM metrics").fetchall()
    assert rows == [(train["best"]["reward"],)]


def test_validation_scores_the_unperturbed_parameters_on_fixed_seeds(lab):
    source = """
def f(x, seed):
    with open("calls", "a") as calls:
        print(seed, file=calls)
    return -float(np.sum((x - 1) ** 2))
"""
    validation = {"every": 4, "episodes": 3}
    top = {"pool": {"workers": 1}}
    lab.python(
        source, top=top, generations=10, validation=validation, optimizer={"params": {"lr": 0.3}}
    )
    train = lab.run()["train"]
    with contextlib.closing(sqlite3.connect(lab.folder / "troupe-runs/test/state.db")) as state:
        scores = dict(state.execute("SELECT generations, reward FROM validations"))
    assert list(scores) == [0, 4, 8, 10]
    assert scores[0] == -4
    assert train["validation"] == {"generations": 10, "reward": bowl(train["parameters_file"])}
    best = train["best"]
    assert best["generations"] == max(scores, key=scores.get) != 10
    assert best["reward"] == bowl(best["parameters_file"])
    seeds = (lab.folder / "calls").read_text().split()
    assert seeds[:3] == seeds[-3:]
    assert [seeds.count(seed) for seed in seeds[:3]] == [4, 4, 4]


def test_a_plateau_stops_the_run(lab):
    source = "def f(x, seed): return min(float(x.sum()), 0.1)"
    lab.python(source, generations=500, validation={"every": 2}, stop={"plateau": 6})
    train = lab.run()["train"]
    assert train["stopped_by"] == "stop.plateau"
    assert train["best"]["reward"] == 0.1
    assert train["generations"] == train["best"]["generations"] + 6


def test_a_time_budget_counts_every_attempt_and_can_be_raised(lab):
    lab.experiment("sphere", {"dimension": 10}, generations=10**9, stop={"time": "300ms"})
    first = lab.run()
    assert (first["status"], first["train"]["stopped_by"]) == ("succeeded", "stop.time")
    assert first["train"]["seconds"] >= 0.3
    spent = first["train"]["seconds"]
    second = lab.run(settings={"train.stop.time": (0.3 + spent) / 2})
    assert "Extending test@1" in lab.stderr
    assert second["train"]["generations"] == first["train"]["generations"]
    third = lab.run(settings={"train.stop.time": spent + 0.2})
    assert third["train"]["generations"] > first["train"]["generations"]


def test_evaluate_scores_a_policy_while_its_training_runs(lab, gate):
    lab.start_run()
    gate.wait_for(2)
    lab.write("bowl.py", "import numpy as np\n" + BOWL)
    np.save(lab.folder / "policy.npy", np.full(5000, 1.5))
    flags = ["--set", "train.objective.params.function=bowl.py:f", "--episodes", 7]
    scored = lab.start("evaluate", "test.json", "--policy", "policy.npy", *flags).finish()
    assert scored["evaluate"] == {
        "figures": {},
        "reward": -1250,
        "evaluations": 7,
        "failed_evaluations": 0,
        "report": {},
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--policy", "none.npy"], "cannot read none.npy"),
        (["--policy", "test.json"], "not a .npy file"),
        (["--policy", "five.npy"], "holds 5 values, but the objective has dimension 4"),
        (["--policy", "five.npy", "--split", "test"], "--split is for an objective with a corpus"),
    ],
)
def test_evaluate_refuses(lab, flags, message):
    lab.python(BOWL)
    np.save(lab.folder / "five.npy", np.zeros(5))
    assert message in lab.start("evaluate", "test.json", *flags).finish(2)["error"]


def test_observations_are_normalised_alike_on_every_pool_and_travel_with_the_policy(lab):
    source = """
def f(x, seed, normalize):
    rng = np.random.default_rng(seed)
    raw = rng.normal([1000, -5, 7], [200, 0.01, 0], (50, 3))
    wanted = (raw[:, 0] - 1000) / 200 - (raw[:, 1] + 5) / 0.01
    return -float(np.mean((normalize(raw) @ x - wanted) ** 2))
"""
    params = {"function": "objective.py:f", "dimension": 3, "observations": 3}
    lab.python(source, params, generations=60, optimizer={"params": {"lr": 0.05}})
    result = lab.run()
    lab.run("--dir", "halves", settings={"pool.type": "threads", "train.generations": 30})
    assert sha(lab.run("--dir", "halves", settings={"pool.workers": 3})) == sha(result)

    policy = result["train"]["parameters_file"]
    with open(policy, "rb") as file:
        weights, seen = np.load(file), json.loads(np.load(file).item())["observations"]
    assert weights[:2] == pytest.approx([1, -1], abs=0.1)
    assert seen["count"] == 60 * 16 * 50
    assert seen["mean"] == pytest.approx([1000, -5, 7], rel=0.01)
    assert seen["deviation"] == pytest.approx([200, 0.01, 0], rel=0.03, abs=0)
    assert (
        lab.start("evaluate", "test.json", "--policy", policy).finish()["evaluate"]["reward"]
        > -0.05
    )
