"""Python's tasks and actors on several nodes."""

import os
import subprocess

import pytest
from harness import Coordinator, hiding, wait_until
from python_scripts import PRELUDE, lines_of, run_script, start_script


@pytest.fixture
def cluster(coordinator):
    coordinator.add_worker("a", cpus=2, flags=["--gpus", "1"])
    coordinator.add_worker("b", cpus=2, flags=["--label", "robot=1"])
    return coordinator


def test_placement(lab, cluster):
    source = """
        from troupe.util.scheduling_strategies import *
        total = troupe.cluster_resources()
        print(total["CPU"], total["GPU"], total["robot"])
        half = run.options(num_gpus=0.5).remote(lambda: (node(), troupe.get_gpu_ids()))
        print(*troupe.get([half, run.options(resources={"robot": 1}).remote(node)]))
        boxes = [Box.remote() for _ in range(2)]
        print(sorted(troupe.get([box.run.remote(node) for box in boxes])))
        group = troupe.util.placement_group([{"CPU": 2}] * 2, "STRICT_SPREAD")
        inside = [PlacementGroupSchedulingStrategy(group, bundle) for bundle in (0, 1)]
        nodes = [run.options(scheduling_strategy=one).remote(node) for one in inside]
        print(sorted(troupe.get(nodes)))
        troupe.util.remove_placement_group(group)
        print(error_of(run.options(num_cpus=3).remote(node)))
        print(error_of(run.options(resources={"arm": 1}).remote(node)))
        def meet(n):
            open(f"came-{n}", "w").close()
            until(lambda: all(os.path.exists(f"came-{other}") for other in range(4)))
        troupe.get([run.remote(meet, n) for n in range(4)])"""
    *answers, too_large, unknown = run_script(lab, source, *cluster.flags)
    assert answers == ["4.0 1.0 1.0", "('a', [0]) b", "['a', 'b']", "['a', 'b']"]
    assert "3 CPUs" in too_large
    assert "--label arm=AMOUNT" in unknown
    cluster.await_status("script.py", "succeeded")


def test_work_goes_on_through_a_restart_and_a_detached_actor_outlives_its_script(lab, cluster):
    source = """
        troupe.init(namespace="shop")
        kept = Box.options(name="kept", lifetime="detached").remote(1)
        own = Box.remote()
        slow = run.remote(pause, "began")
        pause("ready", troupe.get(own.run.remote(os.getpid)))
        troupe.get([kept.add.remote(2), run.remote(abs, 1)])
        pause("alone")
        troupe.get([slow, run.options(resources={"robot": 1}).remote(abs, 1)])
        pause("done")"""
    script = start_script(lab, source, *cluster.flags)
    [pid] = lab.await_lines("ready")
    lab.await_lines("began")
    cluster.process.kill()
    lab.write("ready.go", "")
    cluster.restart()
    for name in ("alone", "began"):
        lab.write(f"{name}.go", "")
    lab.await_lines("done")
    assert len(lab.lines("began")) == 1
    script.kill()
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "its own actor to end")
    source = """
        troupe.init(namespace="shop")
        kept = troupe.get_actor("kept")
        print(troupe.get(kept.add.remote(3)))
        troupe.kill(kept)"""
    assert run_script(lab, source, *cluster.flags, name="second.py") == ["[1, 2, 3]"]
    cluster.await_status("shop", "failed")


def test_a_large_saved_state_survives_its_node(lab, coordinator):
    nodes = {name: coordinator.add_worker(name) for name in "ab"}
    source = """
        @troupe.remote(keep_state=True, max_task_retries=-1, num_cpus=1)
        class Model:
            weights = np.zeros(1_000_000)
            def step(self):
                self.weights = self.weights + 1
                return node(), self.weights.mean()
            def save(self):
                return self.weights
            def restore(self, weights):
                self.weights = weights
        model = Model.remote()
        pause("stepped", troupe.get(model.step.remote())[0])
        print(troupe.get(model.step.remote())[1])"""
    script = start_script(lab, source, *coordinator.flags)
    nodes[lab.await_lines("stepped")[0]].kill()
    wait_until(lambda: len(coordinator.nodes()) == 1, "it to be missed")
    lab.write("stepped.go", "")
    assert lines_of(script) == ["2.0"]


