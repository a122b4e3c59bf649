"""Nodes that are half alive: full disks, few descriptors, lost folders, dead or frozen keepers."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, SANITIZED, Coordinator, Lab, hiding, until, wait_until
from python_scripts import lines_of, start_script

SEARCH = {"tune": {"space": {"x": {"low": 1, "high": 12, "type": "int"}}, "metric": "loss"}}
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
# Every layer leaves the process group, and the last also leaves the session and its variables.
TREE = (
    "timeout 600 flock -n lock sh -c "
    "'setsid sleep 601 & env -i TROUPE_TEST_MARK=$TROUPE_TEST_MARK sleep 602 & "
    "echo $TROUPE_ATTEMPT >> attempts; wait' || echo twin >> attempts; true"
)


@pytest.fixture
def small_disk(namespaces, lab):
    """Mounts a disk of that size, and returns its folder."""
    with contextlib.ExitStack() as cleanup:

        def mount(size, inodes=100_000):
            folder = lab.folder / "small"
            folder.mkdir()
            options = f"size={size},nr_inodes={inodes}"
            subprocess.run(["mount", "-t", "tmpfs", "-o", options, "-", folder], check=True)
            cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
            return folder

        yield mount


@pytest.fixture
def open_lab(namespaces):
    """A lab that another user can enter, with a copy of the program."""
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        for file in [BUILD / "troupe", *BUILD.glob("libtroupe.so*")]:
            shutil.copy(file, folder)
        lab.binary = lab.folder / "troupe"
        lab.environment["LD_LIBRARY_PATH"] = folder
        subprocess.run(["chown", "-R", "65534", folder], check=True)
        yield lab
        lab.close()


def fill(folder):
    with contextlib.suppress(OSError), (folder / "ballast").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def apart(coordinator, name, folder, cpus=1, flags=(), prefix=()):
    """A worker that cannot see the coordinator's folder."""
    key = shutil.copy(coordinator.key_file, coordinator.lab.folder)
    os.chown(key, coordinator.key_file.stat().st_uid, -1)
    words = ["--coordinator", coordinator.address, "--key-file", key, "--name", name]
    worker = coordinator.lab.start(
        "worker",
        *[*words, "--cpus", cpus, "--dir", folder, *flags],
        prefix=[*hiding(coordinator.key_file.parent), *prefix],
    )
    worker.expect("joined")
    return worker


def await_aside(coordinator, name):
    return wait_until(lambda: coordinator.nodes()[name]["set_aside"], f"{name} to be set aside")


def reasons(run):
    return [attempt["reason"] for attempt in run["job"]["attempts"]]


def stored_model(lab):
    (model,) = (lab.folder / "head").glob("**/output/model")
    return model.read_text()


def keepers(lab):
    return lab.processes("troupe\0keeper")


def test_a_search_goes_round_a_full_disk_which_returns_when_it_has_room(
    lab, coordinator, small_disk
):
    (lab.folder / "data").write_bytes(os.urandom(2_000_000))
    disk = small_disk("8m")
    good = coordinator.add_worker("good")
    apart(coordinator, "bad", disk / "node")
    fill(disk)
    lab.job("echo loss: {x}", SEARCH | {"files": ["data"]})
    trials = lab.run(*coordinator.flags)["tune"]["trials"]
    assert [trial["status"] for trial in trials] == ["succeeded"] * 12
    assert "its disk is full" in await_aside(coordinator, "bad")

    good.send(signal.SIGTERM)
    good.popen.wait()
    coordinator.submit("later", "true", {"files": ["data"]})
    assert "node bad is set aside" in coordinator.await_status("later", "queued")["waiting"]
    (disk / "ballast").unlink()
    assert coordinator.ask("wait", "later")["job"]["restarts"] == 0
    assert coordinator.nodes()["bad"]["set_aside"] is None


def test_a_job_that_fails_on_its_nodes_full_disk_spends_no_restart(lab, coordinator, small_disk):
    disk = small_disk("8m")
    apart(coordinator, "bad", disk / "node")
    script = f"echo >> up; {until('go')}; head -c 99999 /dev/zero > {{output_dir}}/model"
    coordinator.submit("test", script)
    lab.await_lines("up")
    coordinator.add_worker("good")
    fill(disk)
    lab.write("go", "")
    run = coordinator.ask("wait", "test")
    assert (run["job"]["restarts"], reasons(run)[-1]) == (0, "succeeded")
    assert "was full" in run["job"]["attempts"][0]["message"]


