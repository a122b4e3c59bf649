"""Searches and sweeps whose trials together do not fit in one message, of 16 MiB."""

import contextlib
import json
import sqlite3
import struct
import tarfile

from harness import ROOT, Coordinator, Process, until, wait_until
from test_monitoring import Server

# A trial holds its values both as text and as JSON.
PAD = "p" * 100_000
TRIALS = 92
LAST = TRIALS - 1


def write_search(lab):
    """Its last trial waits for the file `go`."""
    tune = {"space": {"x": list(range(TRIALS, 0, -1)), "pad": [PAD]}, "metric": "loss"}
    script = f": {{pad}}; if [ {{x}} = 1 ]; then touch held; {until('go')}; fi; echo loss: {{x}}"
    lab.job(script, {"tune": tune | {"searcher": "grid", "parallel": 1}})


def await_last_trial(lab, ask):
    wait_until((lab.folder / "held").exists, "the last trial")
    expected = ["succeeded"] * LAST + ["running"]
    wait_until(lambda: statuses(ask("status", "test")) == expected, "it to be shown as running")


def statuses(run):
    return [trial["status"] for trial in run["tune"]["trials"]]


def check_commands(lab, ask, run):
    assert [trial["params"] for trial in run["tune"]["trials"]] == [
        {"x": x, "pad": PAD} for x in range(TRIALS, 0, -1)
    ]
    assert ask("status", "test") == run
    [listed] = ask("status")["runs"]
    assert (listed["id"], listed["status"]) == (run["id"], run["status"])
    assert PAD not in str(listed)
    assert f"{TRIALS} trials" in lab.stderr
    assert ask("best", "test")["best"]["id"] == LAST
    assert [log["text"] for log in ask("logs", "test", "--trial", LAST)["logs"]] == ["loss: 1\n"]
    assert ask("report", "test", "-o", "report.html")["id"] == run["id"]
    assert (lab.folder / "report.html").read_text().count(PAD) >= TRIALS
    assert ask("rm", "test") == {"removed": run["id"]}


def test_a_coordinator_resumes_serves_and_removes_one(lab):
    coordinator = Coordinator(lab, flags=["--http=0"])
    coordinator.add_worker("node")
    write_search(lab)
    follower = lab.start_run(*coordinator.flags)
    follower.expect("trial 0 ")
    logs = lab.start("logs", "test", "-f", *coordinator.flags)
    await_last_trial(lab, coordinator.ask)
    coordinator.process.kill()
    coordinator.restart()
    await_last_trial(lab, coordinator.ask)
    lab.write("go", "")
    run = follower.finish()
    assert [log["text"] for log in logs.finish()["logs"]] == [
        f"loss: {x}\n" for x in range(TRIALS, 0, -1)
    ]
    assert Server(coordinator.process).get("runs/test") == run
    check_commands(lab, coordinator.ask, run)
    assert coordinator.ask("status") == {"runs": []}


def test_an_embedded_one_is_read_from_its_folder(lab):
    def ask(*words):
        return lab.start(*words).finish()

    write_search(lab)
    first = lab.start_run()
    await_last_trial(lab, ask)
    first.kill()
    # As if it had been killed while it wrote a row.
    with (lab.folder / "troupe-runs/test/test@1/trials").open("ab") as rows:
        rows.write(b"\x20\x08\x01")
    wait_until(lambda: ask("status", "test")["status"] == "interrupted", "its lock to go")
    assert statuses(ask("status", "test")) == ["succeeded"] * LAST + ["interrupted"]
    lab.write("go", "")
    check_commands(lab, ask, lab.run())


def test_what_is_listed_does_not_grow_with_a_sweep(lab):
    def listed_bytes(name, count):
        points = [{"x": x} for x in range(count)]
        coordinator.submit(name, "echo {x}", {"tune": {"points": points}}, ["--wait-for-nodes"])
        assert statuses(coordinator.ask("cancel", name)) == ["cancelled"] * count
        lab.job("exit {x}", {"tune": {"points": points}, "after": ["blocker"]}, name)
        lab.run(file=f"{name}.json", status=1)
        return (lab.folder / f"troupe-runs/{name}/{name}@1/summary").stat().st_size

    coordinator = Coordinator(lab)
    lab.job("false", name="blocker")
    lab.run(file="blocker.json", status=1)
    assert listed_bytes("large", 5000) < listed_bytes("small", 2) + 50
    small, large = coordinator.ask("status")["runs"]
    assert (small["tune"]["counts"]["cancelled"], large["tune"]["counts"]["cancelled"]) == (2, 5000)
    assert len(json.dumps(large)) < len(json.dumps(small)) + 50
    coordinator.process.kill()
    with contextlib.closing(sqlite3.connect(lab.folder / "head/state.db")) as database:
        sizes = [size for (size,) in database.execute("SELECT length(record) FROM briefs")]
    assert len(sizes) == 2 and max(sizes) < min(sizes) + 50
    # Its dashboard and reports still have every point.
    served = Server(lab.start("dashboard", "head", "--http=0"))
    assert served.get("runs/large")["tune"]["trials"][-1]["params"] == {"x": 4999}


