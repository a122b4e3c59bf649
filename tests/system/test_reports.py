"""Every `troupe.report` is kept, in the run's metrics.csv and its TensorBoard files."""

import csv
import signal
import struct
import subprocess

import pytest
from harness import wait_until


def rows_of(lab):
    tables = list(lab.folder.glob("**/test@1/metrics.csv"))
    return list(csv.DictReader(tables[0].read_text().splitlines())) if tables else []


def series(lab, name, trial=""):
    return [
        (int(row["step"]), float(row["value"]))
        for row in rows_of(lab)
        if (row["name"], row["trial"]) == (name, trial) and row["step"]
    ]


def count_events(lab, tag):
    """A scalar is its tag as field 1, and then its value as field 2."""
    field = b"\n" + struct.pack("B", len(tag)) + tag.encode() + b"\x15"
    return sum(file.read_bytes().count(field) for file in lab.folder.glob("**/*tfevents*"))


def reporting(lab, source, top=(), **job):
    lab.write("t.py", "import os, sys, time, troupe\n" + source)
    lab.job(["python3", "t.py", *(["{x}"] if top else [])], top, **job)


def test_all_reports_of_all_ranks_are_kept(lab):
    source = "for i in range(10_000): troupe.report(i, loss=i + int(os.environ['RANK']) / 2)"
    reporting(lab, source, procs_per_node=2)
    lab.run()
    assert series(lab, "loss") == [(i, i) for i in range(10_000)]
    assert series(lab, "rank1/loss") == [(i, i + 0.5) for i in range(10_000)]
    assert count_events(lab, "loss") == 10_000


def test_reports_without_a_step_or_with_many_names_are_kept(lab):
    source = """
for value in (5, 5, 7): troupe.report(loss=value)
troupe.report(9, **{f"layer_{i}/gradient_norm": i for i in range(5000)})
troupe.report(9, **{'a "b", c': 1}), troupe.report(9, **{'a "b", c': 2})"""
    reporting(lab, source)
    lab.run()
    assert series(lab, "loss") == [(1, 5), (2, 5), (3, 7)]
    assert series(lab, 'a "b", c') == [(9, 1), (9, 2)]
    assert len(rows_of(lab)) == 5005


@pytest.mark.parametrize("metric", [{}, {"metric": "loss"}], ids=["sweep", "search"])
def test_the_reports_of_trials_are_kept_once(lab, metric):
    source = "for i in range(300): troupe.report(i, loss=i * int(sys.argv[1]), other=1)"
    reporting(lab, source, {"tune": {"space": {"x": [1, 2]}} | metric})
    lab.run()
    for trial in (0, 1):
        assert series(lab, "loss", str(trial)) == [(i, i * (trial + 1)) for i in range(300)]
        assert len(series(lab, "other", str(trial))) == 300
        assert count_events(lab, f"loss/trial-{trial}") == 300


def test_tensorboard_reads_them(lab, ml_python):
    reporting(lab, "for i in range(1000): troupe.report(i, loss=i)")
    lab.run()
    source = """from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator("troupe-runs/test/test@1").Reload().Scalars("loss")
assert [(event.step, event.value) for event in events] == [(i, i) for i in range(1000)]"""
    subprocess.run([ml_python, "-c", source], cwd=lab.folder, check=True)


def test_reports_are_kept_once_through_lost_links_and_kills_of_the_coordinator(lab, coordinator):
    worker = coordinator.add_worker("a")
    source = """
step = 0
while not os.path.exists("enough"):
    troupe.report(step, loss=step)
    step += 1
    time.sleep(0.001)
print(step, file=open("count", "w"))"""
    reporting(lab, source)
    running = lab.start_run(*coordinator.flags)

    def await_more():
        before = len(rows_of(lab))
        wait_until(lambda: len(rows_of(lab)) > before + 100, "more reports")

    for _ in range(2):
        await_more()
        coordinator.process.kill()
        coordinator.restart()
    await_more()
    # What the node sends meanwhile is stored afterwards, but its answer has no link to go by.
    losses = worker.stderr.count("lost")
    coordinator.process.send(signal.SIGSTOP)
    wait_until(lambda: worker.stderr.count("lost") > losses, lambda: worker.stderr)
    coordinator.process.send(signal.SIGCONT)
    await_more()
    lab.write("enough", "")
    running.finish()
    assert series(lab, "loss") == [(i, i) for i in range(int(lab.lines("count")[0]))]