@pytest.mark.parametrize(
    "write",
    [
        "head -c 9M /dev/zero > data",
        "head -c 9M /dev/zero > data || { rm data; echo part > data; false; }",
        "seq 500 | xargs touch && head -c 9M /dev/zero > data",
    ],
)
def test_no_attempt_goes_on_from_files_that_a_full_disk_cut_short(
    lab, coordinator, small_disk, write
):
    apart(coordinator, "bad", small_disk("8m", inodes=300) / "node")
    lab.write("code", "")
    begin = f"echo >> {lab.folder}/up; {until(lab.folder / 'go')}"
    script = f"{begin}; [ -e data ] || {{ echo part > data; {write}; }} && wc -c < data"
    coordinator.submit("test", script, {"files": ["code"]})
    lab.await_lines("up")
    coordinator.add_worker("good")
    lab.write("go", "")
    run = coordinator.ask("wait", "test")
    assert (run["job"]["restarts"], reasons(run)) == (0, ["node_lost", "succeeded"])
    (data,) = (lab.folder / "head").glob("**/output/working-folder/data")
    assert data.stat().st_size == 9 << 20
    assert len(list((lab.folder / "head").glob("**/recovered/**/data"))) == 1


def test_another_disks_being_full_is_the_jobs_own_failure(lab, coordinator):
    coordinator.add_worker("good")
    lab.write("code", "")
    lab.job("cp /bin/sh /dev/full", {"files": ["code"]})
    assert len(reasons(lab.run(*coordinator.flags, status=1))) == 1


def test_a_node_without_inodes_is_set_aside(lab, coordinator, small_disk):
    disk = small_disk("8m", inodes=100)
    apart(coordinator, "bad", disk / "node")
    for number in range(os.statvfs(disk).f_ffree - 2):
        (disk / str(number)).touch()
    assert "its disk is full" in await_aside(coordinator, "bad")


def test_a_training_goes_round_a_full_disk(lab, coordinator, small_disk):
    (lab.folder / "data").write_bytes(os.urandom(2_000_000))
    disk = small_disk("8m")
    apart(coordinator, "bad", disk / "node")
    fill(disk)
    lab.experiment("sphere", {"dimension": 4}, {"files": ["data"]}, generations=3)
    run = lab.start_run(*coordinator.flags)
    run.expect("node bad is set aside")
    (disk / "ballast").unlink()
    assert run.finish()["status"] == "succeeded"


def test_a_node_takes_only_as_many_copies_as_its_disk_holds(lab, coordinator, small_disk):
    (lab.folder / "data").write_bytes(os.urandom(6_000_000))
    apart(coordinator, "a", small_disk("16m") / "node", cpus=8)
    wait_until(lambda: coordinator.nodes()["a"]["disk"], "its disk to be known")
    lab.job("echo loss: {x}; sleep 0.1", SEARCH | {"files": ["data"]})
    lab.run(*coordinator.flags)
    assert {log["attempt"] for log in coordinator.ask("logs", "test")["logs"]} == {1}

    (lab.folder / "data").write_bytes(os.urandom(20_000_000))
    coordinator.submit("large", "true", {"files": ["data"]})
    assert "node a has only" in coordinator.await_status("large", "queued")["waiting"]


def test_a_run_that_no_node_can_prepare_stops_with_the_cause_and_carries_on(lab, coordinator):
    coordinator.add_worker("a", flags=["--dir", "a"])
    lab.write("a/python", "a file in the way of the package")
    lab.job("echo loss: {x}", SEARCH)
    run = lab.run(*coordinator.flags, status=1)
    assert "after 5 tries, node a could not start it" in run["error"]
    assert "failed" not in {trial["status"] for trial in run["tune"]["trials"]}
    (lab.folder / "a/python").unlink()
    assert len(lab.run(*coordinator.flags)["tune"]["trials"]) == 12


