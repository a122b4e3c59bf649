"""`cancel`, `rm` and `logs --tail`, for embedded runs and at a coordinator."""

import os
import signal
from pathlib import Path

import pytest
from harness import until, wait_until

LOCAL = {"pool": "processes"}


@pytest.fixture(params=["embedded", "standing"])
def ask(request, lab):
    flags = request.getfixturevalue("coordinator").flags if request.param == "standing" else []
    return lambda *words, status=0: lab.start(*words, *flags).finish(status)


def short(ids):
    return sorted(name.rpartition("/")[2] for name in ids)


def listed(ask):
    return short(run["id"] for run in ask("status")["runs"])


def start_waiting(lab, ask, name, before=""):
    lab.job(f"{before}\necho {name} >> began; {until('go')}", LOCAL, name, resources={"cpus": 0.1})
    ask("run", f"{name}.json", "--detach")
    wait_until(lambda: name in lab.lines("began"), f"{name} to begin")


def test_rm_takes_names_patterns_and_an_age(lab, ask):
    for name in ("a-1", "a-1", "a-2", "b", "b", "c"):
        lab.job(["true"], LOCAL, name)
        ask("run", f"{name}.json")
    start_waiting(lab, ask, "a-3")
    everything = listed(ask)
    assert "no run 'd'" in ask("rm", "c", "d", status=2)["error"]
    assert "no run matches 'd*'" in ask("rm", "c", "d*", status=2)["error"]
    assert "--older-than must be" in ask("rm", "--older-than", "soon", status=2)["error"]
    assert "name a run" in ask("rm", status=2)["error"]
    assert "with its unit" in ask("rm", "--older-than", "7", status=2)["error"]
    assert ask("rm", "--older-than", "1d") == {"removed": [], "errors": []}
    assert listed(ask) == everything

    assert short(ask("rm", "a-*", "a-1@1")["removed"]) == ["a-1@1", "a-1@2", "a-2@1"]
    outcome = ask("rm", "a-3", "b", status=1)
    assert short(outcome["removed"]) == ["b@2"] and "has not ended" in outcome["errors"][0]
    assert short(ask("rm", "b", "--older-than", "0s")["removed"]) == ["b@1"]
    assert short(ask("rm", "--older-than", "0s")["removed"]) == ["c@1"]
    assert listed(ask) == ["a-3@1"]
    ask("cancel", "a-3")


def test_a_pattern_leaves_other_users_runs_alone(lab, coordinator, namespaces):
    lab.job(["true"], LOCAL)
    own = coordinator.ask("run", "test.json")["id"]
    nobody = ["unshare", "--user"]
    theirs = lab.start("run", "test.json", *coordinator.flags, prefix=nobody).finish()["id"]
    assert coordinator.ask("rm", "*")["removed"] == [own]
    assert coordinator.ask("rm", "*/test")["removed"] == [theirs]


def test_rm_deletes_read_only_folders(lab):
    if os.geteuid() == 0:
        lab.prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    lab.job(
        "cd {output_dir}; mkdir -p ro/shut; touch ro/x ro/shut/y; chmod 0 ro/shut; chmod a-w ro"
    )
    folder = Path(lab.run()["record"]["folder"])
    assert lab.start("rm", "test").finish() == {"removed": "test@1"}
    assert not folder.exists()


def test_several_runs_are_cancelled_at_once(lab, ask):
    # Each ends only once all three have been told to.
    all_told = "until [ $(wc -l < told) = 3 ]; do sleep 0.01; done"
    for name in ("a-1", "a-2", "b"):
        start_waiting(lab, ask, name, f"trap 'echo >> told; {all_told}; echo >> ended; exit' TERM")
    start_waiting(lab, ask, "c")
    runs = ask("cancel", "a-*", "b")["runs"]
    assert short(run["id"] for run in runs) == ["a-1@1", "a-2@1", "b@1"]
    assert {run["status"] for run in runs} == {"cancelled"} and len(lab.lines("ended")) == 3
    assert ask("cancel", "a-*") == {"runs": [], "errors": []}
    outcome = ask("cancel", "c", "b", status=1)
    assert "b@1 is not running" in outcome["errors"][0]
    assert ask("status", "c")["status"] == "cancelled"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("ends_meanwhile", [True, False])
def test_a_cancel_outlasts_its_coordinator(lab, coordinator, number, ends_meanwhile):
    coordinator.add_worker("a")
    script = f"trap 'echo >> told; {until('go')}; echo >> ended; exit 1' TERM; echo >> began"
    coordinator.submit("test", f"{script}; {until('never')}", max_restarts=3)
    lab.await_lines("began")
    cancel = lab.start("cancel", "test", *coordinator.flags)
    lab.await_lines("told")
    # So that only what the coordinator has stored can finish the job.
    cancel.send(signal.SIGSTOP)
    coordinator.process.send(number)
    coordinator.process.popen.wait()
    if ends_meanwhile:
        lab.write("go", "")
        lab.await_lines("ended")
    coordinator.restart()
    lab.write("go", "")
    assert coordinator.ask("wait", "test", status=1)["status"] == "cancelled"
    cancel.send(signal.SIGCONT)
    assert cancel.finish()["status"] == "cancelled"
    assert len(lab.lines("began")) == 1

    lab.write("never", "")
    assert coordinator.ask("run", "test.json")["status"] == "succeeded"


def test_an_embedded_run_that_is_killed_in_its_grace_counts_as_cancelled(lab):
    lab.job(f"trap 'echo >> told' TERM; echo >> began; {until('never')}")
    run = lab.start_run()
    lab.await_lines("began")
    cancel = lab.start("cancel", "test")
    lab.await_lines("told")
    run.kill()
    assert cancel.finish()["status"] == "cancelled"
    lab.write("never", "")
    assert lab.run()["id"] == "test@1"


def test_logs_can_begin_near_their_end(lab, ask):
    def tail(count):
        return [log["text"] for log in ask("logs", "test", "--tail", count)["logs"]]

    lab.job("seq 100000; [ {x} = 1 ] || printf open", LOCAL | {"tune": {"space": {"x": [1, 2]}}})
    ask("run", "test.json")
    assert tail(2) == ["99999\n100000\n", "100000\nopen"]
    assert tail(0) == []
    assert tail(50_000)[0].split() == [str(number) for number in range(50_001, 100_001)]
    assert len(tail(200_000)[0].split()) == 100_000
    assert "--tail" in ask("logs", "test", "--tail", -1, status=2)["error"]
