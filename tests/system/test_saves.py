"""`checkpoint_dir`: whatever dies and whenever, a job goes on from a save that was whole."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from harness import Coordinator, hiding, wait_until

# The first attempt runs the rest of the script. The second prints what it finds, and succeeds.
PRELUDE = """
import glob, json, os, shutil, signal, sys, time
run = os.path.dirname(os.environ["TROUPE_OUTPUT_DIR"])
def found():
    names = sorted(name for name in glob.glob("out/**", recursive=True) if os.path.isfile(name))
    return {name[4:]: open(name).read()[:12] for name in names}
def write(name, text):
    os.makedirs(os.path.dirname("out/" + name), exist_ok=True)
    with open("out/" + name, "w") as file:
        file.write(text)
def await_copy(name, text):
    path = f"{run}/checkpoints/0/files/{name}"
    while not (os.path.exists(path) and open(path).read().startswith(text)):
        time.sleep(0.01)
def crash():
    os.kill(os.getpid(), signal.SIGKILL)
if os.environ["TROUPE_ATTEMPT"] != "1":
    json.dump(found(), open(os.environ["HOME"] + "/found", "w"))
    sys.exit()
"""


def restart_after(lab, source):
    lab.write("script.py", PRELUDE + source)
    lab.job(["python3", "script.py"], max_restarts=1, checkpoint_dir="out")
    lab.run()
    return json.loads(lab.lines("found")[0])


def test_a_save_that_was_closed_just_before_a_kill_stays(lab):
    source = """
for step in (100, 200):
    for name in ("model", "optimizer", "state"):
        write(f"step-{step}/{name}", str(step))
        await_copy("step-100/" + name, "100")
    shutil.rmtree(f"out/step-{step - 100}", ignore_errors=True)
crash()
"""
    names = ["step-200/model", "step-200/optimizer", "step-200/state"]
    assert restart_after(lab, source) == dict.fromkeys(names, "200")
    assert not (lab.folder / "out.set-aside").exists()


@pytest.mark.parametrize(
    "save", ['write("last", "199")', 'write("tmp", "199"); os.rename("out/tmp", "out/last")']
)
def test_a_save_in_an_except_block_stays(lab, save):
    source = f"""
write("settings", "once")
write("last", "100")
await_copy("last", "100")
try:
    raise RuntimeError("lost a peer")
except RuntimeError:
    {save}
    raise
"""
    assert restart_after(lab, source) == {"last": "199", "settings": "once"}


@pytest.mark.parametrize("size", [5, 100_000])
def test_a_save_that_an_exception_cut_short_gives_way_to_the_one_before(lab, size):
    source = f"""
write("last", "whole" * {size})
await_copy("last", "whole")
with open("out/last", "w") as file:
    file.write("cut" * {size})
    raise MemoryError
"""
    assert restart_after(lab, source) == {"last": "wholewholewh"}
    assert lab.lines("out.set-aside/last") == ["cut" * size]


def test_a_save_that_a_signal_handler_cut_short_gives_way_at_once(lab):
    source = """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
write("last", "whole")
await_copy("last", "whole")
with open("out/last", "w", buffering=1) as file:
    file.write("cut, but longer\\n")
    print("saving", file=sys.stderr)
    time.sleep(100)
"""
    lab.write("script.py", PRELUDE + source)
    launcher = lab.launch("--checkpoint-dir=out", "script.py")
    launcher.expect("saving")
    launcher.send(signal.SIGTERM)
    launcher.finish(143)
    assert lab.lines("out/last") == ["whole"]
    assert lab.lines("out.set-aside/last") == ["cut, but longer"]


@pytest.mark.parametrize("folder", ["", "step-{}/"])
def test_a_crash_between_two_files_of_a_save_does_not_mix_steps(lab, folder):
    source = f"""
for name in ("model", "optimizer"):
    write({folder.format(1)!r} + name, "1")
    await_copy({folder.format(1)!r} + name, "1")
