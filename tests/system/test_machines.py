"""Pools that get their machines from a real sshd, Slurm or Kubernetes API server."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, SANITIZED, Coordinator, Gate, sha, until, wait_until
from python_scripts import run_script
from services import Kubernetes, Slurm, Ssh

AWKWARD = "-a b'c\"d $HOME $(PATH) `x` %j"


def open_system(kind, lab):
    if not os.environ.get("TROUPE_TEST_ALL"):
        pytest.skip("needs sshd, Slurm and Kubernetes; use tools/test --all")
    system = kind(lab)
    try:
        yield system
        wait_until(system.is_empty, "its machines to be released")
    finally:
        system.close()


@pytest.fixture(params=[Ssh, Slurm, Kubernetes])
def system(request, lab):
    yield from open_system(request.param, lab)


@pytest.fixture
def ssh(lab):
    yield from open_system(Ssh, lab)


@pytest.fixture
def slurm(lab):
    yield from open_system(Slurm, lab)


@pytest.fixture
def kubernetes(lab):
    yield from open_system(Kubernetes, lab)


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


def test_a_borrowed_machine_keeps_the_output_that_it_could_not_send(lab, slurm):
    lab.write("notes", "")
    line = f"echo weights > model; echo >> {lab.folder}/ran; sleep 100"
    lab.job(line, {"files": ["notes"], "pool": slurm.pool() | {"patience": 2}}, grace=0)
    running = lab.start_run()
    lab.await_lines("ran")
    running.kill()
    wait_until(lambda: not slurm.workers(), "the workers to give up")
    [model] = lab.folder.glob("tmp/troupe-*/work/*/files/model")
    assert model.read_text() == "weights\n"
    shutil.rmtree(model.parents[3])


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


def test_slurm_gets_the_requests_and_its_refusal_is_quoted(lab, slurm):
    line = "echo $CUDA_VISIBLE_DEVICES; scontrol show job $SLURM_JOB_ID"
    pool = slurm.pool(time_limit="30m", flags=["--job-name=" + AWKWARD]) | {"workers": 1}
    lab.job(line, {"pool": pool}, resources={"cpus": 2, "memory": "1GiB", "gpus": 2})
    script = lab.run("--dry-run")["pool"]["submission"]
    assert "--cpus-per-task=2 --mem=1024M --gres=gpu:2" in script
    assert not slurm.jobs("--states=all")
    lab.run()
    said = lab.logs("test")[0]["text"]
    assert said.startswith("0,1\n")
    assert {"TimeLimit=00:30:00", "CPUs/Task=2", "MinMemoryNode=1G"} <= set(said.split())
    refused = lab.run(status=1, settings={"pool.params.partition": "nowhere"})
    assert "invalid partition specified: nowhere" in refused["error"]


def in_place_of(lab, tool, script):
    """`script` may call the real one as "$real"."""
    real = shutil.which(tool, path=lab.environment["PATH"])
    (lab.folder / "bin").mkdir(exist_ok=True)
    lab.write(f"bin/{tool}", f"#!/bin/sh\nreal={real}\ncd {lab.folder}\n{script}\n")
    (lab.folder / "bin" / tool).chmod(0o755)
    lab.environment["PATH"] = f"{lab.folder}/bin:{lab.environment['PATH']}"


def test_a_queued_job_outlasts_a_refusal_an_outage_and_maintenance(lab, slurm):
    in_place_of(lab, "sbatch", 'mkdir first || { echo QOSMaxSubmit >&2; exit 1; }; exec $real "$@"')
    in_place_of(lab, "squeue", '[ ! -e away ] || { echo >> asked; exit 1; }; exec $real "$@"')
    slurm.call("scontrol", "update", "partition=main", "state=down")
    lab.job("true {x}", {"pool": slurm.pool() | {"patience": 1}, "tune": {"space": {"x": [1, 2]}}})
    running = lab.start_run()
    running.expect("asking for no more machines")
    running.expect("PartitionDown")
    lab.write("away", "")
    lab.await_lines("asked", 2)
    (lab.folder / "away").unlink()
    slurm.call("scontrol", "update", "partition=main", "state=up")
    running.finish()


def test_no_more_is_asked_for_than_the_trials_can_use_and_a_replaced_runs_machines_leave(
    lab, slurm
):
    pool = slurm.pool() | {"workers": {"max": 20}, "patience": 3}
    lab.job(
        f"echo {{x}} >> began; {until('end')}", {"pool": pool, "tune": {"space": {"x": [1, 2]}}}
    )
    running = lab.start_run()
    lab.await_lines("began", 2)
    first = slurm.jobs("--states=all")
    assert len(first) == 2
    running.kill()
    running = lab.start_run("--fresh")
    wait_until(lambda: not set(first) & set(slurm.jobs()), "the first run's machines to leave")
    lab.write("end", "")
    running.finish()


def test_work_that_no_host_can_hold_fails(lab, ssh):
    lab.job(["true"], {"pool": ssh.pool()}, resources={"cpus": 4})
    assert "cannot hold what the run asks for" in lab.run(status=1)["error"]


def test_a_job_that_was_left_without_its_secret_gets_it(lab, kubernetes):
    in_place_of(lab, "kubectl", '$real "$@" || exit; [ $1 != create ] || ! mkdir first 2>/dev/null')
    lab.job(["true"], {"pool": kubernetes.pool()})
    lab.run()
    assert "kubectl exited" in lab.stderr


def test_a_slurm_worker_drains_before_its_time_is_up(lab, slurm):
    gate = Gate(lab)
    pool = slurm.pool(time_limit="30m", drain="5m") | {"workers": 1}
    running = lab.start_run(settings={"pool": json.dumps(pool)})
    gate.wait_for(1)
    (first,) = slurm.jobs()
    slurm.call("scontrol", "update", f"job={first}", "TimeLimit=1")
    wait_until(lambda: slurm.jobs() not in ([], [first]), "its successor")
    gate.wait_for(2)
    gate.open()
    assert sha(running.finish()) == gate.expected
    assert first not in slurm.jobs("--states=TIMEOUT")


def test_inside_an_allocation_workers_are_steps(lab, slurm):
    lab.job("echo $SLURM_JOB_ID $SLURMD_NODENAME", {"pool": slurm.pool()}, nodes=2)
    lab.run(prefix=[*slurm.prefix, "salloc", "--quiet", "--nodes=2"])
    (job,) = slurm.jobs("--states=all")
    assert sorted(log["text"] for log in lab.logs("test")) == [f"{job} n1\n", f"{job} n2\n"]


def test_a_batch_coordinator_hands_over_to_its_successor(lab, slurm):
    gate = Gate(lab)
    folder = lab.folder / AWKWARD
    pool = slurm.pool(time_limit="30m") | {"workers": 1}
    first = lab.run("--batch", f"--dir={folder}", settings={"pool": json.dumps(pool)})["slurm_job"]
    gate.wait_for(1)
    slurm.call("scancel", "--batch", "--signal=USR1", first)
    gate.wait_for(2)
    assert first not in slurm.jobs()
    gate.open()
    wait_until(slurm.is_empty, "the run to end")
    assert sha(lab.start("status", "test", f"--dir={folder}").finish()) == gate.expected


def test_the_api_server_accepts_gpu_and_tpu_manifests(lab, kubernetes):
    def job_for(resources, **params):
        pool = {"type": "kubernetes", "params": {"image": "troupe"} | params}
        lab.job(["true"], {"pool": pool}, resources=resources)
        job = json.loads(lab.run("--dry-run")["pool"]["submission"])["items"][0]
        made = kubernetes.kubectl(
            "create", "-f-", "--dry-run=server", "-ojson", stdin=json.dumps(job)
        )
        spec = json.loads(made)["spec"]
        return spec, spec["template"]["spec"]

    template = {"spec": {"containers": [{"env": [{"name": "A", "value": AWKWARD}]}]}}
    _, pod = job_for({"gpus": "h100:8"}, pod_template=template)
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "8"
    assert pod["containers"][0]["env"] == [{"name": "A", "value": AWKWARD}]
    assert pod["nodeSelector"] == {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
    assert pod["tolerations"][0]["key"] == "nvidia.com/gpu"
    spec, pod = job_for({"tpus": "v5e:4x4"})
    assert (spec["completionMode"], spec["parallelism"], spec["completions"]) == ("Indexed", 4, 4)
    assert pod["containers"][0]["resources"]["limits"]["google.com/tpu"] == "4"
    assert pod["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
        "cloud.google.com/gke-tpu-topology": "4x4",
    }


def test_kubernetes_refusals_are_quoted(lab, kubernetes):
    lab.job(["true"], {"pool": kubernetes.pool(image="absent") | {"workers": 1, "patience": 1}})
    assert "ErrImagePull: absent: not found" in lab.run(status=1)["error"]
    kubernetes.kubectl("create", "quota", "none", "--hard=pods=0")
    used = json.dumps({"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}})
    kubernetes.kubectl("patch", "quota", "none", "--subresource=status", "--type=merge", "-p", used)
    running = lab.start_run(settings={"pool.patience": 60})
    running.expect("exceeded quota: none")
    running.send(signal.SIGINT)
    running.finish(130)


def test_a_standing_coordinator_needs_no_more_than_its_role(lab, kubernetes):
    kubernetes.kubectl("apply", "-f", ROOT / "apps/deploy/coordinator.yaml")
    kubernetes.log_in("troupe", kubernetes.kubectl("create", "token", "troupe").strip())
    coordinator = Coordinator(lab, "0.0.0.0:0")
    lab.job(f"echo >> began; {until('end')}", {"pool": kubernetes.pool()}, nodes=2)
    coordinator.ask("run", "test.json", "--detach")
    lab.await_lines("began", 2)
    coordinator.process.kill()
    coordinator.restart()
    lab.write("end", "")
    coordinator.await_status("test", "succeeded")
    assert (len(lab.lines("began")), len(kubernetes.pods)) == (2, 2)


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
