"""The HTTP API and its guards, Prometheus, TensorBoard and the CSV files."""

import contextlib
import csv
import http.client
import json
import os
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest
from harness import Coordinator, Gate, until, wait_until

needs_all = pytest.mark.skipif(not os.environ.get("TROUPE_TEST_ALL"), reason="use tools/test --all")

READ_EVENTS = """
import json, sys
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1], {"tensors": 0}).Reload()
print(json.dumps({tag: [[e.step, e.tensor_proto.float_val[0]] for e in events.Tensors(tag)]
                  for tag in events.Tags()["tensors"]}))
"""


class Server:
    def __init__(self, process):
        link = urllib.parse.urlsplit(process.expect(r"Dashboard: (\S+)")[1])
        self.host, self.port, self.token = link.hostname, link.port, link.query.split("=")[1]

    def ask(self, path, method="GET", **headers):
        connection = http.client.HTTPConnection(self.host, self.port, timeout=60)
        connection.request(
            method, path, headers={"Authorization": f"Bearer {self.token}"} | headers
        )
        response = connection.getresponse()
        body = response.read().decode()
        connection.close()
        return response.status, body

    def get(self, path):
        status, body = self.ask("/api/" + path)
        assert status == 200, body
        return json.loads(body)


@pytest.fixture
def coordinator(lab):
    return Coordinator(lab, flags=["--http=0", "--http-host=Troupe.example"])


@pytest.fixture
def server(coordinator):
    return Server(coordinator.process)


def test_the_api_has_the_commands_shapes_and_no_secret(lab, coordinator, server):
    coordinator.add_worker("a")
    coordinator.submit("logs", ["true"], {"env": {"KEY": "hidden"}, "setup": "true hidden"})
    run = coordinator.await_status("logs", "succeeded")
    assert server.get("runs") == coordinator.ask("status")
    assert server.get("runs/logs") == server.get("runs/" + run["id"]) == run
    wait_until(lambda: server.get("nodes") == coordinator.ask("nodes"), "the same nodes")
    settings = server.get("runs/logs/settings")["settings"]
    assert settings["job.command"] == ["true"]
    assert "hidden" not in json.dumps(settings)
    assert server.ask("/api/runs/absent")[0] == server.ask("/api/runs/../../x@1/log")[0] == 404
    assert server.ask("/api/runs/logs/log?rank=../..")[0] == 400
    assert "--http" in lab.start("dashboard", "head", "--http=0").finish(2)["error"]
    coordinator.process.kill()
    assert Server(lab.start("dashboard", "head", "--http=0")).get("runs/logs") == run


def test_the_guards(lab, coordinator, server):
    coordinator.submit("held", ["true"], flags=["--wait-for-nodes"])
    key = coordinator.key_file.read_text().strip()
    assert server.host == "127.0.0.1"
    assert (lab.folder / "head/dashboard.token").stat().st_mode & 0o777 == 0o600
    for wrong in ("", "Bearer ", "Bearer " + key, "Bearer " + server.token[:-1]):
        paths = ["/api/runs", "/metrics", "/absent", "/healthz", "/", "/main.js"]
        assert [server.ask(path, Authorization=wrong)[0] for path in paths] == [401] * 3 + [200] * 3
    cancel = "/api/runs/held/cancel"
    assert server.ask(cancel, "POST", Authorization="")[0] == 401
    assert server.ask(cancel, "POST", Origin="http://other.example")[0] == 403
    assert server.ask(cancel, "POST", Host="other.example")[0] == 403
    assert server.ask(cancel)[0] == server.ask("/api/runs", "POST")[0] == 404
    assert server.ask("/api/nodes", Host="troupe.example:80")[0] == 200
    lab.write("token", server.token)
    lab.start("nodes", "--coordinator", coordinator.address, "--key-file", "token").finish(1)
    assert coordinator.ask("status", "held")["status"] == "queued"
    assert json.loads(server.ask(cancel, "POST")[1])["status"] == "cancelled"
    second = lab.start(
        "coordinator", "--dir=other", "--listen=127.0.0.1:0", f"--http={server.port}"
    )
    assert "cannot listen" in second.finish(2)["error"]


