"""`troupe launch --auto_tuner_json`, against a stand-in for the training script."""

import csv
import json
import shutil

import pytest
from harness import ROOT, free_port

PADDLE = ROOT.parent / "shared/reference/paddle"
real_files = pytest.mark.skipif(not PADDLE.exists(), reason="PaddleNLP's tuner files are not here")

# Faster with larger micro-batches and less recomputation, until those run out of memory.
STAND_IN = """
import json, os, sys
settings = json.load(open(sys.argv[1]))
rank, batch = os.environ["PADDLE_TRAINER_ID"], settings["per_device_train_batch_size"]
if batch * (1 if settings["recompute"] else 4) > 4 and rank == "1":
    sys.exit("ResourceExhaustedError: Out of memory error on GPU 1.")
if rank == "0":
    print(json.dumps(settings | {"argv": sys.argv[2:]}), file=open("seen", "a"))
    print("interval_samples_per_second:", batch + 0.5 * (not settings["recompute"]))
"""
SETTINGS = '{"per_device_train_batch_size": 1, "recompute": true, "lr": 3e-05, "é": null}'
TUNER = {
    "dp_degree": "auto",
    "micro_batch_size": "auto",
    "use_recompute": "auto",
    "model_cfg": {"num_layers": 4, "global_batch_size": 16},
    "metric_cfg": {"name": "interval_samples_per_second", "OptimizationDirection": "Maximize"},
    "run_cmd": {
        "micro_batch_size": ["./params.json", "per_device_train_batch_size"],
        "use_recompute": ["./params.json", "recompute"],
        "dp_degree": ["-o", "Distributed.dp"],
        "gradient_accumulation_steps": ["--acc", "x"],
        "search_stage": {"short": ["--steps", 30]},
        "run_best_stage": {"long": ["./params.json", "stage.name", "final"]},
    },
}


def set_up(lab, **changes):
    lab.write("train.py", STAND_IN)
    lab.write("params.json", SETTINGS)
    lab.write("tuner.json", json.dumps(TUNER | changes))


def tune(lab, *flags, file="tuner.json", settings="params.json"):
    return lab.launch("--auto_tuner_json", file, *flags, "train.py", settings)


