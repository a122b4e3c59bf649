"""Functions as trials: `job.function`, `troupe.tune` and `troupe.Study`."""

import json
import os
import signal
import subprocess
import textwrap

import pytest
from harness import wait_until
from python_scripts import lines_of, run_script, start_script
from studies import UNIT, add_private_worker, column, search, values_of

FOUR = {"space": {"x": [1, 2, 3, 4]}, "parallel": 1}


def tuned(lab, source, tune=FOUR, top=(), status=0, **job):
    lab.write("fit.py", "import os, sys, time\n" + textwrap.dedent(source))
    search(lab, None, tune, top, **{"function": "fit.py:f"} | job)
    return lab.run("--fresh", status=status)


def test_a_function_gets_typed_values_and_is_imported_once(lab):
    space = {
        "lr": {"low": 1, "high": 2, "step": 1.0},
        "batch-size": {"low": 8, "high": 8, "type": "int"},
        "more": [None, "1", [True, 2]],
        "decay": {"choices": [0.5], "when": {"lr": 2}},
    }
    source = """
        print(file=open("imports", "a"))
        def f(lr, batch_size, more, decay, output_dir):
            assert os.path.isdir(output_dir)
            print(repr((lr, batch_size, more, decay)), file=open("calls", "a"))
            return {"loss": lr, "extra": 7, "model": object()}
    """
    run = tuned(lab, source, {"space": space, "parallel": 1})
    assert lab.lines("calls")[1:4] == [
        "(1.0, 8, '1', None)",
        "(1.0, 8, [True, 2], None)",
        "(2.0, 8, None, 0.5)",
    ]
    assert (len(lab.lines("imports")), column(run, "recorded")) == (1, [{"extra": 7}] * 6)
    command = lab.start("best", "test").finish()["best"]["command"]
    path = {"PATH": f"{lab.binary.parent}:/usr/bin:/bin"}
    again = subprocess.check_output(command, shell=True, cwd=lab.folder, env=lab.environment | path)
    assert again.startswith(b"{'loss': 1.0")


def test_each_call_is_as_in_a_fresh_process(lab):
    source = """
        import random, numpy as np
        random.seed(1)
        seen, rng, file = [], np.random.default_rng(), open("fit.py", "rb", buffering=0)
        old, own, seeded = np.random.RandomState(), random.Random(), random.Random(2)
        fixed = np.random.RandomState(3)
        def f(x):
            seen.append(x)
            print(len(seen), random.random(), seeded.random(), fixed.rand(), file.read(6),
                  file=open("same", "a"))
            print(np.random.rand(), rng.random(), old.rand(), own.random(),
                  sep="\\n", file=open("other", "a"))
            return x
    """
    tuned(lab, source)
    assert (len(set(lab.lines("same"))), len(set(lab.lines("other")))) == (1, 16)
    tuned(lab, source, reuse_process=True)
    assert [line[0] for line in lab.lines("same")[4:]] == list("1234")


@pytest.mark.parametrize(
    "at_import",
    [
        'out = os.environ["TROUPE_OUTPUT_DIR"]; get = lambda: out',
        "import concurrent.futures as c; pool = c.ThreadPoolExecutor(1)\n"
        "pool.submit(int).result()\n"
        'get = lambda: pool.submit(os.getenv, "TROUPE_OUTPUT_DIR").result()',
    ],
)
def test_an_import_that_cannot_be_forked_is_repeated(lab, at_import):
    run = tuned(lab, f"{at_import}\ndef f(x): return int(os.path.basename(get()))")
    assert column(run, "value") == [0, 1, 2, 3]


@pytest.mark.parametrize("reuse", [False, True])
def test_what_goes_wrong_in_a_call_fails_only_that_trial(lab, reuse):
    source = """
        import troupe
        def f(x):
            x == 1 and 1 / 0
            x == 2 and os.kill(os.getpid(), 11)
            x == 3 and (troupe.report(loss=8), time.sleep(600))
            return "text" if x == 4 else float("nan") if x == 5 else x
    """
    tune = {"space": {"x": [1, 2, 3, 4, 5, 6]}, "parallel": 1, "trial_time": "3s"}
    run = tuned(lab, source, tune, reuse_process=reuse)
    assert column(run, "value") == [None, None, 8, None, None, 6]
    signs = ["ZeroDivisionError", "signal 11", "", "must be a dict, or a number", "was nan"]
    assert all(
        sign in (error or "") for sign, error in zip(signs, column(run, "error"), strict=False)
    )


