"""What Troupe is compared with. Each measurement runs in a process of its own, and prints a number.

The evolution strategy is the one that Troupe runs: antithetic pairs, centred ranks, SGD, float32,
and noise from a shared table. Each Ray actor holds the parameters and repeats the update, so one
call for each actor and generation carries only offsets, weights and rewards.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TABLE_SIZE = 50_000_000
SIGMA = np.float32(0.1)
LEARNING_RATES = {"rastrigin": 0.01, "sphere": 0.01, "cartpole": 0.3}
# Large vectors go a block at a time, so that they stay in cache.
BLOCK = 40_000
# Dimension and population.
SHAPES = {"rastrigin": (1000, 256), "sphere": (1_000_000, 64), "cartpole": (114, 64)}


class Learner:
    """Scores perturbations of its copy of the parameters, and counts the work that it does."""

    def __init__(self, task: str, table: Array, pairs: int) -> None:
        self.task = task
        self.dimension = SHAPES[task][0]
        self.windows = np.lib.stride_tricks.sliding_window_view(table, self.dimension)
        self.theta = np.random.default_rng(0).standard_normal(self.dimension, np.float32)
        self.score = getattr(self, task)
        self.buffers = np.empty((2, BLOCK), np.float32)
        if task == "cartpole":
            import gymnasium

            self.theta *= np.float32(0.3)
            self.carts = gymnasium.make_vec("CartPole-v1", 2 * pairs, "vector_entry_point")

    def step(self, offsets: Array, update: tuple[Array, Array] | None) -> tuple[Array, int]:
        """Applies the last generation's update; returns rewards as [sign, pair], and the work."""
        if update is not None:
            self.apply(*update)
        rewards: Array = self.score(offsets).reshape(2, -1)
        return rewards, int(rewards.sum()) if self.task == "cartpole" else rewards.size

    def apply(self, offsets: Array, weights: Array) -> None:
        if self.task != "sphere":
            self.theta += weights @ self.windows[offsets]
            return
        for start in range(0, self.dimension, BLOCK):
            theta = self.theta[start : start + BLOCK]
            for offset, weight in zip(offsets, weights, strict=True):
                noise = self.windows[offset, start : start + BLOCK]
                theta += np.multiply(noise, weight, out=self.buffers[0])

    def candidates(self, offsets: Array) -> Array:
        noise = self.windows[offsets]
        noise *= SIGMA
        both = np.empty((2, *noise.shape), np.float32)
        np.add(self.theta, noise, out=both[0])
        np.subtract(self.theta, noise, out=both[1])
        return both.reshape(-1, self.dimension)

    def rastrigin(self, offsets: Array) -> Array:
        parts = []
        # Pieces that stay in cache, and operations in place.
        for start in range(0, len(offsets), 32):
            x = self.candidates(offsets[start : start + 32])
            squares = np.einsum("ij,ij->i", x, x)
            x *= np.float32(2 * np.pi)
            cosines = np.einsum("ij->i", np.cos(x, out=x))
            parts.append((10 * cosines - squares - 10 * self.dimension).reshape(2, -1))
        return np.concatenate(parts, axis=1)

    def sphere(self, offsets: Array) -> Array:
        rewards = np.zeros((2, len(offsets)))
        noise, x = self.buffers
        for start in range(0, self.dimension, BLOCK):
            theta = self.theta[start : start + BLOCK]
            for pair, offset in enumerate(offsets):
                np.multiply(self.windows[offset, start : start + BLOCK], SIGMA, out=noise)
                np.add(theta, noise, out=x)
                rewards[0, pair] -= x @ x
                np.subtract(theta, noise, out=x)
                rewards[1, pair] -= x @ x
        return rewards

    def cartpole(self, offsets: Array) -> Array:
        x = self.candidates(offsets)
        first, first_bias = x[:, :64].reshape(-1, 16, 4).copy(), x[:, 64:80, None].copy()
        second, second_bias = x[:, 80:112].reshape(-1, 2, 16).copy(), x[:, 112:, None].copy()
        state, _ = self.carts.reset()
        returns, running = np.zeros(len(x)), np.ones(len(x), bool)
        while running.any():
            outputs = second @ np.tanh(first @ state[:, :, None] + first_bias) + second_bias
            state, _, fell, timed_out, _ = self.carts.step(outputs[:, :, 0].argmax(axis=1))
            returns += running
            running &= ~(fell | timed_out)
        return returns


