"""Training on gymnasium's environments, and using the policies."""

import csv
import json
import os
import subprocess
import textwrap

import pytest
from harness import EXAMPLES, sha

ARS = {"type": "ars", "params": {"step_size": 0.05, "top_directions": 2}}
# It rewards an action for being near its target, which it shows.
AIM = """
import os, random
import gymnasium, numpy as np
from gymnasium import spaces

class Aim(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(10, 20, (1,))

    def __init__(self, length=5):
        self.length = length

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def show(self):
        self.target = self.draw()
        return np.array([self.target, 7], "f4")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def score(self, action):
        assert self.action_space.contains(action), action
        return 1 - abs(action[0] - 15 - 4 * self.target)

    def step(self, action):
        self.steps += 1
        reward = self.score(action)
        return self.show(), reward, self.steps == self.length, False, {}
"""


@pytest.fixture
def python():
    found = os.environ.get("TROUPE_TEST_CONTROL")
    if not found:
        (pytest.fail if os.environ.get("TROUPE_TEST_ALL") else pytest.skip)(
            "needs gymnasium; use tools/test --all"
        )
    return found


@pytest.fixture
def task(lab, python):
    def make(params=(), body="pass", top=(), **train):
        lab.write(
            "world.py",
            f"{AIM}\nclass World(Aim):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n",
        )
        params = dict(params)
        params = (
            {"interpreter": python}
            | ({} if "env" in params else {"factory": "world.py:World"})
            | params
        )
        defaults = {"strategy": ARS, "population": 8, "sigma": 0.1}
        defaults |= {} if "stop" in train else {"generations": 3}
        lab.experiment(
            "gymnasium", params, {"pool": {"workers": 2}} | dict(top), **defaults | train
        )

    return make


def table(run, name="metrics.csv"):
    with open(f"{run['record']['folder']}/{name}") as file:
        return list(csv.DictReader(file))


def with_policy(lab, python, run, source):
    prelude = (
        f"import gymnasium, troupe\npolicy = troupe.Policy({run['train']['parameters_file']!r})\n"
    )
    command = [lab.binary, "python", "-c", prelude + textwrap.dedent(source)]
    environment = lab.environment | {"PYTHON_EXEC": python}
    return json.loads(subprocess.check_output(command, cwd=lab.folder, env=environment))


PLAY = """
    returns = []
    for seed in range(2**31, 2**31 + 10):
        (observation, _), total, over = env.reset(seed=seed), 0, False
        while not over:
            observation, reward, *ends, _ = env.step(policy(observation))
            total, over = total + reward, any(ends)
        returns.append(total)
    print(sum(returns) / 10)
"""


def test_hopper_trains_to_the_same_bits_on_two_pools_and_its_policy_plays(lab, python):
    file = EXAMPLES / "control/hopper.yaml"
    settings = {"train.objective.params.interpreter": python, "train.stop.steps": 6000}
    runs = [
        lab.run(
            "--fresh", file=file, settings=settings | {"pool.type": pool, "pool.workers": workers}
        )
        for pool, workers in [("processes", 2), ("threads", 3)]
    ]
    train = runs[0]["train"]
    assert (sha(runs[1]), runs[1]["train"]["steps"]) == (sha(runs[0]), train["steps"])
    steps = [int(row["steps"]) for row in table(runs[0])]
    assert steps[-2] < 6000 <= steps[-1] == train["steps"]
    assert train["stopped_by"] == "stop.steps"
    played = with_policy(lab, python, runs[0], "    env = gymnasium.make('Hopper-v5')" + PLAY)
    assert played == pytest.approx(train["report"]["mean_return_of_10_fresh_episodes"], rel=1e-12)


def test_a_layered_policy_learns_discrete_actions(lab, python, task):
    params = {"env": "CartPole-v1", "hidden": [4], "max_steps": 100}
    task(params, stop={"reward": 100}, validation={"every": 2, "episodes": 3}, generations=200)
    run = lab.run()
    assert run["train"]["stopped_by"] == "stop.reward"
    assert run["train"]["validation"]["figures"] == {"steps": 100}
    assert with_policy(lab, python, run, "print(len(policy.parameters))") == 5 * 4 + 5 * 2


def test_the_shift_and_the_steps_are_of_training_alone(lab, task):
    task({"shift": 100, "args": {"length": 3}}, stop={"steps": 3000}, validation={"every": 5})
    run = lab.run()
    rows = table(run)
    assert [int(row["steps"]) for row in rows] == list(range(24, 3001, 24))
    assert all(float(row["return"]) == pytest.approx(float(row["reward"]) + 300) for row in rows)
    validations = table(run, "validation.csv")
    assert [row["steps"] for row in validations[:2]] == ["0", "120"]
    assert float(validations[0]["validation"]) < 0 < 2 < run["train"]["best"]["reward"] <= 3

    more = lab.run(settings={"train.stop.steps": 3100})
    assert (more["id"], more["train"]["steps"]) == ("test@1", 3120)
    assert sha(more) == sha(lab.run("--fresh", settings={"train.stop.steps": 3100}))


