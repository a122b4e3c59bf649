"""Learning-rate schedules: the built-in ones against their originals, and clients' own."""

import json
import os
import pty
import signal
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, TROUPE, Gate, sha, wait_until

REFERENCE = json.loads((ROOT / "tests/reference/lr-schedules.json").read_text())

SCHEDULES = """
class Halving:
    def __init__(self, optimizer, every=3):
        self.rate, self.every, self.updates = optimizer.param_groups[0]["lr"], every, 0
    def step(self):
        self.updates += 1
        self.rate /= 2 if self.updates % self.every == 0 else 1
    def get_last_lr(self):
        return [self.rate]

class Moody:
    mood = 0
    def step(self, reward=None):
        self.mood = (self.mood + abs(reward - round(reward))) / 2
    def get_lr(self):
        return 0.05 + self.mood / 10
    def state_dict(self):
        return {"mood": self.mood}
    def load_state_dict(self, state):
        self.mood = state["mood"]

moody = Moody()

def constant(optimizer, rate):
    import types
    return types.SimpleNamespace(step=lambda: None, get_lr=lambda: float(rate))

class Stepless:
    def __init__(self, optimizer): pass
    def get_lr(self): return 1
"""
STEP_LR = {"type": "StepLR", "params": {"step_size": 3, "gamma": 0.5}}
ADAM = {"type": "adam", "params": {"lr": 0.1}}


def python(name, **args):
    return {"type": "python", "params": {"object": f"schedules.py:{name}", "args": args}}


def listed(values):
    return ",".join(map(str, np.atleast_1d(values)))


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["name"])
def test_the_values_of_deepspeed_and_pytorch(lab, case):
    lab.write(
        "config.json", json.dumps({"fp16": {"enabled": True}, "scheduler": case["scheduler"]})
    )
    steps = len(case["expected_lr"])
    flags = ["--base-lr", listed(case["base_lr"]), "--steps", steps]
    result = lab.start(
        "lr-schedule", "config.json", *flags, "--metrics", listed(case.get("metrics", 0))
    ).finish()
    # A dropped update repeats its rate. A trainer's skipped generation is tested below.
    applied = [
        i - sum(dropped < i for dropped in case.get("overflow_steps", [])) for i in range(steps)
    ]
    tolerance = {
        "rtol": REFERENCE["tolerance"]["relative"],
        "atol": REFERENCE["tolerance"]["absolute"],
    }
    for key in ("lr", "momentum"):
        if f"expected_{key}" in case:
            np.testing.assert_allclose(
                np.array(result[key])[applied], case[f"expected_{key}"], **tolerance
            )


def test_the_first_update_follows_the_schedule_and_a_skipped_one_leaves_it(lab):
    # Adam's steps on a steady slope have the size of the rate, to within the noise.
    source = """
def f(x, seed):
    open("calls", "a").write(".")
    assert not 2 < os.path.getsize("calls") <= 4
    return float(x[0])"""
    schedule = {
        "type": "LRRangeTest",
        "params": {"lr_range_test_min_lr": 1, "lr_range_test_step_size": 1},
    }
    optimizer = {"type": "adam", "params": {"beta1": 0, "beta2": 0}}
    params = {"function": "objective.py:f", "dimension": 1}
    top = {"pool": {"workers": 1}}
    lab.python(source, params, top, population=2, optimizer=optimizer, lr_schedule=schedule)
    result = lab.run()["train"]
    assert (result["generations"], result["skipped_generations"]) == (4, 1)
    assert np.load(result["parameters_file"])[0] == pytest.approx(1 + 2 + 3, rel=1e-4)


@pytest.mark.parametrize(
    ("schedule", "same_as"),
    [
        (
            {
                "type": "OneCycle",
                "params": {"cycle_min_lr": 0.01, "cycle_max_lr": 0.1, "cycle_first_step_size": 7},
            },
            None,
        ),
        ({"type": "ReduceLROnPlateau", "params": {"patience": 1, "threshold": 0.5}}, None),
        ("object", STEP_LR),
        ("factory", STEP_LR),
        ("moody", None),
        ({"type": "actor", "params": {"actor": "halving"}}, STEP_LR),
        (python("Halving"), STEP_LR),
        (python("moody"), None),
    ],
    ids=str,
)
def test_every_kind_of_schedule_survives_kills(lab, schedule, same_as):
    lab.write("schedules.py", SCHEDULES)
    gate = Gate(
        lab,
        {"plugins": [str(BUILD / "tests/libtest_plugin.so")]},
        optimizer=ADAM,
        lr_schedule=schedule,
    )
    first = lab.start_run()
    gate.wait_for(2)
    wait_until((lab.folder / "troupe-runs/test/test@1/checkpoint").exists, "a checkpoint")
    first.kill()
    second = lab.start_run()
    gate.wait_for(4)
    for worker in lab.processes("worker-process"):
        os.kill(worker, signal.SIGKILL)
    gate.open()
    assert sha(second.finish()) == gate.expected
    assert "Resuming" in second.stderr

    constant = {"type": "ExponentialLR", "params": {"gamma": 1}}
    other = lab.run(settings={"train.lr_schedule": json.dumps(same_as or constant)})
    assert (sha(other) == gate.expected) == (same_as is not None)


