"""torchrun's contract, with scripts that need no PyTorch."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import free_port, until, wait_until

DUMP = """
import json, os, sys
facts = {"argv": sys.argv, "path": sys.path, "name": __name__, "file": __file__, "cwd": os.getcwd(),
         "globals": sorted(globals()), "orig": sys.orig_argv, "env": dict(os.environ),
         "main": sys.modules["__main__"].__dict__ is globals()}
json.dump(facts, open(f"{os.environ['OUT']}-{os.environ['RANK']}", "w"))
"""
# Notes its world, and goes on until there is a file `end`.
WAIT = """
import os, time
names = "RANK WORLD_SIZE TORCHELASTIC_RESTART_COUNT MASTER_PORT".split()
with open("worlds", "a") as file:
    file.write(" ".join([*(os.getenv(name, "0") for name in names), str(os.getpid())]) + "\\n")
while not os.path.exists("end"):
    time.sleep(0.01)
"""


def dumped(lab, name, rank):
    return json.loads((lab.folder / f"{name}-{rank}").read_text())


def worlds(lab, count):
    return [list(map(int, line.split())) for line in lab.await_lines("worlds", count)]


def elastic(port, nodes="1:3"):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
    return [*meeting, "--nnodes", nodes, "--rdzv-conf=last_call_timeout=0,read_timeout=1"]


@pytest.mark.skipif(
    "TROUPE_TEST_TORCH" not in os.environ, reason="needs PyTorch; use tools/test --all"
)
def test_the_environment_and_arguments_are_those_of_real_torchrun(lab):
    lab.write("dump.py", DUMP)
    python = Path(os.environ["TROUPE_TEST_TORCH"])
    lab.environment["PATH"] = f"{python.parent}:{lab.environment['PATH']}"
    lab.environment["PET_MAX_RESTARTS"] = "4"
    words = ["--nproc_per_node", "2", "--role=learner", "--rdzv-id", "seven", "--master-port"]
    words += [str(free_port()), "dump.py", "--json", "-m", "${local_rank}", "$$x", "{output_dir}"]
    lab.environment["OUT"] = "theirs"
    theirs = [python.with_name("torchrun"), *words]
    subprocess.run(theirs, cwd=lab.folder, env=lab.environment, check=True, capture_output=True)
    lab.environment["OUT"] = "ours"
    lab.launch(*words).finish()
    for rank in (0, 1):
        theirs, ours = dumped(lab, "theirs", rank), dumped(lab, "ours", rank)
        assert ours["argv"] == theirs["argv"]
        assert (ours["cwd"], ours["file"]) == (theirs["cwd"], theirs["file"])
        differing = {
            name for name, value in theirs["env"].items() if ours["env"].get(name) != value
        }
        assert differing - {"OUT"} == {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_USE_AGENT_STORE"}
        assert ours["env"]["TORCHELASTIC_ERROR_FILE"].endswith(".json")
        added = {name for name in ours["env"].keys() - theirs["env"].keys() if "TROUPE" not in name}
        assert added <= {"PWD", "PYTHONPATH", "PYTHONUNBUFFERED"}


@pytest.mark.parametrize("target", [["sub/dump.py"], ["-m", "sub.dump"]])
def test_a_warm_rank_sees_what_a_cold_one_does(lab, target):
    (lab.folder / "sub").mkdir()
    lab.write("sub/dump.py", DUMP + "sys.exit(os.environ['TROUPE_ATTEMPT'] == '1')")
    setup = "--set=setup=export FROM_SETUP=1 MASTER_ADDR=elsewhere"
    for kind, flags in {"cold": [], "warm": ["--warm-spares"]}.items():
        lab.environment["OUT"] = kind
        words = [*flags, "--set=job.framework=jax", setup, "--max-restarts=1", *target, "a b", "é"]
        assert lab.launch(*words).finish()["job"]["restarts"] == 1
    cold, warm = dumped(lab, "cold", 0), dumped(lab, "warm", 0)
    for facts in (cold, warm):
        for name in [
            "OUT",
            "TROUPE_RUN",
            "TROUPE_CHANNEL",
            "TROUPE_KEEPER",
            "TROUPE_OUTPUT_DIR",
            "JAX_COORDINATOR_ADDRESS",
            "JAX_COORDINATOR_BIND_ADDRESS",
            "OMPI_MCA_orte_hnp_uri",
        ]:
            assert facts["env"].pop(name)
    assert warm == cold


def test_a_spare_imports_once_and_its_ranks_fail_as_cold_ones_do(lab):
    lab.write("slow.py", "open('imports', 'a').write('once\\n')")
    lab.write("fail.py", "import slow\ndef f():\n    raise KeyError('gone')\nf()")
    words = ["--set=job.framework=jax", "--max-restarts=2", "fail.py"]
    warm = lab.launch("--warm-spares", "--preload=slow", *words).finish(1)
    assert lab.lines("imports") == ["once"]
    assert warm["job"]["restarts"] == 2
    assert warm["error"] == lab.launch(*words).finish(1)["error"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--numa-binding node", "--numa-binding 'node' is not supported"),
        ("--rdzv_backend=etcd", "--rdzv-backend 'etcd' is not supported"),
        ("--logs-specs mine", "--logs-specs"),
        ("--event-log-handler console", "--event-log-handler"),
        ("--rdzv-conf store_type=file", "'store_type=file' is not supported"),
        ("--rdzv-conf protocol", "must be KEY=VALUE"),
        ("--nnodes 3:2", "--nnodes must be a whole number from 3"),
        ("--nproc-per-node 0", "--nproc-per-node must be"),
        ("--max-restarts -1", "--max-restarts"),
        ("--nodes 2", "did you mean '--nnodes'"),
        ("--rdzv 2", "could be"),
        ("--tee 4", "--tee must be"),
        ("--signals-to-handle SIGKILL", "'SIGKILL' cannot be passed on"),
        ("--nnodes 3 --node-unit 2", "multiple of 2"),
        ("--nnodes 2 --node-rank 2", "--node-rank must be"),
        ("--no-python --warm-spares", "needs a command such as"),
        ("--checkpoint-dir .", "a folder of its own"),
        ("--coordinator 127.0.0.1:1 --tee 3", "--tee is for ranks on this host"),
        ("missing.py", "there is no script 'missing.py'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(lab, words, complaint):
    lab.write("a.py", "")
    assert complaint in lab.launch(*words.split(), "a.py").finish(2)["error"]
    assert not (lab.folder / "troupe-runs").exists()


def test_an_unknown_rendezvous_key_is_passed_over_with_a_warning(lab):
    lab.launch("--rdzv-conf=protocol=https", "--no-python", "true").finish()
    assert "--rdzv-conf 'protocol' has no effect" in lab.stderr


def test_pytorch_is_asked_how_many_devices_of_other_makers_there_are(lab, machine):
    (lab.folder / "packages").mkdir()
    lab.environment["PYTHONPATH"] = str(lab.folder / "packages")
    lab.write(
        "packages/torch.py",
        """