def test_a_function_that_is_not_there_is_named(lab):
    assert "there is no file" in tuned(lab, "", function="fat.py:f", status=2)["error"]
    assert "expected FILE.py:NAME" in tuned(lab, "", function="fit.py", status=2)["error"]
    assert "fit.py has no f" in tuned(lab, "", status=1)["error"]
    assert "unexpected keyword argument 'x'" in tuned(lab, "def f(y): pass", status=1)["error"]


def test_a_function_finds_its_files_in_every_trial(lab):
    lab.write("late.py", "FACTOR = 10")
    lab.write("data", "5")
    source = """
        import pathlib
        HERE = pathlib.Path(__file__).resolve().parent
        def f(config):
            if config["x"] > 1:
                import late
                yield late.FACTOR * int((HERE / "data").read_text()) + config["x"]
            yield from [] if config["x"] > 1 else [9, int(open("data").read())]
    """
    assert column(tuned(lab, source, top={"files": ["."]}), "value") == [5, 52, 53, 54]


def test_trials_share_a_gpu_by_their_fractions(lab, coordinator):
    coordinator.add_worker("a", cpus=8, flags=["--gpus", "a100:2"])
    line = (
        "echo $CUDA_VISIBLE_DEVICES >> used; while [ ! -e go ]; do sleep 0.01; done; echo loss: {x}"
    )
    search(lab, line, {"space": UNIT, "trials": 6}, resources={"gpus": 0.5})
    running = lab.start_run(*coordinator.flags)
    lab.await_lines("used", 4)
    wait_until(lambda: coordinator.ask("status", "test")["waiting"], "the fifth trial to wait")
    assert sorted(lab.lines("used")) == list("0011")
    lab.write("go", "")
    running.finish()


SEARCH = """
    import helper
    OFFSET, NAMES = np.array([{offset}]), {{"a", "b", "c"}}

    def fit(x, n):
        print(x, file=open({lab!r} + "/ran", "a"))
        until(lambda: not os.path.exists({lab!r} + "/hold")
              or len(open({lab!r} + "/ran").readlines()) < 4)
        return helper.square(x - OFFSET[0]) + n + len(NAMES) - 4

    results = troupe.tune(fit, {{"x": (0.0, 1.0), "n": (1, 2)}}, trials={trials}, parallel=1{more})
    print(results.status["id"], len(results), round(results.best_params["x"], 1),
          sorted(results[0]))
"""


def start_search(lab, offset=0.3, trials=20, more="", above=""):
    lab.write("helper.py", "def square(x): return x * x")
    source = SEARCH.format(offset=offset, trials=trials, more=more, lab=str(lab.folder))
    return start_script(lab, above + source)


def test_tune_resumes_when_its_script_is_killed_and_sees_a_changed_function(lab):
    lab.write("hold", "")
    script = start_search(lab)
    lab.await_lines("ran", 4)
    script.kill()
    wait_until(lambda: not lab.processes(), "the search to end with its script")
    (lab.folder / "hold").unlink()
    lines_of(start_search(lab, offset=0.7), status=1)
    assert "the function changed" in lab.stderr and "accept_changes=True" in lab.stderr
    columns = "['n', 'seconds', 'status', 'trial', 'value', 'x']"
    assert lines_of(start_search(lab, above="\n\n")) == [f"fit@1 20 0.3 {columns}"]
    assert lines_of(start_search(lab, trials=22))[0].startswith("fit@1 22")
    assert len(lab.lines("ran")) == 23
    assert lab.start("best", "fit").finish()["best"]["params"]["n"] == 1


