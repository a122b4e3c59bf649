"""The dashboard's table of runs, its comparisons, and how it fares when it is left open."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Coordinator, until, wait_until
from pages import link_of

ESCAPE = "\ue00c"
NAMES = "td:nth-child(2)"


def test_it_can_be_started_before_any_run_and_lists_new_ones(lab, page):
    page.open()
    page.see("There are no runs yet")
    for name in ("first", "second"):
        lab.job(["true"], name=name)
        lab.run(file=f"{name}.json")
        page.see(f"{name}@1")


def test_runs_of_one_id_in_two_folders_are_each_themselves(lab, page):
    lab.job(f"echo $WORD | tee -a started; {until('go')}")
    started = {}
    for word in ("older", "newer"):
        started[word] = lab.start_run(f"--dir=runs/{word}", settings={"env.WORD": word})
        lab.await_lines("started", len(started))
    page.open("", "runs")
    page.press("older/test@1")
    page.press("Cancel run")
    page.driver.switch_to.alert.accept()
    assert started["older"].finish(1)["status"] == "cancelled"
    page.see("stopped", "td")
    assert "regroup" not in page.texts("main")[0]
    lab.write("go", "")
    assert started["newer"].finish()["status"] == "succeeded"
    for word in started:
        page.press("Runs")
        page.press(f"{word}/test@1")
        page.press("Logs")
        page.expect(".log", [word + "\n"])


@contextlib.contextmanager
def busy_machine():
    with contextlib.ExitStack() as stack:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            spinner = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(spinner.kill)
        yield


@pytest.mark.parametrize("tab", ["shown", "hidden"])
def test_the_end_of_a_watched_run_is_seen_on_a_busy_machine(lab, page, tab):
    lab.job(until("go"))
    running = lab.start_run("--http=0")
    page.driver.get(link_of(running) + "#/runs/test")
    page.see("running", ".badge")
    if tab == "hidden":
        page.run("Object.defineProperty(document, 'hidden', {value: true})")
    with busy_machine():
        lab.write("go", "")
        running.finish()
    assert page.texts("h1 + .badge") == ["succeeded"]
    page.await_refresh() if tab == "shown" else None
    page.see(f"To look again: troupe dashboard {lab.folder}/troupe-runs/test", "#banner")
    assert page.texts("h1 + .badge") == ["succeeded"]


def run_with_rates(lab, rates, top=()):
    lab.write(
        "fit.py",
        """import sys, troupe
for step in range(1, 5):
    troupe.report(step, loss=abs(float(sys.argv[2]) - 0.3) + 1 / step)
