"""Failures earn no score, and a flat reward moves nothing."""

import numpy as np
import pytest

# With one worker, `call` counts the evaluations in their order.
COUNTING = "import itertools\ncalls = itertools.count()\ndef f(x, seed):\n    call = next(calls)\n"
ALONE = {"pool": {"workers": 1}}


def evaluate(lab, *flags, status=0):
    np.save(lab.folder / "ones.npy", np.ones(4, np.float32))
    return lab.start("evaluate", "test.json", "--policy", "ones.npy", *flags).finish(status)


@pytest.mark.parametrize(("failures", "reward"), [(9, None), (6, None), (5, 100)])
def test_a_scoring_needs_half_of_its_episodes(lab, failures, reward):
    lab.python(COUNTING + f"    return np.nan if call % 10 < {failures} else 100", top=ALONE)
    run = evaluate(lab, status=int(reward is None))
    assert run["evaluate"]["reward"] == reward
    assert reward or f"no score, as {failures}0 of 100 evaluations failed" in run["error"]


def test_a_scoring_needs_half_of_its_items(lab):
    source = "def f(x, seed, item): return np.nan if x.any() and item != 'a' else 1 - x.any() / 2"
    lab.python(source, {"function": "objective.py:f", "items": ["a", "b", "c"]})
    run = evaluate(lab, status=1)
    assert run["evaluate"]["reward"] is None
    assert "no score, as 2 of 3 evaluations failed" in run["error"]


def test_skipped_generations_reach_no_goal_and_give_no_best(lab):
    source = COUNTING + "    return 100 if call % 20 < 2 else np.nan"
    lab.python(source, top=ALONE, population=64, generations=3, stop={"reward": 50})
    run = lab.run(status=1)
    assert "there is no score" in run["error"]
    train = run["train"]
    assert (train["skipped_generations"], train["reward"], train["best"]) == (3, None, None)


def test_the_score_is_that_of_the_generations_that_worked(lab):
    source = COUNTING + "    return call % 2 if call < 16 else 100 if call % 8 < 2 else np.nan"
    lab.python(source, top=ALONE, generations=6, stop={"reward": 50, "plateau": 2})
    train = lab.run()["train"]
    assert (train["generations"], train["stopped_by"]) == (6, "generations")
    assert (train["reward"], train["best"]["reward"]) == (0.5, 1)


def test_a_generation_may_be_learnt_from_and_have_no_score(lab):
    source = COUNTING + "    return float(x[0]) if call % 10 < 4 else np.nan"
    lab.python(source, top=ALONE, population=10, stop={"reward": -100})
    train = lab.run()["train"]
    assert (train["generations"], train["skipped_generations"], train["reward"]) == (4, 0, None)
    assert np.load(train["parameters_file"])[0] > 0


def test_a_validation_needs_half_of_its_episodes(lab):
    # Only a validation evaluates the parameters that the run begins with.
    source = COUNTING + "    return float(x[0]) if x.any() else 100 if call < 4 else np.nan"
    lab.python(source, top=ALONE, validation={"every": 4}, stop={"reward": 50})
    train = lab.run()["train"]
    assert (train["stopped_by"], train["best"]["generations"]) == ("generations", 4)


def test_a_trial_that_mostly_fails_does_not_win(lab):
    source = COUNTING + "    return 1 if abs(x).max() < 0.1 else 100 if call % 8 < 2 else np.nan"
    lab.python(source, top=ALONE | {"tune": {"space": {"train.sigma": [1e-3, 10]}}})
    tune = lab.run()["tune"]
    assert [(trial["status"], trial["value"]) for trial in tune["trials"]] == [
        ("succeeded", 1),
        ("failed", None),
    ]


@pytest.mark.parametrize(
    "strategy",
    [
        "gradient",
        {"params": {"differences": "forward", "top_directions": 2}},
        {"params": {"estimator": "ridge"}},
        {"params": {"trust_region": {}}},
        "snes",
        "cma_es",
        {"type": "cma_es", "params": {"covariance": "diagonal"}},
    ],
    ids=str,
)
def test_a_flat_reward_leaves_the_parameters_alone_and_says_so(lab, strategy):
    source = "def f(x, seed): return 0.1 if abs(x).max() < 1e4 else np.nan"
    lab.python(source, top=ALONE, strategy=strategy, generations=100)
    train = lab.run()["train"]
    assert np.load(train["parameters_file"]).tolist() == [0] * 4
    assert train["failed_evaluations"] == 0
    assert lab.stderr.count("the reward is flat") == 1


@pytest.mark.parametrize("strategy", ["snes", "cma_es"])
def test_a_search_still_widens_to_find_a_slope_and_then_stays_near(lab, strategy):
    source = "def f(x, seed): return float(x[0] > 20)"
    lab.python(source, top=ALONE, strategy=strategy, generations=300)
    train = lab.run()["train"]
    assert train["reward"] == 1
    assert abs(np.load(train["parameters_file"])).max() < 1e4