write({folder.format(2)!r} + "model", "2")
time.sleep(0.5)
crash()
"""
    first = folder.format(1)
    assert restart_after(lab, source) == {first + "model": "1", first + "optimizer": "1"}
    assert lab.lines(f"out.set-aside/{folder.format(2)}model") == ["2"]


def test_a_link_to_a_save_that_was_cut_short_goes_back_to_the_one_before(lab):
    source = """
write("step-1/model", "1")
os.symlink("step-1", "out/latest")
await_copy("latest/model", "1")
os.mkdir("out/step-2")
file = open("out/step-2/model", "w")
os.symlink("step-2", "out/next"), os.rename("out/next", "out/latest")
crash()
"""
    assert restart_after(lab, source) == {"latest/model": "1", "step-1/model": "1"}
    assert os.readlink(lab.folder / "out/latest") == "step-1"


@pytest.mark.parametrize("extra", ["epoch=1.ckpt", "samples.png", "eval_results.json"])
def test_a_file_that_only_one_save_had_holds_back_no_other(lab, extra):
    source = f"""
write("last", "1")
write({extra!r}, "1")
await_copy("last", "1")
write("last", "2")
raise RuntimeError
"""
    assert restart_after(lab, source) == {"last": "2", extra: "1"}


def test_saves_that_go_on_without_a_file_are_whole_without_it(lab):
    source = """
write("last", "1"), write("average", "1")
await_copy("average", "1")
for step in "234":
    write("last", step)
    time.sleep(0.3)
crash()
"""
    assert restart_after(lab, source) == {"last": "4", "average": "1"}


def test_a_first_save_that_was_cut_short_goes_with_its_folder(lab):
    source = """
write("checkpoint-20/model", "20")
await_copy("checkpoint-20/model", "20")
file = open("out/checkpoint-20/optimizer", "w")
crash()
"""
    assert restart_after(lab, source) == {}


def test_what_the_user_changes_before_resuming_stands(lab):
    lab.write("script.py", PRELUDE + 'write("1", "good"), write("2", "diverged")\nsys.exit(1)')
    lab.job(["python3", "script.py"], checkpoint_dir="out")
    lab.run(status=1)
    (lab.folder / "out/2").unlink()
    lab.write("out/notes", "mine")
    lab.run()
    assert json.loads(lab.lines("found")[0]) == {"1": "good", "notes": "mine"}


def test_a_launch_after_a_killed_one_is_told_of_its_copy(lab):
    source = """
import troupe
for step in "12":
    write("last", step)
    await_copy("last", step)
troupe.report(2)
print("saved", file=sys.stderr)
time.sleep(100)
"""
    lab.write("script.py", PRELUDE + source)
    launcher = lab.launch("--checkpoint-dir=out", "script.py")
    launcher.expect("saved")
    wait_until(lambda: lab.start("status", "script").finish()["job"]["step"], "its record")
    launcher.kill()
    lab.launch("--checkpoint-dir=out", "script.py").expect("--resume would have gone on")


def test_files_that_only_their_folder_keeps_private_stay_private(lab):
    for folder in ("out", "keys"):
        (lab.folder / folder).mkdir(mode=0o700)
    lab.write("keys/token", "old")
    lab.job("echo secret > out/token", name="saving", checkpoint_dir="out")
    lab.job("echo secret > keys/token", {"files": ["keys"]}, "editing")
    for name in ("saving", "editing"):
        lab.run(file=f"{name}.json")
    copies = list(lab.folder.glob("troupe-runs/*/*@1/**/token"))
    assert [file.stat().st_mode & 0o077 for file in copies] == [0, 0]


def test_the_save_before_the_latest_is_kept_and_named_and_an_open_log_delays_nothing(lab):
    source = """
os.makedirs("out", exist_ok=True)
log = open("out/train.log", "w", buffering=1)
for step in "123":
    print(step, file=log)
    write("last", step)
    await_copy("last", step)