def test_a_node_runs_no_more_than_its_descriptors_allow(lab, coordinator):
    coordinator.add_worker("a", cpus=64, prefix=["prlimit", "--nofile=256:256"])
    assert coordinator.nodes()["a"]["max_processes"] == 13
    sweep = {"tune": {"space": {"x": {"low": 1, "high": 64, "type": "int"}}}}
    coordinator.submit("test", f"echo {{x}} | tee -a started; {until('go')}", sweep)
    lab.await_lines("started", 13)
    wait_until(lambda: "descriptors" in str(coordinator.ask("status", "test")["waiting"]), "why")
    lab.write("go", "")
    coordinator.ask("wait", "test")
    assert [log["attempt"] for log in coordinator.ask("logs", "test")["logs"]] == [1] * 64


@pytest.mark.skipif(SANITIZED, reason="UBSan needs a pipe to check an object's type")
def test_a_node_that_runs_out_of_descriptors_is_set_aside_until_it_has_some(lab, coordinator):
    worker = coordinator.add_worker("a")
    limits = resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)
    in_use = len(os.listdir(f"/proc/{worker.pid}/fd"))
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (in_use + 2, limits[1]))
    coordinator.submit("test", "echo hello")
    assert "short of descriptors" in await_aside(coordinator, "a")
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, limits)
    assert coordinator.ask("wait", "test")["job"]["restarts"] == 0


# Lost attempts


def serve_until_ended(lab, coordinator, name):
    """Starts the worker again whenever it has died, as a service manager would."""
    worker = None

    def ended():
        nonlocal worker
        if worker is None or worker.popen.poll() is not None:
            flags = ["--name", "a", "--cpus", 1, "--dir", "a"]
            worker = lab.start("worker", *coordinator.flags, *flags)
        run = coordinator.ask("status", name)
        return run if run["status"] in ("failed", "succeeded") else None

    return wait_until(ended, f"{name} to end")


def test_a_job_that_brings_its_node_down_fails_with_its_history(lab, coordinator):
    script = "echo >> tries; kill -9 $(cat a/owner); sleep 600"
    coordinator.submit("test", script, flags=["--wait-for-nodes"], max_restarts=1)
    run = serve_until_ended(lab, coordinator, "test")
    assert len(lab.lines("tries")) == 5
    assert "it was lost 5 times in a row" in run["error"]
    assert all(f"attempt {number}: node a" in run["error"] for number in range(1, 6))
    attempts = run["job"]["attempts"]
    assert attempts[4]["started"] - attempts[3]["ended"] >= 2


def test_progress_starts_the_count_of_lost_attempts_again(lab, coordinator):
    lab.write(
        "script.py",
        "import os, time, troupe\n"
        "attempt = int(os.environ['TROUPE_ATTEMPT'])\n"
        "troupe.report(step=attempt, loss=1)\n"
        "while attempt < 4: time.sleep(1)\n",
    )
    command = ["python3", "script.py"]
    coordinator.submit("test", command, flags=["--wait-for-nodes"], max_lost_attempts=1)
    for step in (1, 2, 3):
        worker = coordinator.add_worker("a", flags=["--dir", "a"])
        wait_until(lambda step=step: coordinator.ask("status", "test")["job"]["step"] == step, step)
        worker.kill()
    assert serve_until_ended(lab, coordinator, "test")["status"] == "succeeded"


def test_an_objective_that_brings_its_node_down_fails_the_training(lab, coordinator):
    source = "def f(x, seed):\n    os.kill(int(open('a/owner').read()), 9)\n    time.sleep(600)\n"
    lab.python(source, top={"pool": {"workers": 1}})
    lab.run(*coordinator.flags, "--detach")
    assert "lost 5 times in a row" in serve_until_ended(lab, coordinator, "test")["error"]


def test_a_node_that_is_frozen_beyond_its_lease_costs_one_attempt(lab):
    lab.environment["TROUPE_LINK_TIMEOUT"] = "60s"
    coordinator = Coordinator(lab, lease="2s")
    worker = coordinator.add_worker("a")
    coordinator.submit("test", f"echo $TROUPE_ATTEMPT >> attempts; {until('go')}")
    lab.await_lines("attempts")
    worker.send(signal.SIGSTOP)
    assert "lease" in await_aside(coordinator, "a")
    worker.send(signal.SIGCONT)
    lab.write("go", "")
    assert reasons(coordinator.ask("wait", "test")) == ["node_lost", "succeeded"]


