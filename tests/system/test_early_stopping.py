"""Early stopping compares equal amounts of training, or stops nobody and says why."""

import shutil

import pytest
from harness import EXAMPLES, Process, until

BOTH_RULES = pytest.mark.parametrize(
    "rule", ["asha", {"type": "median", "params": {"trials": 1}}], ids=["asha", "median"]
)

# A greater `q` is better after every epoch. A smaller batch makes for more steps in each. The trial
# with q = 0 never ends by itself, so a test ends only if that one is stopped.
TRAINING = """
import sys, time
q, size = map(int, sys.argv[1:])
steps = 64 // size
shown = ""
def say(text, end="\\n"):
    print(text, end=end, flush=True)
    time.sleep(0.002)
for epoch in range(8):
    loss = 1 / (epoch + 1) - q / 100
{}
    if q == 0 and epoch == 3:
        time.sleep(1000)
"""

STYLES = {
    "lightning": """
    bar = lambda done: say(f"\\rEpoch {epoch}: 50%|##  | {done}/{steps} [00:01, 9it/s{shown}]", "")
    for done in range(steps + 1):
        bar(done)
    shown = f", val_loss={loss}"
    bar(steps), bar(steps)""",
    "rich on a terminal": """
    for done in [*range(steps + 1), steps]:
        say(f"\\r\\x1b[2K\\x1b[1AEpoch {epoch}/7 ━━━╸━ {done}/{steps} v_num: 1\\r")
        say(" " * 40 + shown, "")
        shown = f"val_loss: {loss}" if done == steps else shown""",
    "keras": """
    say(f"Epoch {epoch + 1}/8")
    for done in range(1, steps + 1):
        running = loss + (steps - done) / 10
        say(f"\\b\\b\\r{done}/{steps} [==>....] - 3ms/step - val_loss: {running}", "")
    say("")""",
    "hugging face": """
    say(f"\\r 50%|##  | {steps * (epoch + 1)}/{steps * 8} [00:01, 9it/s]\\r    \\r", "")
    say({"val_loss": str(loss), "eval_steps_per_second": "189.5", "epoch": str(epoch + 1)})""",
}


def search(lab, command, space, rule="asha", metric="loss", **job):
    where = "points" if isinstance(space, list) else "space"
    tune = {where: space, "metric": metric, "early_stop": rule, "parallel": 1}
    lab.job(command, {"tune": tune}, **job)
    return lab.run()["tune"]


def statuses(tune):
    return [trial["status"] for trial in tune["trials"]]


@BOTH_RULES
@pytest.mark.parametrize("style", STYLES)
def test_epochs_are_compared_whatever_the_batch_size(lab, style, rule):
    lab.write("t.py", TRAINING.format(STYLES[style]))
    points = [{"q": 9, "size": 32}, {"q": 10, "size": 2}, {"q": 0, "size": 64}]
    tune = search(lab, ["python3", "t.py", "{q}", "{size}"], points, rule, "val_loss")
    assert statuses(tune) == ["succeeded", "succeeded", "stopped"]
    assert tune["best"]["id"] == 1


@pytest.mark.parametrize("style", STYLES)
def test_no_redraw_counts_towards_the_mean(lab, style):
    lab.write("t.py", TRAINING.format(STYLES[style]))
    metric = {"name": "val_loss", "take": "mean"}
    tune = search(lab, ["python3", "t.py", "{q}", "4"], {"q": [1]}, metric=metric)
    assert tune["best"]["value"] == pytest.approx(sum(1 / n for n in range(1, 9)) / 8 - 0.01)


@BOTH_RULES
@pytest.mark.parametrize("label", ["step $((i * 100)):", "epoch $i", ""])
def test_an_untrained_value_is_not_judged(lab, label, rule):
    line = f"""i=0; echo {label} val loss 4.8{{q}}
        for i in 1 2 3 4; do sleep 0.02; echo {label} val loss $((100 - {{q}} * i)).5; done"""
    tune = search(lab, line, {"q": [1, 2, 3, 4, 5]}, rule, "val loss")
    assert (statuses(tune), tune["best"]["id"]) == (["succeeded"] * 5, 4)


