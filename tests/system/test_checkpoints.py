"""The Python package, memory checkpoints and `checkpoint_dir`."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from harness import ROOT, TROUPE, until, wait_until

# Runs the rest of a script in a job that is stopped hard, at the line `crash()`, the first time.
PRELUDE = """
import glob, os, signal, sys, time, troupe
rank, first = int(os.environ.get("RANK", 0)), os.environ["TROUPE_ATTEMPT"] == "1"
run = os.path.dirname(os.environ["TROUPE_OUTPUT_DIR"])
def crash():
    os.kill(os.getpid(), signal.SIGKILL)
def await_file(pattern):
    while not glob.glob(pattern):
        time.sleep(0.01)
"""


def python(lab, source, path=ROOT / "apps/python", **variables):
    environment = lab.environment | {"PYTHONPATH": str(path), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        ["python3", "-c", source],
        cwd=lab.folder,
        env=environment | variables,
        text=True,
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done


def job(lab, source, **keys):
    lab.write("script.py", PRELUDE + source)
    lab.job(["python3", "script.py"], **{"max_restarts": 1} | keys)


def test_the_package_is_harmless_outside_a_job(lab):

    source = """
import troupe
troupe.report(1, loss=0.5)
troupe.save({}, 1)
print(troupe.load(), troupe.load_parts(), [len(shard.indices) for shard in troupe.Shards(5, 2)])
"""
    done = python(lab, source)
    assert done.stdout == "None [] [2, 2, 1]\n"
    assert "keeps nothing outside a Troupe job" in done.stderr


def test_shards_cover_each_epoch_once_whatever_the_world_does(lab):
    source = """
import itertools, os, random, troupe
for seed in range(200):
    pick = random.Random(seed).randint
    records, batch, per_rank = pick(1, 300), pick(1, 9), bool(pick(0, 1))
    seen, state = [[], []], None
    while not state or state["epoch"] < 2:
        world, steps, totals = pick(1, 5), pick(1, 6), set()
        for rank in range(world):
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(world))
            shards = troupe.Shards(records, batch, per_rank=per_rank, epochs=2, name=f"{seed}")
            if state:
                shards.load_state_dict(state)
            taken = list(itertools.islice(shards, steps))
            totals.add(tuple((shard.step, shard.total) for shard in taken))
            for shard in taken:
                seen[shard.epoch] += shard.indices
            after = shards.state_dict()
            del shards
        assert len(totals) == 1
        state = after
    assert sorted(seen[0]) == sorted(seen[1]) == list(range(records)), seed
    assert records < 20 or sorted(seen[0]) != seen[0] != seen[1]
"""
    python(lab, source)


def test_runs_are_submitted_and_watched_from_python(lab, coordinator):
    coordinator.add_worker("a")
    lab.job("exit 3", name="failing")
    source = f"""
import json, troupe
run = troupe.submit({{"job": {{"command": "echo $WORD"}}}}, {{"env.WORD": "hello"}})
print(list(run.watch(0.01))[-1]["status"], json.dumps(run.logs()[0]["text"]))
where = {{"coordinator": "{coordinator.address}", "key_file": "{coordinator.key_file}"}}
print(troupe.submit("failing.json", **where).wait()["job"]["exit_code"])
try:
    troupe.submit({{"job": {{}}}})
except troupe.RunError as error:
    print(error)
"""
    lines = python(lab, source, TROUPE_PROGRAM=str(TROUPE)).stdout.splitlines()
    assert lines[:2] == ['succeeded "hello\\n"', "3"]
    assert "job.command: missing" in lines[2]


def test_the_last_save_outlives_its_rank_and_only_it_is_kept(lab):
    source = """
import numpy as np
if first:
    for step in range(1, 51):
        troupe.save({"array": np.full((300, 1000), step), "text": "é" * step}, step)
    crash()
saved = troupe.load()
saved["array"][0, 0] += 1
print(saved["array"].sum(), len(saved["text"]))
"""
    job(lab, source)
    checkpoint = lab.run()["job"]["checkpoint"]
    assert "from the checkpoint of step 50" in lab.stderr
    assert lab.logs("test", "--attempt", "2")[0]["text"] == "15000001 50\n"
    assert os.listdir(os.path.dirname(checkpoint["folder"])) == [checkpoint["folder"][-16:]]
    source = f"import troupe; print(troupe.load({checkpoint['folder']!r})['array'].max())"
    assert python(lab, source).stdout == "50\n"


def test_a_save_after_the_loop_keeps_the_position_and_only_a_jobs_own_restores_it(lab):
    source = """
troupe.load()
print(len([shard for shard in troupe.Shards(6, 2)]))
if first:
    troupe.save("done", 3)
    crash()
"""
    job(lab, source)
    folder = lab.run()["job"]["checkpoint"]["folder"]
    assert [log["text"] for log in lab.logs("test")] == ["3\n", "0\n"]
    source = f"import troupe; print(troupe.load({folder!r}), len(list(troupe.Shards(8, 2))))"
    assert python(lab, source).stdout == "done 4\n"


def test_a_kill_in_the_middle_of_a_sharded_checkpoint_falls_back_on_the_whole_one(lab):
    source = """