def test_a_program_that_is_signalled_just_before_its_node_has_not_failed(lab, coordinator):
    worker = coordinator.add_worker("a")
    coordinator.submit("test", "echo $$ >> up; [ $TROUPE_ATTEMPT = 2 ] || exec sleep 600")
    (pid,) = lab.await_lines("up")
    os.kill(int(pid), signal.SIGTERM)
    while Path(f"/proc/{pid}").exists():
        pass
    worker.send(signal.SIGTERM)
    coordinator.add_worker("b")
    assert reasons(coordinator.ask("wait", "test")) == ["node_lost", "succeeded"]


# Keepers


def test_the_tree_of_a_killed_keeper_ends_before_the_job_runs_again(lab, coordinator):
    coordinator.add_worker("a", flags=["--gpus", "1"])
    coordinator.submit("test", TREE, resources={"gpus": 1})
    lab.await_lines("attempts")
    os.kill(*keepers(lab), signal.SIGKILL)
    assert lab.await_lines("attempts", 2) == ["1", "2"]
    assert coordinator.ask("status", "test")["job"]["restarts"] == 0


def test_a_keeper_that_is_killed_with_its_node_takes_its_tree_along(lab, coordinator):
    worker = coordinator.add_worker("a")
    coordinator.submit("test", TREE)
    lab.await_lines("attempts")
    (keeper,) = keepers(lab)

    def tripwires():
        with contextlib.suppress(OSError):
            files = Path(f"/proc/{keeper}/fdinfo").iterdir()
            return sum(bool(int(file.read_text().split()[3], 8) & os.O_ASYNC) for file in files)
        return 0

    wait_until(lambda: tripwires() == 6, "all three groups to be covered")
    worker.send(signal.SIGSTOP)
    os.kill(keeper, signal.SIGKILL)
    worker.kill()
    wait_until(lambda: not lab.processes("sleep\x0060"), "the tree to end")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_frozen_keeper_still_ends_its_tree_with_its_node(lab, fault):
    coordinator = Coordinator(lab, lease="2s")
    worker = coordinator.add_worker("a")
    coordinator.submit("test", TREE)
    lab.await_lines("attempts")
    os.kill(*keepers(lab), signal.SIGSTOP)
    worker.send(fault)
    coordinator.add_worker("b")
    assert lab.await_lines("attempts", 2) == ["1", "2"]


def test_an_idle_keeper_that_is_frozen_holds_up_no_job(lab, coordinator):
    coordinator.add_worker("a")
    lab.job("echo hello")
    lab.run(*coordinator.flags)
    os.kill(*keepers(lab), signal.SIGSTOP)
    assert reasons(lab.run(*coordinator.flags)) == ["succeeded"]


# The node's folder


def test_copies_are_freed_after_a_cancel_that_a_frozen_node_has_missed(lab):
    coordinator = Coordinator(lab, lease="2s")
    worker = coordinator.add_worker("a", flags=["--dir", "a"])
    lab.write("data", "x")
    coordinator.submit("test", f"echo >> {lab.folder}/up; sleep 600", {"files": ["data"]})
    lab.await_lines("up")
    worker.send(signal.SIGSTOP)
    coordinator.ask("cancel", "test")
    coordinator.ask("rm", "test")
    (lab.folder / "a/work/never-recorded/files").mkdir(parents=True)
    worker.send(signal.SIGCONT)
    wait_until(lambda: not os.listdir(lab.folder / "a/work"), "the copies to go")


def test_the_cache_counts_blocks(lab, coordinator):
    (lab.folder / "data").mkdir()
    for number in range(3000):
        lab.write(f"data/{number}", str(number))
    coordinator.add_worker("a", flags=["--dir", "a", "--cache-size", "4MiB"])
    lab.job("ls data | wc -l", {"files": ["data"]})
    lab.run(*coordinator.flags)
    used = subprocess.check_output(["du", "-sk", lab.folder / "a/chunks"], text=True)
    assert 1024 < int(used.split()[0]) <= 4096


