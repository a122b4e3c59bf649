"""The dashboard's charts and logs, for jobs, trainings and studies."""

import subprocess
from pathlib import Path

from harness import TROUPE, until, wait_until
from studies import UNIT, budgeted, search

END = "\ue010"
ESCAPE = "\ue00c"


def reporting(lab, source, **job):
    lab.write("job.py", "import math, os, time, troupe\n" + source)
    lab.job(["python3", "job.py"], **job)


def test_a_long_job_keeps_its_rare_metric_and_its_spike_and_can_be_zoomed(lab, page):
    source = """for step in range(1, 48_001):
    troupe.report(step, loss=9 if step == 31_337 else 1 + (step % 10 == 0), lr=3e-4)
    if step % 1000 == 0:
        troupe.report(step, val_loss=1000 / step)"""
    reporting(lab, source)
    lab.run()
    page.open("#/runs/test")
    assert page.chart("val_loss")["val_loss"] == [[n * 1000, 1 / n] for n in range(1, 49)]
    whole = page.chart("loss")["loss"]
    assert [31_337, 9] in whole and len(whole) <= 800
    low, high = page.in_chart("lr", "[chart.scales.y.min, chart.scales.y.max]")
    assert 1e-4 < low < 3e-4 < high < 1e-3
    page.see("0.020833", ".latest")

    page.find("#smooth").send_keys(END)
    # Half of the points that are drawn are 2, but only a tenth of those that were reported.
    wait_until(lambda: abs(page.chart("loss")["loss"][-1][1] - 1.1) < 0.02, "the mean")
    smooth = dict(page.chart("loss")["loss"])[31_337]
    page.choose("scale", "log")
    wait_until(lambda: page.in_chart("val_loss", "chart.scales.y.type") == "logarithmic", "log")
    page.check_looks("charts")
    for width in (3000, 200):
        before = page.driver.current_url
        ends = page.in_chart(
            "loss", f"[-1, 1].map(s => chart.scales.x.getPixelForValue(31337 + s * {width}))"
        )
        page.drag(page.canvas("loss"), *ends)
        wait_until(lambda url=before: page.driver.current_url != url, "a zoom")
        wait_until(
            lambda w=width: page.in_chart("loss", "chart.scales.x.max") < 31_337 + 1.2 * w, "it"
        )
    steps = [x for x, _ in page.chart("loss")[""] if 31_200 <= x < 31_400]
    assert steps == list(range(31_200, 31_400))
    assert abs(dict(page.chart("loss")["loss"])[31_337] - smooth) < 0.01
    page.press("Reset zoom")
    page.choose("axis", "seconds")
    page.find("[aria-label^='loss by seconds']")
    times = [x for x, _ in page.chart("val_loss")["val_loss"]]
    assert times == sorted(times) and 0 <= times[0] < times[-1] < 600


def test_a_loss_that_becomes_nan_is_marked(lab, page):
    reporting(
        lab,
        "for step in range(1, 5001):\n"
        "    troupe.report(step, loss=1 / step if step < 3210 else math.nan, lr=0.1)",
    )
    lab.run()
    page.open("#/runs/test")
    page.see("loss has been NaN since step 3,210", ".problem")
    page.expect(".latest", ["NaN since step 3,210", "0.1"])
    assert page.in_chart("loss", "chart.scales.x.max") == 5000
    assert "Goodput" not in page.texts("main")[0]
    page.check_looks("diverged")


def test_what_a_restart_has_gone_back_over_is_still_drawn(lab, page):
    source = """first = os.environ["TROUPE_RESTARTS"] == "0"
if os.environ["RANK"] == "1":
    troupe.report(1, only_here=5)
    os.system("while [ ! -e reported ]; do sleep 0.01; done")
    raise SystemExit
for step in range(1, 11) if first else range(6, 9):
    troupe.report(step, loss=math.inf if step > 8 else step + 10 * (not first))
    if first and step == 2:
        troupe.report(step, warm_up=7)
    time.sleep(0.01)
open("reported", "w")
raise SystemExit(first)"""
    reporting(lab, source, max_restarts=1, procs_per_node=2)
    lab.run()
    page.open("#/runs/test")
    lines = page.chart("loss")
    assert [y for _, y in lines["loss"]] == [1, 2, 3, 4, 5, 16, 17, 18]
    assert lines[""] == [[5, 5], [6, 6], [7, 7], [8, 8], [9, None], [10, None]]
    assert page.in_chart("loss", "chart.options.plugins.divergence.marks[0].x") == 9
    assert page.chart("rank1/only_here")["rank1/only_here"] == [[1, 5]]
    page.see("Its steps went back once")
    assert "7, in attempt 1" in page.texts(".latest")
    page.choose("axis", "seconds")
    page.find("[aria-label^='loss by seconds']")
    assert [y for _, y in page.chart("loss")["loss"]] == [1, 2, 3, 4, 5, None, 16, 17, 18]
    page.check_looks("restart")
    page.open("#/runs/test?metric=accuracy")
    page.see("no metric named accuracy")
    status = subprocess.check_output([TROUPE, "status", "test"], cwd=lab.folder, text=True)
    assert "step: 8 (the furthest was 10), loss 18" in status


