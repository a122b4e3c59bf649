"""Searches that go on under other settings, take trials from elsewhere, or lose and retry some."""

import signal

import pytest
from harness import until
from studies import UNIT, column, search, values_of

BOWL = ["awk", 'BEGIN { print "loss:", ({x} - 1.4) ^ 2; print {x} >> "ran" }']
MIXED = {
    "lr": {"low": 1e-4, "high": 1, "log": True},
    "layers": {"low": 1, "high": 4, "type": "int"},
    "act": ["relu", "tanh"],
    "bias": [True, False],
}
# As Optuna's `trials_dataframe().to_csv()` lays it out.
OPTUNA = """\
,number,value,datetime_start,duration,params_act,params_bias,params_layers,params_lr,state
0,0,0.5,2026-01-02 10:00:00.1,0 days 00:00:01,relu,True,2.0,0.012345678901234567,COMPLETE
1,1,,2026-01-02 10:00:01.1,0 days 00:00:01,tanh,False,3.0,0.5,FAIL
2,2,0.125,2026-01-02 10:00:02.1,0 days 00:00:01,gelu,False,3.0,0.25,COMPLETE
3,3,0.25,2026-01-02 10:00:03.1,0 days 00:00:01,tanh,False,1.0,0.125,PRUNED
"""


def test_a_finished_search_goes_on_in_a_wider_range_and_then_a_narrower(lab):
    search(lab, BOWL, {"space": UNIT, "trials": 12, "parallel": 1})
    first = lab.run()
    wider = lab.run("--accept-changes", settings={"tune.space.x.high": 3, "tune.trials": 20})
    assert (wider["id"], values_of(wider)[:12]) == ("test@1", values_of(first))
    assert (len(lab.lines("ran")), wider["tune"]["best"]["value"] < 1e-3) == (20, True)

    narrow = {"tune.space.x.low": 2, "tune.space.x.high": 3, "tune.trials": 24}
    run = lab.run("--accept-changes", settings=narrow | {"tune.enqueue": "[{x: 2.5}]"})
    assert column(run, "outside") == [x < 2 or None for x in values_of(run)]
    assert values_of(run)[20] == 2.5
    assert 2 <= run["tune"]["best"]["params"]["x"] < 2.1
    assert lab.start("best", "test").finish()["best"]["id"] == run["tune"]["best"]["id"]
    back = lab.run("--accept-changes", settings={"tune.space.x.high": 3, "tune.trials": 24})
    assert (back["tune"]["best"], len(lab.lines("ran"))) == (wider["tune"]["best"], 24)


@pytest.mark.parametrize("listed", [False, True])
def test_only_new_choices_run_in_an_unfinished_search(lab, listed):
    def with_choices(*choices):
        points = {"points": [{"x": x} for x in choices]} if listed else {"space": {"x": choices}}
        line = f"echo {{x}} >> ran; [ {{x}} != 3 ] || {until('go')}; echo loss: {{x}}"
        search(lab, line, points | {"parallel": 1})

    with_choices(1, 2, 3)
    running = lab.start_run()
    lab.await_lines("ran", 3)
    running.send(signal.SIGINT)
    running.finish(130)
    with_choices(4, 2, 5)
    assert "--accept-changes to carry on" in lab.run(status=2)["error"]
    run = lab.run("--accept-changes")
    assert (lab.lines("ran"), run["tune"]["best"]["value"]) == (list("12345"), 2)
    assert column(run, "status")[2] == "cancelled"


def test_trials_come_from_an_earlier_run_and_from_its_csv(lab, coordinator):
    coordinator.add_worker("a")
    for flags in ([], coordinator.flags):
        lab.write("ran", "")
        search(lab, BOWL, {"space": {"x": [1, 2]}}, name="old")
        lab.run(*flags, file="old.json")
        lab.start("best", "old", "--csv", "old.csv", *flags).finish()
        for source in ("old", "old.csv"):
            search(lab, BOWL, {"space": {"x": [1, 2, 3]}, "from": source})
            run = lab.run(*flags, "--fresh")
            assert (values_of(run), run["tune"]["best"]["id"]) == ([1, 2, 3], 0)
            assert [bool(source) for source in column(run, "from")] == [True, True, False]
        assert sorted(lab.lines("ran")) == list("1233")


def imports(lab, text, status=0):
    (lab.folder / "old.csv").write_bytes(text.encode())
    line = "echo {lr} {layers} {act} {bias} >> ran; echo loss: 1"
    search(lab, line, {"space": MIXED, "trials": 2, "from": ["old.csv"]})
    return lab.run("--fresh", status=status)


