"""The `slurm` pool, against a real Slurm."""

import json
import os
import shutil
import signal

import pytest
from harness import Coordinator, Gate, sha, until, wait_until
from services import AWKWARD, AccountedSlurm, Slurm, in_place_of, open_system


@pytest.fixture
def slurm(lab):
    yield from open_system(Slurm, lab)


@pytest.fixture
def accounted(lab):
    yield from open_system(AccountedSlurm, lab)


def count_listings(lab):
    """Troupe's own calls of squeue each add the time to the file `listed`."""
    in_place_of(lab, "squeue", '[ $1 != --all ] || date +%s.%N >> listed; exec $real "$@"')


def await_reason(lab, words):
    def reason():
        status = lab.start("status", "test")
        return status.popen.wait() == 0 and words in (status.finish()["waiting"] or "")

    wait_until(reason, f"a status with {words}")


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


def test_a_queued_job_outlasts_a_refusal_an_outage_and_maintenance(lab, slurm):
    in_place_of(lab, "sbatch", 'mkdir first || { echo busy >&2; exit 1; }; exec $real "$@"')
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


def test_a_requeued_batch_coordinator_starts_over_only_once(lab, slurm):
    lab.job(["false"], max_restarts=0)
    folder = f"--dir={lab.folder / AWKWARD}"
    lab.run(folder, status=1)
    lab.job(f"echo >> began; {until('end')}", {"pool": slurm.pool() | {"workers": 1}})
    job = lab.run("--batch", "--fresh", folder)["slurm_job"]
    lab.await_lines("began")
    slurm.call("scontrol", "requeue", job)
    lab.await_lines("began", 2)
    lab.write("end", "")
    wait_until(slurm.is_empty, "the run to end")
    status = lab.start("status", "test", folder).finish()
    assert (status["id"], status["status"]) == ("test@2", "succeeded")


def test_a_limit_on_submitted_jobs_is_waited_out_unless_it_is_too_low(lab, accounted):
    accounted.limit("MaxSubmitJobsPerUser=2")
    lab.job(["true"], {"pool": accounted.pool() | {"workers": 3}}, nodes=3)
    assert "QOSMaxSubmitJobPerUserLimit" in lab.run(status=1)["error"]
    wait_until(accounted.is_empty, "its two machines to leave")

    others = [accounted.call("sbatch", "--parsable", "--hold", "--wrap=true").strip() for _ in "ab"]
    in_place_of(lab, "sbatch", '$real "$@" || { echo >> refused; exit 1; }')
    pool = accounted.pool() | {"workers": {"max": 5}}
    lab.job("true {x}", {"pool": pool, "tune": {"space": {"x": [1, 2, 3, 4, 5]}}})
    running = lab.start_run("--fresh")
    await_reason(lab, "QOSMaxSubmitJobPerUserLimit")
    # Any other refusal would have ended the run at the fourth.
    lab.await_lines("refused", 4)
    accounted.call("scancel", *others)
    assert [trial["status"] for trial in running.finish()["tune"]["trials"]] == ["succeeded"] * 5


def test_a_hold_that_can_never_pass_fails_at_once(lab, accounted):
    def refusal(partition="", flags=(), **resources):
        name = f"p{len(lab.started)}"
        accounted.call("scontrol", "create", f"partition={name}", "nodes=ALL", *partition.split())
        pool = accounted.pool(partition=name, time_limit="30m", flags=flags)
        lab.job(["true"], {"pool": pool | {"workers": 1, "patience": "1h"}}, resources=resources)
        error = lab.run("--fresh", status=1)["error"]
        assert "Slurm holds job" in error
        return error

    failed = accounted.call("sbatch", "--parsable", "--wrap=false").strip()
    assert "DependencyNeverSatisfied" in refusal(flags=[f"--dependency=afterok:{failed}"])
    assert "PartitionTimeLimit" in refusal("MaxTime=10")
    assert "MaxMemPerLimit" in refusal("MaxMemPerNode=100", memory="1GiB")
    assert "account not permitted" in refusal("AllowAccounts=others")
    assert "QOS not permitted" in refusal("DenyQos=normal")
    accounted.limit("MinTRESPerJob=cpu=2")
    assert "QOSMinCpuNotSatisfied" in refusal()


