"""A deleted or damaged database is reported, and gets its runs back from their folders."""

import contextlib
import os
import shutil
import signal
import sqlite3
import tarfile

import pytest
from harness import ROOT, Coordinator, until, wait_until

LOCAL = {"pool": "processes"}
SEARCH = {"tune": {"space": {"x": [3, 1, 2]}, "metric": "loss", "searcher": "grid"}}


def execute(store, statement):
    with contextlib.closing(sqlite3.connect(store / "state.db")) as database, database:
        database.execute(statement)


def delete(store, pattern):
    for file in store.glob(pattern):
        file.unlink()


def overwrite(store, offset, size=4096):
    execute(store, "PRAGMA wal_checkpoint(TRUNCATE)")
    with (store / "state.db").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xaa" * size)


def overwrite_table(store, table):
    with contextlib.closing(sqlite3.connect(store / "state.db")) as database:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        [page] = database.execute(query, [table]).fetchone()
    overwrite(store, 4096 * (page - 1))


DAMAGE = {
    "deleted": lambda store: delete(store, "state.db"),
    "deleted with its log": lambda store: delete(store, "state.db*"),
    "emptied": lambda store: os.truncate(store / "state.db", 0),
    "header": lambda store: overwrite(store, 0, 100),
    "page of runs": lambda store: overwrite_table(store, "runs"),
    "page of trials": lambda store: overwrite_table(store, "trials"),
    "one record": lambda store: execute(store, "UPDATE runs SET record = x'ffff' WHERE key = 1"),
    "records of trials": lambda store: execute(store, "UPDATE trials SET record = x'ffff'"),
}


def run_some(lab, coordinator):
    """Returns what `status` says of each."""
    lab.job("echo loss: {x}", LOCAL | SEARCH, "search")
    lab.job("echo hi > {output_dir}/o", LOCAL)
    files = ["test.json", "test.json", "search.json"]
    return [coordinator.ask("status", coordinator.ask("run", file)["id"]) for file in files]


def check_listed(coordinator, runs):
    assert [coordinator.ask("status", run["id"]) for run in runs] == runs
    assert coordinator.ask("status", "test") == runs[1]
    listed = [run["id"] for run in coordinator.ask("status")["runs"]]
    assert sorted(listed) == sorted(run["id"] for run in runs)


@pytest.mark.parametrize("damage", DAMAGE)
def test_ended_runs_come_back_whole(lab, coordinator, damage):
    runs = run_some(lab, coordinator)
    coordinator.process.kill()
    DAMAGE[damage](lab.folder / "head")
    coordinator.restart()
    check_listed(coordinator, runs)
    coordinator.process.expect("warning: .*state.db .*(lost|damaged)")
    assert coordinator.ask("run", "test.json")["id"].endswith("test@3")


def test_a_damaged_entry_of_the_list_hides_nothing(lab, coordinator):
    runs = run_some(lab, coordinator)
    coordinator.process.kill()
    execute(lab.folder / "head", "UPDATE briefs SET record = x'ffff' WHERE run = 2")
    coordinator.restart()
    check_listed(coordinator, runs)


def test_a_database_that_has_gone_back_in_time_catches_up(lab, coordinator):
    head = lab.folder / "head"
    coordinator.submit("slow", f"echo >> began; {until('go')}", LOCAL)
    lab.await_lines("began")
    earlier = {file: file.read_bytes() for file in head.glob("state.db*")}
    lab.write("go", "")
    coordinator.ask("wait", "slow")
    runs = [*run_some(lab, coordinator), coordinator.ask("status", "slow")]
    coordinator.process.kill()
    for file, content in earlier.items():
        file.write_bytes(content)
    coordinator.restart()
    check_listed(coordinator, runs)
    assert len(lab.lines("began")) == 1


