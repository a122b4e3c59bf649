"""Files as editors and spreadsheets save them are read right, or refused with the cause."""

import csv
import json
import subprocess

import numpy as np
import pytest

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
SAVED_OR_UTF16 = SAVED | {"utf-16": lambda text: text.encode("utf-16")}


def save(lab, name, content):
    (lab.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


# ---- Experiments


@pytest.mark.parametrize("form", SAVED_OR_UTF16)
def test_an_experiment(lab, form):
    text = "env: {WORD: é}\njob:\n  command: |\n    echo $WORD > seen\n    echo two >> seen\n"
    save(lab, "test.yaml", SAVED_OR_UTF16[form](text))
    lab.run(file="test.yaml")
    assert lab.lines("seen") == ["é", "two"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "job:\n\tcommand: x\n", "a.yaml:2: not valid YAML"),
        ("a.yaml", "job: {command: é}".encode("latin-1"), "save the file as UTF-8"),
        ("a.yaml", "```yaml\njob: {command: x}\n```\n", "remove the lines of ```"),
        ("a.json", '{"job": {\n// mine\n"command": "x"}}', "it may have no comments"),
        ("a.json", '{"job": {"command": "x"}\n"seed": 1}', "a.json:2: not valid JSON"),
    ],
)
def test_a_damaged_experiment(lab, name, text, cause):
    save(lab, name, text)
    assert cause in lab.run(file=name, status=2)["error"]


# ---- DeepSpeed

WARMUP = {"warmup_min_lr": 0, "warmup_max_lr": 0.001, "warmup_num_steps": 2}
CURVE = [0, 0, 0.001, 0.001]
HJSON = """// Settings for two cards.
{
  # Don't edit.
  fp16: {enabled: true}
  "path": "http://host/a#b", /* across
  lines */
  note: any text, even with 'quotes' and }
  scheduler: {
    type: WarmupLR
    'params': {"warmup_max_lr":1e-3, "warmup_num_steps": 2, // short
    },
  },
}
"""


def schedule(lab, config, *flags, status=0):
    save(lab, "ds.json", json.dumps(config) if isinstance(config, dict) else config)
    result = lab.start("lr-schedule", "ds.json", *flags).finish(status)
    return result["error"] if status else result["lr"]


def scheduler(kind, **params):
    return {"scheduler": {"type": kind, "params": params}}


@pytest.mark.parametrize("form", SAVED_OR_UTF16)
def test_a_schedule_that_gives_its_rates_needs_no_base_rate(lab, form):
    text = json.dumps(scheduler("WarmupLR", **WARMUP), indent="\t")
    assert schedule(lab, SAVED_OR_UTF16[form](text), "--steps=4") == CURVE


@pytest.mark.parametrize("form", SAVED)
def test_a_configuration_is_hjson(lab, form):
    assert schedule(lab, SAVED[form](HJSON), "--steps=4") == CURVE


def test_rates_for_several_groups_need_no_base_rate(lab):
    config = scheduler("WarmupLR", warmup_max_lr=[1, 2], warmup_num_steps=2)
    assert schedule(lab, config, "--steps=3")[-1] == [1, 2]


def test_without_a_scheduler_the_rate_is_constant(lab):
    assert schedule(lab, {"optimizer": {"params": {"lr": 0.5}}}, "--steps=2") == [0.5, 0.5]


def test_auto_is_filled_from_flags(lab):
    keys = [*WARMUP, "total_num_steps"]
    config = scheduler("WarmupDecayLR", **dict.fromkeys(keys, "auto"))
    config["optimizer"] = {"type": "AdamW", "params": {"lr": "auto"}}
    error = schedule(lab, config, status=2)
    assert "add --base-lr X --set scheduler.params.warmup_num_steps=N --steps N" in error
    flags = ["--base-lr=4", "--steps=6", "--set", "scheduler.params.warmup_num_steps=2"]
    assert schedule(lab, config, *flags) == [0, 0, 4, 4, 3, 2]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (scheduler("WarmupLR"), "add --base-lr"),
        (scheduler("StepLR", step_size=1) | {"optimizer": {"params": {"lr": "0,1"}}}, "'0,1'"),
        (scheduler("OneCycleLR", max_lr=1), "total_steps: missing"),
        ('{"scheduler": {"type": "WarmupLR"}\n', "not valid JSON: expected the } that closes"),
        ('{"scheduler": {},\n// b\n"scheduler": {}}', "ds.json:3: scheduler: repeated key"),
        ('{"optimizer": {"params": {"lr": 0,1}}}', "ds.json:1: not valid JSON"),
    ],
    ids=str,
)
def test_a_mistake_in_a_configuration(lab, config, cause):
    assert cause in schedule(lab, config, status=2)