def test_a_hold_in_one_partition_of_two_is_waited_out(lab, slurm):
    slurm.call("scontrol", "create", "partition=short", "nodes=ALL", "MaxTime=10")
    slurm.call("scontrol", "update", "partition=main", "state=down")
    count_listings(lab)
    lab.job(["true"], {"pool": slurm.pool(partition="main,short", time_limit="30m")})
    running = lab.start_run()
    lab.await_lines("listed", 4)
    slurm.call("scontrol", "update", "partition=main", "state=up")
    running.finish()


def test_a_kind_of_gpu_is_asked_for_as_slurm_spells_it(lab, slurm):
    def job_for(kind):
        line = "scontrol show job $SLURM_JOB_ID"
        lab.job(line, {"pool": slurm.pool() | {"workers": 1}}, resources={"gpus": f"{kind}:1"})

    for kind in ("a100_80gb", "A100", "1g.10gb"):
        job_for(kind)
        lab.run()
        assert f"gpu:{kind}:1" in lab.logs("test")[0]["text"]
    for kind, spelled in {"a100": "A100", "A100-80GB": "a100_80gb", "V_100": "V_100"}.items():
        job_for(kind)
        assert f"--gres=gpu:{spelled}:1 " in lab.run("--dry-run")["pool"]["submission"]
    job_for("1g")
    assert "could be any of 1g.10gb, 1g.20gb" in lab.run(status=1)["error"]


def test_a_cancelled_machine_is_not_its_jobs_failure(lab, slurm):
    # proctrack/linuxproc signals the deepest process first, so a job dies before its node hears.
    line = "echo {x} >> began; [ -e end ] || exec sleep 1000"
    top = {"pool": slurm.pool() | {"workers": 6}, "tune": {"space": {"x": list(range(6))}}}
    lab.job(line, top, max_restarts=0)
    running = lab.start_run()
    for attempts in (6, 12):
        lab.await_lines("began", attempts)
        wait_until(lambda: len(lab.processes("sleep\0" + "1000")) == 6, "all to sleep")
        if attempts == 12:
            lab.write("end", "")
        slurm.call("scancel", *slurm.jobs())
    assert [trial["status"] for trial in running.finish()["tune"]["trials"]] == ["succeeded"] * 6


@pytest.mark.parametrize("most", [1, 2])
def test_a_job_that_outlasts_every_machine_and_makes_no_progress_fails(lab, slurm, most):
    # Slurm's limits are whole minutes, so squeue is made to show a machine's time as nearly up.
    in_place_of(lab, "squeue", '$real "$@" | sed -f late')
    lab.write("late", "")
    late = f'echo "s/^$SLURM_JOB_ID|RUNNING|[^|]*/$SLURM_JOB_ID|RUNNING|0:01/" >> {lab.folder}/late'
    line = (
        f"[ $RANK$WORLD_SIZE != 0{most} ] || {{ {late}; echo $SLURM_JOB_ID >> began; }}; sleep 1000"
    )
    pool = slurm.pool(time_limit="30m") | {"workers": most}
    lab.job(line, {"pool": pool}, nodes={"min": 1, "max": most}, framework="pytorch")
    running = lab.start_run()
    for attempt in range(1, 6):
        job = lab.await_lines("began", attempt)[attempt - 1]
        running.expect(f"-{job} is near its time limit")
        # A job that can do without the machine has left it. Otherwise Slurm ends it in this way.
        if most == 1:
            slurm.call("scancel", job)
    assert running.finish(1)["status"] == "failed"
    assert len(lab.lines("began")) == 5


def test_a_long_grace_begins_before_the_time_limit(lab, slurm):
    lab.job(["true"], {"pool": slurm.pool(time_limit="1h") | {"workers": 1}}, grace="5m")
    assert " --signal=B:TERM@300 " in lab.run("--dry-run")["pool"]["submission"]
    lab.run()