def test_a_worker_outlives_the_deletion_of_its_folder(namespaces, lab, coordinator):
    worker = apart(coordinator, "a", "node")
    script = f"python3 -c 'import troupe'; echo >> up; {until('go')}; seq 100000"
    coordinator.submit("test", f"exec 3> {{output_dir}}/model; {script}; echo weights >&3")
    lab.await_lines("up")
    shutil.rmtree(lab.folder / "node")
    lab.write("go", "")
    run = coordinator.ask("wait", "test")
    assert reasons(run) == ["node_lost", "succeeded"]
    assert stored_model(lab) == "weights\n"
    assert len(coordinator.ask("logs", "test")["logs"][-1]["text"].splitlines()) == 100_000
    worker.send(signal.SIGTERM)
    worker.popen.wait()
    apart(coordinator, "a", "node")


def test_a_log_goes_on_whole_through_a_full_disk(lab, coordinator, small_disk):
    disk = small_disk("8m")
    apart(coordinator, "a", disk / "node")
    coordinator.submit("test", f"echo >> up; {until('go')}; seq 300000")
    lab.await_lines("up")
    fill(disk)
    lab.write("go", "")
    coordinator.ask("wait", "test")
    (log,) = coordinator.ask("logs", "test")["logs"]
    assert log["text"].split() == [str(number) for number in range(1, 300_001)]


def test_a_coordinators_folder_that_hangs_holds_up_no_node(namespaces, lab, coordinator):
    """A pipe that nobody writes to stands in for a file on a dead network file system."""
    head = coordinator.key_file.parent
    hang = ["sh", "-c", f'mkfifo {head}/lock && exec "$@"', "-"]
    worker = apart(coordinator, "a", "node", prefix=hang)
    assert "a" in coordinator.nodes()
    worker.send(signal.SIGTERM)
    assert worker.popen.wait() == 128 + signal.SIGTERM


def test_read_only_folders_that_a_job_leaves_are_deleted(open_lab):
    open_lab.prefix = AS_NOBODY
    coordinator = Coordinator(open_lab)
    apart(coordinator, "a", "node", prefix=AS_NOBODY)
    open_lab.write("data", "x")
    script = "mkdir ro ro/in && echo x > ro/in/x && chmod a-w ro/in ro && [ $TROUPE_ATTEMPT = 2 ]"
    open_lab.job(script, {"files": ["data"]}, max_restarts=1)
    for _ in range(2):
        assert open_lab.run(*coordinator.flags, "--fresh")["job"]["restarts"] == 1
        assert os.listdir(open_lab.folder / "node/work") == []


def test_a_worker_of_another_user_runs_jobs_beside_a_group_writable_folder(open_lab):
    head = open_lab.folder / "head"
    head.mkdir()
    os.chown(head, 0, 65534)
    head.chmod(0o2775)
    coordinator = Coordinator(open_lab)
    os.chown(coordinator.key_file, 65534, 65534)
    coordinator.add_worker("a", prefix=AS_NOBODY)
    open_lab.job("echo weights > {output_dir}/model")
    open_lab.run(*coordinator.flags)
    assert stored_model(open_lab) == "weights\n"


def test_one_users_sweeps_take_turns(lab, coordinator):
    for name, count in (("first", 20), ("second", 3)):
        sweep = {"tune": {"space": {"x": {"low": 1, "high": count, "type": "int"}}}}
        coordinator.submit(name, f"echo {name} >> order # {{x}}", sweep, ["--wait-for-nodes"])
    coordinator.add_worker("a")
    assert lab.await_lines("order", 23)[:6] == ["first", "second"] * 3


def test_python_waits_for_the_only_node_that_suits_it(lab, coordinator, small_disk):
    disk = small_disk("8m")
    coordinator.add_worker("good")
    apart(coordinator, "bad", disk / "node", flags=["--label", "licence=1"])
    fill(disk)
    await_aside(coordinator, "bad")
    source = """
    print(troupe.get([Box.remote().run.remote(node) for _ in range(4)]), flush=True)
    print(troupe.get(run.options(resources={"licence": 1}).remote(node)))
    """
    script = start_script(lab, source, *coordinator.flags)
    script.expect("wait")
    (disk / "ballast").unlink()
    assert lines_of(script) == [str(["good"] * 4), "bad"]