def test_a_schedule_actor_serves_a_trainer_on_a_cluster(lab, coordinator):
    coordinator.add_worker("a", cpus=2)
    lab.with_plugin({"train": {"objective": "cartpole", "generations": 12, "lr_schedule": STEP_LR}})
    settings = {"train.lr_schedule": "{type: actor, params: {actor: halving}}"}
    assert sha(lab.run(*coordinator.flags, settings=settings)) == sha(lab.run())


def test_one_passed_in_code_wins_in_a_users_own_node_binary(lab):
    lab.binary = BUILD / "tests/test_node"
    lab.experiment(
        "slope", {}, optimizer=ADAM, lr_schedule={"type": "ExponentialLR", "params": {"gamma": 0}}
    )
    assert lab.start("lr-schedule", "test.json", "--steps", 4).finish()["lr"] == [
        0.1,
        0.1,
        0.1,
        0.05,
    ]
    assert sha(lab.run()) == sha(lab.run(settings={"pool.type": "threads"}))
    assert "the schedule passed in code wins" in lab.stderr


def test_bad_schedules_are_named(lab):
    lab.write("schedules.py", SCHEDULES)
    for schedule, status, cause in [
        (python("Stepless"), 1, "schedules.py:Stepless lacks a method step()"),
        (python("constant", rate=-1), 1, "gives update 1 a learning rate of -1"),
        (python("constant", rate="nan"), 1, "a learning rate of nan"),
        (python("Halving", every=0), 1, "ZeroDivisionError"),
        ({"type": "StepLR"}, 2, "train.lr_schedule.params.step_size: missing"),
        ({"type": "Warmup"}, 2, "The known ones are: ConstantLR, Cosine"),
        (
            {"type": "WarmupLR", "params": {"warmup_max_lr": [1, 2]}},
            2,
            "warmup_max_lr: has 2 values",
        ),
    ]:
        lab.experiment("cartpole", {}, lr_schedule=schedule)
        assert cause in lab.run("--fresh", status=status)["error"]


def test_a_default_that_overrides_the_optimizer_is_pointed_out(lab):
    lab.experiment(
        "cartpole", {}, lr_schedule={"type": "WarmupDecayLR", "params": {"total_num_steps": 2000}}
    )
    lab.run("--dry-run")
    assert (
        "warmup_max_lr defaults to 0.001, which overrides the optimizer's lr of 0.01" in lab.stderr
    )


def test_the_rates_come_with_a_plot_on_a_terminal_only(lab):
    lab.experiment("cartpole", {}, generations=6, lr_schedule=STEP_LR)
    command = [TROUPE, "lr-schedule", lab.folder / "test.json"]
    table = "".join(f"{i}\t{0.01 if i < 3 else 0.005}\n" for i in range(6))
    assert subprocess.check_output(command, text=True) == table
    terminal, inside = pty.openpty()
    subprocess.run(command, check=True, stdout=inside)
    os.close(inside)
    screen = b""
    while b"+---" not in screen:
        screen += os.read(terminal, 4096)
    os.close(terminal)
    assert b"0.01 |***   \r\n" in screen


@pytest.mark.skipif(
    "TROUPE_TEST_TORCH" not in os.environ, reason="needs PyTorch; use tools/test --all"
)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("CosineAnnealingLR", {"T_max": 7, "eta_min": 0.01}),
        ("ReduceLROnPlateau", {"mode": "max", "patience": 1, "threshold": 0.3}),
    ],
)
def test_pytorchs_own_classes_match_the_built_in_ones_across_a_resume(lab, name, params):
    lab.experiment(
        "cartpole", {}, generations=30, optimizer=ADAM, lr_schedule={"type": name, "params": params}
    )
    expected = sha(lab.run("--dir", "built-in"))
    theirs = {
        "object": f"torch.optim.lr_scheduler:{name}",
        "args": params,
        "interpreter": os.environ["TROUPE_TEST_TORCH"],
    }
    settings = {"train.lr_schedule": json.dumps({"type": "python", "params": theirs})}
    lab.run(settings=settings | {"train.generations": 11})
    assert sha(lab.run(settings=settings)) == expected
    assert "Extending" in lab.stderr


def test_another_schedule_does_not_get_the_old_ones_state(lab):
    other = """
class Other(Moody):
    def __init__(self, optimizer): pass
    def load_state_dict(self, state): raise KeyError("not mine")"""
    lab.write("schedules.py", SCHEDULES + other)
    gate = Gate(lab, lr_schedule=python("moody"))
    run = lab.start_run()
    gate.wait_for(2)
    run.send(signal.SIGINT)
    run.finish(130)
    gate.open()
    sha(lab.run("--accept-changes", settings={"train.lr_schedule": json.dumps(python("Other"))}))
    assert "Resuming" in lab.stderr


def test_a_schedule_that_hangs_while_saving_does_not_block_ctrl_c(lab):
    hang = 'import time\nmoody.state_dict = lambda: (open("hung", "w"), time.sleep(600))'
    lab.write("schedules.py", SCHEDULES + hang)
    lab.experiment("cartpole", {}, generations=3, lr_schedule=python("moody"))
    run = lab.start_run()
    wait_until((lab.folder / "hung").exists, "the save")
    run.send(signal.SIGINT)
    assert run.popen.wait(30) in (1, 130)
