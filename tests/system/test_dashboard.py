"""The dashboard in a real browser, against real runs."""

import shutil
from pathlib import Path

import pytest
from harness import EXAMPLES, Coordinator, Gate, free_port, until, wait_until
from pages import MARKUP, link_of


def test_training_is_followed_live_and_cancelled(lab, page):
    gate = Gate(lab)
    running = lab.start_run("--http=0")
    gate.wait_for(2)
    page.driver.get(link_of(running))
    page.press("test@1")
    page.see("worker 2")
    assert "token" not in page.driver.current_url
    wait_until(lambda: len(page.chart("Reward")["mean"]) == 6, "the generations so far")
    page.press("Cancel run")
    page.driver.switch_to.alert.accept()
    assert running.finish(1)["status"] == "cancelled"
    page.see("cancelled", ".badge")
    page.see("To look again", "#banner")


def test_finished_runs_are_shown_and_compared(lab, page):
    shutil.copy(EXAMPLES / "cartpole.yaml", lab.folder)
    schedule = "{type: CosineAnnealingLR, params: {T_max: 60}}"
    settings = {"train.generations": 60, "train.lr_schedule": schedule, "train.sigma": 0.01}
    train = lab.run(file="cartpole.yaml", settings=settings)["train"]
    lab.run(file="cartpole.yaml", settings=settings | {"name": "wider", "train.sigma": 0.2})
    page.open("#/runs/cartpole")
    lines = page.chart("Reward")
    assert lines["mean"][-1] == [60, train["reward"]]
    assert all(
        top[1] >= mean[1]
        for top, mean in zip(lines["least to greatest"], lines["mean"], strict=True)
    )
    rates = page.chart("Learning rate")["rate"]
    assert rates[30][1] == pytest.approx(rates[0][1] / 2)
    assert all(rate > 0 for _, rate in page.chart("Evaluations per second")["throughput"])
    page.see(f"Best, at generation {train['best']['generations']}", "dt")
    for name in train["report"]:
        page.see(name, "dt")
    page.check_looks("training")
    page.press("Runs")
    page.see("generation 60/60")
    for name in ("cartpole", "wider"):
        page.find(f"[aria-label='Compare {name}@1']").send_keys(" ")
    page.check_looks("runs")
    page.press("Compare")
    page.see("train.sigma\t0.01\t0.2")
    assert set(page.chart("Reward")) == {"cartpole@1", "wider@1"}
    page.check_looks("compare")


def search(lab):
    line = 'for (i = 1; i <= 9; i++) print "loss:", (log({lr}) + 5) ^ 2 / 9 + {layers} / 50 + 1 / i'
    space = {
        "lr": {"low": 1e-5, "high": 1, "log": True},
        "layers": {"low": 1, "high": 8, "type": "int"},
        "act": ["relu", MARKUP],
    }
    tune = {"space": space, "metric": "loss", "trials": 40, "searcher": "sobol", "run_best": True}
    lab.job(["awk", "BEGIN { print ARGV[1];" + line + "}", "{act}"], {"seed": 1, "tune": tune})
    return lab.run()["tune"]


def test_a_search_is_sorted_and_charted(lab, page):
    tune = search(lab)
    best = tune["best"]
    page.open("#/runs/test", "troupe-runs/test")
    page.see(f"Trial {best['id']} is the best")
    assert page.texts("td:nth-child(2)")[0] == str(best["id"])
    assert page.chart("Best so far")["best"][-1] == [39, best["value"]]
    assert page.chart("Learning curves")[f"#{best['id']}"][8] == [9, best["value"]]
    assert page.texts(".shares > :first-child") == ["lr"]
    assert page.run("""const canvas = document.querySelector('.coordinates');
        return canvas.getContext('2d').getImageData(100, 0, 50, 280).data.some(Boolean)""")
    page.see(MARKUP, "td")
    page.check_looks("tuning")
    page.press("Winner")
    page.see(f"{best['value']:.5g}", "dd")
    wait_until(lambda: page.chart("loss")["loss"][-1] == [9, best["value"]], "the winner's curve")
    page.press("Search")
    page.press("lr")
    page.find("th[aria-sort=ascending] a[href*='-.lr']")
    page.press("Next")
    page.driver.refresh()
    page.see("Page 2 of 2")
    by_rate = sorted(tune["trials"], key=lambda trial: trial["params"]["lr"])
    assert page.texts("td:nth-child(2)") == [str(trial["id"]) for trial in by_rate[25:]]