@BOTH_RULES
@pytest.mark.parametrize("take", ["last", "best"])
def test_the_curve_of_a_resumed_trial_is_joined(lab, rule, take):
    line = f"""n=$(cat {{output_dir}}/epoch || echo 0)
        while [ $n -lt 10 ]; do
          n=$((n + 1)); echo $n > {{output_dir}}/epoch; sleep 0.02
          echo epoch $n loss: $(({{x}} + (n - 4) * (n - 4) * 100))
          [ {{x}}.$n != 10.5 ] || exit 1
          [ {{x}}.$n != 200.3 ] || {until("never")}
        done"""
    metric = {"name": "loss", "take": take}
    tune = search(lab, line, {"x": [10, 200, 5]}, rule, metric, max_restarts=1)
    assert statuses(tune) == ["succeeded", "stopped", "succeeded"]
    values = [10, 5] if take == "best" else [3610, 3605]
    assert [trial["value"] for trial in tune["trials"][::2]] == values


def test_a_resumed_trial_that_numbers_its_epochs_anew_is_not_compared(lab):
    line = """[ -e {output_dir}/half ] && gain=50 || gain=0
        for n in 1 2 3; do echo epoch $n loss: $(({x} - gain - n)); sleep 0.05; done
        [ {x}.$gain != 90.0 ] || { touch {output_dir}/half; exit 1; }"""
    tune = search(lab, line, {"x": [90, 80]}, max_restarts=1)
    assert statuses(tune) == ["succeeded"] * 2
    assert "began again after a restart" in lab.stderr


@BOTH_RULES
@pytest.mark.parametrize(
    "log",
    [
        "echo loss: {x}",
        "echo epoch 4 loss: {x}",
        r"printf 'epoch 1 loss: {x}\nepoch 2 loss: {x}\n'",
        r"printf 'epoch 1 loss: 9\nepoch 2 loss: 9\nepoch 3 loss: 9\nepoch 4 loss: {x}\n'",
    ],
)
def test_a_trial_that_has_finished_training_is_not_cut_off(lab, log, rule):
    tune = search(lab, log + "; sleep 0.2; echo {x} >> exported", {"x": [1, 2, 3]}, rule)
    assert (statuses(tune), lab.lines("exported")) == (["succeeded"] * 3, ["1", "2", "3"])
    if log.startswith("echo"):
        assert "comes for only one step" in lab.stderr
        assert "comes for only one step" in tune["early_stop_notes"][0]


def test_nor_is_one_that_was_to_train_for_less(lab):
    line = "seq -f 'epoch %g loss: {x}' {epochs}; sleep 0.2; echo {x} >> exported"
    search(lab, line, [{"x": 1, "epochs": 9}, {"x": 2, "epochs": 4}])
    assert lab.lines("exported") == ["1", "2"]


@BOTH_RULES
def test_a_stopped_trial_wins_with_the_best_value(lab, rule):
    curves = ["0.4 0.39 0.38 0.38 0.38 0.38", "0.1 0.9 0.9 0.9 0.9", "0.9 0.9 0.05"]
    line = f"""n=0
        for value in $CURVE; do n=$((n + 1)); log="$log epoch $n loss: $value\\n"; done
        printf "$log"; [ $n != 3 ] || {until("never")}"""
    metric = {"name": "loss", "take": "best"}
    lab.job(
        line,
        {
            "env": {"CURVE": "{curve}"},
            "tune": {
                "space": {"curve": curves},
                "metric": metric,
                "early_stop": rule,
                "parallel": 1,
            },
        },
    )
    tune = lab.run()["tune"]
    assert statuses(tune) == ["succeeded", "succeeded", "stopped"]
    assert tune["best"]["value"] == 0.05


@pytest.mark.parametrize(
    ("label", "why"), [("step $i", "not the same amount of training"), ("", "different numbers")]
)
def test_steps_of_different_sizes_are_not_compared(lab, label, why):
    line = f"""steps=$((256 / {{batch_size}}))
        for i in $(seq $steps); do
          echo {label} loss: $((1000 + {{batch_size}} - 1000 * i / steps)); sleep 0.01
        done"""
    tune = search(lab, line, {"batch_size": [64, 32, 8]})
    assert (statuses(tune), tune["best"]["id"]) == (["succeeded"] * 3, 2)
    assert why in lab.stderr


def test_counted_values_are_compared_once_trials_have_given_equally_many(lab):
    line = (
        f"echo loss: {{x}}; echo loss: {{x}}; [ {{x}} != 3 ] || {until('never')}; echo loss: {{x}}"
    )
    assert statuses(search(lab, line, {"x": [1, 2, 3]})) == ["succeeded", "succeeded", "stopped"]


