"""What a job writes on a node comes back: all of it, and as a whole."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import Coordinator, hiding, until, wait_until


def files_in(folder):
    found = Path(folder).rglob("*")
    return {str(file.relative_to(folder)): file.read_text() for file in found if file.is_file()}


@pytest.fixture
def stranger(namespaces, lab, coordinator):
    """Starts a worker that cannot see the coordinator's folder, with a disk that outlives it."""
    shutil.copy(coordinator.key_file, lab.folder / "key")
    coordinator.flags[-1] = "key"
    return lambda name: coordinator.add_worker(
        name, prefix=hiding("head"), flags=["--dir", f"node-{name}"]
    )


@pytest.mark.parametrize("far", [False, True])
def test_what_a_job_writes_beside_itself_comes_back_and_a_restart_begins_without_it(
    lab, coordinator, request, far
):
    request.getfixturevalue("stranger")("a") if far else coordinator.add_worker("a")
    lab.write("notes", "sent")
    lab.write("unchanged", "sent")
    line = """set -e
        mkdir out __pycache__; echo $TROUPE_ATTEMPT >> out/model; echo 1 > __pycache__/x
        printf ' and mine' >> notes; echo $TROUPE_ATTEMPT >> {output_dir}/attempts
        [ $TROUPE_ATTEMPT = 3 ] && exit
        echo $TROUPE_ATTEMPT > old; python3 -m venv --without-pip .venv; exit 1"""
    lab.job(line, {"files": ["notes", "unchanged"]}, max_restarts=2)
    running = lab.start_run(*coordinator.flags)
    run = Path(running.finish()["record"]["folder"])
    assert files_in(run / "output") == {
        "attempts": "1\n2\n3\n",
        "working-folder/out/model": "3\n",
        "working-folder/notes": "sent and mine",
    }
    for attempt in (1, 2):
        assert files_in(run / f"recovered/0/before-attempt-{attempt + 1}") == {
            "out/model": f"{attempt}\n",
            "old": f"{attempt}\n",
            "notes": "sent and mine",
        }
    assert f"before moves to {run}/recovered. To resume" in running.stderr
    assert lab.lines("notes") == ["sent"]


@pytest.mark.parametrize("far", [False, True])
def test_a_restart_finds_its_checkpoints_in_an_otherwise_clean_copy(lab, coordinator, request, far):
    request.getfixturevalue("stranger")("a") if far else coordinator.add_worker("a")
    lab.write("notes", "")
    line = """set -e
        mkdir -p out/saves; mkdir out/scratch; echo $TROUPE_ATTEMPT > out/scratch/x
        echo $TROUPE_ATTEMPT >> out/saves/train.log; [ $TROUPE_ATTEMPT = 2 ]"""
    lab.job(line, {"files": ["notes"]}, max_restarts=1, checkpoint_dir="./out/saves/")
    run = Path(lab.run(*coordinator.flags)["record"]["folder"])
    assert files_in(run / "output/working-folder/out") == {
        "saves/train.log": "1\n2\n",
        "scratch/x": "2\n",
    }
    assert files_in(run / "recovered") == {"0/before-attempt-2/out/scratch/x": "1\n"}


def test_each_trial_of_a_sweep_restarts_in_a_clean_copy(lab):
    lab.write("notes", "")
    line = "mkdir made && echo {x} $TROUPE_ATTEMPT > made/by && [ $TROUPE_ATTEMPT = 2 ]"
    lab.job(line, {"files": ["notes"], "tune": {"space": {"x": [7, 8]}}}, max_restarts=1)
    run = Path(lab.run()["record"]["folder"])
    assert sorted(files_in(run / "output").values()) == ["7 2\n", "8 2\n"]
    assert sorted(files_in(run / "recovered").values()) == ["7 1\n", "8 1\n"]


def test_all_nodes_of_a_job_restart_in_clean_copies(lab, coordinator, stranger):
    stranger("a")
    stranger("b")
    lab.write("notes", "")
    line = f"""mkdir made && echo $TROUPE_ATTEMPT > made/$RANK && echo >> {lab.folder}/up
        until [ $(wc -l < {lab.folder}/up) -ge $((2 * TROUPE_ATTEMPT)) ]; do sleep 0.01; done
        [ $TROUPE_ATTEMPT = 2 ]"""
    lab.job(line, {"files": ["notes"]}, nodes=2, max_restarts=1)
    run = Path(lab.run(*coordinator.flags)["record"]["folder"])
    assert files_in(run / "output/working-folder/made") == {"0": "2\n", "1": "2\n"}
    assert list(files_in(run / "recovered").values()) == ["1\n", "1\n"]