def test_tune_runs_on_a_cluster_without_its_disk(lab, namespaces, coordinator):
    add_private_worker(coordinator, "a")
    lab.write("hold", "")
    more = f", coordinator={coordinator.address!r}, key_file={str(coordinator.key_file)!r}"
    script = start_search(lab, more=more)
    lab.await_lines("ran", 4)
    # The next interpreter cannot find it on the disk.
    (lab.folder / "helper.py").unlink()
    coordinator.process.kill()
    coordinator.restart()
    for pid in lab.processes("troupe\0keeper"):
        os.kill(pid, signal.SIGKILL)
    (lab.folder / "hold").unlink()
    assert " 20 0.3 " in lines_of(script)[0]


def test_a_study_is_asked_and_told_and_outlives_its_script(lab):
    opening = 'study = troupe.Study({"x": (0.0, 1.0), "c": ["a", "b"]}, '
    opening += 'name="own", metric="gain", goal="maximize")'
    script = start_script(
        lab,
        f"""
        {opening}
        for _ in range(5):
            trial = study.ask()
            result = {{"gain": -((trial["x"] - 0.3) ** 2), "more": 1}}
            study.tell(trial, result if trial.id else None)
        pause("asked", study.ask().params)
        """,
    )
    (pending,) = lab.await_lines("asked")
    shown = lab.start("status", "own").finish()
    assert column(shown, "status") == ["failed", *["succeeded"] * 4, "running"]
    for pid in lab.processes("study-helper"):
        os.kill(pid, signal.SIGKILL)
    script.kill()
    printed = run_script(
        lab,
        """
        with troupe.Study(name="own") as study:
            first = study.ask()
            print(first.params)
            study.tell(first, float("nan"))
            for _ in range(14):
                trial = study.ask()
                study.tell(trial.id, np.float32(-((trial["x"] - 0.3) ** 2)))
            for mistake in (lambda: study.tell(first, 1), lambda: troupe.Study(name="own")):
                try:
                    mistake()
                except troupe.RunError as error:
                    print("told already" in str(error) or "other Study" in str(error))
            print(round(study.results.best_params["x"], 1), study.results[1]["more"])

        def fit(x, c):
            return -((x - 0.3) ** 2)

        space = {"x": (0.0, 1.0), "c": ["a", "b"]}
        print(len(troupe.tune(fit, space, name="own", metric="gain", goal="maximize", trials=22)))
        print(troupe.Study(name="own").ask().id)
        """,
    )
    assert printed == [pending, "True", "True", "0.3 1.0", "22", "22"]
    assert lab.start("best", "own").finish()["id"] == "own@1"


@pytest.fixture
def conda_python(lab):
    """conda-forge's, with pandas and wandb."""
    if not (python := os.environ.get("TROUPE_TEST_NOTEBOOK")):
        (pytest.fail if os.environ.get("TROUPE_TEST_ALL") else pytest.skip)("use tools/test --all")
    lab.environment["PYTHON_EXEC"] = python


def test_results_go_straight_into_pandas(lab, conda_python):
    printed = run_script(
        lab,
        """
        import pandas
        def fit(x, repeat):
            return x + repeat, 4 - x
        results = troupe.tune(fit, {"x": range(1, 4)}, metric=["loss", "time"], repeats=2)
        frame = pandas.DataFrame(results)
        print(frame["loss"].tolist(), frame["x"].dtype, frame["time_spread"].max(),
              len(results.pareto))
        """,
    )
    assert printed == ["[1.5, 2.5, 3.5] int64 0.0 3"]


SWEEP = """
program: train.py
method: {method}
metric: {{name: val/acc, goal: maximize}}
run_cap: 4
parameters:
  epochs: {{value: 2}}
  flip: {{values: [true, false]}}
{more}
"""