from troupe._snapshot import Snapshot
if first:
    troupe.save(f"old {rank}", 1, sharded=True)
    if rank == 1:
        await_file(run + "/checkpoints/0/memory/*2/part-0-of-2")
        write = Snapshot.write
        Snapshot.write = lambda self, memory: (write(self, memory), crash())
    troupe.save(f"new {rank}", 2, sharded=True)
    time.sleep(100)
print(troupe.load(), troupe.load_parts())
"""
    job(lab, source, procs_per_node=2)
    assert lab.run()["job"]["checkpoint"]["step"] == 1
    texts = [log["text"] for log in lab.logs("test", "--attempt", "2")]
    assert texts == [f"old {rank} ['old 0', 'old 1']\n" for rank in (0, 1)]


def test_a_launch_resumes_only_when_asked_and_a_lost_checkpoint_is_an_error(lab):
    lab.write("count.py", "import troupe\nn = (troupe.load() or 0) + 1\ntroupe.save(n, n)\nexit(1)")
    steps = [
        lab.launch(*flags, "count.py").finish(1)["job"]["checkpoint"]
        for flags in ([], ["--resume"], [])
    ]
    assert [checkpoint["step"] for checkpoint in steps] == [1, 2, 1]
    assert "count@1 stopped with a checkpoint of step 2" in lab.stderr
    shutil.rmtree(steps[-1]["folder"])
    assert "checkpoint of step 1 has lost" in lab.launch("--resume", "count.py").finish(1)["error"]


def test_a_file_that_its_writer_died_over_is_replaced_by_the_sound_copy(lab):
    source = """
if first:
    os.mkdir("saves/old")
    open("saves/old/a", "w").write("deleted")
    await_file(run + "/checkpoints/0/files/old/a")
    os.remove("saves/old/a"), os.rmdir("saves/old")
    open("saves/latest", "w").write("whole")
    await_file(run + "/checkpoints/0/files/latest")
    files = [open(f"saves/{name}", "w", buffering=1) for name in ("latest", "newer")]
    [file.write("half\\n") for file in files]
    time.sleep(float(sys.argv[1]))
    crash()
print(os.listdir("saves"), open("saves/latest").read())
"""
    lab.write("script.py", PRELUDE + source)
    for stall in (0, 0.7):
        shutil.rmtree(lab.folder / "saves", ignore_errors=True)
        lab.launch("--max-restarts=1", "--checkpoint-dir=saves/", "script.py", stall).finish()
        assert "['latest'] whole" in lab.stderr
        assert lab.lines("saves.set-aside/newer") == ["half"]


def test_what_a_job_saves_when_it_is_stopped_reaches_the_next_node(lab, coordinator):
    lab.write("save.sh", "")
    line = f"""cat saves/state >> {lab.folder}/seen && exit
        trap 'echo saved > saves/state; exit 143' TERM
        echo >> {lab.folder}/ready; {until("never")}"""
    worker = coordinator.add_worker("a")
    coordinator.submit("test", line, {"files": ["save.sh"]}, checkpoint_dir="saves")
    lab.await_lines("ready")
    worker.send(signal.SIGTERM)
    wait_until(lambda: worker.popen.poll() is not None, "the worker to leave")
    coordinator.add_worker("b")
    coordinator.ask("wait", "test")
    assert lab.lines("seen") == ["saved"]


def test_tensors_of_every_kind_come_back_equal(lab, torch):
    source = """
import json, torch
torch.manual_seed(0)
tied = torch.rand(3, 4)
state = {"tied": tied, "again": tied, "turned": tied.T, "scalar": torch.tensor(7),
         "none": torch.ones(0, 2), "half": tied.bfloat16(), "flags": tied > 0.5,
         "weight": torch.nn.Parameter(tied * 2), "sparse": tied.to_sparse(),
         "complex": torch.complex(tied, tied).conj()}
if first:
    troupe.save(state, 1)
    crash()
back = troupe.load()
facts = lambda a: (type(a), a.dtype, a.requires_grad, a.to_dense().resolve_conj().tolist())
changed = [name for name in state if facts(state[name]) != facts(back[name])]
print(json.dumps([changed, back["tied"] is back["again"]]))
"""
    job(lab, source)
    lab.run()
    assert json.loads(lab.logs("test", "--attempt", "2")[0]["text"]) == [[], True]


@pytest.mark.usefixtures("namespaces")
def test_a_full_disk_is_reported_and_training_goes_on(lab):
    source = """
os.makedirs(run + "/checkpoints")
os.system(f"mount -t tmpfs -o size=1m none {run}/checkpoints")
troupe.save(bytes(2 << 20), 1)
await_file("told")
troupe.save("small", 2)
"""
    job(lab, source)
    running = lab.start_run(prefix=["unshare", "--mount"])
    running.expect("checkpoints are not being saved: .*No space left")
    lab.write("told", "")
    assert running.finish()["job"]["checkpoint"]["step"] == 2
