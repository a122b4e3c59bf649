"""A script sees what it would see alone, or under torchrun: its variables and its terminal."""

import fcntl
import json
import os
import pty
import shutil
import signal
import struct
import tarfile
import termios

import pytest
from harness import EXAMPLES, ROOT, Process, free_port, wait_until

RANK_NAMES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "TORCHELASTIC_RUN_ID")

LIGHTNING = """
import sys, time, torch, lightning
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        time.sleep(0.05)
        return self.layer(batch).pow(2).mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
devices, epochs = map(int, sys.argv[1:])
trainer = lightning.Trainer(accelerator="cpu", devices=devices, max_epochs=epochs,
                            logger=False, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(40, 4), batch_size=4))
open(f"trained-{trainer.global_rank}-of-{trainer.world_size}", "w").close()
"""


def variables(lab, name="seen"):
    return dict(line.split("=", 1) for line in lab.lines(name))


@pytest.mark.parametrize(
    ("job", "ranked"),
    [
        ({}, False),
        ({"framework": "none"}, False),
        ({"framework": "pytorch"}, True),
        ({"nodes": {"min": 1, "max": 2}, "last_call": 0}, True),
    ],
)
def test_one_process_is_no_rank_unless_it_may_have_peers_or_names_a_framework(lab, job, ranked):
    lab.job("env > seen", **job)
    lab.run()
    assert [name in variables(lab) for name in RANK_NAMES] == [ranked] * len(RANK_NAMES)


def test_a_script_that_needs_a_rank_is_told_how_to_get_one(lab):
    lab.job(["python3", "-c", "import os; os.environ['LOCAL_RANK']"])
    assert "only with `framework: pytorch`" in lab.run(status=1)["error"]


def test_a_job_that_0_1_0_stored_resumes_with_its_rank_and_its_checkpoint(lab):
    """In the archive it has saved `1` and failed. Each attempt adds its RANK to that."""
    with tarfile.open(ROOT / "tests/releases/ranks/0.1.0.tar.gz") as archive:
        archive.extractall(lab.folder)
    lab.run(file="job.yaml", status=1)
    lab.write("end", "")
    assert lab.run(file="job.yaml")["id"] == "job@1"
    assert lab.lines("saves/state") == ["1", "rank 0", "rank 0", "rank 0"]


def test_a_job_that_began_without_a_rank_resumes_without_one(lab):
    lab.job("env > seen; exit 1")
    for _ in range(2):
        lab.run(status=1)
        assert "RANK" not in variables(lab)


def test_env_outweighs_the_rank_variables(lab):
    lab.job("env > seen-$TROUPE_GROUP_RANK", {"env": {"RANK": "-1"}}, procs_per_node=2)
    lab.run()
    seen = variables(lab, "seen-1")
    assert (seen["RANK"], seen["LOCAL_RANK"]) == ("-1", "1")


def test_lightning_starts_its_own_processes_as_it_does_alone(lab, ml_python):
    lab.write("fit.py", LIGHTNING)
    lab.job(["python", "fit.py", "2", "1"], resources={"cpus": 2})
    lab.run()
    assert (lab.folder / "trained-0-of-2").exists()


def test_a_bar_that_is_silent_on_a_pipe_is_not_taken_for_a_hang(lab, ml_python):
    lab.write("fit.py", LIGHTNING)
    lab.launch("--hang-timeout=8s", "fit.py", 1, 20).finish()
    assert (lab.folder / "trained-0-of-1").exists()