crash()
"""
    assert restart_after(lab, source) == {"last": "3", "train.log": "1\n2\n3\n"}
    previous = "troupe-runs/test/test@1/checkpoints/0/previous"
    assert previous in lab.stderr
    assert lab.lines(previous + "/last") == ["2"]


COUNT = """
import os, sys
os.makedirs("checkpoints", exist_ok=True)
if not os.path.exists("checkpoints/value"):
    open("checkpoints/value", "w").write(sys.argv[1])
print("loss:", open("checkpoints/value").read())
"""


@pytest.mark.parametrize("files", [[], ["."]])
def test_each_trial_and_each_fresh_search_has_checkpoints_of_its_own(lab, namespaces, files):
    lab.write("count.py", COUNT)
    (lab.folder / "checkpoints").mkdir()
    lab.write("checkpoints/value", "99")
    for values, flags in ([3, 1, 2], []), ([6, 5, 4], ["--fresh"]):
        tune = {"space": {"x": values}, "metric": "loss", "run_best": True}
        top = {"tune": tune, "files": files}
        lab.job(["python3", "count.py", "{x}"], top, checkpoint_dir="checkpoints")
        assert [trial["value"] for trial in lab.run(*flags)["tune"]["trials"]] == values
        assert lab.logs("test", "--trial", "best")[0]["text"] == f"loss: {min(values)}\n"
    assert lab.lines("checkpoints/value") == ["99"]


def test_a_metric_file_among_the_checkpoints_is_each_trials_own(lab, namespaces):
    tune = {"space": {"x": [3, 1]}, "metric": {"name": "loss", "file": "saves/*.csv"}}
    lab.job("(echo loss; echo {x}) > saves/log.csv", {"tune": tune}, checkpoint_dir="saves/")
    assert [trial["value"] for trial in lab.run()["tune"]["trials"]] == [3, 1]


def test_a_fresh_job_sets_earlier_checkpoints_aside_and_overwrites_none_of_those(lab):
    lab.write("count.py", COUNT)
    for value in "123":
        lab.job(["python3", "count.py", value], checkpoint_dir="checkpoints")
        lab.run("--fresh")
        assert lab.lines("checkpoints/value") == [value]
    assert sorted(f.read_text() for f in lab.folder.glob("checkpoints.set-aside/*")) == ["1", "2"]


# Saves for ever. Before each step it notes the state that the folder is about to have.
SAVER = """
import glob, json, os, random, shutil, signal, sys, time
SIZE, way, home = 200_000, sys.argv[1], os.environ["HOME"]
attempt = int(os.environ["TROUPE_ATTEMPT"])
os.chdir(os.environ["TROUPE_CHECKPOINT_DIR"])
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
def content(tag):
    return tag.ljust(10).encode() * (SIZE // 10)
def note(file, value):
    with open(f"{home}/{file}", "a") as out:
        out.write(json.dumps(value, sort_keys=True) + "\\n")
state = {}
for name in filter(os.path.isfile, glob.glob("**", recursive=True)):
    data = open(name, "rb").read()
    tag = data[:10].decode().strip()
    state[name] = tag if data == content(tag) else "torn"
note("found", {"state": state, "pid": os.getpid()})
def write(name, tag):
    state[name] = tag
    note("states", state)
    with open(name, "wb", buffering=0) as file:
        for part in (content(tag)[: SIZE // 2], content(tag)[SIZE // 2 :]):
            time.sleep(0.015)
            file.write(part)
for step in range(attempt * 1000, attempt * 1000 + 999):
    tag = str(step)
    if way == "in place":
        write("model", tag), write("optimizer", tag)
    elif way == "rename":
        write("tmp", tag)
        state["last"] = state.pop("tmp")
        note("states", state)
        os.rename("tmp", "last")
    else:
        os.mkdir(tag)
        write(tag + "/model", tag), write(tag + "/optimizer", tag)
        for old in sorted(os.listdir(), key=int)[:-2]:
            for name in glob.glob(old + "/*"):
                del state[name]
                note("states", state)
                os.remove(name)
            os.rmdir(old)
    time.sleep(0.1)
"""


class SlowCluster:
    """Workers with disks of their own, behind a link that is slower than their jobs save."""

    def __init__(self, lab, network):
        self.lab = lab
        here, self.there, _ = network
        rate = "tc qdisc add dev wire root tbf rate 8mbit burst 32k latency 50ms"
        subprocess.run([*self.there, *rate.split()], check=True, env=lab.environment)
        self.head = Coordinator(lab, "192.0.2.1:0", here)
        shutil.copy(self.head.key_file, lab.folder / "key")
        self.head.flags[-1] = "key"

    def worker(self, name):
        prefix = [*self.there, *hiding("head")]
        return self.head.add_worker(name, prefix=prefix, flags=["--dir", f"node-{name}"])


@pytest.mark.parametrize("way", ["in place", "rename", "rotating folders"])
def test_what_is_restored_is_always_a_state_that_the_folder_had(lab, network, way):
    seed = int(os.environ.get("TROUPE_TEST_SEED", "1"))
    dice = random.Random(f"{seed} {way}")
    cluster = SlowCluster(lab, network)
    worker = cluster.worker("a")
    lab.write("saver.py", SAVER)
    top = {"files": ["saver.py"]}
    keys = {"checkpoint_dir": "saves", "max_restarts": 100}
    cluster.head.submit("test", ["python3", "saver.py", way], top, **keys)
    copy = "head/runs/*/test@1/checkpoints/0/files/**/" + (
        "last" if way == "rename" else "optimizer"
    )
    wait_until(lambda: list(lab.folder.glob(copy)), "some whole save to be copied")
    faults = ["kill the job", "terminate the job", "kill the worker", "replace the machine"] * 2
    dice.shuffle(faults)
    for count, fault in enumerate(faults, 1):
        job = json.loads(lab.await_lines("found", count)[-1])["pid"]
        time.sleep(dice.uniform(0, 0.6))
        if fault.endswith("job"):
            os.kill(job, signal.SIGKILL if fault.startswith("kill") else signal.SIGTERM)
        else:
            worker.kill()
            wait_until(lambda: not lab.processes("saver.py"), "the job to end")
            if fault == "replace the machine":
                for folder in ("work", "saves"):
                    shutil.rmtree(lab.folder / "node-a" / folder)
            worker = cluster.worker("a")
        restored = json.loads(lab.await_lines("found", count + 1)[count])["state"]
        story = f"after '{fault}', with TROUPE_TEST_SEED={seed}"
        assert restored in map(json.loads, lab.lines("states")), story
        if way == "in place":
            assert restored["model"] == restored["optimizer"], story


def test_shards_on_several_nodes_are_restored_from_one_step(lab, network):
    source = """
import json, os, sys, time
rank, home = os.environ["RANK"], os.environ["HOME"]
if os.environ["TROUPE_ATTEMPT"] != "1":
    found = {name: open("saves/" + name).read(6) for name in sorted(os.listdir("saves"))}
    sys.exit(print(json.dumps(found), file=open(f"{home}/found", "a")))
for step in range(10000):
    open(f"{home}/at-{step}-{rank}", "w").close()
    while not all(os.path.exists(f"{home}/at-{step}-{other}") for other in "01"):
        time.sleep(0.001)
    with open(f"saves/shard-{rank}", "w") as file:
        file.write(f"{step:06}".ljust(20_000 if rank == "0" else 600_000))
    time.sleep(0.3)
"""
    cluster = SlowCluster(lab, network)
    workers = [cluster.worker(name) for name in "ab"]
    lab.write("shards.py", source)
    top = {"files": ["shards.py"]}
    cluster.head.submit("test", ["python3", "shards.py"], top, nodes=2, checkpoint_dir="saves")
    wait_until(lambda: list(lab.folder.glob("head/runs/*/*/checkpoints/0/previous")), "two copies")
    workers[1].kill()
    cluster.worker("b")
    cluster.head.ask("wait", "test")
    first, second = map(json.loads, lab.lines("found"))
    assert first == second
    assert first["shard-0"] == first["shard-1"]