@pytest.mark.parametrize("statement", ["UPDATE pending SET request = x'ffff'", None])
def test_an_unfinished_sweep_that_cannot_be_taken_up_resumes_by_hand(lab, coordinator, statement):
    sweep = LOCAL | {"tune": {"space": {"x": [1, 2]}, "parallel": 1}}
    coordinator.submit("test", f"echo {{x}} >> began; [ {{x}} = 1 ] || {until('go')}", sweep)
    wait_until(lambda: coordinator.ask("status", "test")["tune"]["counts"]["succeeded"], "one")
    lab.await_lines("began", 2)
    coordinator.process.send(signal.SIGTERM)
    coordinator.process.popen.wait()
    head = lab.folder / "head"
    execute(head, statement) if statement else delete(head, "state.db*")
    coordinator.restart()
    run = coordinator.ask("status", "test")
    assert run["status"] == "interrupted" and "the same command resumes it" in run["error"]
    lab.write("go", "")
    assert coordinator.ask("run", "test.json")["id"] == run["id"]
    assert lab.lines("began") == ["1", "2", "2"]


def test_a_run_with_no_record_left_is_listed_and_can_be_removed(lab, coordinator):
    first, *others = run_some(lab, coordinator)
    coordinator.process.kill()
    for pattern in ("state.db*", "runs/*/test@1/record", "runs/*/test@1/summary"):
        delete(lab.folder / "head", pattern)
    coordinator.restart()
    coordinator.process.expect("warning: .*test@1; .*cannot be resumed")
    assert "its record is lost" in coordinator.ask("status", first["id"])["error"]
    assert coordinator.ask("rm", first["id"]) == {"removed": first["id"]}
    assert coordinator.ask("status", "test") == others[0]


def test_deleted_folders_are_mentioned_and_later_output_is_kept(lab, coordinator):
    run_some(lab, coordinator)
    coordinator.submit("slow", f"echo >> began; {until('go')}; echo late", LOCAL)
    lab.await_lines("began")
    shutil.rmtree(lab.folder / "head/runs")
    lab.write("go", "")
    coordinator.ask("wait", "slow")
    coordinator.process.expect("warning: .*slow@1 was deleted")
    assert coordinator.ask("logs", "slow")["logs"][0]["text"] == "late\n"
    coordinator.process.kill()
    coordinator.restart()
    coordinator.process.expect("warning: .* has lost the folder of 3 runs")


@pytest.mark.parametrize("pattern", ["state.db", "state.db-wal", "state.db*", "[sl][to][ac]*"])
def test_a_database_that_is_deleted_in_use_is_written_again(lab, coordinator, pattern):
    runs = run_some(lab, coordinator)
    coordinator.submit("slow", f"echo >> began; {until('go')}", LOCAL)
    lab.await_lines("began")
    delete(lab.folder / "head", pattern)
    coordinator.submit("later", ["true"], LOCAL)
    coordinator.process.expect("warning: .*state.db was deleted")
    second = lab.start("coordinator", "--dir", "head", "--listen", "127.0.0.1:0")
    assert "is in use" in second.finish(2)["error"]
    coordinator.process.kill()
    coordinator.restart()
    lab.write("go", "")
    runs += [coordinator.ask("wait", name) for name in ("slow", "later")]
    check_listed(coordinator, runs)
    assert len(lab.lines("began")) == 1
    assert "warning" not in coordinator.process.stderr


def test_an_idle_coordinator_notices_too(lab, coordinator):
    delete(lab.folder / "head", "state.db*")
    coordinator.process.expect("warning: .*state.db was deleted")


def test_the_runs_of_the_first_release_get_copies(lab):
    with tarfile.open(ROOT / "tests/releases/0.1.0.tar.gz") as archive:
        archive.extractall(lab.folder)
    coordinator = Coordinator(lab)
    before = coordinator.ask("best", "root/searched@1")
    coordinator.process.kill()
    delete(lab.folder / "head", "state.db*")
    coordinator.restart()
    assert coordinator.ask("best", "root/searched@1") == before


def test_embedded_runs_outlive_their_database_and_their_summary(lab):
    store = lab.folder / "troupe-runs/test"
    lab.job("echo $TROUPE_ATTEMPT >> attempts; test -e go")
    lab.run(status=1)
    delete(store, "state.db*")
    assert lab.start("status", "test", "--dir", store).finish()["status"] == "failed"
    lab.write("go", "")
    run = lab.run()
    assert (run["id"], lab.lines("attempts")) == ("test@1", ["1", "2"])
    assert "restored from its folder" in lab.stderr

    (store / "test@1/summary").write_bytes(b"\xff\xff")
    assert lab.start("status", "test").finish() == run
    assert "summary is damaged" in lab.stderr
