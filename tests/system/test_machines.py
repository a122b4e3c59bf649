"""What all pools that ask another system for machines do, and what is peculiar to ssh."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import SANITIZED, Gate, sha, until, wait_until
from python_scripts import run_script
from services import AWKWARD, Kubernetes, Slurm, Ssh, open_system


@pytest.fixture(params=[Ssh, Slurm, Kubernetes])
def system(request, lab):
    yield from open_system(request.param, lab)


@pytest.fixture
def ssh(lab):
    yield from open_system(Ssh, lab)


def test_training_keeps_its_bits_while_the_system_kills_a_worker(lab, system):
    gate = Gate(lab)
    running = lab.start_run(settings={"pool": json.dumps(system.pool())})
    running.expect("admits only those with the key")
    gate.wait_for(2)
    key = (lab.folder / "troupe-runs/test/cluster.key").read_text().strip()
    assert not lab.processes(key)
    system.kill_a_worker()
    gate.wait_for(3)
    gate.open()
    assert sha(running.finish()) == gate.expected
    holders = subprocess.check_output(
        ["grep", "-rlF", "-f-", "."], input=key, cwd=lab.folder, text=True
    )
    assert holders == "./troupe-runs/test/cluster.key\n"


def test_jobs_searches_and_plugins_run_there(lab, system):
    folder = lab.folder / AWKWARD
    lab.write("note.txt", "travelled")
    line = 'echo "$(cat note.txt) $RANK/$WORLD_SIZE $TROUPE_NODE {x}"; echo loss: {x}'
    tune = {"space": {"x": [2, 1]}, "metric": "loss", "parallel": 1, "run_best": True}
    lab.job(line, {"pool": system.pool(), "files": ["note.txt"], "tune": tune}, nodes=2)
    lab.run(f"--dir={folder}")
    said = [log["text"].split() for log in lab.logs("test", f"--dir={folder}", "--trial", "best")]
    assert [(words[0], words[1], words[3]) for words in said] == [
        ("travelled", f"{rank}/2", "1") for rank in (0, 1)
    ]
    assert said[0][2] != said[1][2]
    wait_until(system.is_empty, "the search's machines to be released")
    actor = {"type": "script", "params": {"name": "basics", "folder": str(lab.folder)}}
    lab.with_plugin({"actor": actor, "pool": system.pool() | {"workers": 2}})
    assert lab.run()["actor"]["result"]["numbers"][1:] == [2, 150_000]


def test_a_python_script_gets_its_machines_there(lab, system):
    lab.write("steps.py", "import os\ndef where():\n    return os.environ['TROUPE_NODE']\n")
    source = f"""
        import steps
        troupe.init(pool={system.pool()!r})
        [name] = troupe.get(Box.remote().add.remote(run.remote(steps.where)))
        until(lambda: name in [one["NodeID"] for one in troupe.nodes()])
        print(troupe.get(run.remote(np.ones, 1_000_000)).sum())"""
    assert run_script(lab, source) == ["1000000.0"]


def test_a_pool_grows_with_the_queue_and_releases_what_is_idle(lab, system):
    pool = system.pool() | {"workers": {"min": 0, "max": 2}, "idle": 0.2}
    line = f"echo $TROUPE_NODE {{x}} >> began; {until('end-{x}')}"
    lab.job(line, {"pool": pool, "tune": {"space": {"x": [1, 2]}}})
    running = lab.start_run()
    first, last = (line.split()[1] for line in sorted(lab.await_lines("began", 2)))
    lab.write(f"end-{last}", "")
    wait_until(lambda: len(system.workers()) < 2, "the idle machine to go")
    assert running.popen.poll() is None
    lab.write(f"end-{first}", "")
    running.finish()
    assert len(lab.lines("began")) == 2


@pytest.mark.parametrize("system", [Slurm, Kubernetes], indirect=True)
def test_a_restarted_coordinator_finds_its_machines_and_orphans_leave(lab, system):
    gate = Gate(lab)
    settings = {"pool": json.dumps(system.pool() | {"patience": 8})}
    running = lab.start_run(settings=settings)
    gate.wait_for(2)
    before = system.workers()
    running.kill()
    running = lab.start_run(settings=settings)
    gate.wait_for(4)
    assert system.workers() == before
    running.kill()
    wait_until(lambda: not system.workers(), "the workers to give up")
    gate.open()
    assert sha(lab.run(settings=settings)) == gate.expected


def test_a_worker_that_cannot_reach_the_coordinator_is_reported_as_that(lab, system):
    lab.job(["true"], {"pool": system.pool() | {"workers": 1, "patience": 4}})
    running = lab.start_run("--advertise", "127.0.0.1:1")
    running.expect("has started, but cannot reach the coordinator")
    running.send(signal.SIGINT)
    running.finish(130)


def test_ssh_tunnels_sends_the_bundle_once_and_goes_on_without_a_host(lab, ssh):
    lab.write("hosts", "# Ours\r\nsix slots=1\r\nclosed\r\n")
    pool = ssh.pool(hosts=None, hostfile="hosts", tunnel=True)
    lab.job(f"env > seen; {until('end')}", {"pool": pool})
    running = lab.start_run()
    running.expect(r"(?s)closed: .*Connection refused")
    assert not [line for line in lab.await_lines("seen") if line.startswith("LD_")]
    listening = [line.split()[3] for line in ssh.call("ss", "-Hltn").splitlines()]
    assert all(at.startswith(("127.", "[::1]")) or at.endswith(":22022") for at in listening)
    running.kill()
    wait_until(ssh.is_empty, "the worker to end with its link")
    (bundle,) = ssh.cache.glob("troupe/bundles/*")
    sent = bundle.stat().st_ino
    lab.write("end", "")
    lab.run()
    assert [file.stat().st_ino for file in ssh.cache.glob("troupe/bundles/*")] == [sent]


def test_ssh_keeps_host_key_checking_and_gives_up(lab, ssh):
    (ssh.folder / "known").write_text("")
    lab.job(["true"], {"pool": ssh.pool(hosts=["one"])})
    assert "Host key verification failed" in lab.run(status=1)["error"]


def test_work_that_no_host_can_hold_fails(lab, ssh):
    lab.job(["true"], {"pool": ssh.pool()}, resources={"cpus": 4})
    assert "cannot hold what the run asks for" in lab.run(status=1)["error"]


@pytest.mark.skipif(SANITIZED, reason="the sanitizers need their folder of reports")
def test_the_bundle_runs_in_a_root_with_nothing_but_busybox(lab, namespaces):
    if not (busybox := shutil.which("busybox")):
        (pytest.fail if os.environ.get("TROUPE_TEST_ALL") else pytest.skip)("needs busybox")
    root = lab.folder / "root"
    for name in ("bin", "proc", "dev", "tmp", "my place"):
        (root / name).mkdir(parents=True)
    shutil.copy(busybox, root / "bin")
    subprocess.run(
        ["chroot", root, "/bin/busybox", "--install", "-s", "/bin"], check=True, env=lab.environment
    )
    lab.start("bundle", "packed.tar.gz").finish()
    subprocess.run(
        ["tar", "-xf", lab.folder / "packed.tar.gz", "-C", root / "my place"], check=True
    )
    lab.experiment("sphere", {"dimension": 50}, generations=5)
    expected = sha(lab.run())
    lab.job(["env"], name="job")
    for name in ("test.json", "job.json"):
        shutil.copy(lab.folder / name, root / "tmp")
    (root / "tmp").chmod(0o1777)
    enter = f"""mount --rbind /proc {root}/proc && mount --rbind /dev {root}/dev &&
        exec chroot --userspec=65534:65534 {root} \
        sh -c 'cd /tmp; HOME=/tmp TMPDIR=/tmp exec "$@"' - "$@" """
    lab.prefix = ["unshare", "--mount", "sh", "-c", enter, "-"]
    lab.binary = Path("/my place/troupe/bin/troupe")
    assert sha(lab.run(settings={"pool.type": "processes"})) == expected
    lab.run(file="job.json")
    assert "my place" not in lab.logs("job")[0]["text"]


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        ({"type": "ssh"}, "pool.params.hosts"),
        ({"type": "ssh", "params": {"hosts": ["a slots=many"]}}, "no number of slots"),
        ({"type": "ssh", "params": {"hostfile": "absent"}}, "absent"),
        ({"type": "kubernetes"}, "image"),
        ({"type": "slurm", "workers": {"min": 3, "max": 2}}, "pool.workers"),
        ({"type": "threads", "workers": {"max": 2}}, "a range is for"),
    ],
)
def test_bad_pools_are_refused(lab, pool, words):
    lab.experiment("sphere", {"dimension": 2}, {"pool": pool}, generations=1)
    assert words in lab.run("--dry-run", status=2)["error"]