def history(lab, name="tuner_history.csv"):
    with (lab.folder / name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_tuner_file_searches_and_runs_the_best(lab):
    set_up(lab)
    run = tune(lab, "--gpus=0,1").finish()
    rows = history(lab)
    assert list(rows[0])[:3] == ["job_id", "mp_degree", "sharding_degree"]
    keys = ["micro_batch_size", "use_recompute", "interval_samples_per_second", "max_mem_usage"]
    assert [[row[key] for key in keys] for row in rows] == [
        ["4", "True", "4", ""],
        ["2", "True", "2", ""],
        ["1", "False", "1.5", ""],
        ["1", "True", "1", ""],
        ["2", "False", "", "OOM"],
        ["8", "True", "", "OOM"],
    ]
    assert run["tune"]["best"]["params"]["micro_batch_size"] == 4
    first, *_, last = map(json.loads, lab.lines("seen"))
    assert first["argv"] == ["-o", "Distributed.dp=2", "--acc", "x8", "--steps", "30"]
    changed = {"per_device_train_batch_size": 4, "stage": {"name": "final"}}
    assert last == json.loads(SETTINGS) | changed | {
        "argv": ["-o", "Distributed.dp=2", "--acc", "x2"]
    }
    assert lab.lines("params.json") == [SETTINGS]


def test_a_history_is_resumed_unless_the_model_changed(lab):
    set_up(lab, task_limit=3, run_best=False, resume=True)
    tune(lab, "--gpus=0,1").finish()
    set_up(lab, run_best=False, resume=True)
    (lab.folder / "seen").unlink()
    tune(lab, "--gpus=0,1").finish()
    assert [len(history(lab, f"tuner_history{end}.csv")) for end in ("_copy", "")] == [3, 6]
    assert min(json.loads(line)["per_device_train_batch_size"] for line in lab.lines("seen")) > 1
    set_up(lab, resume=True, model_cfg={"num_layers": 8, "global_batch_size": 16})
    assert "another model_cfg" in tune(lab, "--gpus=0,1").finish(2)["error"]


def test_a_yaml_file_that_the_script_opens_itself_ends_unchanged(lab):
    original = "# Mine.\nModel: {name: 'a: b', layers: [1, 2], rate: 1.0e-4}\n"
    run_cmd = {
        "micro_batch_size": ["conf-o.yaml", "Global.batch"],
        "sharding_stage": ["conf-o.yaml", "Model.stage", "s"],
    }
    set_up(lab, run_cmd=run_cmd, micro_batch_size=[2], use_recompute=None)
    lab.write("conf-o.yaml", original)
    lab.write(
        "train.py",
        """
import os, yaml
names = "PADDLE_GLOBAL_RANK PADDLE_TRAINERS_NUM PADDLE_NNODES FLAGS_selected_gpus".split()
assert os.environ["PADDLE_CURRENT_ENDPOINT"] in os.environ["PADDLE_TRAINER_ENDPOINTS"].split(",")
with open("seen", "a") as file:
    file.write(f"{[os.environ[name] for name in names]} {yaml.safe_load(open('conf-o.yaml'))}\\n")
print("3 interval_samples_per_second")
""",
    )
    tune(lab, "--nproc-per-node=1").finish()
    model = {"name": "a: b", "layers": [1, 2], "rate": 1e-4, "stage": "s1"}
    expected = {"Model": model, "Global": {"batch": 2}}
    assert lab.lines("seen") == [f"{['0', '1', '1', '0']} {expected}"] * 2
    assert (lab.folder / "conf-o.yaml").read_text() == original
    assert not list(lab.folder.glob("conf-o.yaml.*"))
    lab.write("conf-o.yaml.troupe-original", "Model: {name: older}")
    assert "conf-o.yaml.troupe-original" in tune(lab, "--nproc-per-node=1").finish(2)["error"]
    assert (lab.folder / "conf-o.yaml").read_text() == original


def test_a_users_estimate_prunes_before_launch(lab):
    lab.write(
        "tool.py",
        "import sys; print(int(sys.argv[sys.argv.index('--micro_batch_size') + 1]) * 500)",
    )
    set_up(lab, memory_estimation_tool="tool.py", max_mem_usage=1)
    candidates = tune(lab, "--dry-run").finish()["tune"]["candidates"]
    assert {candidate["micro_batch_size"] for candidate in candidates} == {1, 2}
    set_up(lab, memory_estimation_tool="tool.py", max_mem_usage=1, buffer=100)
    candidates = tune(lab, "--dry-run").finish()["tune"]["candidates"]
    assert {candidate["micro_batch_size"] for candidate in candidates} == {1}


@pytest.fixture
def paddle(lab):
    shutil.copytree(PADDLE, lab.folder / "autoconfig", copy_function=shutil.copyfile)
    (lab.folder / "autoconfig").chmod(0o755)
    lab.write("autoconfig/llama7b_lora_params.json", SETTINGS)
    lab.write("train.py", STAND_IN)


def limit(lab, name, **changes):
    file = lab.folder / "autoconfig" / name
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@real_files
def test_paddlenlps_pretraining_file_runs_from_its_history(lab, paddle):
    files = {
        "file": "autoconfig/llama7b_pretrain.json",
        "settings": "autoconfig/llama7b_pretrain_params.json",
    }
    assert len(tune(lab, "--dry-run", **files).finish()["tune"]["candidates"]) == 192
    resume = {"resume": True, "resume_csv_file_path": "autoconfig/resume.csv"}
    limit(lab, "llama7b_pretrain.json", task_limit=8, **resume)
    run = tune(lab, **files).finish()
    values = [trial["value"] for trial in run["tune"]["trials"]]
    assert values[:4] == [2.3064, 3.3612, None, 4.74138]
    assert len(values) == len(history(lab, "autoconfig/llama7b_pretrain_history.csv")) == 8
    assert json.loads(lab.lines("seen")[-1])["autotuner_benchmark"] == 0
    assert (lab.folder / files["settings"]).read_bytes() == (
        PADDLE / "llama7b_pretrain_params.json"
    ).read_bytes()


@real_files
def test_paddlenlps_lora_file_runs_on_two_hosts(lab, paddle):
    files = {
        "file": "autoconfig/llama7b_lora_N2C16.json",
        "settings": "autoconfig/llama7b_lora_params.json",
    }
    assert len(tune(lab, "--nnodes=2", "--dry-run", **files).finish()["tune"]["candidates"]) == 52
    meeting = ["--nnodes=2", f"--master-port={free_port()}"]
    hosts = [tune(lab, *meeting, f"--node-rank={rank}", **files) for rank in (0, 1)]
    owner, guest = (host.finish()["tune"] for host in hosts)
    assert owner["best"] == guest["best"]
    assert owner["best"]["value"] == 1.5