Evaluate = Callable[[Array, tuple[Array, Array] | None], tuple[Array, int]]


def train(task: str, evaluate: Evaluate, seconds: float) -> float:
    """Work per second, updates included, after a warm-up.

    For CartPole that lasts until episodes are long, when the vector environment is at its best.
    """
    dimension, population = SHAPES[task]
    random = np.random.default_rng(1)
    update, work, generation, start = None, 0, 0, None
    while start is None or time.perf_counter() - start < seconds:
        offsets = random.integers(TABLE_SIZE - dimension, size=population // 2)
        rewards, done = evaluate(offsets, update)
        # Ties share a rank, or equal rewards would push a solved policy around.
        ordered = np.sort(rewards, axis=None)
        ranks = ordered.searchsorted(rewards, "left") + ordered.searchsorted(rewards, "right")
        scale = LEARNING_RATES[task] / (2 * (population - 1) * population * SIGMA)
        update = offsets, ((ranks[0] - ranks[1]) * scale).astype(np.float32)
        work += done
        generation += 1
        if start is None and generation >= 2 and (task != "cartpole" or rewards.mean() > 475):
            work, start = 0, time.perf_counter()
    return work / (time.perf_counter() - start)


def noise_table() -> Array:
    return np.random.default_rng(2).standard_normal(TABLE_SIZE, np.float32)


def start_ray() -> Any:
    import ray

    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        logging_level="ERROR",
    )
    return ray


def train_on_ray(task: str, seconds: float) -> float:
    ray = start_ray()
    table = ray.put(noise_table())
    actors = [ray.remote(Learner).remote(task, table, SHAPES[task][1] // 4) for _ in range(2)]

    def evaluate(offsets: Array, update: tuple[Array, Array] | None) -> tuple[Array, int]:
        shares = zip(actors, np.split(offsets, 2), strict=True)
        rewards, work = zip(*ray.get([a.step.remote(s, update) for a, s in shares]), strict=True)
        return np.concatenate(rewards, axis=1), sum(work)

    return train(task, evaluate, seconds)


class Echo:
    def echo(self, value: int) -> int:
        return value

    def call(self, other: Any, count: int) -> list[int]:
        import ray

        return [ray.get(other.echo.remote(i)) for i in range(count)]


def calls_on_ray(mode: str, seconds: float) -> float:
    """Calls or items per second, as actor_bench.cpp measures them.

    Mapped items are tasks, thousands submitted at once, as Ray's users write a map.
    """
    ray = start_ray()
    actor = ray.remote(Echo).remote()
    caller = ray.remote(Echo).remote() if mode == "between" else actor
    task = ray.remote(lambda value: value)
    rounds: dict[str, Callable[[], list[int]]] = {
        "round_trip": lambda: [ray.get(actor.echo.remote(0))],
        "between": lambda: ray.get(caller.call.remote(actor, 200)),
        "pipelined": lambda: ray.get([actor.echo.remote(i) for i in range(1000)]),
        "map": lambda: ray.get([task.remote(i) for i in range(2000)]),
    }
    warm_up = time.perf_counter()
    while time.perf_counter() - warm_up < 1:
        rounds[mode]()
    done, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        done += len(rounds[mode]())
    return done / (time.perf_counter() - start)


def first_result_on_ray() -> None:
    """Prints one task's result, then idles with both workers up until stdin closes."""
    ray = start_ray()
    task = ray.remote(lambda: 1)
    print(ray.get(task.remote()), flush=True)
    ray.get([task.remote() for _ in range(100)])
    print("idle", flush=True)
    sys.stdin.read()


def main(mode: str, task: str = "", seconds: str = "0") -> None:
    if mode == "first-result":
        first_result_on_ray()
    elif mode == "ray-calls":
        print(calls_on_ray(task, float(seconds)))
    elif mode == "ray":
        print(train_on_ray(task, float(seconds)))
    else:
        print(train(task, Learner(task, noise_table(), SHAPES[task][1] // 2).step, float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