def test_milestones(lab):
    config = scheduler("MultiStepLR", milestones=[2], gamma=0.1, verbose=False)
    config["optimizer"] = {"type": "SGD", "params": {"lr": 0.1}}
    assert schedule(lab, config, "--steps=4") == pytest.approx([0.1, 0.1, 0.01, 0.01])


CYCLE = {"base_lr": 0.01, "max_lr": 0.2, "step_size_up": 3}
TORCH_SCHEDULES = [
    ("MultiStepLR", {"milestones": [7, 0, 3, 3], "gamma": 0.5}),
    ("ConstantLR", {}),
    ("LinearLR", {}),
    ("LinearLR", {"start_factor": 1.0, "end_factor": 0.1, "total_iters": 12}),
    ("PolynomialLR", {"total_iters": 15, "power": 0.9}),
    ("CyclicLR", CYCLE),
    ("CyclicLR", CYCLE | {"mode": "triangular2", "step_size_down": 2}),
    ("CyclicLR", CYCLE | {"mode": "exp_range", "gamma": 0.9, "max_momentum": 0.95}),
    ("OneCycleLR", {"max_lr": 0.5, "total_steps": 20}),
    ("OneCycleLR", {"max_lr": 1, "total_steps": 20, "three_phase": True, "pct_start": 0.33}),
    ("OneCycleLR", {"max_lr": 1, "epochs": 4, "steps_per_epoch": 5, "anneal_strategy": "linear"}),
]
ASK_TORCH = """
import json, sys, torch
def follow(kind, params):
    adam = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=0.1)
    schedule = getattr(torch.optim.lr_scheduler, kind)(adam, **params)
    for _ in range(20):
        yield adam.param_groups[0]["lr"], adam.param_groups[0]["betas"][0]
        adam.step()
        schedule.step()
print(json.dumps([list(follow(*case)) for case in json.loads(sys.argv[1])]))
"""


def test_schedules_agree_with_pytorch_itself(lab, ml_python):
    said = subprocess.check_output([ml_python, "-c", ASK_TORCH, json.dumps(TORCH_SCHEDULES)])
    for (kind, params), expected in zip(TORCH_SCHEDULES, json.loads(said), strict=True):
        save(lab, "ds.json", json.dumps(scheduler(kind, **params)))
        result = lab.start("lr-schedule", "ds.json", "--steps=20", "--base-lr=0.1").finish()
        found = np.transpose([result["lr"], result.get("momentum", [0.9] * 20)])
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-15, err_msg=f"{params}")


# ---- Paddle

TUNER = {
    "micro_batch_size": [1, 2.0],
    "use_recompute": [True],
    "run_best": False,
    "metric_cfg": {"name": "ips", "OptimizationDirection": "Maximize"},
    "model_cfg": {"global_batch_size": 2, "num_layers": 2},
}
HISTORY = """\
job_id,mp_degree,sharding_degree,pp_degree,dp_degree,sharding_stage,micro_batch_size,vpp_degree,\
use_recompute,recompute_granularity,acc_steps,global_batch_size,exec_time,ips,max_mem_usage,error_info
2,1,1,1,1,1,2,1,True,,1,2,7.25,1234.5,100,
1,1,1,1,1,1,1,1,True,,2,2,7.25,9.125,100,
"""
SEMICOLONS = HISTORY.replace(",", ";")
HISTORIES = {name: form(HISTORY) for name, form in SAVED.items()} | {
    "semicolons": SEMICOLONS,
    "tabs": HISTORY.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "quoted thousands": HISTORY.replace("1234.5", '"1,234.5"'),
    "sep": "sep=|\r\n" + HISTORY.replace(",", "|"),
    "title": "Results, May;;\n\n" + SEMICOLONS,
    "empty rows": HISTORY.replace("\n", "\n,,,,\n\n"),
    "totals": HISTORY + "Total,2,2,2,2,2,3,2,,,3,4,14.5,1243.625,200,\n",
    "rewritten cells": HISTORY.replace(",1,", ",1.0,").replace("True", "TRUE"),
    "latin-1": HISTORY.replace("100,\n", '100,"caf\xe9,\n""b"""\n').encode("latin-1"),
}


def tune(lab, *flags, status=0, **changes):
    """Every layout that runs gets 1."""
    if changes or not (lab.folder / "t.json").exists():
        save(lab, "t.json", json.dumps(TUNER | changes, indent=1))
    words = ["--auto_tuner_json=t.json", "--nproc-per-node=1", *flags, "--no-python"]
    result = lab.launch(*words, "sh", "-c", "echo ips: 1").finish(status)
    return result["error"] if status else result["tune"]


def values(result):
    return [trial["value"] for trial in result["trials"]]


