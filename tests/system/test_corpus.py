"""Objectives that are measured over the items of a corpus."""

import collections
import json

import numpy as np
import pytest
from harness import sha, wait_until

# An item is a file of n bytes. Its baseline is n, and its cost is least at x = 1.
SOURCE = """
def note(*words):
    with open("calls", "a") as calls:
        calls.write(" ".join(map(str, words)) + "\\n")

def base(item):
    note("base", item)
    return os.path.getsize(item)

def f(x, seed, item):
    note("cost", item, seed)
    while os.path.exists("gate") and os.path.getsize("calls") > 6000:
        time.sleep(0.005)
    return os.path.getsize(item) * (0.5 + float(np.mean((x - 1) ** 2)) / 2)
"""
PARAMS = {"function": "objective.py:f", "baseline": "objective.py:base", "items": ["data/*"]}


@pytest.fixture
def corpus(lab):
    (lab.folder / "data").mkdir()
    for number in range(12):
        lab.write(f"data/{number:02}", "x" * 100 * (number + 1))

    def make(source="", **train):
        lab.python(SOURCE + source, PARAMS, {"pool": {"workers": 1}}, **train)

    return make


def calls(lab, kind):
    lines = [line.split() for line in (lab.folder / "calls").read_text().splitlines()]
    return [tuple(words[1:]) for words in lines if words[0] == kind]


def evaluate(lab, policy, *flags):
    return lab.start("evaluate", "test.json", "--policy", policy, *flags).finish()["evaluate"]