def test_a_report_needs_no_server(lab, page):
    best = search(lab)["best"]
    file = Path(lab.start("report", "test").finish()["file"])
    shutil.rmtree(lab.folder / "troupe-runs")
    page.driver.get(file.as_uri())
    assert page.chart("Learning curves")[f"#{best['id']}"][8] == [9, best["value"]]
    page.see(MARKUP, "td")
    page.check_looks("report")
    page.press("Logs")
    page.see(f"loss: {best['value']:g}", ".log")
    assert page.run("return performance.getEntriesByType('resource').length") == 0


def test_a_cluster_its_queue_and_a_job_that_failed(lab, page):
    coordinator = Coordinator(lab, flags=[f"--http={free_port()}"])
    coordinator.add_worker("a", flags=["--gpus=h100:2", "--label=rack=" + MARKUP])
    coordinator.add_worker("b", cpus=1.5)
    lab.write(
        "job.py",
        f"""import os, time, troupe
first = os.environ["TROUPE_RESTARTS"] == "0"
print("\\n".join(f"line {{n}} of rank {{os.environ['RANK']}}" for n in range(9000)))
print({MARKUP!r}, flush=True)
for step in range(1, 9):
    troupe.report(step=step + 8 * (not first), loss=1 / (step + 8 * (not first)))
    time.sleep(0.1)
if first and os.environ["RANK"] == "1":
    raise ValueError({MARKUP!r})
os.system({until("more")!r})
print("the latest", flush=True)
os.system({until("never")!r})
""",
    )
    name = "<b>a&amp;'\"#?%41"
    coordinator.submit("job", ["python3", "job.py"], {"name": name}, nodes=2, max_restarts=1)
    coordinator.submit("late", ["true"])
    page.driver.get(link_of(coordinator.process) + "#/cluster")
    page.see(coordinator.await_status("late", "queued")["waiting"])
    page.see("h100 1: free")
    page.see("2 of 2.5")
    page.check_looks("cluster")
    page.press("Runs")
    page.see(name)
    page.find("a[href*='amp']").click()
    page.see("rank 1", "summary")
    page.see(f"/{name}@1", "h1")
    wait_until(lambda: page.chart("loss")["loss"][-1] == [16, 1 / 16], "its last report")
    page.find("summary").send_keys("\n")
    page.see(f"ValueError: {MARKUP}", "details")
    assert len(page.texts(".timeline .track")) == 2
    page.check_looks("job")
    page.press("Logs")
    page.see(MARKUP, ".log")
    lab.write("more", "")
    page.see("the latest", ".log")
    page.find("#rank").send_keys("1")
    page.see("of rank 1", ".log")
    page.find("[type=search]").send_keys("LINE 123\n")
    page.see("44 matching lines in 4 logs")
    page.check_looks("logs")
    page.find(".log a:nth-child(12)").click()
    page.see("line 122 of rank 1\nline 123 of rank 1\nline 124 of", ".log")
    page.expect(".hit mark", ["line 123"])
    coordinator.process.kill()
    page.see("The coordinator is away", "#banner")
    page.press("Cancel run")
    page.driver.switch_to.alert.accept()
    page.see("may not have been cancelled", "[role=alert]")
    coordinator.restart()
    page.expect("#banner, [role=alert]", [""])


def test_without_the_token_the_page_asks_for_it(lab, page):
    lab.job(["true"])
    lab.run()
    address, token = link_of(lab.start("dashboard", "--http=0")).split("?token=")
    page.driver.get(address)
    page.see("needs its token")
    assert "test@1" not in page.driver.page_source
    page.find("[type=password]").send_keys("wrong\n")
    page.see("is wrong", "[role=alert]")
    page.find("[type=password]").send_keys(token + "\n")
    page.see("test@1")
