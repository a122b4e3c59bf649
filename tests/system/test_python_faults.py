"""Python's tasks and actors on nodes that are short of something, or that are lost."""

from harness import wait_until
from python_scripts import lines_of, run_script, start_script


def lose_node(lab, coordinator, nodes, moment):
    """Kills the node that the script names when it pauses, and lets the script go on."""
    nodes[lab.await_lines(moment)[0]].kill()
    wait_until(lambda: len(coordinator.nodes()) == len(nodes) - 1, "it to be missed")
    lab.write(f"{moment}.go", "")


def test_a_shortage_of_descriptors_only_delays_tasks(lab):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        troupe.init(num_cpus=40)
        array = troupe.put(np.ones(100_000))
        def work(array):
            until(lambda: os.path.exists("short"))
            return array.sum()
        once = run.options(max_retries=0)
        print(set(map(int, troupe.get([once.remote(work, array) for _ in range(80)]))))"""
    script = start_script(lab, source)
    script.expect("could not start: .*Too many open files. Its work runs elsewhere or later")
    lab.write("short", "")
    assert lines_of(script) == ["{100000}"]


def test_work_leaves_a_node_that_cannot_fork_and_returns_when_it_can(lab, coordinator):
    # The limit on processes does not bind root, so this Python only pretends to have reached it.
    pretence = """import os
def fork(real=os.fork):
    if not os.path.exists('FOLDER/well'):
        raise BlockingIOError(11, os.strerror(11))
    return real()
os.fork = fork""".replace("FOLDER", str(lab.folder))
    lab.write("sick", f'#!/bin/sh\nexec python3 "$1" "$2" "{pretence}\n$3" "$4" "$5"\n')
    (lab.folder / "sick").chmod(0o755)
    coordinator.add_worker("a", cpus=8, prefix=["env", f"TROUPE_PYTHON={lab.folder}/sick"])
    source = """
        once = run.options(max_retries=0)
        bound = once.options(label_selector={"node": "a"}).remote(node)
        print(troupe.get([once.remote(node), Box.remote().run.remote(node)]))
        open("well", "w").close()
        print(troupe.get(bound))"""
    script = start_script(lab, source, *coordinator.flags)
    script.expect("A worker on a could not start: cannot fork")
    coordinator.add_worker("b")
    assert lines_of(script) == ["['b', 'b']", "a"]


def test_what_keeps_killing_its_nodes_agent_fails_with_its_history(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    source = """
        def kill_agent():
            pid = os.getpid()
            while b"worker-process" not in open(f"/proc/{pid}/cmdline", "rb").read():
                pid = int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
            os.kill(pid, signal.SIGKILL)
            time.sleep(99)
        box = Box.options(max_restarts=-1, max_task_retries=-1).remote()
        for doomed in (run.options(max_retries=-1).remote(kill_agent), box.run.remote(kill_agent)):
            print(error_of(doomed).splitlines()[-1])
        print(troupe.get(box.add.remote(1)))"""
    history = "It has lost its node 5 times in a row, and may be the cause: a, a, a, a, a"
    assert run_script(lab, source, *coordinator.flags) == [history, history, "[1]"]


def test_the_values_in_a_saved_state_survive_its_node(lab, coordinator):
    nodes = {name: coordinator.add_worker(name) for name in "ab"}
    source = """
        from troupe.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Near
        near = {"scheduling_strategy": Near("a", soft=True), "num_cpus": 1}
        @troupe.remote(keep_state=True, max_task_retries=-1, **near)
        class Buffer:
            def __init__(self, base):
                self.parts = []
            def add(self):
                self.parts.append(troupe.put([troupe.put(np.ones(100_000))]))
                return node()
            def total(self):
                return sum(troupe.get(troupe.get(part)[0]).sum() for part in self.parts)
            def save(self):
                return self.parts
            def restore(self, parts):
                self.parts = parts
        buffer = Buffer.remote(run.options(max_retries=0, **near).remote(np.ones, 100_000))
        pause("added", troupe.get([buffer.add.remote(), buffer.add.remote()])[1])
        print(troupe.get(buffer.total.remote()))"""
    script = start_script(lab, source, *coordinator.flags)
    lose_node(lab, coordinator, nodes, "added")
    assert lines_of(script) == ["200000.0"]


def test_nothing_waits_for_ever_for_a_value_whose_rebuilding_it_holds_up(lab, coordinator):
    nodes = {name: coordinator.add_worker(name, flags=["--gpus", "1"]) for name in "ab"}
    source = """
        from troupe.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Near
        near = {"scheduling_strategy": Near("a", soft=True)}
        on_gpu = run.options(num_gpus=1, **near)
        box = Box.options(max_restarts=1, max_task_retries=3, **near).remote()
        made = [one.remote(np.ones, 100_000) for one in (on_gpu, box.run, box.run)]
        troupe.wait(made, num_returns=3)
        pause("made", "a")
        print(troupe.get(on_gpu.remote(np.sum, made[0])))
        print(error_of(box.run.remote(np.sum, made[1])).splitlines()[-1])
        print(troupe.get(made[2]).sum())"""
    script = start_script(lab, source, *coordinator.flags)
    lose_node(lab, coordinator, nodes, "made")
    on_gpu, stuck, repeated = lines_of(script)
    assert on_gpu == repeated == "100000.0"
    assert stuck.endswith("Box.run made it, and a later call of that actor waits for it")


def test_a_family_of_actors_ends_with_its_head_and_no_other_does(lab):
    source = """
        def found(depth):
            child = Box.remote()
            sys.kept = child
            return [child, *(troupe.get(child.run.remote(found, depth - 1)) if depth else [])]
        heads = [Box.remote(), Box.remote()]
        doomed, spared = troupe.get([head.run.remote(found, 2) for head in heads])
        troupe.kill(heads[0])
        print({error_of(one.add.remote(1)).rpartition(": ")[2] for one in doomed})
        print(troupe.get([one.add.remote(1) for one in spared]))"""
    assert run_script(lab, source) == [
        "{'the actor that started it has ended'}",
        "[[1], [1], [1]]",
    ]


def test_a_process_that_reads_nothing_for_a_while_gets_all_its_calls(lab):
    source = """
        box = Box.remote()
        pid = troupe.get(box.run.remote(os.getpid))
        os.kill(pid, signal.SIGSTOP)
        calls = [box.run.remote(set, bytes([n % 256]) * 90_000) for n in range(500)]
        troupe.nodes()
        os.kill(pid, signal.SIGCONT)
        print(troupe.get(calls) == [{n % 256} for n in range(500)])"""
    assert run_script(lab, source) == ["True"]
