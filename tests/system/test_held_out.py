"""Held-out items stay held out. Run as a script with a build of 0.1.0, this makes its archive:
TROUPE_TEST_BUILD=... unshare --uts /usr/bin/python3 tests/system/test_held_out.py"""

import json
import shutil
import socket
import tarfile
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, Coordinator, Lab, sha

ARCHIVE = ROOT / "tests/stored/0.1.0-splits.tar.gz"
SOURCE = """
def f(x, seed, item):
    print(item, file=open("used", "a"))
    return 1 + float(np.mean((x - int(item) / 50) ** 2))
"""
NAMES = [f"{number:03}" for number in range(1, 51)]
SHARES = {"whole": True, "test": {"share": 0.2}, "validation": {"share": 0.2}}
EVERYTHING = {"train.corpus": "{whole: true}"}


def set_up(lab, names=NAMES):
    params = {"function": "objective.py:f", "items": names}
    lab.python(SOURCE, params, {"pool": "threads"}, corpus=SHARES, generations=2, population=2)


def scored(lab, policy, split="test", *flags):
    run = lab.start("evaluate", "test.json", "--policy", policy, "--split", split, *flags).finish()
    return {item["name"] for item in run["evaluate"]["items"]}


def train(lab, *flags, **options):
    """Returns the run, and the items that it evaluated."""
    (lab.folder / "used").unlink(missing_ok=True)
    return lab.run(*flags, **options), set(lab.lines("used"))


def test_an_items_split_follows_from_its_name(lab):
    set_up(lab)
    run, used = train(lab)
    test = set(NAMES) - used
    assert 5 <= len(test) <= 15
    shutil.copy(run["train"]["best"]["parameters_file"], lab.folder / "policy.npy")
    shutil.rmtree(lab.folder / "troupe-runs")
    for names in (["000", *NAMES], NAMES[7:], [*NAMES, *map(str, range(100, 200))]):
        set_up(lab, names)
        assert scored(lab, "policy.npy") & set(NAMES) == test & set(names)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_small_corpus_has_items_on_every_side(lab, count):
    set_up(lab, NAMES[:count])
    policy = lab.run()["train"]["parameters_file"]
    sides = [scored(lab, policy, split) for split in ("train", "validation", "test")]
    assert sorted(name for side in sides for name in side) == NAMES[:count]


def test_a_larger_share_scores_nothing_that_was_trained_on(lab):
    set_up(lab)
    run, used = train(lab)
    shutil.copy(run["train"]["parameters_file"], lab.folder / "copy.npy")
    for policy in ("copy.npy", run["train"]["best"]["parameters_file"]):
        larger = "--set=train.corpus.test.share=0.7"
        assert scored(lab, policy, "test", larger) == set(NAMES) - used


def test_a_run_that_trained_on_everything_has_nothing_to_hold_out(lab):
    set_up(lab)
    policy = lab.run(settings=EVERYTHING)["train"]["parameters_file"]
    error = lab.start("evaluate", "test.json", "--policy", policy).finish(2)["error"]
    assert "none of the test items is left to score: test@1" in error
    assert scored(lab, policy, "all") == set(NAMES)


def test_a_coordinator_knows_the_split_of_a_policy_that_was_copied_away(lab):
    set_up(lab)
    coordinator = Coordinator(lab)
    run, used = train(lab, *coordinator.flags)
    shutil.copy(run["train"]["parameters_file"], lab.folder / "copy.npy")
    flags = ["--set=train.corpus.test.share=0.7", *coordinator.flags]
    assert scored(lab, "copy.npy", "test", *flags) == set(NAMES) - used


def interrupt(lab, *flags, **settings):
    """Trains until a few more generations are done, and returns the items that it evaluated."""
    (lab.folder / "used").unlink(missing_ok=True)
    run = lab.start_run(*flags, settings={"train.generations": 10**6} | settings)
    lab.await_lines("used", 400)
    run.send(2)
    return run.finish(130), set(lab.lines("used"))


def test_a_resumed_run_keeps_its_split_through_changes(lab):
    set_up(lab)
    test = set(NAMES) - interrupt(lab)[1]
    set_up(lab, [name for name in NAMES if name not in sorted(test)[:3]])
    interrupt(lab, "--accept-changes")
    set_up(lab)
    run, used = interrupt(lab, "--accept-changes", **{"train.corpus.test.share": 0.02})
    assert set(NAMES) - used == test == scored(lab, run["train"]["parameters_file"])


def test_a_resumed_run_cannot_validate_on_what_it_trained_on(lab):
    set_up(lab)
    interrupt(lab, **EVERYTHING)
    assert "has trained on every item" in lab.run("--accept-changes", status=2)["error"]


@pytest.fixture
def stored(lab):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(lab.folder)
    return json.loads((lab.folder / "expected.json").read_text())


def test_a_run_of_the_first_release_goes_on_with_its_split(lab, stored):
    for generations in (4, 6):
        run, used = train(lab, settings={"train.generations": generations})
        assert used == set(NAMES) - set(stored["test"])
    assert (run["id"], sha(run)) == ("test@1", stored["sha256"])
    assert run["train"]["best"]["reward"] == stored["best"]


def test_a_policy_of_the_first_release_is_scored_on_its_own_test_items(lab, stored):
    shutil.copy(lab.folder / "troupe-runs/test/test@1/best.npy", lab.folder / "copy.npy")
    set_up(lab, ["000", *NAMES])
    for policy in ("troupe-runs/test/test@1/parameters.npy", "copy.npy"):
        assert scored(lab, policy) - {"000"} == set(stored["test"])


def test_a_sweep_of_the_first_release_goes_on_with_its_spelling(lab, stored):
    lab.environment["LATER"] = "1"
    assert lab.run(file="sweep.yaml")["id"] == "sweep@1"
    assert sorted(lab.lines("spelled")) == ["2", "3"]


def leave_state(lab):
    set_up(lab)
    longer = lab.run("--dir", "longer", settings={"train.generations": 6})
    test = sorted(scored(lab, lab.run()["train"]["parameters_file"]))
    expected = {"test": test, "sha256": sha(longer), "best": longer["train"]["best"]["reward"]}
    lab.write("expected.json", json.dumps(expected))
    command = '[ {x} = 1 ] || { [ -n "$LATER" ] && echo {x} >> spelled; }'
    space = "{x: {low: 1.0, high: 3.0, step: 1.0}}"
    lab.write("sweep.yaml", f"job: {{command: '{command}'}}\ntune: {{space: {space}}}\n")
    lab.run(file="sweep.yaml", status=1)
    with tarfile.open(ARCHIVE, "x:gz") as archive:
        files = ("test.json", "objective.py", "sweep.yaml", "expected.json")
        for name in ("troupe-runs/test", "troupe-runs/sweep", *files):
            archive.add(lab.folder / name, name)


if __name__ == "__main__":
    # So that nothing in it names the machine that made it.
    socket.sethostname("localhost")
    with tempfile.TemporaryDirectory() as folder:
        leave_state(Lab(Path(folder)))