def test_following_a_sweep_does_not_look_at_the_trials_that_have_ended(lab, coordinator):
    script = f"echo began; [ {{x}} = 1 ] || {{ {until('go')}; echo again; {until('end')}; }}"
    sweep = {"pool": "processes", "tune": {"space": {"x": [1, 2]}, "parallel": 1}}
    run = coordinator.submit("test", script, sweep)
    wait_until(lambda: statuses(coordinator.ask("status", "test"))[0] == "succeeded", "trial 0")
    follower = Process(lab, ["logs", "test", "-f", "--tail", 5, *coordinator.flags])
    lab.started.append(follower)
    wait_until(lambda: "[trial 1] began" in follower.output.read_text(), "it to catch up")
    lab.write("go", "")
    wait_until(lambda: "[trial 1] again" in follower.output.read_text(), "another look")
    for trial in (0, 1):
        with open(f"{run['record']['folder']}/logs/{trial}/attempt-1.rank-0.log", "a") as log:
            log.write("late\n")
    wait_until(lambda: "[trial 1] late" in follower.output.read_text(), "one more look")
    assert "[trial 0] late" not in follower.output.read_text()
    lab.write("end", "")
    assert follower.popen.wait() == 0 and "[trial 0] late" in follower.output.read_text()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """In Protobuf's encoding, where a field that is appended to a message is merged into it."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def enlarge(store, run_id, count):
    """Adds trials to a search of 0.1.0 that has `count`: as rows, and inside its record."""
    with contextlib.closing(sqlite3.connect(store / "state.db")) as database, database:
        key, record = database.execute(
            "SELECT key, record FROM runs WHERE id = ?", [run_id]
        ).fetchone()
        pad = field(1, b"pad") + field(2, PAD.encode()) + field(3, json.dumps(PAD).encode())
        one = field(9, struct.pack("<d", 1))
        job = field(3, b"\x02" * TRIALS)
        for index in range(count, TRIALS):
            trial = field(1, index) + field(2, field(1, pad)) + field(8, 2) + one
            row = field(1, index) + field(2, 2) + field(9, trial)
            database.execute("INSERT INTO units VALUES (?, ?, ?)", [key, index, row])
            job += field(6, trial)
        record += field(9, job)
        database.execute("UPDATE runs SET record = ? WHERE key = ?", [record, key])
    assert len(record) > 16 << 20
    return record


def unpack(lab, name):
    with tarfile.open(ROOT / "tests/releases" / name) as archive:
        archive.extractall(lab.folder)


def test_a_coordinator_opens_one_that_the_first_release_stored(lab):
    unpack(lab, "0.1.0.tar.gz")
    before = json.loads((lab.folder / "expected.json").read_text())["said"]["root/searched@1"]
    enlarge(lab.folder / "head", "root/searched@1", 3)
    coordinator = Coordinator(lab)
    assert "root/searched@1" in [run["id"] for run in coordinator.ask("status")["runs"]]
    assert f"{TRIALS} trials" in lab.stderr
    tune = coordinator.ask("best", "root/searched@1")["tune"]
    assert tune["trials"][:3] == before["status"]["tune"]["trials"]
    assert [trial["params"] for trial in tune["trials"][3:]] == [{"pad": PAD}] * (TRIALS - 3)
    assert tune["best"]["id"] == 0
    assert tune["run_best"] == {"trial": 0, "status": "succeeded", "value": None, "values": {}}
    assert coordinator.ask("rm", "root/searched@1") == {"removed": "root/searched@1"}


def test_a_summary_of_the_first_release_is_read(lab):
    unpack(lab, "goals/0.1.0.tar.gz")
    store = lab.folder / "troupe-runs/goal"
    (store / "goal@1/summary").write_bytes(enlarge(store, "goal@1", 2))
    run = lab.start("best", "goal").finish()
    assert statuses(run) == ["succeeded"] * TRIALS and f"{TRIALS} trials" in lab.stderr
    assert (run["best"]["value"], run["tune"]["trials"][-1]["params"]) == (0.1, {"pad": PAD})
    assert lab.start("rm", "goal").finish() == {"removed": "goal@1"}