def test_a_training_is_drawn_against_its_steps_and_a_hidden_line_stays_hidden(lab, page):
    source = """
def f(x, seed):
    while os.path.exists("hold") and os.path.getsize("calls") > 200:
        time.sleep(0.01)
    print(end=".", file=open("calls", "a"))
    return {"reward": -float(((x - 1) ** 2).sum()), "steps": 10, "height": float(x[0])}"""
    lab.python(source, generations=1000, validation={"every": 2})
    lab.write("hold", "")
    lab.write("calls", "")
    lab.start_run()
    page.open("#/runs/test?axis=steps")
    wait_until(lambda: len(page.chart("Reward")["mean"]) > 2, "generations")
    assert [x for x, _ in page.chart("Reward")["mean"][:3]] == [160, 320, 480]
    assert page.chart("height")["validation"][1][0] == 320
    place = page.in_chart("Reward", "chart.legend.legendHitBoxes[1]")
    page.drag(page.canvas("Reward"), place["left"] + 4, place["left"] + 4, place["top"] + 4)
    hidden = "chart.data.datasets.filter((_, i) => !chart.isDatasetVisible(i)).map(d => d.label)"
    wait_until(lambda: page.in_chart("Reward", hidden) == ["validation"], "the line to go")
    before = len(page.chart("Reward")["mean"])
    (lab.folder / "hold").unlink()
    wait_until(lambda: len(page.chart("Reward")["mean"]) > before, "more generations")
    assert page.in_chart("Reward", hidden) == ["validation"]


def test_the_winner_is_first_among_stopped_trials_and_curves_can_be_chosen(lab, page):
    # Every trial overfits, so those that were stopped early have the better values.
    program = """import sys, time
for i in range(1, 10):
    print("epoch", i, "loss:", float(sys.argv[1]) + i)
    time.sleep(0.02)"""
    lab.write("fit.py", program)
    tune = {"space": UNIT, "trials": 12, "searcher": "sobol", "parallel": 1, "early_stop": "median"}
    search(lab, ["python3", "-uSE", "fit.py", "{x}"], tune)
    tune = lab.run()["tune"]
    best = tune["best"]["id"]
    page.open("#/runs/test")
    page.see("★ best", "tr:first-child td")
    assert f"#{best}" in page.chart("Learning curves")
    for trial in page.chart("Learning curves"):
        page.find(f"[aria-label='Draw trial {trial[1:]}']").send_keys(" ")
        page.find(f"[aria-label='Draw trial {trial[1:]}']:not(:checked)")
    last = page.texts("td:nth-child(2)")[-1]
    page.find(f"[aria-label='Draw trial {last}']").send_keys(" ")
    wait_until(lambda: list(page.chart("Learning curves")) == [f"#{last}"], "one curve")
    page.press(f"Trial {best}")
    page.see("epoch 9", ".log")
    assert tune["stopped_with_better_value"]