def test_clients_that_never_read_do_not_hold_up_a_run(lab):
    gate = Gate(lab)
    running = lab.start_run("--http=0")
    server = Server(running)
    gate.wait_for(2)
    stalled = [socket.create_connection((server.host, server.port)) for _ in range(40)]
    for client in stalled:
        client.sendall(b"GET /chart.min.js HTTP/1.1\r\nHost: localhost\r\n\r\nGET /")
    gate.open()
    assert running.finish()["train"]["parameters_sha256"] == gate.expected
    for client in stalled:
        client.close()


def test_pages_and_searches_cover_a_log_exactly(lab):
    line = r"seq 400000; head -c 2500000 /dev/zero | tr '\0' x; printf 'Needle\377\nend'"
    lab.job(line)
    assert lab.start("run", "test.json").popen.wait() == 0
    server = Server(lab.start("dashboard", "--http=0"))
    assert server.get("runs/test/log")["text"] == "end"
    text, page = "", {"end": 0}
    while len(text) < 200_000:
        page = server.get(f"runs/test/log?offset={page['end']}")
        text += page["text"]
    assert text.split("\n") == [*map(str, range(1, text.count("\n") + 1)), ""]

    def matches(word):
        found, page = [], {"end": 0, "size": 1}
        while page["end"] < page["size"]:
            page = server.get(f"runs/test/log?find={word}&offset={page['end']}")
            found += [match["text"] for match in page["matches"]]
        return found

    assert matches("777") == [str(n) for n in range(400_001) if "777" in str(n)]
    assert [found[-8:] for found in matches("needle")] == ["xNeedle\ufffd"]


def test_a_long_run_is_thinned_to_true_points_with_both_ends(lab):
    lab.experiment(
        "sphere", {"dimension": 2}, {"pool": {"type": "threads"}}, generations=20_000, population=4
    )
    folder = Path(lab.run()["record"]["folder"])
    rewards = [float(row["reward"]) for row in rows_of(folder)]
    series = Server(lab.start("dashboard", folder, "--http=0")).get("runs/test/metrics")["series"]
    (shown,) = (one for one in series if one["name"] == "reward")
    assert (shown["steps"][0], shown["steps"][-1]) == (1, 20_000)
    assert 700 < len(shown["steps"]) <= 800
    assert {min(rewards), max(rewards)} <= set(shown["values"])
    assert shown["values"] == [rewards[int(step) - 1] for step in shown["steps"]]


