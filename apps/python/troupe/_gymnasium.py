"""The `gymnasium` objective: `Role` surveys an environment, and `Task` plays it."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy

from ._host import MisuseError
from ._objective import MOST_KEPT, function_at
from ._policy import chooser, flattener, network

# An episode with no limit of its own is taken to be endless after so many steps.
ENDLESS = 100_000
COMPARED_STEPS = 50
REPORT_EPISODES = 10
# Training and validation draw their seeds from below this.
FIRST_REPORT_SEED = 1 << 31


def name_of(task: Mapping[str, Any]) -> str:
    return str(task["env"] or task["factory"])


def make_environment(task: Mapping[str, Any]) -> Any:
    advice = "install it there, or name another Python as the `interpreter`"
    try:
        import gymnasium
    except ImportError:
        raise MisuseError(f"{sys.executable} has no gymnasium; {advice}") from None
    if task["factory"]:
        made = function_at(task["factory"])(**task["args"])
        if not all(
            hasattr(made, name) for name in ("reset", "step", "observation_space", "action_space")
        ):
            raise MisuseError(f"{task['factory']} returned {made!r:.80}, which is no environment")
        if isinstance(made, gymnasium.vector.VectorEnv):
            raise MisuseError(
                f"{task['factory']} returned a vector environment; return a single one, as each "
                "worker makes its own"
            )
        return made
    limit = {"max_episode_steps": task["max_steps"]} if task["max_steps"] else {}
    try:
        return gymnasium.make(task["env"], **(limit | task["args"]))
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise MisuseError(
            f"{task['env']} needs a package that {sys.executable} lacks: {error}"
        ) from None
    except gymnasium.error.Error as error:
        raise MisuseError(f"gymnasium cannot make {task['env']!r}: {error}") from None


def describe_observations(space: Any, name: str) -> tuple[dict[str, Any], int]:
    """With its number of inputs."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return {"discrete": [int(space.start), int(space.n)]}, int(space.n)
    if isinstance(space, (spaces.Box, spaces.MultiBinary, spaces.MultiDiscrete)):
        return {"box": math.prod(space.shape)}, math.prod(space.shape)
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        keys = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
        parts = [describe_observations(space[key], name) for key in keys]
        listed = [[key, part] for key, (part, _) in zip(keys, parts)]
        return {"parts": listed}, sum(size for _, size in parts)
    raise MisuseError(
        f"{name} has the observation space {space!r:.80}, and a policy needs a fixed count of "
        "numbers; wrap the environment in a `factory`"
    )


def describe_actions(space: Any, name: str) -> tuple[dict[str, Any], int]:
    """With its number of outputs."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return {"discrete": [int(space.start), int(space.n)]}, int(space.n)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        low, high = (
            [end if math.isfinite(end) else None for end in ends.ravel().tolist()]
            for ends in (space.low, space.high)
        )
        return {"box": list(space.shape), "dtype": space.dtype.name, "low": low, "high": high}, len(
            low
        )
    raise MisuseError(
        f"{name} has the action space {space!r:.80}, and a policy serves only Discrete or a Box of "
        "floats; wrap the environment in a `factory`"
    )


def describe_spaces(environment: Any, name: str) -> dict[str, Any]:
    observations, inputs = describe_observations(environment.observation_space, name)
    actions, outputs = describe_actions(environment.action_space, name)
    return {"observations": observations, "inputs": inputs, "actions": actions, "outputs": outputs}


def seed_shared_generators(seed: int) -> None:
    """Many environments draw from these, rather than from the generator that `reset` seeds."""
    random.seed(seed)
    numpy.random.seed(seed)


class Task:
    """A function of the `python` objective."""

    def __init__(self, task: Mapping[str, Any], environment: Any = None) -> None:
        self.task, self.name = task, name_of(task)
        self.environment = make_environment(task) if environment is None else environment
        spaces = task["policy"]["spaces"]
        if describe_spaces(self.environment, self.name) != spaces:
            raise MisuseError(
                f"{self.name} has other spaces here than the objective's `spaces` says: "
                f"{self.environment.observation_space!r:.80} and "
                f"{self.environment.action_space!r:.80}"
            )
        self.flatten, self.choose = flattener(spaces["observations"]), chooser(spaces["actions"])
        own_limit = getattr(getattr(self.environment, "spec", None), "max_episode_steps", None)
        self.limit = task["max_steps"] or own_limit

    def play(
        self, decide: Callable[[Any], Any], seed: int, normalize: Any = None
    ) -> tuple[float, int]:
        """Returns the episode's total reward, and its steps. `decide` gets centred observations."""
        flatten, choose, step = self.flatten, self.choose, self.environment.step
        seed_shared_generators(seed)
        observation, _ = self.environment.reset(seed=seed)
        total = 0.0
        # Calling the normaliser would add a fiftieth to the time of a MuJoCo step.
        seen, shift = (normalize.seen, normalize.shift) if normalize else ([], None)
        most_kept = MOST_KEPT // self.task["policy"]["spaces"]["inputs"]
        for steps in range(1, (self.limit or ENDLESS) + 1):
            values = flatten(observation)
            if normalize:
                seen.append(values)
                if len(seen) > most_kept:
                    normalize.sum_up()
                values = values - shift
            outputs = decide(values)
            # Every input has a part in every output, even with a weight of zero.
            if not math.isfinite(outputs[0]) and not numpy.isfinite(values).all():
                raise MisuseError(
                    f"{self.name} gave an observation with NaN or infinity, in step {steps - 1}"
                )
            observation, reward, ended, cut_short, _ = step(choose(outputs))
            total += float(reward)
            if not math.isfinite(total):
                what = "NaN" if math.isnan(total) else "infinite"
                raise MisuseError(f"{self.name} gave a reward that is {what}, in step {steps}")
            if ended or cut_short:
                return total, steps
        if not self.limit:
            raise MisuseError(
                f"an episode of {self.name} has not ended after {ENDLESS:,} steps; set max_steps"
            )
        return total, self.limit

    def __call__(
        self, x: Any, seed: int, normalize: Any = None, validating: bool = False
    ) -> dict[str, float]:
        decide = network(self.task["policy"], x, normalize.factor if normalize else 1)
        count = 1 if validating else self.task["episodes"]
        more_seeds = random.Random(seed).sample(range(FIRST_REPORT_SEED), count - 1)
        totals, lengths = zip(*(self.play(decide, one, normalize) for one in [seed, *more_seeds]))
        total, steps = math.fsum(totals) / count, sum(lengths)
        if validating or not self.task["shift"]:
            return {"reward": total, "steps": steps}
        return {
            "reward": total - self.task["shift"] * steps / count,
            "return": total,
            "steps": steps,
        }