class xpu:
    is_available = lambda: True
    device_count = lambda: 3
accelerator = xpu
""",
    )
    for word in ("xpu", "auto"):
        lab.launch(
            f"--nproc-per-node={word}", "--no-python", "sh", "-c", f"echo >> {word}"
        ).finish()
        assert len(lab.lines(word)) == 3
    error = lab.launch("--nproc-per-node=npu", "--no-python", "true").finish(2)["error"]
    assert "PyTorch finds no such device" in error
    assert "no attribute 'npu'" in error


def test_a_rank_runs_its_users_own_sitecustomize(lab):
    (lab.folder / "packages").mkdir()
    lab.environment["PYTHONPATH"] = str(lab.folder / "packages")
    lab.write("packages/sitecustomize.py", "mine = True")
    lab.write("a.py", "import sys\nassert sys.modules['sitecustomize'].mine")
    lab.launch("a.py").finish()


def test_output_is_redirected_teed_and_filtered_as_by_torchrun(lab):
    lab.write(
        "say.py",
        "import os, sys\nr = os.environ['RANK']\n"
        "print('out', r)\nprint('other')\nprint('err', r, file=sys.stderr)",
    )
    plain = lab.launch("--nproc", "2", "say.py", as_json=False)
    assert plain.popen.wait() == 0
    assert sorted(plain.output.read_text().splitlines()) == ["other", "other", "out 0", "out 1"]
    assert sorted(plain.stderr.splitlines()) == ["err 0", "err 1"]

    words = "--nproc-per-node=3 --log-dir=logs --rdzv-id=x -r 2 -t1 --local-ranks-filter=0,2"
    teed = lab.launch(*words.split(), "--duplicate_stdout_filters=out", "say.py", as_json=False)
    assert teed.popen.wait() == 0
    shown = [f"[default{rank}]:{text}" for rank in (0, 2) for text in ("other", f"out {rank}")]
    assert (sorted(teed.output.read_text().splitlines()), teed.stderr) == (shown, "")
    (attempt,) = lab.folder.glob("logs/x_*/attempt_0")
    assert (attempt / "1/stdout.log").read_text() == "out 1\nother\n"
    assert (attempt / "2/stderr.log").read_text() == "err 2\n"
    assert sorted((attempt / "filtered_stdout.log").read_text().splitlines()) == shown[1::2]


@pytest.mark.parametrize("name", ["INT", "QUIT", "USR1"])
def test_a_signal_is_passed_on_and_then_the_grace_runs_out(lab, name):
    line = f"trap 'echo {name} >> got' {name}; echo >> ready; {until('never')}"
    flags = ["--signals-to-handle", f"SIG{name}", "--shutdown-timeout=1", "--no-python"]
    launcher = lab.launch(*flags, "--nproc-per-node=2", "sh", "-c", line)
    lab.await_lines("ready", 2)
    launcher.send(signal.Signals[f"SIG{name}"])
    assert launcher.finish(128 + signal.Signals[f"SIG{name}"])["status"] == "interrupted"
    assert lab.lines("got") == [name, name]


def test_a_signal_to_every_process_leaves_the_ranks_their_grace(lab):
    line = f"trap '{until('go')}; echo saved > got; exit' TERM; echo >> ready; {until('never')}"
    launcher = lab.launch("--no-python", "sh", "-c", line.replace("sleep 0.01", ":"))
    lab.await_lines("ready")
    for pid in lab.processes():
        os.kill(pid, signal.SIGTERM)
    lab.write("go", "")
    assert launcher.finish(143)["status"] == "interrupted"
    assert lab.lines("got") == ["saved"]


@pytest.mark.parametrize("flags", [[], ["--warm-spares", "--set=job.framework=jax"]])
def test_a_killed_launcher_leaves_no_rank_and_no_shared_memory(lab, flags):
    lab.write("wait.py", "import troupe\ntroupe.save(bytearray(1 << 20), 1)\n" + WAIT)
    before = set(os.listdir("/dev/shm"))
    launcher = lab.launch(*flags, "--nproc-per-node=2", "wait.py")
    rank = next(world[-1] for world in worlds(lab, 2) if world[0] == 0)
    # It has no name, so it goes with the last process that has it.
    maps = Path(f"/proc/{rank}/maps").read_text()
    assert "/memfd:troupe-checkpoint (deleted)" in maps
    assert "/dev/shm" not in maps
    launcher.kill()
    wait_until(lambda: not lab.processes(), "the ranks to end")
    assert set(os.listdir("/dev/shm")) <= before


def test_launches_of_one_script_run_side_by_side(lab):
    lab.write("wait.py", WAIT)
    launchers = [lab.launch("wait.py") for _ in range(2)]
    assert len({world[3] for world in worlds(lab, 2)}) == 2
    lab.write("end", "")
    assert [launcher.finish()["status"] for launcher in launchers] == ["succeeded"] * 2


def test_static_hosts_run_their_own_commands_under_their_node_ranks(lab, network):
    *hosts, _ = network
    lab.write("dump.py", DUMP)
    lab.environment["OUT"] = "seen"
    meeting = ["--nnodes=2", "--master-addr=192.0.2.1"]
    second = lab.launch(*meeting, "--node-rank=1", "--nproc=2", "dump.py", "b", prefix=hosts[1])
    first = lab.launch(*meeting, "--node_rank=0", "dump.py", "a", prefix=hosts[0])
    assert first.finish()["id"] == second.finish()["id"]
    seen = [dumped(lab, "seen", rank) for rank in range(3)]
    assert [facts["argv"][1] for facts in seen] == ["a", "b", "b"]
    names = ["GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE"]
    assert ["".join(map(facts["env"].get, names)) for facts in seen] == ["0013", "1023", "1123"]
    assert seen[1]["env"]["MASTER_ADDR"] == "192.0.2.1"
    assert len({facts["env"]["MASTER_PORT"] for facts in seen}) == 1


def test_hosts_come_and_go_for_free_and_cannot_dodge_the_limit(lab):
    lab.write("wait.py", WAIT)
    words = [*elastic(free_port()), "--max-restarts=1", "wait.py"]
    owner = lab.launch(*words)
    worlds(lab, 1)
    guest = lab.launch(*words)
    os.kill(worlds(lab, 3)[-1][-1], signal.SIGKILL)
    worlds(lab, 5)
    guest.kill()
    worlds(lab, 6)
    guest = lab.launch(*words)
    seen = worlds(lab, 8)
    assert [world[1:3] for world in seen] == [
        [size, restarts]
        for size, restarts in [(1, 0), (2, 0), (2, 1), (1, 1), (2, 1)]
        for _ in range(size)
    ]
    assert len({world[3] for world in seen}) == 5
    os.kill(seen[-1][-1], signal.SIGKILL)
    assert "killed by SIGKILL" in guest.finish(1)["error"]
    attempts = owner.finish(1)["job"]["attempts"]
    assert [(attempt["reason"], attempt["action"]) for attempt in attempts] == [
        ("resized", "regroup"),
        ("killed", "restart_ranks"),
        ("node_lost", "regroup"),
        ("resized", "regroup"),
        ("killed", "abort"),
    ]


def test_a_host_with_another_key_or_job_is_told_what_to_do(lab):
    lab.write("wait.py", WAIT)
    lab.write("other.key", "k" * 64)
    words = [*elastic(free_port()), "wait.py"]
    owner = lab.launch(*words)
    worlds(lab, 1)
    error = lab.launch("--key-file=other.key", *words).finish(2)["error"]
    assert "All launchers need one key: copy 127.0.0.1:" in error
    assert "--rdzv-id none" in lab.launch("--rdzv-id=mine", *words).finish(2)["error"]
    guest = lab.launch(*words)
    worlds(lab, 3)
    owner.kill()
    assert "gave up after" in guest.finish(1)["error"]


def test_a_launch_that_has_enough_hosts_says_that_it_waits_for_more(lab):
    lab.write("wait.py", WAIT)
    launcher = lab.launch(*elastic(free_port()), "--rdzv-conf=last_call_timeout=600", "wait.py")
    launcher.expect("it waits up to 10m.* for 3 nodes, then starts on 1 or more")
    launcher.kill()


def test_too_few_hosts_end_the_job_at_its_join_timeout(lab):
    lab.write("wait.py", WAIT)
    words = [
        "--nnodes=2",
        f"--master-port={free_port()}",
        "--rdzv-conf=join_timeout=0.5",
        "wait.py",
    ]
    assert "did not get its nodes within" in lab.launch(*words).finish(1)["error"]
    assert "gave up after" in lab.launch("--node-rank=1", *words).finish(1)["error"]


def test_with_a_coordinator_it_runs_on_the_workers(lab, coordinator):
    lab.write("dump.py", DUMP)
    for name in "ab":
        coordinator.add_worker(name)
    words = [*coordinator.flags, "--nnodes=2", "--set=env.OUT=seen", "dump.py", "${local_rank}"]
    assert [lab.launch(*words).finish()["id"][-6:] for _ in range(2)] == ["dump@1", "dump@2"]
    seen = [dumped(lab, "seen", rank) for rank in (0, 1)]
    assert {facts["env"]["TROUPE_NODE"] for facts in seen} == {"a", "b"}
    assert seen[1]["argv"] == ["dump.py", "0"]
