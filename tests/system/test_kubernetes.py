"""The `kubernetes` pool, against a real API server and its controllers. The kubelet is played."""

import json
import shutil
import signal

import pytest
from harness import ROOT, Coordinator, until, wait_until
from services import AWKWARD, Kubernetes, in_place_of, open_system


@pytest.fixture
def kubernetes(lab):
    yield from open_system(Kubernetes, lab)


def job_for(kubernetes, resources, job=(), **params):
    """The Job's spec as the API server takes it, its pod's, and the worker's container."""
    pool = {"type": "kubernetes", "params": {"image": "troupe"} | params}
    kubernetes.lab.job(["true"], {"pool": pool}, resources=resources, **dict(job))
    manifest = json.loads(kubernetes.lab.run("--dry-run")["pool"]["submission"])["items"][0]
    made = kubernetes.kubectl(
        "create", "-f-", "--dry-run=server", "-ojson", stdin=json.dumps(manifest)
    )
    spec = json.loads(made)["spec"]
    return spec, spec["template"]["spec"], spec["template"]["spec"]["containers"][0]


def template(container, **pod):
    return {"spec": {"containers": [container]} | pod}


def test_gpus_become_resources_and_selectors(kubernetes):
    variables = [{"name": "A", "value": AWKWARD}]
    _, pod, worker = job_for(
        kubernetes, {"gpus": "h100:8"}, pod_template=template({"env": variables})
    )
    assert worker["resources"]["limits"] == {"nvidia.com/gpu": "8"}
    assert worker["env"] == variables
    assert pod["nodeSelector"] == {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
    assert pod["tolerations"][0]["key"] == "nvidia.com/gpu"

    def asked(kind, **params):
        _, pod, worker = job_for(kubernetes, {"gpus": f"{kind}:1"}, **params)
        return [*worker["resources"]["limits"], *pod.get("nodeSelector", {}).values()]

    assert asked("mi300x") == ["amd.com/gpu"]
    assert asked("mig-1g.10gb") == ["nvidia.com/gpu", "1g.10gb"]
    assert asked("a100-mig-1g.5gb") == ["nvidia.com/gpu", "nvidia-tesla-a100", "1g.5gb"]
    assert asked("mig-1g.10gb", gke_selectors=False) == ["nvidia.com/mig-1g.10gb"]
    assert asked("1g.10gb", gke_selectors=False) == ["nvidia.com/gpu"]


def test_a_slice_of_tpus_becomes_a_pod_for_each_host(kubernetes):
    spec, pod, _ = job_for(kubernetes, {"tpus": "v5e:4x4"})
    assert (spec["completionMode"], spec["parallelism"], spec["completions"]) == ("Indexed", 4, 4)
    assert pod["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
        "cloud.google.com/gke-tpu-topology": "4x4",
    }

    def hosts_and_chips(tpus, **job):
        spec, pod, worker = job_for(kubernetes, {"tpus": tpus}, job)
        assert pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"] == tpus.split(":")[1]
        return spec["parallelism"], int(worker["resources"]["limits"]["google.com/tpu"])

    assert hosts_and_chips("v5e:4x4") == (4, 4)
    assert hosts_and_chips("v5e:2x4") == hosts_and_chips("v6e:2x4") == (1, 8)
    assert hosts_and_chips("v5e:2x4", nodes=2) == hosts_and_chips("v5p:2x2x2") == (2, 4)


def test_a_pod_has_shared_memory_its_jobs_grace_and_no_limit_on_cpus(kubernetes):
    resources = {"cpus": 2, "memory": "8GiB"}
    _, pod, worker = job_for(kubernetes, resources, {"grace": "5m"})
    assert pod["terminationGracePeriodSeconds"] > 300
    assert worker["resources"] == {
        "requests": {"cpu": "2", "memory": str(8 << 30)},
        "limits": {"memory": str(10 << 30)},
    }
    [mount] = [mount for mount in worker["volumeMounts"] if mount["mountPath"] == "/dev/shm"]
    assert {"name": mount["name"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]

    # The API server would refuse a second mount there, and a request above its limit.
    own = {
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        "resources": {"limits": {"cpu": "1"}},
    }
    patch = template(own, volumes=[{"name": "shm", "emptyDir": {}}])
    _, pod, _ = job_for(kubernetes, resources, pod_template=patch)
    assert [volume["name"] for volume in pod["volumes"]] == ["key", "shm"]


def test_running_out_of_memory_is_named(lab, kubernetes):
    pool = {"pool": kubernetes.pool() | {"workers": 1}}
    hog = "import time; held = b'x' * (200 << 20); time.sleep(1000)"
    lab.job(["python3", "-c", hog], pool, resources={"memory": "64MiB"}, max_restarts=0)
    assert "memory" in lab.run(status=1)["error"]

    # A job that outruns the worker's watch takes the whole container with it.
    lab.job(f"echo >> began; {until('end')}", pool)
    running = lab.start_run("--fresh", "--lease=4s")
    lab.await_lines("began")
    name, process = list(kubernetes.pods.items())[-1]
    kubernetes.set_state(name, terminated={"reason": "OOMKilled", "exitCode": 137})
    process.kill()
    running.expect("OOMKilled: it ran out of memory")
    running.send(signal.SIGINT)
    running.finish(130)
    # A real container's files would have gone with it.
    for folder in lab.folder.glob("tmp/troupe-*"):
        shutil.rmtree(folder)


def test_an_image_that_cannot_be_had_is_quoted(lab, kubernetes):
    lab.job(["true"], {"pool": kubernetes.pool(image="absent") | {"workers": 1, "patience": 1}})
    assert "ErrImagePull: absent: not found" in lab.run(status=1)["error"]
    lab.job(["true"], {"pool": kubernetes.pool(image="Bad Name") | {"patience": "1h"}})
    assert "InvalidImageName" in lab.run(status=1)["error"]


def test_a_pod_that_is_being_created_says_what_it_waits_for(lab, kubernetes):
    lab.job(["true"], {"pool": kubernetes.pool(image="slow") | {"workers": 1, "patience": 2}})
    running = lab.start_run()
    running.expect("containers are being created")
    [pod] = kubernetes.items("pods")
    kubernetes.add_event(pod, "Normal", "Pulling", 'Pulling image "slow"')
    running.expect('Pulling image "slow"')
    kubernetes.add_event(pod, "Warning", "FailedMount", 'configmap "data" not found')
    running.expect('FailedMount: configmap "data" not found')
    wait_until(lambda: len(kubernetes.pods) > 1, "the next try")
    running.send(signal.SIGINT)
    running.finish(130)


def test_a_quota_is_waited_out_unless_it_is_too_low(lab, kubernetes):
    kubernetes.kubectl("create", "quota", "small", "--hard=pods=1")
    wait_until(lambda: kubernetes.items("quota")[0]["status"].get("used"), "the quota to count")
    lab.job(["true"], {"pool": kubernetes.pool() | {"patience": "1h"}}, nodes=2)
    assert "exceeded quota: small" in lab.run(status=1)["error"]
    wait_until(kubernetes.is_empty, "its one pod to go")

    wait_until(lambda: kubernetes.kubectl("run", "theirs", "--image=x", check=False), "room")
    in_place_of(lab, "kubectl", '[ "$2" != events ] || echo >> asked; exec $real "$@"')
    pool = kubernetes.pool() | {"workers": {"max": 3}, "patience": 4}
    lab.job("true {x}", {"pool": pool, "tune": {"space": {"x": [1, 2, 3]}}})
    running = lab.start_run("--fresh")
    running.expect("exceeded quota: small")
    [before] = kubernetes.items("jobs")
    # A fault would have had machines released by then.
    lab.await_lines("asked", 6)
    [after] = kubernetes.items("jobs")
    assert (after["metadata"]["uid"], after["metadata"]["generation"]) == (
        before["metadata"]["uid"],
        1,
    )
    kubernetes.kubectl("delete", "pod", "theirs")
    assert [trial["status"] for trial in running.finish()["tune"]["trials"]] == ["succeeded"] * 3


def test_a_job_that_was_left_without_its_secret_gets_it(lab, kubernetes):
    in_place_of(lab, "kubectl", '$real "$@" || exit; [ $1 != create ] || ! mkdir first 2>/dev/null')
    lab.job(["true"], {"pool": kubernetes.pool()})
    lab.run()
    assert "kubectl exited" in lab.stderr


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


def test_a_standing_coordinator_is_found_from_another_namespace(lab, kubernetes):
    kubernetes.kubectl("create", "namespace", "ops")
    kubernetes.kubectl("apply", "-n", "ops", "-f", ROOT / "apps/deploy/coordinator.yaml")
    made = json.loads(kubernetes.kubectl("get", "-n", "ops", "statefulset/troupe", "-ojson"))
    container = made["spec"]["template"]["spec"]["containers"][0]
    words = " ".join(container["command"] + container.get("args", []))
    for variable in container["env"]:
        if (
            variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            == "metadata.namespace"
        ):
            words = words.replace(f"$({variable['name']})", "ops")
    # The cluster's DNS would give a pod in the default namespace the Service by this name.
    lab.write("hosts", "127.0.0.1 localhost troupe.ops.svc\n")
    kubernetes.call("mount", "--bind", "hosts", "/etc/hosts")
    flags = [word for word in words.split() if word.startswith("--advertise")]
    coordinator = Coordinator(lab, "0.0.0.0:0", flags=flags)
    lab.job(["true"], {"pool": kubernetes.pool() | {"workers": 1}})
    assert flags == ["--advertise=troupe.ops.svc"]
    coordinator.ask("run", "test.json")