def report(x: Any, task: Mapping[str, Any], normalize: Any = None) -> dict[str, float]:
    play = Task(task)
    seeds = range(FIRST_REPORT_SEED, FIRST_REPORT_SEED + REPORT_EPISODES)
    returns = [play(x, seed, normalize, validating=True)["reward"] for seed in seeds]
    return {f"mean_return_of_{REPORT_EPISODES}_fresh_episodes": math.fsum(returns) / len(returns)}


class Role:
    """Looks at the environment once, where the run is submitted."""

    def __init__(self, task: dict[str, Any]) -> None:
        self.name = name_of(task)
        # Two of them, as each worker makes its own.
        self.environments = [make_environment(task), make_environment(task)]
        self.spaces = describe_spaces(self.environments[0], self.name)
        task["policy"]["spaces"] = self.spaces
        self.task = Task(task, self.environments[0])

    def trace(self, environment: Any, seed: int, *, seed_all: bool) -> bytes:
        """What the start of an episode shows, under actions that are the same each time."""
        if seed_all:
            seed_shared_generators(seed)
        start = environment.reset(seed=seed)
        if not isinstance(start, tuple) or len(start) != 2:
            raise MisuseError(
                f"reset of {self.name} must return (observation, info), as in gymnasium"
            )
        seen = [self.task.flatten(start[0])]
        if len(seen[0]) != self.spaces["inputs"]:
            raise MisuseError(
                f"{self.name} gave an observation of {len(seen[0])} values, and its "
                f"observation_space has {self.spaces['inputs']}"
            )
        shape = min(COMPARED_STEPS, self.task.limit or ENDLESS), self.spaces["outputs"]
        for outputs in numpy.random.default_rng(0).uniform(-1, 1, shape).astype("f4"):
            result = environment.step(self.task.choose(outputs))
            if not isinstance(result, tuple) or len(result) != 5:
                raise MisuseError(
                    f"step of {self.name} must return (observation, reward, terminated, "
                    "truncated, info), as in gymnasium"
                )
            observation, reward, ended, cut_short, _ = result
            seen += [self.task.flatten(observation), numpy.array([float(reward)], "f4")]
            if ended or cut_short:
                break
        return bytes(numpy.concatenate(seen).tobytes())

    def follows_seed(self, *, seed_all: bool) -> bool:
        first, second = self.environments
        expected = self.trace(first, 1, seed_all=seed_all)
        self.trace(first, 2, seed_all=seed_all)
        return all(self.trace(one, 1, seed_all=seed_all) == expected for one in (first, second))

    def check_wrappers(self) -> None:
        from gymnasium import Wrapper, wrappers

        layer = self.environments[0]
        while isinstance(layer, Wrapper):
            learns = isinstance(layer, (wrappers.NormalizeObservation, wrappers.NormalizeReward))
            if learns and getattr(layer, "update_running_mean", False):
                raise MisuseError(
                    f"{self.name} is wrapped in {type(layer).__name__}, whose statistics would "
                    "differ on each worker and would not be saved with the policy. Leave it out: "
                    "Troupe normalises observations itself, and needs no scale for rewards"
                )
            layer = layer.env

    def survey(self) -> dict[str, Any]:
        self.check_wrappers()
        warnings = []
        if not self.follows_seed(seed_all=False):
            warnings.append(
                f"{self.name} ignores the seed of reset(seed=...), and draws from Python's or "
                "numpy's shared generator. Troupe seeds those for each episode instead"
                if self.follows_seed(seed_all=True)
                else f"{self.name} ignores its seed: the same seed and actions gave other "
                "episodes, so this run will not give the same bits twice. Have reset call "
                "super().reset(seed=seed), and draw from self.np_random"
            )
        if not self.task.limit:
            self.task.play(lambda _: numpy.zeros(self.spaces["outputs"], "f4"), 1)
        return {"spaces": self.spaces, "warnings": warnings}
