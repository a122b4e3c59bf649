"""What each release stored must open, whole, in this one. keep_release.py made the archives."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest
from harness import ROOT, Coordinator, sha

# They were made in another folder.
PATHS = {"folder", "parameters_file", "best_file", "file", "output_dir"}


@pytest.fixture(
    params=sorted((ROOT / "tests/releases").glob("*.tar.gz")), ids=lambda file: file.name
)
def expected(request, lab):
    with tarfile.open(request.param) as archive:
        archive.extractall(lab.folder)
    return json.loads((lab.folder / "expected.json").read_text())


def assert_still_says(now, before):
    """Later releases may add fields."""
    if isinstance(before, dict):
        for key in before.keys() - PATHS:
            assert_still_says(now[key], before[key])
    elif isinstance(before, list):
        for pair in zip(now, before, strict=True):
            assert_still_says(*pair)
    else:
        assert now == before


def test_a_coordinator_has_its_results_and_finishes_its_runs(lab, expected):
    lab.environment["LATER"] = "1"
    coordinator = Coordinator(lab)
    for run, said in expected["said"].items():
        for word, before in said.items():
            assert_still_says(coordinator.ask(word, run), before)
    trained = coordinator.ask("status", next(iter(expected["said"])))["train"]
    parameters = Path(trained["parameters_file"]).read_bytes()
    assert hashlib.sha256(parameters).hexdigest() == expected["sha256"]

    coordinator.add_worker("node")
    runs = {name: coordinator.ask("wait", run) for name, run in expected["unfinished"].items()}
    assert sha(runs["training"]) == expected["sha256"]
    assert_still_says(runs["searching"]["tune"]["trials"][:3], expected["trials"])
    assert len(runs["searching"]["tune"]["trials"]) == 6
    outputs = Path(runs["sweeping"]["record"]["folder"]).glob("output/*/value")
    assert sorted(file.read_text() for file in outputs) == [f"{x}\n" for x in range(1, 6)]


def test_an_embedded_run_resumes(lab, expected):
    run = lab.run("--dir", "embedded", file="training.json")
    assert "resum" in lab.stderr.lower()
    assert (run["id"], sha(run)) == ("training@1", expected["sha256"])
