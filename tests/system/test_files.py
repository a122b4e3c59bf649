"""Snapshots that go out to nodes, and outputs that come back."""

import hashlib
import json
import random
import shutil
from pathlib import Path

import pytest
from harness import hiding, sha


@pytest.fixture
def project(lab):
    folder = lab.folder / "project"
    (folder / "data/empty").mkdir(parents=True)
    (folder / "data/large").write_bytes(random.Random(0).randbytes(5_500_000))
    (folder / "data/nothing").touch()
    (folder / "data/alias").symlink_to("../note é.txt")
    (folder / "note é.txt").write_text("first\n")
    (folder / "secret").touch()
    (folder / "run.sh").write_text(
        "find . | sort\ncat data/alias\nsha256sum < data/large\necho more >> data/alias\n"
    )
    (folder / "run.sh").chmod(0o755)
    return folder


@pytest.fixture
def stranger(namespaces, lab, coordinator, project):
    """A worker that sees neither the submitter's folder nor the coordinator's."""
    shutil.copy(coordinator.key_file, lab.folder / "key")
    coordinator.flags[-1] = "key"
    flags = ["--dir", "node", "--cache-size", "3MiB"]
    coordinator.add_worker("stranger", cpus=2, prefix=hiding("project", "head"), flags=flags)
    return coordinator


def test_each_trial_gets_its_own_copy_on_a_worker_that_cannot_see_the_folder(
    lab, project, stranger
):
    lab.job(["true"], name="project/bare")
    error = stranger.ask(
        "run", "project/data/../bare.json", "--set", "job.command=[./run.sh]", status=1
    )["error"]
    assert "on node stranger could not start: cannot run './run.sh'" in error

    top = {"files": ["*.sh", "data/"], "tune": {"space": {"i": [1, 2, 3]}}}
    lab.job(["./run.sh", "{i}"], top, "project/test")
    stranger.ask("run", "project/test.json")
    assert "working folder" not in lab.stderr
    names = [
        ".",
        "./data",
        "./data/alias",
        "./data/empty",
        "./data/large",
        "./data/nothing",
        "./run.sh",
    ]
    digest = hashlib.sha256((project / "data/large").read_bytes()).hexdigest()
    assert [log["text"].splitlines() for log in stranger.ask("logs", "test")["logs"]] == [
        [*names, "first", f"{digest}  -"]
    ] * 3
    assert (project / "note é.txt").read_text() == "first\n"
    assert 0 < sum(f.stat().st_size for f in lab.folder.glob("node/chunks/*/*")) <= 3 << 20
    assert not list(lab.folder.glob("node/work/*"))

    stored = set(lab.folder.glob("head/chunks/*/*"))
    (project / "note é.txt").write_text("second\n")
    stranger.ask("run", "project/test.json")
    assert len(set(lab.folder.glob("head/chunks/*/*")) - stored) == 2
    assert "second" in stranger.ask("logs", "test", "--trial", 2)["logs"][0]["text"]


def test_output_comes_back_and_goes_out_again_for_a_restart(lab, project, stranger):
    script = """
        cd {output_dir} && echo $TROUPE_ATTEMPT >> attempts && mkdir -p deep/er || exit 9
        [ -e deep/er/large ] && exit
        cp "$OLDPWD/data/large" deep/er && ln -s /etc/hostname leak && ln -s /etc folder
        exit 1"""
    lab.job(script, {"files": "data"}, "project/test", max_restarts=1)
    run = lab.start("run", "project/test.json", *stranger.flags, prefix=hiding("head"))
    output = Path(run.finish()["job"]["output_dir"])
    assert "/fetched/" in str(output)
    assert sorted(str(f.relative_to(output)) for f in output.rglob("*")) == [
        "attempts",
        "deep",
        "deep/er",
        "deep/er/large",
    ]
    assert (output / "attempts").read_text() == "1\n2\n"
    assert (output / "deep/er/large").read_bytes() == (project / "data/large").read_bytes()
    assert "'leak' is not sent back" in run.stderr


def test_a_trainers_workers_get_the_files_too(lab, project, stranger):
    (project / "reward.py").write_text(
        "def f(x, seed): return float(x.sum()) * len(open('data/alias').read())"
    )
    objective = {"type": "python", "params": {"function": "reward.py:f", "dimension": 3}}
    experiment = {"files": ["."], "train": {"objective": objective, "generations": 3}}
    (project / "test.json").write_text(json.dumps(experiment))
    result = stranger.ask("run", "project/test.json")
    assert sha(result) == sha(lab.run(file="project/test.json"))
    assert [(p["node"], p["interpreter"]) for p in result["record"]["places"]] == [
        ("stranger", "/usr/bin/python3")
    ]


@pytest.mark.parametrize("target", ["/etc/hostname", "../..", "."])
def test_a_link_that_leads_out_or_round_is_refused(lab, project, target):
    (project / "data/link").symlink_to(target)
    lab.job(["true"], {"files": ["data"]}, "project/test")
    assert (
        "'data/link' is a link that leads out"
        in lab.run(file="project/test.json", status=2)["error"]
    )


def test_a_changed_snapshot_is_noticed_on_resuming(lab, project):
    lab.job("[ {i} = 1 ]", {"files": ["data"], "tune": {"space": {"i": [1, 2]}}}, "project/test")
    lab.run(file="project/test.json", status=1)
    (project / "data/new").touch()
    assert "the file data/new is new" in lab.run(file="project/test.json", status=2)["error"]
