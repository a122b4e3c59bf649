"""Each command starts the one run that it says it did, under an id of its own."""

import subprocess

import pytest
from harness import ROOT, TROUPE, until, wait_until


def test_only_the_detached_run_that_started_is_acknowledged(lab):
    lab.job(f"echo $LR >> ran; {until('go')}")
    commands = [lab.start_run("--detach", settings={"env.LR": number}) for number in range(4)]
    statuses = [command.popen.wait() for command in commands]
    assert sorted(statuses) == [0, 2, 2, 2]
    assert lab.await_lines("ran") == [str(statuses.index(0))]
    assert "is in use by" in commands[statuses.index(2)].finish(2)["error"]
    lab.start("cancel", "test").finish()


def test_a_flag_with_a_value_is_the_bare_flag(lab):
    lab.job("echo >> ran; exit 1")
    for version in (1, 2):
        assert lab.run("--detach=true", "--fresh=true", "--dir=here")["id"] == f"test@{version}"
        lab.start("wait", "test", "--dir=here").finish(1)
        wait_until(lambda: not lab.processes(), "it to end")
    assert lab.run("--detach=false", status=1)["status"] == "failed"
    assert len(lab.lines("ran")) == 3


def test_a_piped_experiment_can_be_detached(lab):
    words = [TROUPE, "run", "/dev/stdin", "--detach"]
    text = b"{name: piped, job: {command: touch ran}}"
    subprocess.run(words, input=text, cwd=lab.folder, env=lab.environment, check=True)
    lab.start("wait", "piped").finish()
    assert (lab.folder / "ran").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["--coordinator=127.0.0.1:1"],
        ["--coordinator", "127.0.0.1:1"],
        ["--", "--coordinator", "127.0.0.1:1"],
    ],
)
def test_a_service_keeps_its_coordinator_however_that_is_spelt(lab, words):
    words = [TROUPE, "service", "install", "worker", "--dry-run", *words]
    unit = subprocess.check_output(words, env=lab.environment, text=True)
    assert '"worker" "--coordinator" "127.0.0.1:1"\n' in unit


def test_launches_side_by_side_have_their_own_ids(lab):
    lab.write("train", f'#!/bin/sh\necho "$1"; echo >> began; {until("go")}')
    (lab.folder / "train").chmod(0o755)
    launches = {word: lab.launch("--standalone", "--no-python", "./train", word) for word in "ab"}
    lab.await_lines("began", 2)
    lab.write("go", "")
    ids = {word: launch.finish()["id"] for word, launch in launches.items()}
    assert sorted(ids.values()) == ["train-2@1", "train@1"]
    for word, run in ids.items():
        assert lab.logs(run)[0]["text"].strip() == word


def test_an_id_is_not_used_again_after_a_removal_or_in_a_neighbouring_folder(lab):
    lab.job(["true"])
    assert [lab.run()["id"] for _ in range(2)] == ["test@1", "test@2"]
    for run in ("test@2", "test@1"):
        lab.start("rm", run).finish()
    assert lab.run()["id"] == "test@3"
    assert lab.run("--dir", "troupe-runs/other")["id"] == "test@4"
    assert lab.run()["id"] == "test@5"

    subprocess.run(["cp", "-a", "other", "copy"], cwd=lab.folder / "troupe-runs", check=True)
    assert "choose one, as with --dir" in lab.start("rm", "test@4").finish(2)["error"]


def test_a_coordinator_does_not_use_a_removed_id_again(lab, coordinator):
    lab.job(["true"], {"pool": "processes"})
    coordinator.ask("rm", coordinator.ask("run", "test.json")["id"])
    coordinator.process.kill()
    coordinator.restart()
    assert coordinator.ask("run", "test.json")["id"].endswith("test@2")


def test_a_name_is_measured_in_characters(lab):
    lab.job(["true"], name="训" * 34)
    assert lab.run(file="训" * 34 + ".json")["id"] == "训" * 34 + "@1"
    lab.job(["true"], name="训" * 80)
    assert lab.run(file="训" * 80 + ".json")["name"] == "训" * 76
    lab.job(["true"])
    assert lab.run(settings={"name": "é" * 100})["name"] == "é" * 100
    assert "230 bytes" in lab.run(status=2, settings={"name": "训" * 77})["error"]


def test_submit_takes_any_text_and_numpys_values(lab):
    script = r"""
import pathlib, numpy as np, troupe
job = {"command": 'echo "$WORD $DATA {n}" >> seen'}
settings = {
    "name": "跑\U0001f680", "seed": np.int64(3),
    "env": {"DATA": pathlib.Path("x/y"), "WORD": "a \U0001f600\u2028"},
    "tune": {"space": {"n": np.arange(2)}, "parallel": np.uint8(1)},
}
assert troupe.submit({"job": job}, settings).wait()["id"] == "跑\U0001f680@1"
"""
    paths = {"PYTHONPATH": str(ROOT / "apps/python"), "TROUPE_PROGRAM": str(TROUPE)}
    subprocess.run(
        ["python3", "-B", "-c", script], cwd=lab.folder, env=lab.environment | paths, check=True
    )
    assert (lab.folder / "seen").read_text() == "a 😀\u2028 x/y 0\na 😀\u2028 x/y 1\n"