def test_a_pair_shares_one_item_from_each_bucket(lab, corpus):
    corpus(corpus={"buckets": 3})
    lab.run()
    by_seed = collections.defaultdict(list)
    for item, seed in calls(lab, "cost"):
        by_seed[seed].append(int(item[-2:]))
    assert len(by_seed) == 4 * 8
    for items in map(sorted, by_seed.values()):
        assert items[::2] == items[1::2]
        assert [item // 4 for item in items[::2]] == [0, 1, 2]


@pytest.mark.parametrize("use", [{"buckets": 3}, {"whole": True}])
def test_each_reward_is_relative_to_its_own_baselines(lab, corpus, use):
    corpus("def f(x, seed, item): return os.path.getsize(item) * 0.75", corpus=use)
    train = lab.run()["train"]
    assert train["reward"] == pytest.approx(0.25, abs=1e-5)
    assert train["best"]["reward"] == pytest.approx(0.25, abs=1e-5)


def test_training_never_touches_held_out_items(lab, corpus):
    held_out = {"test": {"items": ["data/1*"]}, "validation": {"items": ["data/03", "data/07"]}}
    corpus(corpus=held_out | {"whole": True}, optimizer={"params": {"lr": 0.2}})
    train = lab.run()["train"]
    counts = collections.Counter(item[-2:] for item, _ in calls(lab, "cost"))
    assert counts == {f"{n:02}": 2 if n in {3, 7} else 4 * 16 for n in range(10)}

    best = train["best"]["parameters_file"]
    assert evaluate(lab, best, "--split", "validation")["reward"] == train["best"]["reward"] > 0.3
    scored = evaluate(lab, best)
    share = 0.5 + float(np.mean((np.load(best) - 1) ** 2)) / 2
    assert (scored["split"], scored["baseline"]) == ("test", 2300)
    assert scored["items"] == [
        {"name": "data/10", "baseline": 1100, "cost": 1100 * share, "error": None},
        {"name": "data/11", "baseline": 1200, "cost": 1200 * share, "error": None},
    ]


def test_baselines_are_computed_once_and_a_killed_run_ends_on_the_same_bits(
    lab, corpus, coordinator
):
    corpus(generations=30, validation={"every": 7}, corpus={"buckets": 2})
    coordinator.add_worker("a", cpus=3)
    expected = lab.run(*coordinator.flags, settings={"pool.workers": 3})
    (lab.folder / "calls").unlink()
    lab.write("gate", "")
    run = lab.start_run()
    checkpoint = lab.folder / "troupe-runs/test/test@1/checkpoint"
    wait_until(lambda: checkpoint.exists() and len(calls(lab, "cost")) > 100, "some progress")
    written = checkpoint.stat().st_mtime_ns
    wait_until(
        lambda: checkpoint.stat().st_mtime_ns != written or "generation" in run.stderr, "more"
    )
    run.kill()
    (lab.folder / "gate").unlink()
    result = lab.run(settings={"pool.type": "threads"})
    assert "Resuming" in lab.stderr
    assert sha(result) == sha(expected)
    for key in ("reward", "generations", "parameters_sha256"):
        assert result["train"]["best"][key] == expected["train"]["best"][key]
    assert sorted(calls(lab, "base")) == [(f"data/{n:02}",) for n in range(12)]


@pytest.mark.parametrize("use", [{}, {"whole": True}])
def test_bad_items_are_named_and_set_aside(lab, corpus, use):
    source = """
def base(item):
    return {"01": -1, "02": float("nan")}.get(item[-2:], 5)

def f(x, seed, item):
    if item == "data/11":
        raise OSError("unreadable")
    return 5 - float(x.sum())
"""
    corpus(source, generations=12, corpus=use)
    train = lab.run()["train"]
    assert {item["name"]: item["error"] for item in train["set_aside"]} == {
        "data/01": "the baseline is negative: -1",
        "data/02": "the baseline is NaN",
        "data/11": "OSError: unreadable",
    }
    assert "data/11 is set aside: OSError: unreadable" in lab.stderr
    assert train["reward"] > 0
    assert train["skipped_generations"] <= 1


@pytest.mark.parametrize("train", [{"strategy": "cma_es"}, {"corpus": {"whole": True}}])
def test_large_items_that_crash_under_every_candidate_do_not_end_the_run(lab, corpus, train):
    source = """
def f(x, seed, item):
    if item in ("data/10", "data/11"):
        os._exit(1)
    return 5 - float(x.sum())
"""
    corpus(source, generations=60 if "strategy" in train else 3, population=4, **train)
    assert [item["name"] for item in lab.run()["train"]["set_aside"]] == ["data/10", "data/11"]


def test_an_outage_blames_no_item(lab, corpus):
    source = """
healthy = f
def f(x, seed, item):
    assert not os.path.exists("outage") or len(open("calls").readlines()) < 12 + 3 * 16, "disk gone"
    return healthy(x, seed, item)
"""
    corpus(source, generations=12)
    expected = sha(lab.run("--dir", "undisturbed"))
    (lab.folder / "calls").unlink()
    lab.write("outage", "")
    assert "disk gone" in lab.run(status=1)["error"]
    (lab.folder / "outage").unlink()
    result = lab.run()
    assert (sha(result), result["train"]["set_aside"]) == (expected, [])


def test_baselines_outlast_an_interruption_of_the_first_generation(lab, corpus):
    source = """
healthy = f
def f(x, seed, item):
    while os.path.exists("gate"):
        open("held", "w").close()
        time.sleep(0.005)
    return healthy(x, seed, item)
"""
    corpus(source)
    lab.write("gate", "")
    run = lab.start_run()
    wait_until((lab.folder / "held").exists, "the first generation")
    run.send(2)
    run.finish(130)
    (lab.folder / "gate").unlink()
    lab.run()
    assert len(calls(lab, "base")) == 12


def test_a_policy_cannot_be_the_best_by_failing_a_validation_item(lab, corpus):
    source = """
def f(x, seed, item):
    assert item != "data/00" or not x.any()
    return os.path.getsize(item) * (1 - float(x.sum()))
"""
    corpus(source, corpus={"validation": {"items": ["data/00", "data/01"]}})
    train = lab.run()["train"]
    assert (train["validation"]["reward"], train["best"]["generations"]) == (None, 0)
    assert "has no score" in lab.stderr


def test_a_corpus_with_no_good_item_fails_with_the_cause(lab, corpus):
    corpus("def base(item): raise KeyError('no such table')")
    assert "KeyError: 'no such table'" in lab.run(status=1)["error"]


def test_a_changed_corpus_is_noticed_and_measured_again(lab, corpus):
    corpus(generations=10**6)
    run = lab.start_run()
    run.expect(r"generation \d+/")
    run.send(2)
    done = run.finish(130)["train"]["generations"]
    lab.write("data/00", "longer" * 99)
    assert "the items of the corpus changed" in lab.run(status=2)["error"]
    lab.run("--accept-changes", settings={"train.generations": done + 1})
    assert len(calls(lab, "base")) == 24


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.objective.params.items": "[none/*]"}, "items: 'none/*' matches no file"),
        ({"train.objective.params.items": "[a, b, a]"}, "item 'a' is listed twice"),
        ({"train.corpus.test.items": "[x]"}, "'x' matches no item that is free; names look like"),
        ({"train.corpus.test.items": "['*']"}, "leaves none to train on"),
        ({"train.corpus.test.share": "0.01"}, "a share of 0.01 of 12 items comes to none"),
    ],
)
def test_a_bad_corpus_is_refused(lab, corpus, settings, message):
    corpus()
    assert message in lab.run(status=2, settings=settings)["error"]


def test_a_command_gets_items_and_statistics(lab):
    script = """
import sys, numpy as np
parameters, item, statistics, observations = sys.argv[1:]
shift, factor = np.load(statistics).reshape(2, 1)
np.save(observations, [len(item)])
print(1 + abs((len(item) - shift[0]) * factor[0]) + np.load(parameters)[0] ** 2)
"""
    lab.write("cost.py", script)
    params = {
        "command": "python3 cost.py {parameters} {item} {normalization} {observations}",
        "baseline": ["echo", "4"],
        "items": ["it's {seed}", "a b c"],
        "observations": 1,
        "dimension": 1,
    }
    lab.experiment(
        "command", params, generations=2, population=2, sigma=1e-3, corpus={"whole": True}
    )
    train = lab.run()["train"]
    assert train["reward"] == pytest.approx(0.5, abs=0.01)
    with open(train["parameters_file"], "rb") as file:
        np.load(file)
        seen = json.loads(np.load(file).item())["observations"]
    assert (seen["count"], *seen["mean"], *seen["deviation"]) == pytest.approx((8, 8, 3))


def test_a_plugin_has_a_corpus(lab):
    train = {"objective": "words", "corpus": {"whole": True}, "generations": 200}
    lab.with_plugin({"train": train})
    result = lab.run()["train"]
    assert np.load(result["parameters_file"]) == pytest.approx([1], abs=0.05)
    assert evaluate(lab, result["parameters_file"])["reward"] == pytest.approx(0.5, abs=0.03)