def test_of_trials_side_by_side_the_worse_is_stopped_once_the_other_is_further(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    line = f"""[ {{x}} = 2 ] || {until("began")}
        echo epoch 1 loss: {{x}}; touch began
        [ {{x}} = 1 ] || {until("never")}
        echo epoch 2 loss: {{x}}"""
    lab.job(line, {"tune": {"space": {"x": [1, 2]}, "metric": "loss", "early_stop": "asha"}})
    assert statuses(lab.run(*coordinator.flags)["tune"]) == ["succeeded", "stopped"]


@BOTH_RULES
@pytest.mark.parametrize("end", ["echo epoch 4 loss: nan", "exit 1"])
def test_a_failed_trial_judges_nobody(lab, rule, end):
    line = f"""for n in 1 2 3; do echo epoch $n/9 loss: {{x}}; sleep 0.05; done
        [ {{x}} != 1 ] || {end}"""
    tune = search(lab, line, {"x": [1, 3, 2]}, rule, max_restarts=0)
    assert (statuses(tune), tune["best"]["id"]) == (["failed", "succeeded", "succeeded"], 2)


def test_the_best_stopped_trial_wins_if_the_others_fail(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    line = f"""[ ! -e crashed ] || {{ echo {{x}} > won; exit; }}
        [ {{x}} = 1 ] || {{ {until("led")}; trap 'touch stopped{{x}}; exit 1' TERM; }}
        for n in $(seq 999); do
          echo epoch $n/999 loss: {{x}}; sleep 0.02
          [ $n -lt 10 ] || touch led
          [ ! -e stopped2 ] || {{ touch crashed; exit 1; }}
        done"""
    tune = {"space": {"x": [1, 3, 2]}, "metric": "loss", "early_stop": "asha", "run_best": True}
    lab.job(line, {"tune": tune}, max_restarts=0)
    tune = lab.run(*coordinator.flags)["tune"]
    assert (statuses(tune), tune["best"]["id"]) == (["failed", "stopped", "stopped"], 2)
    assert lab.lines("won") == ["2"]


@pytest.mark.parametrize("last", [9, 1])
def test_a_stopped_trial_that_beats_the_winner_is_named(lab, last):
    line = f"""echo epoch 1/9 loss: {{x}}; echo epoch 2/9 loss: {{x}}
        [ {{x}} = 2 ] || {until("never")}; echo epoch 9/9 loss: {last}"""
    tune = search(lab, line, {"x": [2, 3]})
    assert (statuses(tune), tune["best"]["id"]) == (["succeeded", "stopped"], 0)
    assert tune.get("stopped_with_better_value") == ([1] if last == 9 else None)
    for words in (["run", "test.json"], ["best", "test"]):
        lab.started.append(shown := Process(lab, words))
        assert shown.popen.wait(60) == 0
        text = shown.output.read_text()
        assert ("Trial 1 (x=3) was stopped early" in text) == ("take: best" in text) == (last == 9)


# ---- Real libraries


def tune_example(lab, name, settings):
    shutil.copytree(EXAMPLES / name, lab.folder, dirs_exist_ok=True)
    running = lab.start_run(file="tune.yaml", settings={"tune.parallel": 1} | settings)
    running.popen.wait(600)
    return running.finish()["tune"]


LIGHTNING_POINTS = {
    "tune.space": "null",
    "tune.points": "[{lr: 0.002, batch_size: 64}, {lr: 0.002, batch_size: 8}, "
    "{lr: 0.00001, batch_size: 1}]",
}


def test_lightning_is_tuned_by_its_tqdm_bar(lab, ml_python):
    tune = tune_example(lab, "lightning", LIGHTNING_POINTS)
    assert (statuses(tune), tune["best"]["id"]) == (["succeeded", "succeeded", "stopped"], 1)


@pytest.mark.parametrize("from_file", [False, True])
def test_lightning_is_tuned_under_its_rich_bar(lab, ml_python, from_file):
    command = "python regression.py --bar rich --lr {lr} --batch {batch_size} --out {output_dir}"
    settings = LIGHTNING_POINTS | {"job.command": f'"{command}"'}
    if from_file:
        settings["tune.metric"] = '{name: val_loss, file: "{output_dir}/**/metrics.csv"}'
    tune = tune_example(lab, "lightning", settings)
    assert tune["best"]["id"] == 1
    assert statuses(tune)[2] == ("stopped" if from_file else "succeeded")


def test_hugging_faces_trainer_is_tuned(lab, ml_python):
    points = "[{lr: 0.001, batch_size: 64}, {lr: 0.001, batch_size: 8}, {lr: 1e-7, batch_size: 1}]"
    tune = tune_example(lab, "hugging_face", {"tune.space": "null", "tune.points": points})
    assert (statuses(tune), tune["best"]["id"]) == (["succeeded", "succeeded", "stopped"], 1)
