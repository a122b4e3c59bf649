"""A coordinator that is left running frees its disk, and keeps descriptors for its own work."""

import contextlib
import os
import re
import signal
import socket
import stat
import time
from pathlib import Path

from harness import Coordinator, until, wait_until
from python_scripts import lines_of, start_python

LOCAL = {"pool": "processes"}
MIB = 1 << 20


def size_of(folder, pattern):
    return sum(file.stat().st_size for file in folder.glob(pattern))


def age(folder, hours):
    then = time.time() - 3600 * hours
    for path in folder.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


def with_files(lab, name, size, command="true"):
    (lab.folder / f"{name}.bin").write_bytes(os.urandom(size))
    lab.job(command, {"files": [f"{name}.bin"]}, name)
    return f"{name}.json"


def test_a_submission_that_does_not_fit_is_refused_and_leaves_nothing(namespaces, lab):
    (lab.folder / "head").mkdir()
    mount = 'mount -t tmpfs -o size=32m none head && exec "$@"'
    head = lab.start(
        *["coordinator", "--dir", "head", "--listen", "127.0.0.1:0", "--key-file", "key"],
        prefix=["unshare", "--mount", "sh", "-c", mount, "-"],
    )
    flags = ["--coordinator", head.expect(r"Listening on (\S+),")[1], "--key-file", "key"]
    store = Path(f"/proc/{head.pid}/cwd/head")
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none head && exec "$@"', "-"]
    lab.start("worker", *flags, "--cpus", 2, prefix=hide).expect("joined")

    script = f"{until(lab.folder / 'go')}; cp waits.bin {{output_dir}}"
    lab.run(*flags, "--detach", file=with_files(lab, "waits", 2 * MIB, script))
    error = lab.run(*flags, file=with_files(lab, "large", 40 * MIB), status=2)["error"]
    assert "do not fit" in error
    assert size_of(store, "chunks/*/*") // MIB == 2
    lab.write("go", "")
    lab.start("wait", "waits", *flags).finish()

    # Each fits only in the place of those before it.
    for name in ("first", "second"):
        age(store / "chunks", 1)
        lab.run(*flags, file=with_files(lab, name, 18 * MIB))
    assert size_of(store, "runs/*/waits@1/output/*") == 2 * MIB


def test_chunks_go_with_their_last_run_and_strays_go_unasked(lab, coordinator):
    head = lab.folder / "head"
    coordinator.ask("run", with_files(lab, "queued", MIB), "--detach", "--wait-for-nodes")
    kept = set(head.glob("chunks/*/*"))
    file = with_files(lab, "ended", 2 * MIB)
    for _ in range(2):
        coordinator.ask("run", file, "--set", "pool=processes")
    coordinator.ask("rm", "ended")
    assert size_of(head, "chunks/*/*") // MIB == 3
    coordinator.ask("rm", "ended")
    assert set(head.glob("chunks/*/*")) == kept

    assert "cannot run" in coordinator.ask("run", file, "--set", "job.nodes=9", status=2)["error"]
    assert set(head.glob("chunks/*/*")) > kept
    coordinator.process.kill()
    coordinator.restart()
    wait_until(lambda: set(head.glob("chunks/*/*")) == kept, "the strays to go")
    coordinator.add_worker("a")
    coordinator.ask("wait", "queued")


def test_rm_frees_the_chunks_of_an_embedded_run(lab):
    lab.run(file=with_files(lab, "test", MIB))
    assert size_of(lab.folder, "troupe-runs/test/chunks/*/*") > MIB
    lab.start("rm", "test").finish()
    assert not list(lab.folder.glob("troupe-runs/test/chunks/*/*"))