@pytest.mark.parametrize("far", [False, True])
@pytest.mark.parametrize(
    ("folder", "watched"),
    [("saves", True), ("{output_dir}/saves", True), ("{output_dir}/saves", False)],
)
def test_links_stay_links_through_restarts(lab, coordinator, request, far, folder, watched):
    request.getfixturevalue("stranger")("a") if far else coordinator.add_worker("a")
    lab.write("notes", "")
    # If `latest` had become a folder, ln would put the new link inside it without a word.
    line = f"""set -e; mkdir -p {folder}; cd {folder}
        step=$(($(cat latest/step || echo 0) + 1)); mkdir s$step; echo $step > s$step/step
        ln -sfn s$step latest; ln -sf $PWD/s$step/step last; ln -sf latest/step chained
        [ $TROUPE_ATTEMPT = 3 ]"""
    lab.job(
        line,
        {"files": ["notes"]},
        max_restarts=2,
        **({"checkpoint_dir": folder} if watched else {}),
    )
    (saves,) = Path(lab.run(*coordinator.flags)["job"]["output_dir"]).glob("**/saves")
    assert sorted(os.listdir(saves)) == ["chained", "last", "latest", "s1", "s2", "s3"]
    assert (os.readlink(saves / "latest"), os.readlink(saves / "chained")) == ("s3", "latest/step")
    assert (saves / "last").is_symlink()
    assert (saves / "last").read_text() == "3\n"


def test_a_job_that_moves_finds_its_links_and_its_path_as_they_were(namespaces, lab, coordinator):
    (lab.folder / ".cache").mkdir(exist_ok=True)
    first = coordinator.add_worker("a", prefix=hiding(".cache"))
    lab.write("notes", "")
    line = f"""echo $PWD $(readlink saves/latest) $(cat saves/latest/step) >> {lab.folder}/found
        [ $TROUPE_ATTEMPT = 2 ] && exit
        mkdir -p saves/s1; echo 1 > saves/s1/step; ln -s s1 saves/latest; sleep 100"""
    coordinator.submit("test", line, {"files": ["notes"]}, checkpoint_dir="saves")
    wait_until(lambda: list(lab.folder.glob("head/**/checkpoints/0/files/latest/step")), "the copy")
    coordinator.add_worker("b", prefix=hiding(".cache"))
    first.send(signal.SIGTERM)
    coordinator.ask("wait", "test")
    before, after = lab.lines("found")
    assert after == f"{before} s1 1"


def test_workers_that_share_a_home_keep_their_own_folders(lab, coordinator):
    def folders_of(*names):
        workers = {name: coordinator.add_worker(name) for name in names}
        owners = lab.folder.glob(".cache/troupe/nodes/*/owner")
        by_pid = {int(file.read_text()): file.parent.name for file in owners}
        for worker in workers.values():
            worker.kill()
        return {name: by_pid[worker.popen.pid] for name, worker in workers.items()}

    assert folders_of("a", "b") == folders_of("b", "a")


def test_checkpoints_come_back_with_the_output_only_at_the_end(lab, coordinator, stranger):
    stranger("a")
    lab.write("notes", "")
    line = f"cat saves/last && exec test -e {lab.folder}/end; echo 1 > saves/last; exit 1"
    lab.job(line, {"files": ["notes"]}, checkpoint_dir="saves")
    run = Path(coordinator.ask("run", "test.json", status=1)["record"]["folder"])
    assert (files_in(run / "output"), files_in(run / "checkpoints/0/files")) == (
        {},
        {"last": "1\n"},
    )
    lab.write("end", "")
    coordinator.ask("run", "test.json")
    assert files_in(run / "output") == {"working-folder/saves/last": "1\n"}


def test_a_worker_that_dies_while_it_sends_publishes_nothing_and_then_everything(
    lab, coordinator, stranger
):
    line = f"""cd {{output_dir}}; echo $(ls) >> {lab.folder}/found; [ -e DONE ] && exit
        touch DONE; for i in 1 2 3 4; do head -c 30000000 /dev/zero > part$i; done"""
    worker = stranger("a")
    coordinator.submit("test", line)
    wait_until(lambda: list(lab.folder.glob("head/runs/*/*/incoming/**/part1")), "the upload")
    worker.kill()
    assert len(list(lab.folder.glob("head/runs/*/*/output/*"))) in (0, 5)
    stranger("a")
    output = Path(coordinator.ask("wait", "test")["job"]["output_dir"])
    assert sorted(file.stat().st_size for file in output.iterdir()) == [0] + [30_000_000] * 4
    assert lab.lines("found")[1:] in ([], ["DONE part1 part2 part3 part4"])
    assert not list(lab.folder.glob("node-a/work/*"))


