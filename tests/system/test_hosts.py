"""What Troupe takes from its host: cgroups, which are stand-ins here, and systemd."""

import os
import shutil
import subprocess

import pytest
from harness import TROUPE
from python_scripts import run_script

V1 = "4:memory:/jobs/mine\n3:cpu,cpuacct:/jobs/mine\n2:cpuset:/other\n0::/unused\n"
V2 = "0::/jobs/mine\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs CPUs to limit")
@pytest.mark.parametrize(
    ("cgroups", "files", "limited"),
    [
        (V2, {"jobs/mine/cpu.max": "100000 100000\n"}, True),
        (V2, {"jobs/mine/cpu.max": "max 100000\n", "jobs/cpu.max": "50000 100000\n"}, True),
        (V2, {"jobs/mine/cpu.max": "max 100000\n", "other/cpu.max": "50000 100000\n"}, False),
        (V1, {"cpu/jobs/cpu.cfs_quota_us": "500\n", "cpu/jobs/cpu.cfs_period_us": "500\n"}, True),
        # A container has its own cgroup at the top.
        (V1, {"cpu/cpu.cfs_quota_us": "500\n", "cpu/cpu.cfs_period_us": "500\n"}, True),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "500\n"}, False),
    ],
)
def test_a_node_offers_no_more_cpus_than_its_quota(lab, machine, cgroups, files, limited):
    machine({"proc/self/cgroup": cgroups})
    machine({f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    lab.job(["true"], resources={"cpus": 100000})
    offer = 1 if limited else len(os.sched_getaffinity(0))
    assert lab.run(status=2)["error"].endswith(f"the largest offer is {offer}")


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    ("cgroups", "counter"),
    [(V1, "memory/jobs/mine/memory.oom_control"), (V2, "jobs/mine/memory.events")],
)
def test_only_a_kill_in_its_own_cgroup_means_out_of_memory(lab, machine, cgroups, counter, own):
    counters = ["proc/vmstat", f"sys/fs/cgroup/{counter}"]
    die = f"cd root; for file in {' '.join(counters[: 1 + own])}; do echo oom_kill 9 > $file; done"

    machine({"proc/self/cgroup": cgroups} | dict.fromkeys(counters, "oom_kill 7\n"))
    tune = {"space": {"x": [1]}, "metric": "loss"}
    lab.job(f": {{x}}; {die}; kill -9 $$", {"tune": tune})
    assert lab.run(status=1)["tune"]["trials"][0]["out_of_memory"] == own

    machine(dict.fromkeys(counters, "oom_kill 7\n"))
    source = (
        f"print(error_of(run.options(max_retries=0).remote(os.system, '{die}; kill -9 $PPID')))"
    )
    assert ("for lack of memory" in run_script(lab, source)[0]) == own


@pytest.mark.parametrize("role", ["worker", "coordinator"])
def test_a_unit_suits_infiniband_and_the_longest_grace(lab, role):
    install = [TROUPE, "service", "install", role, "--user"]
    subprocess.run(install, env=lab.environment, check=True, capture_output=True)
    file = lab.folder / f".config/systemd/user/troupe-{role}.service"
    assert {"LimitMEMLOCK=infinity", "TimeoutStopSec=70min"} <= set(file.read_text().splitlines())
    lab.job(["true"], grace="70m")
    assert "grace" in lab.run(status=2)["error"]
    if analyze := shutil.which("systemd-analyze"):
        verdict = subprocess.run([analyze, "verify", file], capture_output=True, check=True)
        assert file.name.encode() not in verdict.stderr


def test_systemd_does_not_start_a_worker_again_whose_key_was_refused(lab, coordinator):
    install = [TROUPE, "service", "install", "worker", "--dry-run"]
    unit = subprocess.check_output(install, env=lab.environment, text=True)
    assert "RestartPreventExitStatus=2" in unit.splitlines()
    lab.write("wrong.key", "0" * 64)
    worker = lab.start("worker", "--coordinator", coordinator.address, "--key-file", "wrong.key")
    assert "another cluster key" in worker.finish(2)["error"]