@pytest.mark.parametrize("sign", ["print(i)", "open('saves/last', 'w').write(str(i))"])
def test_output_and_checkpoints_are_progress_after_the_last_report(lab, sign):
    source = f"import time, troupe\ntroupe.report(1)\nfor i in range(15): {sign}; time.sleep(0.2)"
    lab.write("evaluate.py", source)
    lab.job(["python3", "evaluate.py"], hang_timeout=1.5, checkpoint_dir="saves")
    assert lab.run()["job"]["restarts"] == 0


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["launch", "--nproc-per-node=2", "look.py"], [True, True, 97]),
        (["launch", "--tee=1", "--log-dir=logs", "look.py"], [False, True, 97]),
        (["run", "test.json"], [True, True, 97]),
    ],
)
def test_a_script_gets_the_terminal_that_it_would_have(lab, words, expected):
    source = """
import json, os
facts = [os.isatty(1), os.isatty(2), os.get_terminal_size(2).columns]
print("hello")
print(json.dumps(facts), file=open("seen", "a"))
"""
    lab.write("look.py", source)
    lab.job(["python3", "look.py"])
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 97, 0, 0))
    lab.started.append(Process(lab, words, stdout=theirs, stderr=theirs))
    assert lab.started[-1].popen.wait() == 0
    assert b"hello" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert json.loads(lab.lines("seen")[0]) == expected
    assert lab.logs("look" if words[0] == "launch" else "test")[0]["text"] == "hello\n"


def test_jax_finds_its_peers_by_itself_even_inside_a_slurm_job(lab, ml_python):
    shutil.copytree(EXAMPLES / "jax", lab.folder / "jax-job")
    slurm = {
        "JOB_ID": "1",
        "STEP_NODELIST": "localhost",
        "NTASKS": "1",
        "PROCID": "0",
        "LOCALID": "0",
    }
    lab.environment |= {f"SLURM_{name}": value for name, value in slurm.items()}
    lab.run(file="jax-job/job.yaml")
    lines = [log["text"].splitlines()[-1] for log in lab.logs("job")]
    assert lines == [f"process {rank} of 2: weight 3.000" for rank in (0, 1)]


def test_a_variable_that_comes_too_late_for_a_warm_spare_is_refused(lab):
    lab.write("library.py", "import os\nwide = os.environ.get('WIDE')")
    source = "import os, sys\nos.environ[sys.argv[1]] = '1'\nimport library\nprint(library.wide)"
    lab.write("script.py", source)
    keys = {"warm_spares": True, "preload": ["library"], "framework": "none"}
    lab.job(["python3", "script.py", "WIDE"], **keys)
    assert "sets WIDE before it imports library" in lab.run(status=1)["error"]
    for name, top in ("WIDE", {"env": {"WIDE": "1"}}), ("UNRELATED", {}):
        lab.job(["python3", "script.py", name], top, **keys)
        lab.run("--fresh")
        assert lab.logs("test")[0]["text"] == ("1\n" if top else "None\n")


def test_jax_with_a_warm_spare_does_not_fall_back_on_single_precision(lab, ml_python):
    lab.write("wide.py", "import os\nos.environ['JAX_ENABLE_X64'] = '1'\nimport jax.numpy")
    lab.job(["python", "wide.py"], warm_spares=True, framework="jax")
    assert "sets JAX_ENABLE_X64 before it imports jax" in lab.run(status=1)["error"]


def test_a_frozen_launchers_rank_has_ended_before_the_others_go_on(lab):
    line = "while :; do echo $TROUPE_ATTEMPT $WORLD_SIZE >> shared; sleep 0.02; done"
    meeting = ["--nnodes=1:2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    words = [*meeting, "--rdzv-conf=last_call_timeout=0.2", "--no-python", "sh", "-c", line]
    lab.launch(*words)
    lab.await_lines("shared")
    guest = lab.launch(*words)
    wait_until(lambda: "2 2" in lab.lines("shared"), "both to run")
    guest.send(signal.SIGSTOP)
    wait_until(lambda: lab.lines("shared").count("3 1") > 25, "the job to go on without it")
    lines = lab.lines("shared")
    assert set(lines[lines.index("3 1") :]) == {"3 1"}


def test_a_job_that_restarts_without_reporting_steps_has_no_goodput(lab):
    line = """[ $TROUPE_ATTEMPT = 2 ] && exit
        [ $RANK = 0 ] && { trap '' TERM; touch deaf; sleep 30; }
        while [ ! -e deaf ]; do sleep 0.01; done; exit 1"""
    lab.job(line, procs_per_node=2, max_restarts=1, grace=1)
    job = lab.run()["job"]
    assert job["goodput"] is None
    assert job["seconds_lost"] >= 1
    assert "goodput" not in lab.stderr
