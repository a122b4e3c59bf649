"""Runs that have a machine's GPUs in common, but no coordinator. The driver is a stand-in."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import SANITIZED, TROUPE, Lab, until
from python_scripts import lines_of, run_script, start_script

pytestmark = pytest.mark.usefixtures("two_gpus")


@pytest.fixture
def two_gpus(lab, nvidia):
    lab.environment["CUDA_VISIBLE_DEVICES"] = "0,1"


def hold(lab, name, gpus=1, **options):
    """Starts a run that notes its GPUs in the file `name`, and keeps them until NAME.go exists."""
    command = f"echo $CUDA_VISIBLE_DEVICES >> {name}; {until(f'{name}.go')}"
    lab.job(command, name=name, resources={"gpus": gpus})
    return lab.start_run(file=f"{name}.json", **options)


def hold_in_a_script(lab, name, declared=""):
    source = f"""
        troupe.init({declared})
        hold = lambda: pause("{name}", os.environ["CUDA_VISIBLE_DEVICES"])
        troupe.get(run.options(num_gpus=1).remote(hold))
        pause("{name}-done")"""
    return start_script(lab, source, name=f"{name}.py")


def test_two_runs_get_one_each_and_a_third_waits_until_one_is_killed(lab):
    runs = {name: hold(lab, name) for name in "ab"}
    assert sorted(lab.await_lines("a") + lab.await_lines("b")) == ["0", "1"]
    third = hold(lab, "c")
    third.expect("waiting: .*other runs on this machine have devices 0, 1")
    assert not lab.lines("c")
    runs["b"].kill()
    assert lab.await_lines("c") == lab.lines("b")
    for name, run in [("a", runs["a"]), ("c", third)]:
        lab.write(f"{name}.go", "")
        run.finish()


def test_a_gpu_is_known_under_any_of_its_names(lab):
    lab.environment["CUDA_VISIBLE_DEVICES"] = "GPU-0e5"
    hold(lab, "a")
    lab.await_lines("a")
    lab.environment["CUDA_VISIBLE_DEVICES"] = "0,1"
    hold(lab, "b")
    assert lab.await_lines("b") == ["1"]


def test_a_run_that_waits_for_two_keeps_neither(lab):
    hold(lab, "a")
    lab.await_lines("a")
    hold(lab, "pair", gpus=2).expect("other runs on this machine")
    hold(lab, "b")
    assert lab.await_lines("b") == ["1"]
    lab.write("a.go", "")
    lab.write("b.go", "")
    assert lab.await_lines("pair") == ["0,1"]


@pytest.mark.skipif(os.geteuid() != 0 or SANITIZED, reason="needs root, to be another user")
def test_another_users_run_counts(lab):
    with tempfile.TemporaryDirectory() as folder:
        theirs = Lab(Path(folder))
        theirs.environment = lab.environment | {"HOME": folder, "TMPDIR": folder}
        theirs.mark = "none of its own"
        shutil.chown(folder, "nobody")
        first = hold(theirs, "a", user="nobody")
        try:
            assert theirs.await_lines("a") == ["0"]
            hold(lab, "b")
            assert lab.await_lines("b") == ["1"]
        finally:
            theirs.write("a.go", "")
            first.finish()


def test_scripts_and_jobs_keep_off_each_others_gpus(lab):
    hold(lab, "job")
    assert lab.await_lines("job") == ["0"]
    hold_in_a_script(lab, "a", "num_gpus=1")
    assert lab.await_lines("a") == ["1"]
    second = hold_in_a_script(lab, "b")
    second.expect("Other runs on this machine are using its GPUs")
    assert not lab.lines("b")
    # The script goes on, but its task has ended.
    lab.write("a.go", "")
    assert lab.await_lines("b") == ["1"]
    hold(lab, "late").expect("other runs on this machine")
    second.kill()
    assert lab.await_lines("late") == ["1"]


def test_fractions_share_the_gpu_that_their_script_has(lab):
    first = hold(lab, "job")
    lab.await_lines("job")
    source = """
        half = lambda: Box.options(num_gpus=0.5, num_cpus=0).remote()
        boxes = [half()]
        print(troupe.get(boxes[0].run.remote(troupe.get_gpu_ids)))
        pause("one")
        boxes.append(half())
        print(troupe.get(boxes[1].run.remote(troupe.get_gpu_ids)))"""
    script = start_script(lab, source)
    lab.await_lines("one")
    lab.write("job.go", "")
    first.finish()
    lab.write("one.go", "")
    assert lines_of(script) == ["[1]", "[1]"]


def test_a_run_inside_a_job_or_a_task_uses_that_ones_gpu(lab):
    lab.job("echo $CUDA_VISIBLE_DEVICES >> seen", name="inner", resources={"gpus": 1})
    inner = [str(TROUPE), "run", "inner.json", "--fresh"]
    lab.job(inner, resources={"gpus": 1})
    lab.run()
    source = f"""
        import subprocess
        troupe.get(run.options(num_gpus=1).remote(subprocess.check_output, {inner}))"""
    run_script(lab, source)
    assert lab.lines("seen") == ["0", "0"]
