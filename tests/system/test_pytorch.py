"""Real DDP over gloo, through faults."""

import json
import os
import random
import re
import shutil
import signal

import pytest
from harness import EXAMPLES, free_port, hiding, wait_until

pytestmark = pytest.mark.usefixtures("torch")

# Runs an example unchanged, with a fault after the optimizer's step that FAULT names, and notes
# the weights that each rank ends on.
WRAPPER = """
import hashlib, os, runpy, signal, sys, time, torch
out, rank, attempt = os.environ["OUT"], os.environ["RANK"], os.environ["TROUPE_ATTEMPT"]
step, count = torch.optim.SGD.step, 0
def faulty_step(*arguments):
    global count
    step(*arguments)
    count += 1
    exec(os.environ.get("FAULT", ""))
def hold():
    with open(f"{out}/held", "a") as file:
        file.write(f"{attempt} {rank} {os.environ['TROUPE_NODE']}\\n")
    time.sleep(100)
torch.optim.SGD.step = faulty_step
sys.argv = sys.argv[1:]
model = runpy.run_path(sys.argv[0], run_name="__main__")["model"]
weights = b"".join(value.numpy().tobytes() for value in model.state_dict().values())
with open(f"{out}/weights", "a") as file:
    file.write(hashlib.sha256(weights).hexdigest() + "\\n")
"""


@pytest.fixture
def project(lab):
    folder = lab.folder / "project"
    shutil.copytree(EXAMPLES / "ddp", folder)
    (folder / "wrapper.py").write_text(WRAPPER)
    lab.environment["OUT"] = str(lab.folder)
    return folder


def launch(lab, *flags, script="ordinary.py", fault=""):
    shutil.rmtree(lab.folder / "checkpoints", ignore_errors=True)
    lab.environment["FAULT"] = fault
    return lab.launch("--nproc-per-node=2", *flags, "project/wrapper.py", f"project/{script}")


def test_an_ordinary_script_runs_unchanged_after_a_node_check(lab, project):
    run = lab.launch("--standalone", "--nproc_per_node=2", "--node-check", project / "ordinary.py")
    assert [attempt["reason"] for attempt in run.finish()["job"]["attempts"]] == [
        "node_check",
        "succeeded",
    ]
    assert float(re.search(r"accuracy: (\S+)", run.stderr)[1]) > 0.88


@pytest.mark.parametrize(
    ("script", "flags", "runs"),
    [
        ("ordinary.py", [], 2),
        (
            "ordinary.py",
            ["--warm-spares", "--preload=sklearn.datasets", "--checkpoint-dir=checkpoints"],
            8,
        ),
        ("elastic.py", ["--warm-spares", "--preload=sklearn.datasets"], 10),
    ],
)
def test_a_rank_killed_at_a_random_step_changes_no_bit(lab, project, script, flags, runs):
    launch(lab, script=script).finish()
    pick = random.Random(runs).randint
    for _ in range(runs):
        when = f"(attempt, rank, count) == ('1', '{pick(0, 1)}', {pick(1, 199)})"
        fault = f"if {when}: os.kill(os.getpid(), signal.SIGKILL)"
        job = launch(lab, *flags, "--max-restarts=1", script=script, fault=fault).finish()["job"]
        assert [attempt["reason"] for attempt in job["attempts"]] == ["killed", "succeeded"]
        assert f"'{job['attempts'][0]['rank']}'," in when.split("'1', ", 1)[1]
    assert lab.lines("weights") == lab.lines("weights")[:1] * 2 * (runs + 1)


def test_a_frozen_rank_is_named_with_its_stack(lab, project):
    fault = "if (attempt, rank, count) == ('1', '1', 30): os.kill(os.getpid(), signal.SIGSTOP)"
    flags = ["--hang-timeout=2", "--max-restarts=1"]
    first, second = launch(lab, *flags, script="elastic.py", fault=fault).finish()["job"][
        "attempts"
    ]
    assert (first["reason"], first["rank"], second["reason"]) == ("hung", 1, "succeeded")
    assert "was frozen" in first["message"]
    assert "in faulty_step" in first["message"]
    assert "in backward" in lab.logs("wrapper", "--attempt", "1", "--rank", "0")[0]["text"]


def test_a_script_that_always_fails_ends_with_the_recorded_root_cause(lab):
    lab.write(
        "fail.py",
        """
import torch, torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
@record
def main():
    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        raise ValueError("bad batch")
    dist.all_reduce(torch.ones(1))
main()
""",
    )
    flags = ["--nproc-per-node=2", "--max-restarts=2", "--warm-spares", "--log-dir=logs"]
    run = lab.launch(*flags, "fail.py").finish(1)
    assert [attempt["rank"] for attempt in run["job"]["attempts"]] == [1, 1, 1]
    assert re.match(r"rank 1 on .*line 9, in main.*ValueError: bad batch$", run["error"], re.DOTALL)
    (file,) = lab.folder.glob("logs/*/attempt_2/1/error.json")
    assert json.loads(file.read_text())["message"]["message"] == "ValueError: bad batch"