def test_a_wandb_sweep_runs_its_script_as_it_is(lab, conda_python):
    lab.write(
        "train.py",
        "import sys, wandb\n"
        "wandb.init(config={'epochs': 100, 'flip': None, 'own': 0.5}, "
        "settings={'console': 'off'})\n"
        "print(*sys.argv[1:], file=open('calls', 'a'))\n"
        "wandb.define_metric('val/*', summary='min')\n"
        "for epoch in range(wandb.config.epochs):\n"
        "    wandb.log({'epoch': epoch, 'val/acc': wandb.config.own * epoch + wandb.config.flip})\n"
        "wandb.summary['test'] = 7\n",
    )
    (lab.folder / "configs").mkdir()
    lab.write("configs/sweep.yaml", SWEEP.format(method="grid", more=""))
    run = lab.run(file="configs/sweep.yaml")
    assert (column(run, "value"), run["tune"]["best"]["recorded"]["test"]) == ([1.5, 0.5], 7)
    assert run["tune"]["best"]["recorded"]["val/acc.min"] == 1
    assert sorted(lab.lines("calls")) == ["--epochs=2 --flip=False", "--epochs=2 --flip=True"]
    assert len(list(lab.folder.glob("wandb/offline-run-*"))) == 2


def test_wandbs_distributions_and_macros_keep_their_meanings(lab):
    more = """\
  whole: {min: 1, max: 3}
  real: {min: 0.0, max: 1}
  lr: {distribution: log_uniform, min: -9.2, max: -4.6}
  batch: {distribution: q_log_uniform_values, q: 8, min: 32, max: 256}
  net: {parameters: {drop: {distribution: q_uniform, q: 0.25, min: 0, max: 0.5}}}
early_terminate: {type: hyperband, min_iter: 3}
command: ["${env}", sh, "${program}", "${args_json}", "${args_no_boolean_flags}"]
"""
    lab.write("train.py", 'echo "$1" >> json; shift; echo "$@" >> calls; echo val/acc: 1')
    lab.write("sweep.yaml", SWEEP.format(method="random", more=more))
    run = lab.run(file="sweep.yaml", settings={"tune.parallel": 1, "tune.trials": 12})
    assert list(map(json.loads, lab.lines("json"))) == column(run, "params")
    assert set(values_of(run, "whole")) == {1, 2, 3}
    assert all(1e-4 < lr < 1.1e-2 for lr in values_of(run, "lr"))
    assert all(size % 8 == 0 and isinstance(size, int) for size in values_of(run, "batch"))
    assert set(values_of(run, "net.drop")) <= {0, 0.25, 0.5}
    assert ["--flip --whole=" in line for line in lab.lines("calls")] == values_of(run, "flip")
    lab.write("sweep.yaml", SWEEP.format(method="bayes", more="  x: {distribution: beta}"))
    assert "sweep.yaml:9: parameters.x" in lab.run(file="sweep.yaml", status=2)["error"]


def test_a_generators_returned_value_is_its_result_and_1_is_not_1_0(lab):
    source = """
        def f(x):
            yield 5
            return float(type(x) is float)
    """
    assert column(tuned(lab, source, {"space": {"x": [1, 1.0]}}), "value") == [0, 1]


def test_what_a_script_sets_in_its_own_modules_goes_along(lab):
    lab.write("settings.py", "import time\nTARGET, BEGAN = 1, time.time()\nclass Scale: by = 1")
    source = """
        import numpy as np, settings
        settings.TARGET, settings.Scale.by = 3, 10
        seeded, unseeded = np.random.default_rng(1), np.random.default_rng()
        def fit(x):
            return abs(x - settings.TARGET) * settings.Scale.by + "".count("a")
        def go(trials):
            found = troupe.tune(fit, {"x": (1, 3)}, searcher="tpe", trials=trials, verbose=False)
            print(found.status["id"])
            return found
        go(2)
        count = "a global that only shares its name with a method"
        print(sorted(one["value"] for one in go(3)))
        settings.TARGET = 2
        print(go(4).best_params)
        draw = lambda x: {"value": seeded.random(), "other": unseeded.random()}
        drawn = troupe.tune(draw, {"x": [1, 2]})
        print([len({one[key] for one in drawn}) for key in ("value", "other")])
    """
    assert run_script(lab, source) == [
        "fit@1", "fit@1", "[0.0, 10.0, 20.0]", "fit@2", "{'x': 2}", "[1, 2]",
    ]  # fmt: skip