def test_a_script_in_a_job_uses_its_allocation_and_the_cluster(lab, coordinator):
    coordinator.add_worker("a", cpus=1)
    source = """
print(troupe.get(run.remote(abs, -7)))
pause("ran")
print(troupe.get(run.options(num_cpus=2).remote(node)))"""
    lab.write("script.py", PRELUDE + source)
    lab.job(["python3", "script.py"])
    run = lab.start_run(*coordinator.flags)
    lab.await_lines("ran")
    coordinator.add_worker("b", cpus=2)
    lab.write("ran.go", "")
    run.finish()
    assert lab.logs("test", *coordinator.flags)[0]["text"] == "7\nb\n"


def test_a_node_whose_python_will_not_do_is_named(lab, coordinator):
    pretence = "import sys; sys.version_info = (3, 99)"
    lab.write("other", f'#!/bin/sh\nexec python3 "$1" "$2" "{pretence}\n$3" "$4" "$5"\n')
    (lab.folder / "other").chmod(0o755)
    coordinator.add_worker("odd", prefix=["env", f"TROUPE_PYTHON={lab.folder}/other"])
    [error] = run_script(lab, "print(error_of(run.remote(int)))", *coordinator.flags)
    assert "RuntimeEnvSetupError: run failed: its process on odd could not start" in error
    assert "is Python 3.99, and the script's is 3." in error


@pytest.fixture
def three_machines(namespaces, lab):
    """Network namespaces on one bridge, which is in the first."""
    names = [f"troupe-{lab.mark[:8]}-{number}" for number in range(3)]

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True, env=lab.environment)

    for name in names:
        ip(f"netns add {name}")
    try:
        ip(f"-n {names[0]} link add wire type bridge")
        for number, name in enumerate(names):
            if number:
                ip(f"link add port{number} netns {names[0]} type veth peer name wire netns {name}")
                ip(f"-n {names[0]} link set port{number} master wire up")
            ip(f"-n {name} address add 192.0.2.{number + 1}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            ip(f"netns delete {name}")


def test_a_pipeline_of_large_values_survives_a_node(lab, three_machines):
    head, *others = three_machines
    for name in ("project", "a", "b"):
        (lab.folder / name).mkdir()
    lab.write("project/steps.py", "def add_one(array):\n    return array + 1\n")
    coordinator = Coordinator(lab, "192.0.2.1:0", prefix=head)
    workers = {
        name: coordinator.add_worker(
            name,
            prefix=[*prefix, *hiding(*(lab.folder / one for one in ("project", name)))],
            flags=["--dir", f"{name}/node"],
        )
        for name, prefix in zip("ab", others, strict=True)
    }
    source = """
        import steps
        from troupe.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Near
        on = lambda name: run.options(scheduling_strategy=Near(name, soft=True))
        value = on("b").remote(np.zeros, 12_500_000)
        for name in "aab":
            value = on(name).remote(steps.add_one, value)
        kept = troupe.get(on("b").remote(lambda: [troupe.put(np.ones(100_000))]))[0]
        value = on("b").remote(steps.add_one, value)
        troupe.wait([value])
        pause("made")
        print(troupe.get(run.remote(steps.add_one, value)).sum() / 12_500_000)
        print(error_of(kept))
        import types
        sys.modules["absent"] = module = types.ModuleType("absent")
        exec("def f(): pass", vars(module))
        print(error_of(run.remote(module.f)).splitlines()[-1])"""
    script = start_script(lab, source, *coordinator.flags, name="project/script.py", prefix=head)
    wait_until(lambda: lab.lines("made") or script.popen.poll() is not None, "the values")
    workers["b"].kill()
    lab.write("made.go", "")
    total, lost, missing = lines_of(script)
    assert total == "5.0"
    assert lost.startswith("ObjectLostError: a value has been lost with its node")
    assert missing == "ModuleNotFoundError: No module named 'absent'"
