"""What Ray Core's names mean. It passes under Ray too, which `tools/bench meanings` shows."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import ray
from ray import exceptions
from ray.util import ActorPool
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.queue import Empty, Full, Queue
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

FOLDER = Path(tempfile.mkdtemp(dir=".")).resolve()


@contextlib.contextmanager
def raises(kind, words=""):
    caught = []
    try:
        yield caught
    except kind as error:
        assert words in str(error), str(error)
        caught.append(error)
    assert caught, f"{kind} was not raised"


def until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def count(name):
    """Counts the calls with that name, in whichever process."""
    with (FOLDER / name).open("a") as file:
        file.write(".")
        return file.tell()


def counted(name):
    return len((FOLDER / name).read_text()) if (FOLDER / name).exists() else 0


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}/fd/0")


@ray.remote
def echo(value=None):
    return value


@ray.remote
def hold(name):
    count(f"{name} began")
    until(lambda: counted(name))
    return name


@ray.remote
def run(function, *args):
    return function(*args)


@ray.remote
class Box:
    def __init__(self, *items):
        self.items = list(items)

    def add(self, item):
        self.items.append(item)
        return self.items

    def run(self, function, *args):
        return function(*args)

    @ray.method(num_returns=2)
    def ends(self):
        return self.items[0], self.items[-1]


def test_references_are_awaited_only_at_the_top():
    one = echo.remote(1)
    assert ray.get([echo.remote(one), echo.remote(value=ray.put(2))]) == [1, 2]
    [inner] = ray.get(echo.remote([one]))
    assert {one: "hashed"}[inner] == "hashed"
    del one
    assert ray.get(inner) == 1
    assert ray.get(ray.get(run.remote(lambda: ray.put("made there")))) == "made there"


def test_mistakes_are_raised_at_the_call():
    for call in (
        lambda: echo(1),
        lambda: echo.remote(1, 2),
        lambda: echo.remote(threading.Lock()),
        Box,
        lambda: ray.put(ray.put(1)),
    ):
        with raises(TypeError):
            call()
    with raises(ValueError):
        ray.get(3)
    with raises(ValueError):
        echo.options(num_cpu=1)
    with raises(AttributeError):
        Box.remote().missing.remote()


def test_several_results():
    first, second = echo.options(num_returns=2).remote((1, 2))
    assert ray.get([second, first]) == [2, 1]
    assert ray.get(Box.remote(3, 4, 5).ends.remote()) == [3, 5]
    with raises(ValueError):
        ray.get(echo.options(num_returns=3).remote((1, 2)))


def test_wait_and_timeouts():
    slow, quick = hold.remote("wait"), [echo.remote(n) for n in range(3)]
    assert ray.wait([quick[2], slow, *quick[:2]], num_returns=3) == ([quick[2], *quick[:2]], [slow])
    # Of several that are ready, Ray may return any.
    (ready,), rest = ray.wait([slow, *quick])
    assert ready in quick
    assert rest == [slow, *(other for other in quick if other != ready)]
    assert ray.wait([slow], timeout=0) == ([], [slow])
    with raises(TimeoutError) as caught:
        ray.get([quick[0], slow], timeout=0.05)
    assert isinstance(caught[0], exceptions.GetTimeoutError)
    with raises(ZeroDivisionError):
        ray.get([slow, run.remote(lambda: 1 / 0)])
    count("wait")
    assert ray.get(slow) == "wait"


def test_nested_tasks_lend_their_cpus():
    @ray.remote
    def fibonacci(n):
        return n if n < 2 else sum(ray.get([fibonacci.remote(n - 1), fibonacci.remote(n - 2)]))

    assert ray.get(fibonacci.remote(4)) == 3


def test_exceptions_keep_their_class_and_their_traceback():
    class Odd(Exception):
        def __init__(self, code):
            super().__init__(code)
            self.code = code

    def stumble():
        raise Odd(7)

    failed = run.remote(stumble)
    with raises(Odd, "in stumble") as caught:
        ray.get(failed)
    assert isinstance(caught[0], exceptions.RayTaskError)
    assert (caught[0].code, caught[0].cause.code) == (7, 7)
    with raises(Odd):
        ray.get(run.remote(lambda _: count("consumer"), failed))
    with raises(Odd):
        ray.get(run.remote(lambda: ray.get(run.remote(stumble))))
    assert not counted("consumer")


def test_retries():
    def crash(name, times):
        return os._exit(1) if count(name) <= times else "survived"

    def refuse(name):
        raise KeyError(count(name))

    assert ray.get(run.remote(crash, "twice", 2)) == "survived"
    with raises(exceptions.WorkerCrashedError):
        ray.get(run.options(max_retries=1).remote(crash, "always", 99))
    for name, retried in {"never": False, "listed": [KeyError], "unlisted": [OSError]}.items():
        with raises(KeyError):
            ray.get(run.options(max_retries=2, retry_exceptions=retried).remote(refuse, name))
    assert [counted(name) for name in ("always", "never", "listed", "unlisted")] == [2, 1, 3, 1]
    once = ray.remote(max_calls=1)(lambda _=None: os.getpid())
    assert ray.get(once.remote()) != ray.get(once.remote())


def test_cancelling():
    running = hold.remote("cancel")
    waiting = run.remote(lambda _: count("never run"), running)
    until(lambda: counted("cancel began"))
    forced = hold.remote("force")
    until(lambda: counted("force began"))
    for reference, force in ((waiting, False), (running, False), (forced, True)):
        ray.cancel(reference, force=force)
        with raises(exceptions.TaskCancelledError):
            ray.get(reference)
    assert not counted("never run")
    heeding = Box.remote().run.remote(
        lambda: (count("heeds"), until(ray.get_runtime_context().is_canceled))
    )
    until(lambda: counted("heeds"))
    ray.cancel(heeding)
    with raises(exceptions.TaskCancelledError):
        ray.get(heeding)

    def child():
        try:
            count("child began")
            until(lambda: False)
        except KeyboardInterrupt:
            count("child interrupted")

    parent = run.remote(lambda: ray.get(run.remote(child)))
    until(lambda: counted("child began"))
    ray.cancel(parent)
    until(lambda: counted("child interrupted"))


def test_generators():
    @ray.remote
    def numbers():
        yield 0
        yield np.ones(100_000)
        count("generated")
        raise KeyError("no more")

    stream = numbers.remote()
    until(lambda: counted("generated"))
    assert ray.wait([stream]) == ([stream], [])
    first, second, last = stream
    assert (ray.get(first), ray.get(second).sum()) == (0, 100_000)
    with raises(KeyError):
        ray.get(last)
    first, _, *rest = numbers.options(num_returns=4).remote()
    assert ray.get(first) == 0
    for reference in rest:
        with raises(KeyError):
            ray.get(reference)
    items = ray.get(numbers.options(num_returns="dynamic").remote())
    assert isinstance(items, ray.DynamicObjectRefGenerator)
    assert (len(items), ray.get(next(iter(items)))) == (3, 0)


def test_arrays_are_read_only_and_never_change():
    for size in (10, 1_000_000):
        array = np.arange(size)
        stored = ray.put({"array": array})
        array[0] = 5
        read = ray.get(stored)["array"]
        assert not read.flags.writeable
        del stored
        for _ in range(4):
            assert ray.get(run.remote(np.sum, np.ones(size, int))) == size
            ray.put(np.ones(size, int))
        assert (read == np.arange(size)).all()


def test_an_actor_keeps_each_callers_order():
    box = Box.remote()
    box.add.remote(hold.remote("order"))
    last = [box.add.remote(n) for n in range(100)][-1]
    assert ray.get(run.remote(lambda: ray.get(box.add.remote("other")))) == ["other"]
    count("order")
    assert ray.get(last) == ["other", "order", *range(100)]


def test_an_actor_ends_with_its_last_handle_or_its_creator():
    box, parent = Box.remote(), Box.remote()
    pid = ray.get(box.run.remote(os.getpid))
    ray.get(parent.add.remote([box]))
    del box
    child = ray.get(parent.run.remote(Box.remote))
    child_pid = ray.get(child.run.remote(os.getpid))
    assert not is_gone(pid)
    ray.kill(parent)
    until(lambda: is_gone(child_pid))
    with raises(exceptions.RayActorError):
        ray.get(child.add.remote(1))
    lone = ray.get(Box.remote().run.remote(os.getpid))
    until(lambda: is_gone(lone))


def test_names_and_killing():
    box = Box.options(name="box").remote(1)
    with raises(ValueError):
        Box.options(name="box").remote()
    assert ray.get(Box.options(name="box", get_if_exists=True).remote(9).add.remote(2)) == [1, 2]
    assert ray.get(run.remote(lambda: ray.get(ray.get_actor("box").add.remote(3)))) == [1, 2, 3]
    running = box.run.remote(lambda: (count("busy"), time.sleep(99)))
    pending = box.add.remote(4)
    until(lambda: counted("busy"))
    ray.kill(box)
    for call in (running, pending, box.add.remote(5)):
        with raises(exceptions.RayActorError):
            ray.get(call)
    with raises(ValueError):
        ray.get_actor("box")
    assert ray.get(Box.options(name="box").remote().add.remote(6)) == [6]


def test_restarts_run_the_constructor_again():
    box = Box.options(max_restarts=1, max_task_retries=-1).remote("first")
    ray.get(box.add.remote("lost"))
    assert ray.get(box.run.remote(lambda: count("restart") > 1 or os._exit(1)))
    assert ray.get(box.add.remote("new")) == ["first", "new"]
    assert ray.get(
        box.run.remote(lambda: ray.get_runtime_context().was_current_actor_reconstructed)
    )
    with raises(exceptions.RayActorError):
        ray.get(box.run.remote(lambda: os.kill(os.getpid(), signal.SIGKILL)))
    with raises(exceptions.RayActorError):
        ray.get(Box.options(max_restarts=3).remote().run.remote(ray.actor.exit_actor))


def test_a_constructors_error_reaches_callers():
    @ray.remote
    class Broken:
        def __init__(self):
            raise KeyError("no such part")

        def use(self):
            pass

    with raises(exceptions.RayActorError, "no such part"):
        ray.get(Broken.remote().use.remote())


def test_async_and_threaded_actors():
    @ray.remote
    class Gate:
        def __init__(self):
            self.opened = asyncio.Event()

        async def pass_through(self, references):
            await self.opened.wait()
            return await references[0]

        def open(self):
            self.opened.set()

        async def stream(self):
            for n in range(3):
                yield n

    @ray.remote(max_concurrency=3)
    class Meeting:
        def __init__(self):
            self.barrier = threading.Barrier(3)

        def meet(self):
            return self.barrier.wait(30)

    async def main():
        gate = Gate.remote()
        calls = [gate.pass_through.remote([echo.remote(n)]) for n in range(20)]
        given_up = gate.pass_through.remote([])
        ray.cancel(given_up)
        with raises(exceptions.TaskCancelledError):
            await given_up
        gate.open.remote()
        return await asyncio.gather(*calls), [await one async for one in gate.stream.remote()]

    assert asyncio.run(main()) == (list(range(20)), [0, 1, 2])
    meeting = Meeting.remote()
    assert sorted(ray.get([meeting.meet.remote() for _ in range(3)])) == [0, 1, 2]
    assert echo.remote(5).future().result() == 5


def test_resources_and_gpus():
    assert ray.cluster_resources()["licence"] == 1
    first = hold.options(num_cpus=0, resources={"licence": 1}).remote("licence")
    until(lambda: "licence" not in ray.available_resources())
    second = echo.options(num_cpus=0, resources={"licence": 0.5}).remote()
    assert ray.wait([second], timeout=0.2)[0] == []
    count("licence")
    ray.get([first, second])
    boxes = [Box.options(num_gpus=share, num_cpus=0).remote() for share in (1, 0.5, 0.5)]
    look = lambda: (os.environ["CUDA_VISIBLE_DEVICES"], str(*ray.get_gpu_ids()))  # noqa: E731
    whole, half, other_half = ray.get([box.run.remote(look) for box in boxes])
    assert half == other_half
    assert {whole, half} == {("0", "0"), ("1", "1")}
    here = NodeAffinitySchedulingStrategy(ray.nodes()[0]["NodeID"], soft=False)
    node = run.options(scheduling_strategy=here).remote(
        lambda: ray.get_runtime_context().get_node_id()
    )
    assert ray.get(
        echo.options(resources={f"node:{ray.util.get_node_ip_address()}": 0.1}).remote(1)
    )
    assert ray.get(node) == ray.get_runtime_context().get_node_id()


def test_placement_groups():
    group = placement_group([{"CPU": 1}, {"CPU": 1}], strategy="STRICT_PACK")
    assert ray.get(group.ready()).bundle_count == 2
    outside = echo.remote("outside")
    box = Box.options(
        num_cpus=1, scheduling_strategy=PlacementGroupSchedulingStrategy(group, 1)
    ).remote()
    assert (
        ray.get(box.run.remote(ray.util.get_current_placement_group)).bundle_specs
        == group.bundle_specs
    )
    with raises(ValueError):
        echo.options(
            num_cpus=2, scheduling_strategy=PlacementGroupSchedulingStrategy(group)
        ).remote()
    assert ray.wait([outside], timeout=0.2)[0] == []
    pid = ray.get(box.run.remote(os.getpid))
    remove_placement_group(group)
    assert ray.get(outside) == "outside"
    until(lambda: is_gone(pid))
    assert ray.util.placement_group_table(group)["state"] == "REMOVED"


def test_variables_are_inherited():
    look = lambda: [os.environ.get(name) for name in ("FOR_ALL", "FOR_ONE")]  # noqa: E731
    own = run.options(runtime_env={"env_vars": {"FOR_ONE": "1"}})
    assert ray.get(own.remote(lambda: ray.get(run.remote(look)))) == ["yes", "1"]
    assert ray.get(run.remote(look)) == ["yes", None]
    seeded = run.options(runtime_env={"env_vars": {"PYTHONHASHSEED": "0"}})
    assert ray.get(seeded.remote(lambda: sys.flags.hash_randomization)) == 0


def test_the_queue_and_the_actor_pool():
    queue = Queue(2)
    taken = run.remote(lambda: [queue.get() for _ in range(5)])
    for n in range(5):
        queue.put(n)
    assert ray.get(taken) == list(range(5))
    with raises(Empty):
        queue.get(timeout=0.01)
    queue.put_nowait_batch([1, 2])
    with raises(Full):
        queue.put_nowait(3)
    pool = ActorPool([Box.remote(), Box.remote()])
    assert list(pool.map(lambda box, n: box.run.remote(abs, -n), range(9))) == list(range(9))


if __name__ == "__main__":
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=2,
        resources={"licence": 1},
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        runtime_env={"env_vars": {"FOR_ALL": "yes"}},
    )
    failed = []
    for name, test in list(globals().items()):
        if name.startswith("test_"):
            try:
                test()
            except Exception:
                traceback.print_exc()
                failed.append(name)
    sys.exit(f"failed: {failed}" if failed else print("all passed"))