def test_observations_may_be_discrete_or_have_parts(lab, python, task):
    task({"env": "Blackjack-v1", "normalize": False})
    source = "print([len(policy.parameters), policy((20, 3, 0))])"
    size, action = with_policy(lab, python, lab.run(), source)
    assert (size, action in (0, 1)) == ((32 + 11 + 2) * 2, True)
    parts = """
        observation_space = spaces.Dict(b=Aim.observation_space, a=spaces.Discrete(3, start=5))
        def show(self): return {"a": 6, "b": super().show()}
    """
    task(body=parts)
    assert with_policy(lab, python, lab.run(), "print(len(policy.parameters))") == 5


@pytest.mark.parametrize(
    ("params", "body", "status", "message"),
    [
        ({"env": "Hoper-v5"}, "pass", 2, "Did you mean: `Hopper`"),
        ({"env": "LunarLander-v3"}, "pass", 2, "needs a package"),
        ({"env": "CartPole-v1", "interpreter": "/usr/bin/python3"}, "pass", 2, "has no gymnasium"),
        ({}, "action_space = spaces.MultiBinary(2)", 2, "the action space MultiBinary(2)"),
        ({}, "observation_space = spaces.Text(4)", 2, "the observation space Text"),
        ({}, "observation_space = spaces.Box(0, 1, (3,))", 2, "observation of 2 values"),
        ({"args": {"length": 0}}, "score = lambda self, action: 0", 2, "set max_steps"),
        ({}, "score = lambda self, action: np.nan", 2, "reward that is NaN, in step 1"),
        ({"max_steps": 9}, "score = lambda self, action: np.nan", 1, "reward that is NaN"),
        (
            {"max_steps": 9},
            "show = lambda self: np.full(2, np.nan); score = lambda *_: 0",
            1,
            "observation with NaN",
        ),
    ],
)
def test_an_unfit_environment_is_named(lab, task, params, body, status, message):
    task(params, body, generations=20)
    assert message in lab.run(status=status)["error"]


def test_an_environment_that_ignores_its_seed_is_named(lab, task):
    task()
    lab.run()
    assert "ignores" not in lab.stderr
    task(body="draw = lambda self: os.urandom(1)[0] / 255")
    lab.run()
    assert "world.py:World ignores its seed" in lab.stderr
    task(body="draw = lambda self: random.random() - np.random.rand()")
    assert sha(lab.run()) == sha(lab.run("--fresh", settings={"pool.workers": 1}))
    assert "shared generator" in lab.stderr


def test_a_search_around_an_environment_may_change_the_policys_size(lab, task):
    space = {"train.objective.params.hidden": [[], [3]]}
    task(top={"pool": {"workers": 1}, "tune": {"space": space, "metric": "steps"}})
    assert [trial["value"] for trial in lab.run()["tune"]["trials"]] == [120, 120]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def step(self, action): return self.show(), 0, False, {}", "step of world.py:World must"),
        (
            "def __new__(cls): return gymnasium.wrappers.NormalizeObservation(Aim())",
            "is wrapped in NormalizeObservation",
        ),
        ("def __new__(cls): return gymnasium.make_vec('CartPole-v1', 2)", "a vector environment"),
    ],
)
def test_an_environment_in_another_style_is_named(lab, task, body, cause):
    task(body=body)
    assert cause in lab.run(status=2)["error"]


def test_a_policy_refuses_another_environment_and_what_is_no_observation(lab, task, python):
    body = """
        observation_space = spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (2,))))
        def show(self): return 1, super().show()"""
    task(body=body)
    run = lab.run()
    source = """
        import json
        def tried(*observation):
            try:
                return len(policy(observation))
            except ValueError as error:
                return str(error)
        print(json.dumps([tried(2, [0, 0]), tried(3, [0, 0]), tried(0, [0, float("nan")])]))"""
    assert with_policy(lab, python, run, source) == [
        1,
        "3 is no observation from 0 to 2",
        "the observation has NaN or infinity",
    ]
    task({"env": "CartPole-v1"})
    policy = run["train"]["parameters_file"]
    error = lab.start("evaluate", "test.json", "--policy", policy).finish(2)["error"]
    assert "inputs 5 where the objective has 4" in error
