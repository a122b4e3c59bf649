"""Trials that load a model which another may have saved fail the search."""

import pytest
from harness import until


@pytest.fixture
def flags(coordinator):
    coordinator.add_worker("a", cpus=2)
    return coordinator.flags


def write_search(lab, file, load=True, top=(), **job):
    """Both trials save before either loads. The sleep makes them long enough to be looked at."""
    both_saved = f"{until(lab.folder / 'saved-adam')}; {until(lab.folder / 'saved-sgd')}"
    line = f"""mkdir -p $(dirname {file}); echo {{x}} > {file}; touch {lab.folder}/saved-{{opt}}
        [ -n "$ALONE" ] || {{ {both_saved}; }}
        sleep 0.6; echo loss: {f"$(cat {file})" if load else "{x}"}"""
    points = [{"x": 2, "opt": "adam"}, {"x": 1, "opt": "sgd"}]
    lab.job(line, {"tune": {"points": points, "metric": "loss"}} | dict(top), **job)


@pytest.mark.parametrize("file", ["model.pt", "out/checkpoints/best.ckpt"])
def test_a_shared_model_fails_the_search_each_time(lab, flags, file):
    write_search(lab, file)
    for _ in range(2):
        run = lab.run(*flags, status=1)
        for words in (f"'{file}'", "{output_dir}", "`files`", "`parallel: 1`"):
            assert words in run["error"]
        assert run["tune"]["best"] is None
        for name in ("saved-adam", "saved-sgd"):
            (lab.folder / name).unlink(missing_ok=True)
    run = lab.run(*flags, "--fresh", settings={"tune.parallel": 1, "env.ALONE": "a"})
    assert [trial["value"] for trial in run["tune"]["trials"]] == [2, 1]


def test_a_trial_that_ended_unnoticed_does_not_win(lab, coordinator, flags):
    line = f"""touch began{{x}}; {until("began1")}; {until("began2")}
        [ {{x}} = 1 ] || {{ {until("go")}; echo > model.pt; sleep 0.6; cat model.pt; }}
        echo loss: {{x}}"""
    lab.job(line, {"tune": {"space": {"x": [1, 2]}, "metric": "loss", "run_best": True}})
    running = lab.start_run(*flags)
    running.expect("trial 0 succeeded")
    lab.write("go", "")
    for run in (running.finish(1), lab.run(*flags, status=1)):
        assert "'model.pt'" in run["error"]
        assert run["tune"]["best"] is None
        assert "run_best" not in run["tune"]
    coordinator.ask("best", "test", status=1)
    assert "'model.pt'" in lab.stderr


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("model.pt", {"load": False}),
        ("model-{x}.pt", {}),
        ("model_{opt}.pt", {}),
        ("runs/$(echo {x} | tr 12 pq)/model.pt", {}),
        ("{output_dir}/model.pt", {}),
        ("model.pt", {"top": {"files": ["test.json"]}}),
    ],
)
def test_trials_that_do_not_load_each_others_model_go_on(lab, flags, file, options):
    write_search(lab, file, **options)
    assert [trial["value"] for trial in lab.run(*flags)["tune"]["trials"]] == [2, 1]