def test_partial_files_go_and_results_stay(lab):
    def create(*names):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("x")
        return [folder / name for name in names]

    lab.job(["true"])
    folder = Path(lab.run()["record"]["folder"])
    doomed = create(
        "checkpoint.partial",
        "incoming/0/attempt-1/node-0/files/half",
        "incoming/0/attempt-1.copy-1/node-0/files/half",
        "checkpoints/0/memory/000001-000000001/0.ab.troupe-partial",
    )
    kept = create("output/mine.partial", "checkpoints/0/files/mine.partial")
    # A node's whole part, of a set whose other part never came: `succeeded`, and its `target`.
    _, changes = create(*(f"incoming/1/attempt-1/node-0/{end}" for end in ("files/a", "complete")))
    changes.write_bytes(b"\x18\x01\x2a\x06output")
    age(folder, 2)
    kept += create("incoming/2/attempt-1/node-0/files/under-way", "best.npy.partial")
    lab.job(until(folder / "recovered"))
    lab.run()
    assert [file for file in doomed + kept if file.exists()] == kept
    assert (folder / "recovered/1/attempt-1-node-0/a").exists()


def test_the_database_shrinks_when_runs_are_removed(lab, coordinator):
    head = lab.folder / "head"
    points = [{"x": f"{number:0500}"} for number in range(1000)]
    for name in "abcd":
        coordinator.submit(name, "echo {x}", {"tune": {"points": points}}, ["--wait-for-nodes"])
    coordinator.ask("cancel", "?")
    assert size_of(head, "state.db*") > 2 * MIB
    coordinator.ask("rm", "?")
    assert size_of(head, "state.db*") < MIB / 8


def test_followers_give_way_when_descriptors_are_scarce(lab):
    coordinator = Coordinator(lab, prefix=["prlimit", "--nofile=64:64"])
    coordinator.add_worker("a", cpus=2)
    coordinator.submit("long", until("go"))
    followers = []
    while not followers or followers[-1].popen.poll() is None:
        assert len(followers) < 64
        followers.append(lab.start("run", "long.json", *coordinator.flags))
        followers[-1].expect("Following|error")
        if "error" in followers[-1].stderr:
            followers[-1].popen.wait()
    assert re.search("short of file descriptors.* 64", followers.pop().finish(1)["error"])
    # A descriptor that was briefly in use may have come free since, and one of these then gets it.
    waiters = [lab.start("wait", "long", *coordinator.flags) for _ in range(4)]
    refusal = re.compile("short of file descriptors.*trying again")
    wait_until(lambda: any(refusal.search(one.stderr) for one in waiters), "a waiter's refusal")

    # Callers that never speak take what is left, but not for long, and not the disk's share.
    host, port = coordinator.address.split(":")
    silent = [socket.create_connection((host, int(port))) for _ in range(12)]
    coordinator.add_worker("b", cpus=2)
    sweep = {"files": ["long.json"], "tune": {"space": {"x": list(range(20))}}}
    coordinator.submit("sweep", "echo {x} > {output_dir}/o", sweep)
    run = coordinator.await_status("sweep", "succeeded")
    assert (run["tune"]["counts"]["succeeded"], run["job"]["restarts"]) == (20, 0)
    for caller in silent:
        caller.close()
    lab.write("go", "")
    for follower in followers + waiters:
        follower.finish()


def test_a_scratch_folder_whose_owner_and_keeper_were_killed_together_is_freed(lab):
    def scratch():
        return {folder for folder in (lab.folder / "tmp").glob("troupe*") if folder.is_dir()}

    script = "import troupe, time; troupe.get(troupe.remote(time.sleep).remote(600))"
    lab.write("long.py", script)
    lab.write("short.py", script.replace("600", "0"))
    start_python(lab, "long.py")
    wait_until(lambda: [one for one in scratch() if one.stat().st_mode & stat.S_ISVTX], "a folder")
    in_use = scratch()
    lines_of(start_python(lab, "short.py"))
    assert in_use <= scratch()
    doomed = lab.processes()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    wait_until(lambda: not lab.processes(), "all to end")
    assert in_use <= scratch()
    lines_of(start_python(lab, "short.py"))
    assert not in_use & scratch()