def test_jobs_on_other_clusters_are_followed_and_released(lab, accounted):
    accounted.start_cluster("other", 26827)
    pool = accounted.pool(flags=["-M", "other"]) | {"workers": 1}
    lab.job(f"echo $SLURM_CLUSTER_NAME >> began; {until('end')}", {"pool": pool})
    running = lab.start_run()
    lab.await_lines("began")
    # An attempt is stored a moment after it has begun, and without one the run would start over.
    wait_until(lambda: (lab.folder / "troupe-runs/test/test@1/trials").stat().st_size, "its row")
    running.kill()
    running = lab.start_run()
    running.expect("Resuming")
    lab.write("end", "")
    running.finish()
    assert lab.lines("began") == ["other"]
    wait_until(lambda: not accounted.jobs("--clusters=other"), "its job to be cancelled")
    assert len(accounted.jobs("--clusters=other", "--states=all")) == 1

    # sbatch chooses the cluster that has room, by the jobs that run. Both use the same ids.
    started = "while squeue -Mall -htPENDING | grep -q .; do sleep 0.1; done"
    in_place_of(lab, "sbatch", f'$real "$@" && {started}')
    pool = accounted.pool(flags=["--clusters=other,test"]) | {"workers": 4}
    lab.job("echo $SLURM_CLUSTER_NAME", {"pool": pool}, nodes=4, resources={"cpus": 4})
    lab.run()
    assert sorted(log["text"] for log in lab.logs("test")) == ["other\n"] * 2 + ["test\n"] * 2


def test_a_jobs_comment_and_name_are_the_users(lab, slurm):
    count_listings(lab)
    pool = slurm.pool(flags=["--comment=ours"]) | {"workers": 1}
    lab.job(f"echo >> began; {until('end')}", {"pool": pool})
    running = lab.start_run()
    lab.await_lines("began")
    [job] = slurm.jobs()
    assert slurm.call("squeue", "-ho%k") == "ours\n"
    slurm.call("scontrol", "update", f"job={job}", "comment=a|b", "name=renamed")
    lab.await_lines("listed", len(lab.lines("listed")) + 2)
    lab.write("end", "")
    running.finish()
    assert slurm.jobs("--states=all") == [job]


def test_a_resumed_run_cancels_the_jobs_of_another_script(lab, slurm):
    lab.job(["true"], {"pool": slurm.pool(flags=["--hold"]) | {"workers": 1}})
    running = lab.start_run()
    running.expect("JobHeld")
    running.kill()
    lab.run(settings={"pool.params.flags": "[]"})


def test_a_wait_in_the_queue_has_its_reason_and_seldom_asks(lab, slurm):
    slurm.call("scontrol", "update", "partition=main", "state=down")
    count_listings(lab)
    lab.job(["true"], {"pool": slurm.pool() | {"workers": 1}})
    running = lab.start_run()
    await_reason(lab, "Slurm's reason for waiting: PartitionDown")
    times = [float(time) for time in lab.await_lines("listed", 7)]
    # A slow machine only widens these gaps. node_group_test.cpp follows them for an hour.
    assert times[6] - times[1] > 5
    slurm.call("scontrol", "update", "partition=main", "state=up")
    running.finish()


def test_an_allocation_says_what_its_steps_ignore(lab, slurm):
    slurm.call("scontrol", "create", "partition=other", "nodes=ALL")
    inside = [*slurm.prefix, "salloc", "--quiet"]
    pool = slurm.pool(partition="other", account="theirs") | {"workers": 1}
    lab.job("echo $SLURM_JOB_PARTITION", {"pool": pool})
    lab.run(prefix=inside)
    assert "ignore the pool's partition, account; set pool.params.steps" in lab.stderr
    assert lab.logs("test")[0]["text"] == "main\n"
    lab.run(prefix=inside, settings={"pool.params.steps": "false"})
    assert "ignore" not in lab.stderr
    assert lab.logs("test")[0]["text"] == "other\n"


def test_neither_a_workers_restart_nor_a_cancellation_waits_for_squeue(lab, slurm):
    gate = Gate(lab)
    hang = f"echo >> hung; {until('answer')}"
    in_place_of(
        lab, "squeue", f'[ $1 != --all ] || [ ! -e slow ] || {{ {hang}; }}; exec $real "$@"'
    )
    coordinator = Coordinator(lab, "0.0.0.0:0")
    pool = json.dumps(slurm.pool() | {"workers": 1})
    lab.run("--detach", *coordinator.flags, settings={"pool": pool})
    gate.wait_for(1)
    lab.write("slow", "")
    lab.await_lines("hung")
    os.kill(lab.processes("worker-process")[0], signal.SIGKILL)
    gate.wait_for(2)
    assert coordinator.ask("cancel", "test")["status"] == "cancelled"
    lab.write("answer", "")