def test_output_that_comes_after_the_job_has_moved_on_is_kept_apart(lab, namespaces):
    head = Coordinator(lab, lease="1s")
    shutil.copy(head.key_file, lab.folder / "key")
    head.flags[-1] = "key"

    def start(name):
        return head.add_worker(name, prefix=hiding("head"), flags=["--dir", f"node-{name}"])

    worker = start("a")
    line = "echo $TROUPE_NODE > {output_dir}/model; echo >> ran; [ $TROUPE_NODE = b ] || sleep 100"
    head.submit("test", line)
    lab.await_lines("ran")
    worker.kill()
    start("b")
    run = Path(head.ask("wait", "test")["record"]["folder"])
    start("a")
    wait_until(lambda: not list(lab.folder.glob("node-a/work/*")), "the output to be recovered")
    assert files_in(run / "recovered") == {"0/attempt-1-node-0/model": "a\n"}
    assert files_in(run / "output") == {"model": "b\n"}


def test_two_nodes_that_write_one_name_both_keep_their_file(lab, coordinator, stranger):
    for name in "ab":
        stranger(name)
    line = "cd {output_dir}; echo $RANK > result.json; echo same > settings"
    coordinator.submit("test", line, nodes=2)
    assert files_in(coordinator.ask("wait", "test")["job"]["output_dir"]) == {
        "result.json": "0\n",
        "result.node-1.json": "1\n",
        "settings": "same\n",
    }


def test_a_file_that_an_attempt_deletes_stays_deleted(lab, coordinator, stranger):
    stranger("a")
    line = """cd {output_dir}; case $TROUPE_ATTEMPT in
        1) mkdir old; echo > old/x; echo > lock; exit 1;;
        2) rm -r old lock; echo > old; exit 1;;
        3) echo $(ls) > seen;; esac"""
    coordinator.submit("test", line, max_restarts=2)
    output = coordinator.ask("wait", "test")["job"]["output_dir"]
    assert files_in(output) == {"old": "\n", "seen": "old\n"}


def test_a_full_disk_at_the_coordinator_only_delays_the_output(lab, namespaces):
    (lab.folder / "head").mkdir()
    small = 'mount -t tmpfs -o size=8m none head && cp key head/cluster.key && exec "$@"'
    lab.write("key", "5" * 64)
    (lab.folder / "key").chmod(0o600)
    head = Coordinator(lab, prefix=["unshare", "--mount", "sh", "-c", small, "-"])
    head.prefix, head.flags[-1] = (), "key"
    head.add_worker("a")
    line = f"echo >> ran; {until('go')}; head -c 3000000 /dev/zero > {{output_dir}}/model"
    lab.job(line)
    client = lab.start_run(*head.flags)
    lab.await_lines("ran")
    filler = Path(f"/proc/{head.process.pid}/cwd/head/filler")
    filler.write_bytes(bytes(6_000_000))
    lab.write("go", "")
    client.expect("files wait to be stored: .*No space left")
    filler.unlink()
    assert Path(client.finish()["job"]["output_dir"], "model").stat().st_size == 3_000_000
    assert lab.lines("ran") == [""]


def test_every_part_of_a_sharded_checkpoint_reaches_a_node_that_asks(lab, coordinator, stranger):
    source = """
import os, sys, troupe
if parts := troupe.load_parts():
    print(parts)
else:
    troupe.save(os.environ["RANK"], 1, sharded=True)
    open("saved-" + os.environ["RANK"], "w").close()
    while not (os.path.exists("saved-0") and os.path.exists("saved-1")):
        pass
    sys.exit(1)
"""
    for name in "ab":
        stranger(name)
    lab.write("parts.py", source)
    coordinator.submit("test", ["python3", "parts.py"], nodes=2, max_restarts=1)
    coordinator.ask("wait", "test")
    logs = coordinator.ask("logs", "test", "--attempt", 2)["logs"]
    assert [log["text"] for log in logs] == ["['0', '1']\n"] * 2
