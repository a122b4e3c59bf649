"""What an objective returns beside its reward, and the step of `ars`."""

import csv

import numpy as np
import pytest
from harness import sha


def table(run, name="metrics.csv"):
    with open(f"{run['record']['folder']}/{name}") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_ars_takes_the_papers_step(lab, scale):
    source = f"""
def f(x, seed):
    reward = float(np.sin(x.astype("f8") * [1, 2, 3, 4]).sum())
    with open("seen", "a") as file:
        file.write(" ".join(map(str, [seed, reward, *x.tolist()])) + "\\n")
    return reward * {scale}
"""
    start = np.array([0.5, -1, 2, 0], "f4")
    np.save(lab.folder / "start.npy", start)
    strategy = {"type": "ars", "params": {"step_size": 0.3, "top_directions": 3}}
    top = {"pool": {"workers": 1}}
    lab.python(source, top=top, strategy=strategy, sigma=0.25, generations=1, initial="start.npy")
    run = lab.run()
    pairs = np.loadtxt(lab.folder / "seen").reshape(8, 2, 6)
    assert (pairs[:, 0, 0] == pairs[:, 1, 0]).all()
    kept = pairs[np.argsort(-pairs[:, :, 1].max(1))[:3]]
    rewards, directions = kept[:, :, 1], (kept[:, 0, 2:] - kept[:, 1, 2:]) / (2 * 0.25)
    step = 0.3 / (3 * rewards.std()) * (rewards[:, 0] - rewards[:, 1]) @ directions
    assert np.abs(step).max() > 0.1
    assert np.load(run["train"]["parameters_file"]) == pytest.approx(start + step, abs=1e-5)
    assert table(run)[0]["lr"] == ""


def test_ars_says_that_a_direction_takes_two_evaluations(lab):
    strategy = {"type": "ars", "params": {"top_directions": 8}}
    lab.experiment("sphere", {"dimension": 2}, strategy=strategy, population=8)
    assert "has only 4 directions" in lab.run(status=2)["error"]


def test_figures_reach_the_metrics_and_a_crash_changes_none(lab):
    source = """
def f(x, seed, validating):
    if seed % 5 == 0 and not os.path.exists("crashed"):
        open("crashed", "w").close()
        os.kill(os.getpid(), 9)
    figures = {"steps": 10, "judged": validating, "=x, y": x[0], "nothing": float("nan")}
    return {"reward": -float(x @ x), **figures} if seed % 2 else (-float(x @ x), figures)
"""
    lab.python(source, validation={"every": 2})
    rough = lab.run()
    calm = lab.run("--fresh", settings={"pool.workers": 1})
    assert (sha(rough), rough["train"]["figures"]) == (sha(calm), calm["train"]["figures"])
    rows = table(rough)
    assert list(rows[0])[9:] == ["steps", "'=x, y", "judged"]
    assert [(row["steps"], row["judged"]) for row in rows] == [
        (str(160 * n), "0") for n in (1, 2, 3, 4)
    ]
    assert [row["validation_judged"] for row in table(rough, "validation.csv")] == ["1"] * 3
    scored = lab.start(
        "evaluate", "test.json", "--policy", rough["train"]["parameters_file"]
    ).finish()
    assert scored["evaluate"]["figures"]["judged"] == 1


def test_a_figure_that_comes_late_gets_a_column(lab):
    lab.python("f = lambda x, seed: x[0]", generations=2)
    lab.run()
    lab.python("f = lambda x, seed: (x[0], {'late': 3})", generations=3)
    assert [row["late"] for row in table(lab.run("--accept-changes"))] == ["", "", "3"]


def test_a_command_prints_its_figures_as_json(lab):
    line = """echo '{"reward": 2, "steps": 3, "judged":' {validating} '}' # {parameters}"""
    params = {"command": line, "dimension": 1}
    lab.experiment("command", params, population=2, generations=1, validation={"episodes": 1})
    train = lab.run()["train"]
    assert (train["steps"], train["figures"]) == (6, {"judged": 0})
    assert train["validation"]["figures"] == {"judged": 1, "steps": 3}


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("{'score': 1}", "a dict with no 'reward'"),
        ("(1, {'lr': 1})", "have a column 'lr' already"),
        ("(1, {'steps': -1})", "must be a count"),
        ("(1, {'mood': 'good'})", "as 'mood', returned something that is not a number"),
        ("x[0]", "the objective counts no steps"),
    ],
)
def test_unfit_figures_are_named(lab, result, message):
    lab.python(f"f = lambda x, seed: {result}", stop={"steps": 100})
    assert message in lab.run(status=1)["error"]


def test_a_report_gets_those_of_the_factorys_arguments_that_it_takes(lab):
    source = "make = lambda a, b: lambda x, seed: 0\nsome = lambda x, b: b\nnone = lambda a: len(a)"
    for report, expected in [("some", 7), ("none", 4)]:
        params = {"factory": "objective.py:make", "report": f"objective.py:{report}"}
        lab.python(source, params | {"args": {"a": 1, "b": 7}}, generations=1)
        assert lab.run()["train"]["report"] == {"value": expected}
