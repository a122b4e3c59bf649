import hashlib
import io
import math
import random
from pathlib import Path

import numpy as np
import pytest
from harness import EXAMPLES
from sklearn.datasets import load_digits


def cartpole_return(policy, state):
    """Barto, Sutton and Anderson's equations with CartPole-v1's constants, in double precision."""
    x, speed, angle, spin = state
    for step in range(1, 501):
        force = 10.0 if policy(np.array([x, speed, angle, spin])) else -10.0
        sin, cos = math.sin(angle), math.cos(angle)
        spin_rate = (9.8 * sin + cos * (-force - 0.1 * 0.5 * spin**2 * sin) / 1.1) / (
            0.5 * (4 / 3 - 0.1 * cos**2 / 1.1)
        )
        acceleration = (force + 0.1 * 0.5 * (spin**2 * sin - spin_rate * cos)) / 1.1
        x, speed = x + 0.02 * speed, speed + 0.02 * acceleration
        angle, spin = angle + 0.02 * spin, spin + 0.02 * spin_rate
        if abs(x) > 2.4 or abs(angle) > math.radians(12):
            return step
    return 500


def replay(result, episodes):
    theta = np.load(result["train"]["parameters_file"]).astype(float)
    first, first_bias, second, second_bias = np.split(theta, [64, 80, 112])
    first, second = first.reshape(16, 4), second.reshape(2, 16)

    def policy(state):
        return (second @ np.tanh(first @ state + first_bias) + second_bias).argmax()

    draw = random.Random(0)
    starts = ([draw.uniform(-0.05, 0.05) for _ in range(4)] for _ in range(episodes))
    return np.mean([cartpole_return(policy, start) for start in starts])


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5])
def test_cartpole_is_solved_under_an_independent_implementation(lab, seed):
    result = lab.run(file=EXAMPLES / "cartpole.yaml", settings={"seed": seed})
    assert replay(result, 100) >= 475
    assert result["train"]["report"]["mean_return_of_100_fresh_episodes"] >= 475


def test_both_implementations_agree_on_a_policy_that_still_falls(lab):
    result = lab.run(file=EXAMPLES / "cartpole.yaml", settings={"train.generations": 2})
    reported = result["train"]["report"]["mean_return_of_100_fresh_episodes"]
    assert reported < 300
    assert replay(result, 400) == pytest.approx(reported, rel=0.1)


def test_digits_passes_94_percent_held_out(lab):
    result = lab.run(file=EXAMPLES / "digits.yaml")["train"]
    images, labels = load_digits(return_X_y=True)
    held_out = np.arange(len(labels)) % 4 == 0
    pixels = (images[held_out] - images[~held_out].mean(axis=0)) / 16
    theta = np.load(result["parameters_file"])
    guesses = (pixels @ theta[:640].reshape(64, 10) + theta[640:]).argmax(axis=1)
    accuracy = np.mean(guesses == labels[held_out])
    assert accuracy > 0.94
    assert result["report"]["held_out_accuracy"] == pytest.approx(accuracy)


def test_the_result_describes_a_file_that_numpy_would_have_written(lab):
    lab.experiment("sphere", {"dimension": 30}, generations=400, population=32)
    result = lab.run()
    train = result["train"]
    assert (result["name"], result["status"], result["error"]) == ("test", "succeeded", None)
    assert (train["generations"], train["evaluations"], train["failed_evaluations"]) == (
        400,
        12800,
        0,
    )
    # At the optimum, the mean reward is minus the variance of the perturbations.
    assert train["reward"] == pytest.approx(-30 * 0.1**2, rel=0.3)

    content = Path(train["parameters_file"]).read_bytes()
    assert hashlib.sha256(content).hexdigest() == train["parameters_sha256"]
    theta, rewritten = np.load(io.BytesIO(content)), io.BytesIO()
    np.save(rewritten, theta)
    assert (theta.dtype, rewritten.getvalue()) == (np.float32, content)