troupe.report(4, **{"time per step": float("inf") if sys.argv[2] == "0.3" else 1})""",
    )
    for name, rate in rates.items():
        lab.job(["python3", "fit.py", "--lr", str(rate)], top, name)
        lab.run(file=f"{name}.json")


def test_the_table_sorts_and_filters_by_results_and_settings(lab, page):
    run_with_rates(lab, {"a": 0.05, "b": 0.3, "c": 10})
    lab.experiment(
        "sphere", {"dimension": 2}, {"pool": {"type": "threads"}}, generations=2, sigma=0.25
    )
    lab.run()
    page.open()
    page.expect(NAMES, ["test@1", "c@1", "b@1", "a@1"])
    page.press("loss")
    page.expect(NAMES, ["b@1", "a@1", "c@1", "test@1"])
    page.press("--lr")
    page.expect(NAMES, ["a@1", "b@1", "c@1", "test@1"])
    page.expect("td .bad", ["∞"])
    page.check_looks("table")
    for text, names in [
        ("loss < 1", ["a@1", "b@1"]),
        ("lr>=0.3 job", ["b@1", "c@1"]),
        ("sigma=0.25", ["test@1"]),
        ("kind=train", ["test@1"]),
        ("loss=9.95", ["c@1"]),
        ("time per step = inf", ["b@1"]),
        ("los<1", []),
    ]:
        page.find("[type=search]").send_keys(ESCAPE + text)
        page.expect(NAMES, names)
    page.see("No run has a result or a setting called los")
    page.find("[type=search]").send_keys(ESCAPE)
    page.find(".menu summary").send_keys("\n")
    page.find("[aria-label='train.generations']").send_keys(" ")
    page.see("train.generations", "th")
    page.driver.refresh()
    page.see("train.generations", "th")


def test_a_comparison_shows_results_and_hidden_differences_and_can_be_sent(lab, page):
    run_with_rates(lab, {"a": 0.3}, {"env": {"KEY": "one-secret"}})
    run_with_rates(lab, {"b": 0.3}, {"env": {"KEY": "another-secret"}})
    page.open("#/compare?run=a@1&run=gone@1&run=b@1")
    page.see("gone@1 is left out")
    saved = page.save("Save as a report", "comparison.html")
    written = lab.start("report", "a", "b", "-o", "written.html").finish()["file"]
    for link in (None, saved.as_uri(), Path(written).as_uri()):
        if link:
            shutil.rmtree(lab.folder / "troupe-runs", ignore_errors=True)
            page.driver.get(link)
        page.see("loss\t0.25\t0.25")
        page.see("env\tdiffers: version 1, not shown\tdiffers: version 2")
        assert {name: line[-1] for name, line in page.chart("loss").items()} == {
            "a@1": [4, 0.25],
            "b@1": [4, 0.25],
        }
    page.press("b@1")
    page.see("b@1", "h1")
    assert "-secret" not in saved.read_text() + Path(written).read_text()


def test_a_laptop_watches_a_cluster_and_what_it_really_uses(lab, page, nvidia):
    coordinator = Coordinator(lab)
    coordinator.add_worker("a", cpus=2)
    lab.write("hog.py", "held = b'x' * (300 << 20)\nwhile True: pass")
    coordinator.submit("hog", ["python3", "hog.py"], resources={"gpus": 1, "cpus": 2})
    for name, priority in [("meek", -1), ("usual", 0), ("urgent", 5), ("later", 0)]:
        coordinator.submit(name, ["true"], {"priority": priority})
    page.open("#/cluster", *coordinator.flags)
    page.see("87.0% busy, 1 GiB of 80 GiB", ".device")
    page.see("hog@1 2 CPUs, device 0", "td")
    queue = [text.split("/")[1] for text in page.texts("section td:first-child > a")]
    assert queue == ["urgent@1", "usual@1", "later@1", "meek@1"]

    def use():
        node = coordinator.nodes()["a"]
        return 0.1 < node["cpus_used"] < 1.5 and 300 << 20 < node["memory_used"] < 400 << 20

    wait_until(use, lambda: coordinator.nodes()["a"])
    page.check_looks("use")
    coordinator.process.kill()
    page.see("The coordinator is away", "#banner")
    coordinator.restart()
    page.expect("#banner", [""])
    page.press(coordinator.ask("status", "hog")["id"])
    page.press("Cancel run")
    page.driver.switch_to.alert.accept()
    coordinator.await_status("hog", "cancelled")
    wait_until(lambda: coordinator.nodes()["a"]["memory_used"] == 0, "an idle node")


def test_a_node_that_is_set_aside_says_why(lab, page, coordinator):
    worker = coordinator.add_worker("a")
    in_use = len(os.listdir(f"/proc/{worker.pid}/fd"))
    subprocess.run(["prlimit", f"--pid={worker.pid}", f"--nofile={in_use + 2}:"], check=True)
    coordinator.submit("test", ["true"])
    page.open("#/cluster", *coordinator.flags)
    page.see("set aside", ".badge")
    page.see("short of descriptors", ".bad")


def test_a_killed_coordinators_folder_shows_the_stored_progress(lab, page, coordinator):
    coordinator.add_worker("a", cpus=2)
    lab.experiment("sphere", {"dimension": 2}, {"pool": {"workers": 1}}, generations=10**9)
    coordinator.ask("run", "test.json", "--detach")
    coordinator.submit(
        "sweep", "[ {x} != 3 ] || " + f"({until('never')})", {"tune": {"space": {"x": [1, 2, 3]}}}
    )
    wait_until(lambda: list(lab.folder.glob("head/runs/*/test@1/checkpoint")), "a checkpoint")
    wait_until(
        lambda: coordinator.ask("status", "sweep")["tune"]["counts"]["succeeded"] == 2, "two"
    )
    coordinator.process.kill()
    page.open("", "head")
    page.see("2/3 trials succeeded")
    page.see("generation ")
    assert "generation 0/" not in page.texts("main")[0]


def test_a_resumed_jobs_time_counts_its_earlier_attempts(lab):
    lab.job("[ -e tried ] || { touch tried; exit 1; }", max_restarts=0)
    (first,) = lab.run(status=1)["job"]["attempts"]
    earlier = lab.run()["record"]["earlier_seconds"]
    assert earlier == pytest.approx(first["ended"] - first["started"]) and earlier > 0