@needs_all
def test_promtool_accepts_the_metrics(lab, coordinator, server):
    coordinator.add_worker('a"\\', cpus=3, flags=["--gpus=2"])
    coordinator.submit("sweep", until("never") + " # {x}", {"tune": {"space": {"x": [1, 2]}}})
    lab.experiment("sphere", {"dimension": 2}, {"pool": {"workers": 1}}, generations=10**9)
    coordinator.ask("run", "test.json", "--detach")
    wait_until(lambda: "troupe_reward" in server.ask("/metrics")[1], "a reward")
    text = server.ask("/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    values = {line.rpartition(" ")[0]: line.rpartition(" ")[2] for line in text.splitlines()}
    assert float(values['troupe_runs{status="running"}']) == 2
    assert float(values['troupe_node_cpus_leased{node="a\\"\\\\"}']) == 3


def rows_of(folder):
    with Path(folder, "metrics.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def tensorboard_reads(folder):
    python = os.environ["TROUPE_TEST_TORCH"]
    return json.loads(subprocess.check_output([python, "-c", READ_EVENTS, folder]))


@needs_all
def test_tensorboard_and_the_csv_have_each_generation_once_after_a_crash(lab):
    gate = Gate(lab, optimizer={"type": "sgd", "params": {"lr": 0.25}})
    expected = [row["reward"] for row in rows_of(lab.folder / "undisturbed/test@1")]
    folder = lab.folder / "troupe-runs/test/test@1"
    running = lab.start_run()
    gate.wait_for(2)
    wait_until(lambda: (folder / "checkpoint").exists() and len(rows_of(folder)) == 6, "a save")
    running.kill()
    # As if it had died between writing these and its checkpoint.
    (events,) = folder.glob("events.*")
    ahead = lab.folder / "undisturbed/test@1"
    events.write_bytes((ahead / events.name).read_bytes()[:-5])
    (folder / "metrics.csv").write_text((ahead / "metrics.csv").read_text()[:-9])
    gate.open()
    assert lab.run()["train"]["reward"] == float(expected[-1])
    assert [row["reward"] for row in rows_of(folder)] == expected
    board = tensorboard_reads(folder)
    assert board["lr"] == [[step, 0.25] for step in range(1, 21)]
    assert [value for _, value in board["reward/mean"]] == pytest.approx(list(map(float, expected)))


@needs_all
def test_tensorboard_has_a_searchs_results_and_the_winners_reports(lab):
    lab.write("job.py", "import sys, troupe\ntroupe.report(step=7, **{'a, b': float(sys.argv[1])})")
    tune = {"space": {"x": [3, 1, 2]}, "metric": "a, b", "parallel": 1, "run_best": True}
    lab.job(["python3", "job.py", "{x}"], {"tune": tune})
    folder = lab.run()["record"]["folder"]
    assert tensorboard_reads(folder) == {
        "trials/a, b": [[0, 3], [1, 1], [2, 2]],
        "a, b": [[7, 1]],
        **{f"a, b/trial-{trial}": [[7, value]] for trial, value in enumerate([3, 1, 2])},
    }
    rows = [(row["trial"], row["step"], row["name"], row["value"]) for row in rows_of(folder)]
    assert rows[-3:] == [
        ("2", "7", "a, b", "2"),
        ("2", "", "a, b", "2"),
        ("best", "7", "a, b", "1"),
    ]


def test_training_that_waits_for_a_node_says_why(lab, coordinator, server):
    lab.experiment("sphere", {"dimension": 2}, generations=10**9)
    coordinator.ask("run", "test.json", "--detach", "--wait-for-nodes")
    wait_until(lambda: server.get("runs/test")["waiting"] == "no node has joined", "the reason")
    coordinator.add_worker("a")
    wait_until(lambda: server.get("runs/test")["train"]["workers"], "a worker")
    assert server.get("runs/test")["waiting"] is None


def test_an_occasional_metric_keeps_its_own_step(lab):
    lab.write(
        "job.py",
        """import time, troupe
for step in range(1, 13):
    troupe.report(step, loss=step)
    if step % 4 == 0:
        troupe.report(step, accuracy=step / 100)
    time.sleep(0.05)
""",
    )
    lab.job(["python3", "job.py"])
    rows = rows_of(lab.run()["record"]["folder"])
    kept = [(int(row["step"]), float(row["value"])) for row in rows if row["name"] == "accuracy"]
    assert kept[-1] == (12, 0.12)
    assert set(kept) <= {(4, 0.04), (8, 0.08), (12, 0.12)}


def test_a_thinned_curve_has_its_end_and_a_trained_winner_its_own(lab):
    lab.job("seq -f 'loss: %g' {n}", {"tune": {"space": {"n": [1000]}, "metric": "loss"}}, "long")
    lab.run(file="long.json")
    tune = {"space": {"train.sigma": [0.1]}, "run_best": {"train.generations": 30}}
    lab.experiment("sphere", {"dimension": 2}, {"tune": tune}, generations=2)
    lab.run()
    server = Server(lab.start("dashboard", "--http=0"))
    (curve,) = server.get("runs/long/metrics?trials=0")["series"]
    assert (curve["steps"][-1], curve["values"][-1]) == (1000, 1000)
    steps = {one["name"]: one["steps"] for one in server.get("runs/test/metrics")["series"]}
    assert steps["reward"] == list(range(1, 31))


@pytest.mark.parametrize("command", ["run", "launch"])
def test_an_embedded_run_answers_the_request_that_cancels_it(lab, command):
    lab.job(until("never"))
    lab.write("test.py", "import time; time.sleep(600)")
    running = lab.start_run("--http=0") if command == "run" else lab.launch("--http=0", "test.py")
    server = Server(running)
    wait_until(lambda: '"running"' in server.ask("/api/runs/test")[1], "it to run")
    assert json.loads(server.ask("/api/runs/test/cancel", "POST")[1])["status"] == "cancelled"
    running.finish(1)


def test_silent_callers_of_the_dashboard_hold_few_descriptors(coordinator):
    server = Server(coordinator.process)
    descriptors = Path(f"/proc/{coordinator.process.pid}/fd")
    idle = len(os.listdir(descriptors))
    held = []
    with contextlib.ExitStack() as callers:
        # The server waits for a hang-up each time that it has 128, so these come in several waves.
        for _ in range(200):
            callers.enter_context(socket.create_connection((server.host, server.port)))
            # Its queue is short, and a caller who finds it full waits for a second.
            time.sleep(0.001)
            held.append(len(os.listdir(descriptors)) - idle)
    assert max(held) < 140
    assert server.get("runs")["runs"] == []
