"""Python's tasks and actors on one machine. scripts/meanings.py has what Ray does too."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from harness import BUILD, wait_until
from python_scripts import lines_of, run_script, start_python, start_script


@pytest.fixture(params=["debian", "newest"])
def any_python(request, lab):
    if request.param == "newest":
        if not os.environ.get("TROUPE_TEST_ALL"):
            pytest.skip("needs conda-forge's newest Python; use tools/test --all")
        lab.environment["PYTHON_EXEC"] = os.environ["TROUPE_TEST_NEWEST_PYTHON"]


def test_rays_meanings(lab, any_python):
    script = start_python(lab, "--as-ray", Path(__file__).parent / "scripts/meanings.py")
    assert lines_of(script) == ["all passed"]


def test_a_notebook(lab):
    if not os.environ.get("TROUPE_TEST_ALL"):
        pytest.skip("needs a Jupyter kernel; use tools/test --all")
    lab.environment |= {"PYTHON_EXEC": os.environ["TROUPE_TEST_NOTEBOOK"], "HOME": str(lab.folder)}
    script = start_python(lab, Path(__file__).parent / "scripts/notebook.py")
    assert lines_of(script) == ["all passed"]
    wait_until(lambda: not lab.processes(), "all of it to end")


def test_a_script_is_a_run_with_actors_and_logs_and_opens_no_port(lab):
    source = """
        box = Box.options(name="kept").remote()
        troupe.get(box.run.remote(print, "from the actor"))
        run.remote(lambda: 1 / 0)
        troupe.get([Box.remote().run.remote(print, "said by all") for _ in range(3)])
        pause("ready")
        raise KeyError("the end")"""
    script = start_script(lab, source)
    lab.await_lines("ready")

    def only_the_named_actor():
        actors = lab.start("actors", "script.py").finish()["actors"]
        shown = [(one["name"], one["type"], one["state"]) for one in actors]
        return shown == [("kept", "Box", "running")] and actors[0]

    actor = wait_until(only_the_named_actor, "the named actor to be listed alone, as running")
    files = set()
    for pid in lab.processes("troupe"):
        # An actor that has ended may be on its way out.
        with contextlib.suppress(OSError):
            files.update(os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())
    assert any(file.startswith("socket:") for file in files)
    tables = Path("/proc/net/tcp").read_text().splitlines()[1:]
    assert not files & {f"socket:[{row.split()[9]}]" for row in tables}
    lab.write("ready.go", "")
    first, second, folded = lines_of(script, 1)
    assert first == f"(Box pid={actor['pid']}) from the actor"
    assert second.endswith(") said by all")
    assert folded == "said by all [repeated 2x across cluster]"
    assert "Unhandled error" in script.stderr
    assert "ZeroDivisionError" in script.stderr
    assert lab.logs("script.py")[0]["text"].count("said by all") == 3
    assert (
        lab.start("status", "script.py").finish()["error"]
        == "the script raised KeyError: 'the end'"
    )


def test_errors_name_their_causes(lab):
    source = """
        import threading
        troupe.init(num_cpus=1, object_store_memory=1 << 20)
        once = run.options(max_retries=0)
        print(error_of(once.remote(lambda: os.kill(os.getpid(), signal.SIGSEGV))))
        greedy = lambda: (b"x" * (300 << 20), time.sleep(50))
        print(error_of(once.options(memory=50 << 20).remote(greedy)))
        print(error_of(run.options(num_cpus=3).remote(int)))
        print(error_of(run.options(resources={"node:127.0.0.3": 1}).remote(int)))
        print(error_of(Box.options(resources={"robot": 1}).remote().add.remote(1)))
        print(error_of(troupe.util.placement_group([{"CPU": 1}] * 2).ready()))
        print(error_of(run.remote(threading.Lock)).splitlines()[-1])
        class Odd(Exception):
            def __init__(self, a, b):
                super().__init__(f"{a} and {b}")
        def stumble():
            raise Odd(1, 2)
        print(error_of(run.remote(stumble)).partition(":")[0])
        def stick():
            raise KeyError(threading.Lock())
        try:
            troupe.get(run.remote(stick))
        except exceptions.RayTaskError as error:
            print(error.cause)
        for mistake in ({"num_gpu": 1}, {"runtime_env": {"pip": ["x"]}}, {"num_gpus": 1e9}):
            try:
                run.options(**mistake)
            except ValueError as error:
                print(error)
        print(troupe.get(troupe.put(np.ones(1 << 20))).sum())"""
    causes = [
        "WorkerCrashedError: run failed: its process on * was killed by SIGSEGV",
        "OutOfMemoryError: * more than the 50* of memory",
        "TaskUnschedulableError: * asks for {CPU: 3}, and this machine has {CPU: 1",
        "TaskUnschedulableError: * with node=127.0.0.3",
        "TaskUnschedulableError: * {robot: 1}",
        "TaskUnschedulableError: * {CPU: 2} in all",
        "TypeError: its result cannot be pickled: * '_thread.lock'",
        "RayTaskError(Odd)",
        "KeyError(<unlocked * cannot be pickled: * '_thread.lock'",
        "did you mean 'num_gpus'?",
        "no option 'pip'",
        "GPU must be at most 10000",
        "1048576.0",
    ]
    for line, cause in zip(run_script(lab, source), causes, strict=True):
        assert all(part.strip() in line for part in cause.split("*")), line
    assert "none of Ray's libraries" in lines_of_failure(lab, "--as-ray", "-c", "import ray.data")


def lines_of_failure(lab, *words):
    script = start_python(lab, *words)
    lines_of(script, 1)
    return script.stderr


def test_ctrl_c_interrupts_a_get_and_a_kill_ends_everything(lab):
    source = """
        box = Box.remote()
        box.run.remote(lambda: os.system("sleep 99"))
        slow = run.remote(pause, "began")
        try:
            troupe.get(slow)
        except KeyboardInterrupt:
            pause("interrupted", troupe.get(run.remote(abs, -1)))"""
    script = start_script(
        lab, source, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    lab.await_lines("began")
    os.killpg(script.pid, signal.SIGINT)
    assert lab.await_lines("interrupted") == ["1"]
    script.kill()
    wait_until(lambda: not lab.processes(), "all of it to end")
    assert "the script was killed" in lab.start("status", "script.py").finish()["error"]


def test_blocked_parents_take_few_processes_and_never_deadlock(lab):
    source = """
        troupe.init(num_cpus=2)
        def parent():
            troupe.get(run.remote(time.sleep, 0.001))
            return os.getpid()
        print(len(set(troupe.get([run.remote(parent) for _ in range(500)]))) < 20)
        @troupe.remote
        class Barrier:
            came = 0
            async def meet(self):
                import asyncio
                self.came += 1
                while self.came < 30:
                    await asyncio.sleep(0.05)
        barrier = Barrier.remote()
        def meet():
            troupe.get(barrier.meet.remote())
            return os.getpid()
        pids = troupe.get([run.remote(meet) for _ in range(30)])
        until(lambda: sum(os.path.exists(f"/proc/{pid}") for pid in pids) <= 3)"""
    assert run_script(lab, source) == ["True"]


def test_a_task_that_actors_keep_waiting_says_so(lab):
    source = """
        troupe.init(num_cpus=1)
        box = Box.options(num_cpus=1).remote()
        troupe.get(box.run.remote(lambda: troupe.get(run.remote(int))))"""
    start_script(lab, source).expect(
        r"run waits for {CPU: 1}. Actors or placement groups hold that"
    )


def test_quick_tasks_do_not_wait_behind_one_that_turns_slow(lab):
    source = """
        troupe.init(num_cpus=2)
        @troupe.remote
        def step(n):
            if n == 3000:
                pause("slow")
            if n == 4000 and not os.path.exists("crashed"):
                open("crashed", "w").close()
                os._exit(1)
            return n
        results = [step.remote(n) for n in range(5000)]
        others = results[:3000] + results[3001:]
        assert troupe.get(others) == [n for n in range(5000) if n != 3000]
        open("slow.go", "w").close()
        print(troupe.get(results[3000]))
        last = troupe.put(0)
        for _ in range(20_000):
            last = run.remote((1).__add__, last)
        print(troupe.get(last))"""
    assert run_script(lab, source) == ["3000", "20000"]


def test_values_outlive_their_makers_and_are_freed_with_their_last_references(lab):
    source = """
        import json, subprocess
        def objects():
            words = [os.environ["TROUPE_PROGRAM"], "status", "script.py", "--json"]
            return json.loads(subprocess.check_output(words))["actor"].get("objects", 0)
        maker = Box.remote()
        nested = troupe.get(maker.run.remote(lambda: troupe.put([troupe.put(np.ones(1 << 20))])))
        troupe.kill(maker)
        error_of(maker.add.remote(1))
        print(troupe.get(troupe.get(nested)[0]).sum())
        until(lambda: objects() == 1)
        del nested
        until(lambda: objects() == 0)"""
    assert run_script(lab, source) == ["1048576.0"]


def test_an_actor_can_keep_its_state_through_crashes(lab):
    source = """
        @troupe.remote(keep_state=True, max_restarts=-1, max_task_retries=-1)
        class Ledger:
            def __init__(self):
                self.entries = []
            def enter(self, n):
                self.entries.append(n)
                if n % 10 == 5 and not os.path.exists(str(n)):
                    open(str(n), "w").close()
                    os._exit(1)
                return self.entries
            def save(self):
                return self.entries, np.ones(100_000)
            def restore(self, state):
                self.entries = state[0]
        ledger = Ledger.remote()
        print(troupe.get([ledger.enter.remote(n) for n in range(50)])[-1] == list(range(50)))"""
    assert run_script(lab, source) == ["True"]


def test_workers_may_fork_and_tensors_are_mapped(lab, torch):
    source = """
        import torch
        tensor = troupe.put(torch.arange(4_000_000, dtype=torch.float32).reshape(1000, -1))
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, n):
                one = run.options(num_cpus=0).remote(abs, -1)
                return troupe.get(tensor)[n, 0] + troupe.get(one)
        def load(own):
            objects = [line for line in open("/proc/self/maps") if "troupe-object" in line]
            mapped = any(line.startswith(f"{own.data_ptr():x}-") for line in objects)
            own += 1
            return mapped, [int(row) for row in torch.utils.data.DataLoader(Rows(), num_workers=2)]
        print(*troupe.get(run.remote(load, tensor)), int(troupe.get(tensor)[0, 0]))"""
    assert run_script(lab, source) == ["True [1, 4001, 8001, 12001] 0"]


def test_python_uses_a_plugins_actors_and_shares_objects_with_them(lab):
    source = f"""
        troupe.init(plugins=["{BUILD}/tests/libpuppet_plugin.so"])
        puppet = troupe.spawn("puppet", name="puppet")
        print(troupe.get(puppet.Order.remote(verb="echo", text=b"\\xff")))
        for size in (5, 3_000_000):
            array = troupe.put(np.full(size, ord("x"), np.uint8))
            reply = puppet.Question.remote(order={{"verb": "get", "text": array}})
            print(troupe.get(reply)["text"])
        made = troupe.get(puppet.Order.remote(verb="put", text=b"y", number=2_000_000))["text"]
        look = lambda view: (len(view), bytes(view[:1]), type(view.obj).__name__)
        print(troupe.get(run.remote(look, made)))
        elsewhere = lambda: troupe.get(troupe.get_actor("puppet").Order.remote(verb="echo"))
        print(troupe.get(run.remote(elsewhere)))
        print(error_of(puppet.Oder.remote()))
        print(error_of(puppet.Order.remote(verbs="x")))
        print(error_of(puppet.Order.remote(verb="throw", text=b"a fit")))
        print(error_of(troupe.spawn("pupet").Order.remote()))"""
    *answers, no_request, no_field, thrown, no_type = run_script(lab, source)
    assert answers == [
        "{'text': b'\\xff'}",
        "b'5 of x'",
        "b'3000000 of x'",
        "(2000000, b'y', 'mmap')",
        "{'text': b''}",
    ]
    assert "did you mean 'Order'" in no_request
    assert "verbs" in no_field
    assert "a fit" in thrown
    assert "did you mean 'puppet'" in no_type


def test_other_libraries_give_their_serial_results(lab, any_python):
    source = """
        import asyncio, concurrent.futures
        import dask.array, joblib
        from sklearn.datasets import load_iris
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import SVC
        from troupe.util.joblib import register_troupe
        from troupe.util.worker_manager import WorkerManager

        def scores(jobs):
            search = GridSearchCV(SVC(), {"C": [0.01, 1, 100]}, n_jobs=jobs)
            search.fit(*load_iris(return_X_y=True))
            return list(search.cv_results_["mean_test_score"])
        serial = scores(1)
        register_troupe()
        with joblib.parallel_backend("troupe"):
            assert scores(-1) == serial
            assert all(joblib.Parallel()(joblib.delayed(troupe.is_initialized)() for _ in range(4)))
        total = (dask.array.arange(1_000_000, chunks=100_000) ** 2).sum()
        with troupe.Executor(1) as executor:
            assert total.compute(scheduler=executor) == total.compute(scheduler="sync")
            first, second = executor.submit(pause, "first"), executor.submit(os.mkdir, "second")
            assert (first.cancel(), second.cancel()) == (False, True)
            open("first.go", "w").close()
            assert type(executor.submit(int, "x").exception()) is ValueError
            async def main():
                return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)
            assert asyncio.run(main()) == 32
        assert not os.path.exists("second")

        class Compiler:
            def __init__(self, base):
                self.base = base
            @classmethod
            def is_priority_method(cls, name):
                return name == "release"
            def work(self, n):
                pause("work")
                return self.base + n
            def release(self):
                open("work.go", "w").close()
            def die(self):
                os._exit(1)
        with WorkerManager(Compiler, count=None, worker_args=(10,)) as pool:
            worker = pool.get_currently_active()[0]
            busy = worker.work(1)
            worker.release()
            assert busy.result() == 11
            assert isinstance(worker.die().exception(), concurrent.futures.CancelledError)
            print(worker.work(2).result())"""
    assert run_script(lab, source) == ["12"]
