"""The examples in which actors talk to each other, on every pool and between networks."""

import os
import random
import signal
import subprocess

import pytest
from harness import BUILD, EXAMPLES, Coordinator, wait_until
from test_actors import POOLS, flags_for

BUILT = BUILD / "tests/examples"


def start_example(lab, name, *flags, **settings):
    lab.write("test.yaml", (EXAMPLES / name / "experiment.yaml").read_text())
    settings = {f"actor.params.{key}": value for key, value in settings.items()}
    plugins = {"plugins": f"[{BUILT / name / f'lib{name}.so'}]"}
    return lab.start_run(*flags, file="test.yaml", settings=settings | plugins)


def write_texts(lab, files, words_each, vocabulary):
    """Returns the inputs as a setting, and the right result."""
    chance = random.Random(1)
    texts = [
        [f"wörd{chance.randrange(vocabulary)}" for _ in range(words_each)] for _ in range(files)
    ]
    for number, words in enumerate(texts):
        mark, space = [("", " "), ("\ufeff", "\r\n"), ("\ufeff\n", " \t ")][number % 3]
        lab.write(f"{number}.txt", mark + space.join(words))
    right = {"words": files * words_each, "distinct": len(set().union(*texts)), "inputs": files}
    return str([f"{number}.txt" for number in range(files)]), right


@pytest.mark.parametrize("pool", POOLS)
def test_the_examples_give_their_answers(lab, coordinator, pool):
    flags = flags_for(pool, coordinator)
    inputs, right = write_texts(lab, 5, 20_000, 50_000)
    assert (
        start_example(lab, "word_count", *flags, inputs=inputs).finish()["actor"]["result"] == right
    )
    missing = start_example(lab, "word_count", "--fresh", *flags, inputs="[none.txt]")
    assert "cannot read none.txt" in missing.finish(1)["error"]
    for members, length in [(4, 10_000_000), (1, 5), (7, 3)]:
        run = start_example(lab, "all_reduce", "--fresh", *flags, members=members, length=length)
        assert run.finish()["actor"]["result"] == {"sum": length * members * (members + 1) / 2}
    learnt = start_example(lab, "actor_learner", *flags).finish()["actor"]["result"]
    assert learnt["updates"] == 400
    assert learnt["loss"] < 0.01


def test_word_count_gives_the_same_answer_when_a_reducer_dies(lab):
    inputs, right = write_texts(lab, 3, 1000, 500)
    os.mkfifo(lab.folder / "slow.txt")
    run = start_example(lab, "word_count", inputs=inputs.replace("]", ", slow.txt]"))
    with (lab.folder / "slow.txt").open("w"):
        (lab.folder / "slow.txt").unlink()
        lab.write("slow.txt", "")
        for pid in lab.processes("worker-process"):
            os.kill(pid, signal.SIGKILL)
    assert run.finish()["actor"]["result"] == right | {"inputs": 4}


@pytest.mark.parametrize("pool", POOLS)
def test_a_named_service_outlives_its_creator_and_every_process(lab, coordinator, pool):
    flags = [*coordinator.flags, *flags_for(pool, coordinator) * (pool != "cluster")]
    coordinator.add_worker("node")
    lab.environment |= {
        "TROUPE_COORDINATOR": coordinator.address,
        "TROUPE_KEY_FILE": str(coordinator.key_file),
    }

    def submit(model, score, status=0):
        command = [BUILT / "named_service/submit_score", model, str(score)]
        done = subprocess.run(
            command, env=lab.environment, check=False, capture_output=True, text=True, timeout=100
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    assert "leaderboard" in submit("a", 1, status=1)
    start_example(lab, "named_service", *flags).finish()
    assert submit("a", 2) == "a 2\n"
    assert (
        "its name is taken"
        in start_example(lab, "named_service", "--fresh", *flags).finish(1)["error"]
    )
    coordinator.process.kill()
    coordinator.restart()
    assert submit("b", 1) == "a 2\nb 1\n"
    wait_until(lambda: coordinator.ask("status", "leaderboard")["actor"]["alive"] == 1, "its count")
    for role in ("worker-process", "main-process"):
        victims = lab.processes(role)
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        wait_until(
            lambda role=role, victims=victims: not set(victims) & set(lab.processes(role)),
            "them to end",
        )
        assert submit("a", 1) == "a 2\nb 1\n"
    coordinator.ask("cancel", "leaderboard")
    assert "leaderboard" in submit("a", 1, status=1)


@pytest.fixture
def triangle(namespaces, lab):
    """Three network namespaces. `head` routes for nobody; `a` and `b` have their own wire."""
    names = {side: f"troupe-{lab.mark[:8]}-{side}" for side in ("head", "a", "b")}

    def ip(side, line):
        command = ["ip", "-n", names[side], *line.split()]
        return subprocess.check_output(command, env=lab.environment, text=True)

    for name in names.values():
        subprocess.run(["ip", "netns", "add", name], check=True, env=lab.environment)
    try:
        addresses = {"head": "192.0.2.1", "a": "192.0.2.2", "b": "192.0.2.3"}
        for side, address in addresses.items():
            ip(side, "link set lo up")
            ip(side, f"address add {address}/32 dev lo")
        for one, other in (("head", "a"), ("head", "b"), ("a", "b")):
            ip(one, f"link add to-{other} type veth peer name to-{one} netns {names[other]}")
            for near, far in ((one, other), (other, one)):
                ip(near, f"link set to-{far} up")
                ip(near, f"route add {addresses[far]} dev to-{far} src {addresses[near]}")
        yield {side: ["ip", "netns", "exec", name] for side, name in names.items()}, ip
    finally:
        for name in names.values():
            subprocess.run(["ip", "netns", "delete", name], check=True, env=lab.environment)


@pytest.mark.parametrize("connected", [True, False])
def test_the_shuffle_passes_the_coordinator_by_unless_it_must_not(lab, triangle, connected):
    inside, ip = triangle
    if not connected:
        ip("a", "link delete to-b")
    coordinator = Coordinator(lab, "192.0.2.1:0", prefix=inside["head"])
    for side in "ab":
        coordinator.add_worker(side, prefix=inside[side])
    inputs, right = write_texts(lab, 8, 200_000, 10**9)
    lab.prefix = inside["head"]
    run = start_example(lab, "word_count", *coordinator.flags, inputs=inputs)
    assert run.finish()["actor"]["result"] == right

    def received(side, wire):
        counter = f"/sys/class/net/{wire}/statistics/rx_bytes"
        return int(subprocess.check_output([*inside[side], "cat", counter], env=lab.environment))

    # The coordinator sends the plugin to the nodes, so only what it gets from them counts.
    at_the_head = received("head", "to-a") + received("head", "to-b")
    if connected:
        assert received("a", "to-b") + received("b", "to-a") > 10_000_000
        assert at_the_head < 500_000
    else:
        assert at_the_head > 10_000_000
    assert ("a and b cannot reach each other" in run.stderr) != connected


@pytest.mark.parametrize("name", ["actor_learner", "all_reduce", "named_service", "word_count"])
def test_the_examples_are_short(name):
    sources = (EXAMPLES / name).glob("*.[ch]pp")
    assert sum(len(source.read_text().splitlines()) for source in sources) < 100