def test_a_front_and_the_spread_of_repeats_are_drawn(lab, page):
    line = 'BEGIN { print "loss:", {x} + {repeat} / 10; print "size:", (1 - {x}) ^ 2 + {y} }'
    metrics = [{"name": name, "goal": "minimize"} for name in ("loss", "size")]
    space = UNIT | {"y": {"low": 0, "high": 1}}
    search(
        lab,
        ["awk", line],
        {"space": space, "metric": metrics, "trials": 12, "repeats": 3, "searcher": "sobol"},
    )
    tune = lab.run()["tune"]
    page.open("#/runs/test")
    front = sorted([trial["values"]["loss"], trial["values"]["size"]] for trial in tune["pareto"])
    lines = page.chart("Pareto front of size")
    assert lines["on the front"] == front and len(lines["others"]) == 12 - len(front) > 0
    spread = page.chart("Spread of repeats")
    assert spread["mean"][0] == [1, tune["best"]["value"]]
    assert [y for x, y in spread["repeats"] if x == 1] == [
        one["value"] for one in tune["best"]["repeats"]
    ]
    page.see("± 0.1", "td")
    page.see("◆ on the front", "td")
    page.check_looks("front")


def test_a_populations_ancestry_and_its_winners_schedule_are_drawn(lab, page):
    scheduler = {"type": "pbt", "params": {"population": 6}}
    budgeted(lab, {"budget": {"name": "epochs", "step": 2, "max": 10}, "scheduler": scheduler})
    tune = lab.run()["tune"]
    page.open("#/runs/test")
    assert page.chart("Ancestry")["the winner's line"] == [
        [one["budget"], one["value"]] for one in tune["schedule"]
    ]
    paths = page.in_chart(
        "Ancestry", "chart.data.datasets.slice(1).map(d => d.data.map(p => p.note))"
    )
    for trial, path in zip(tune["trials"], paths, strict=True):
        assert path[0] == f"trial {trial['id'] if trial['parent'] is None else trial['parent']}:"
    page.see("The winner's schedule")
    page.see(f"10\t{tune['best']['id']}\t")
    page.check_looks("population")


def test_a_log_holds_its_attempt_and_its_selection_and_shows_a_match_in_its_place(lab, page):
    source = f"""attempt = os.environ["TROUPE_ATTEMPT"]
print("before\\n10% \\x1b[1mÉTÉ\\x1b[0m chaud\\r50%\\r100%")
print("after, in attempt", attempt, flush=True)
os.system({until("more")!r})
print("more", flush=True)
os.system({until("fail")!r} if attempt == "1" else {until("never")!r})
raise SystemExit(1)"""
    reporting(lab, source, max_restarts=1)
    lab.start_run()
    page.open("#/runs/test/logs")
    page.see("before\n100%\nafter, in attempt 1", ".log")
    page.run("getSelection().selectAllChildren(document.querySelector('.log'))")
    lab.write("more", "")
    wait_until(lambda: "more" in lab.logs("test")[0]["text"], "more")
    page.await_refresh()
    assert page.run("return getSelection().toString()").startswith("before")
    page.run("getSelection().empty()")
    page.see("more", ".log")
    lab.write("fail", "")
    page.see("Go to attempt 2")
    page.see("in attempt 1", ".log")
    page.find("[type=search]").send_keys("été chaud\n")
    page.expect(".log a", [f"attempt {n}, rank 0  10% ÉTÉ chaud" for n in (1, 2)])
    page.find("[type=search]").send_keys(ESCAPE)
    page.see("before\n100%", ".log")
    page.find("[type=search]").send_keys("été\n")
    page.find(".log a").click()
    page.see("before\n10% ÉTÉ chaud\n100%\nafter, in attempt 1", ".log")


def test_a_report_has_failed_trials_logs_and_says_what_it_lacks(lab, page):
    command = "echo early; seq 9000; echo 'loss: {x}'; [ {x} != 150 ] || (echo the cause; exit 1)"
    search(lab, command, {"space": {"x": list(range(1, 151))}})
    lab.run()
    page.driver.get(
        Path(lab.start("report", "test").finish()["file"]).as_uri() + "#/runs/test/logs?trial=149"
    )
    page.see("the cause", ".log")
    page.find("[type=search]").send_keys("early\n")
    page.see("0 matching lines. This report has only the end of the log")
    page.find("[type=search]").send_keys(ESCAPE + "8999\n")
    page.find(".log a").click()
    page.see("8998\n8999\n9000", ".log")


def test_a_trained_winner_has_its_curve(lab, page):
    tune = {"space": {"train.sigma": [0.1]}, "run_best": {"train.generations": 30}}
    lab.experiment("sphere", {"dimension": 2}, {"tune": tune}, generations=2)
    lab.run()
    page.open("#/runs/test/best")
    assert len(page.chart("Reward")["mean"]) == 30