@pytest.mark.parametrize("form", HISTORIES)
def test_a_history_is_copied_and_resumed_without_being_asked_for(lab, form):
    save(lab, "t_history.csv", HISTORIES[form])
    original = (lab.folder / "t_history.csv").read_bytes()
    assert values(tune(lab)) == [9.125, 1234.5]
    assert (lab.folder / "t_history_copy.csv").read_bytes() == original
    with (lab.folder / "t_history.csv").open(newline="") as file:
        assert [row["ips"] for row in csv.DictReader(file)] == ["1234.5", "9.125"]


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        (HISTORY.encode("utf-16"), "save it as CSV in UTF-8"),
        (HISTORY.replace("1234.5", "").replace("9.125", '"9,125"'), "may be 9125 or 9.125"),
        (HISTORY.replace("9.125", "fast"), "line 3: 'fast' under 'ips' is not a number"),
        (HISTORY.replace(".", ","), "line 2: it has more cells than the header"),
        (HISTORY.replace("True", "WAHR"), "'WAHR' under 'use_recompute'"),
        (HISTORY.replace("mp_degree", "mp"), "no column 'mp_degree'"),
        (HISTORY.replace("9.125", '"9.125'), "line 3: a quote is never closed"),
    ],
    ids=range(7),
)
def test_a_history_that_cannot_be_read_is_refused_and_left_alone(lab, history, cause):
    save(lab, "t_history.csv", history)
    original = (lab.folder / "t_history.csv").read_bytes()
    assert cause in tune(lab, status=2)
    assert (lab.folder / "t_history.csv").read_bytes() == original


@pytest.mark.parametrize(
    "changes", [{"resume": False}, {"model_cfg": {"global_batch_size": 4, "num_layers": 2}}]
)
def test_a_history_that_is_not_resumed_is_never_lost(lab, changes):
    save(lab, "t_history.csv", HISTORY)
    for _ in range(2):
        assert values(tune(lab, **changes)) == [1, 1]
    assert (lab.folder / "t_history_copy.1.csv").read_text() == HISTORY


def test_a_history_is_resumed_with_any_values_of_further_dimensions(lab):
    further = {"x": {"value": [None, "010", [128, 256], 0.5, "a,b"]}}
    assert len(tune(lab, custom_search_dim=further)["trials"]) == 10
    tune(lab)
    assert "the results of 10 layouts are taken" in lab.stderr


def test_a_devices_memory_may_be_in_mib(lab):
    model = {"global_batch_size": 64, "num_layers": 8, "hidden_size": 2048, "seq_length": 2048}
    settings = {"model_cfg": model, "micro_batch_size": "auto", "use_recompute": [False]}
    in_gib, in_mib, plenty = (
        tune(lab, "--dry-run", max_mem_usage=size, buffer=1024, **settings)["candidates"]
        for size in (40, 40960, 1000)
    )
    assert in_gib == in_mib
    assert 0 < len(in_mib) < len(plenty)


@pytest.mark.parametrize("form", SAVED_OR_UTF16)
def test_a_tuner_file(lab, form):
    save(lab, "t.json", SAVED_OR_UTF16[form](json.dumps(TUNER, indent="\t")))
    assert [one["micro_batch_size"] for one in tune(lab, "--dry-run")["candidates"]] == [1, 2]


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"task_limit": 0}, "task_limit"),
        ({"max_time_per_task": "soon"}, "max_time_per_task"),
        ({"max_search_time": -1}, "max_search_time"),
        ({"per_card_memory": "big"}, "per_card_memory"),
        ({"per_card_memory": 40}, "per_card_memory"),
        ({"max_mem_usage": 40}, "max_mem_usage"),
        ({"run_best": "maybe"}, "run_best"),
        ({"mp_degree": "all"}, "mp_degree"),
        ({"model_cfg": {"num_layers": 2}}, "model_cfg.global_batch_size"),
        ({"model_cfg": None}, "model_cfg"),
        ({"metric_cfg": {"name": ["a"]}}, "metric_cfg.name"),
        ({"metric_cfg": {"name": "a", "OptimizationDirection": "Max"}}, "metric_cfg.Optim"),
        ({"search_algo": {"sharding_overlap": 1}}, "search_algo.sharding_overlap"),
        ({"search_algo": "customize"}, "search_algo.name"),
        ({"run_cmd": {"mp_degree": 1}}, "run_cmd.mp_degree"),
    ],
    ids=str,
)
def test_a_mistake_in_a_tuner_file_names_its_own_key(lab, changes, key):
    place, message = tune(lab, "--dry-run", status=2, **changes).split(": ", 1)
    assert place.startswith("t.json:")
    assert message.startswith(key)
    assert "tune." not in message


@pytest.mark.parametrize("mistake", [("false,", "false"), ('size": 2', 'size": 1,024')])
def test_a_tuner_file_is_called_json(lab, mistake):
    save(lab, "t.json", json.dumps(TUNER, indent=1).replace(*mistake))
    error = tune(lab, status=2)
    assert "not valid JSON" in error
    assert "YAML" not in error