@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize("flags", [[], ["--warm-spares"]])
def test_the_store_is_served_before_init_process_group(lab, request, flags, newest):
    if newest:
        request.getfixturevalue("ml_python")
    lab.write(
        "early.py",
        """
import datetime, os, torch.distributed as dist
store = dist.TCPStore(
    host_name=os.environ["MASTER_ADDR"], port=int(os.environ["MASTER_PORT"]), is_master=False,
    wait_for_workers=False, timeout=datetime.timedelta(seconds=40))
rank = int(os.environ["RANK"])
store.set(f"from-{rank}", str(rank))
assert int(store.get(f"from-{1 - rank}")) == 1 - rank
dist.init_process_group("gloo")
assert store.get("from-0") == b"0"
dist.barrier()
""",
    )
    lab.launch("--nproc-per-node=2", *flags, "early.py").finish()


@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize("script", ["ordinary.py", "elastic.py"])
def test_rank_zeros_node_is_lost_with_its_disk(lab, project, coordinator, script):
    launch(lab, script=script).finish()
    (lab.folder / "disk").mkdir()
    lab.environment["FAULT"] = "if (attempt, count) == ('1', 62): hold()"

    def add_worker(name):
        prefix = hiding(project, lab.folder / "head", lab.folder / "disk")
        return coordinator.add_worker(name, prefix=prefix, flags=["--dir", "disk/node"])

    coordinator.flags[-1] = shutil.copy(coordinator.key_file, lab.folder)
    workers = {name: add_worker(name) for name in "ab"}
    job = {"command": ["python3", "wrapper.py", script], "nodes": 2, "elastic": True}
    job |= {"checkpoint_dir": "checkpoints"} if script == "ordinary.py" else {}
    (project / "test.json").write_text(json.dumps({"files": ["*.py"], "job": job}))
    running = lab.start("run", "project/test.json", *coordinator.flags)
    held = dict(line.split()[1:] for line in lab.await_lines("held", 2))
    copy = "head/runs/*/*/checkpoints/0/" + (
        "files/latest.pt" if script == "ordinary.py" else "memory/*/part-0-of-1"
    )
    wait_until(
        lambda: (
            list(lab.folder.glob(copy))
            and ("ordinary" in script or coordinator.ask("status", "test")["job"]["checkpoint"])
        ),
        "a copy",
    )
    coordinator.ask("status", "test")
    workers[held["0"]].kill()
    lab.environment["FAULT"] = "with open(f'{out}/steps', 'a') as file: file.write('.\\n')"
    add_worker("c")
    assert running.finish()["job"]["restarts"] == 0
    assert re.search("from the (files in checkpoint_dir|checkpoint of step)", running.stderr)
    assert len(lab.lines("steps")) < (200 if script == "ordinary.py" else 240)
    assert lab.lines("weights") == lab.lines("weights")[:1] * 4


def test_from_three_nodes_to_two_to_three_each_record_counts_once(lab):
    # The gradient of each weight is the number of times that its record was in the step.
    lab.write(
        "count.py",
        """
import json, os, time, torch, torch.distributed as dist, troupe
dist.init_process_group("gloo")
world, attempt = dist.get_world_size(), int(os.environ["TROUPE_ATTEMPT"])
model = torch.nn.Linear(499, 1, bias=False, dtype=torch.float64)
model.load_state_dict(troupe.load() or {"weight": torch.zeros(1, 499)})
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1)
for count, shard in enumerate(troupe.Shards(499, 4), 1):
    optimizer.zero_grad()
    (-world * parallel(torch.eye(499, dtype=torch.float64)[shard.indices]).sum()).backward()
    optimizer.step()
    if shard.step % 4 == 0:
        troupe.save(model.state_dict(), shard.step)
    if attempt < 3 and count == 10:
        print(file=open("held", "a"))
        time.sleep(100)
json.dump(model.weight[0].tolist(), open(f"counts-{dist.get_rank()}", "w"))
""",
    )
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    words = [*meeting, "--nnodes=2:3", "--warm-spares", "count.py"]
    launchers = [
        lab.launch(f"--rdzv-conf=is_host={n == 0},last_call_timeout=60", *words) for n in range(3)
    ]
    lab.await_lines("held", 3)
    os.kill(launchers.pop().pid, signal.SIGKILL)
    lab.await_lines("held", 5)
    launchers.append(lab.launch(*words))
    job, *_ = [launcher.finish()["job"] for launcher in launchers]
    assert [len(attempt["nodes"]) for attempt in job["attempts"]] == [3, 2, 3]
    assert re.findall(r"checkpoint of step (\d+)", launchers[0].stderr) == ["8", "16"]
    for rank in range(3):
        assert json.loads(lab.lines(f"counts-{rank}")[0]) == pytest.approx([1] * 499, abs=1e-9)