def test_optunas_csv_gives_the_same_as_a_spreadsheet_saves_it(lab):
    german = "\ufeffOld search\r\n\r\n" + OPTUNA.replace(",", ";").replace(".", ",").replace(
        "True", "TRUE"
    )
    for text in (OPTUNA, german):
        run = imports(lab, text)
        best = {"lr": 0.012345678901234567, "layers": 2, "act": "relu", "bias": True}
        assert run["tune"]["best"]["params"] == best
        assert column(run, "value") == [0.5, 0.125, 0.25, 1, 1]
        assert column(run, "outside")[:3] == [None, True, None]
        assert "have no value, and are left out: line" in lab.stderr


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (
            "params_layers",
            "params_layer",
            "'layer', which is not in the space; did you mean 'layers'",
        ),
        (",value,", ",score,", "it has no column 'loss'; it does have score"),
        ("True,2.0", "True,2.5", "line 2: layers is '2.5', where the space has whole numbers"),
        ("0.25,COMPLETE", "high,COMPLETE", "line 4"),
    ],
)
def test_a_bad_import_is_named_and_runs_nothing(lab, old, new, complaint):
    assert complaint in imports(lab, OPTUNA.replace(old, new), status=2)["error"]
    assert not lab.lines("ran")


def test_a_search_needs_its_source_only_to_begin(lab):
    search(lab, BOWL, {"space": UNIT, "trials": 2, "from": "old"})
    assert "tune.from" in lab.run(status=2)["error"]
    search(lab, BOWL, {"space": UNIT, "trials": 3}, name="old")
    lab.run(file="old.json")
    lab.run()
    lab.start("rm", "old").finish()
    assert len(column(lab.run(settings={"tune.trials": 4}), "id")) == 7


def test_only_failures_run_again(lab):
    line = "echo {x} >> ran; [ {x} != 1 ] || [ -e mended ] && echo loss: {x}"
    search(lab, line, {"space": {"x": [1, 2]}, "parallel": 1, "run_best": True})
    assert column(lab.run(), "status") == ["failed", "succeeded"]
    lab.write("mended", "")
    run = lab.run("--retry-failed")
    assert (run["id"], run["tune"]["run_best"]["value"]) == ("test@1", 1)
    assert lab.lines("ran") == list("12211")


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.parametrize("metric", ["loss", []])
def test_one_trial_can_be_cancelled(lab, coordinator, standing, metric):
    coordinator.add_worker("a")
    flags = coordinator.flags if standing else []
    line = f"echo {{x}} >> ran; [ {{x}} != 1 ] || {until('go')}; echo loss: {{x}}"
    search(lab, line, {"space": {"x": [1, 2, 3]}, "parallel": 1, "metric": metric})
    running = lab.start_run(*flags)
    lab.await_lines("ran")
    assert "counted from 0" in lab.start("cancel", "test", "--trial", 9, *flags).finish(2)["error"]
    lab.start("cancel", "test", "--trial", 0, *flags).finish()
    assert column(running.finish(), "status") == ["cancelled", "succeeded", "succeeded"]
    lab.write("go", "")
    assert column(lab.run("--retry-failed", *flags), "status") == ["succeeded"] * 3
    assert lab.lines("ran") == list("1231")


def test_metrics_are_recorded_without_being_optimised(lab):
    line = "echo epoch 1 acc: 0.9 loss: 7; echo epoch 2 acc: 0.5 loss: {x}"
    metrics = {"metrics": [{"name": "acc", "take": "best"}, "gone"]}
    search(lab, line, {"space": {"x": [2, 1]}}, metrics)
    assert column(lab.run(), "recorded") == [{"acc": 0.9}] * 2
    assert lab.stderr.count("'gone' is not recorded") == 1
    search(lab, line, {"space": {"x": [2, 1]}, "metric": []}, {"metrics": "loss"})
    assert column(lab.run("--fresh"), "recorded") == [{"loss": 2}, {"loss": 1}]
    lab.job(line.replace("{x}", "3"), {"metrics": ["loss"]})
    run = lab.run("--fresh")
    assert run["job"]["recorded"] == {"loss": 3}
    assert ",loss,7" in (lab.folder / run["record"]["folder"] / "metrics.csv").read_text()
    launched = lab.launch("--metrics=loss", "--no-python", "echo", "loss: 4").finish()
    assert launched["job"]["recorded"] == {"loss": 4}
