"""Prints tests/reference/front-quality.json: Optuna's hypervolumes after 100 trials, by seed.

The problems are ZDT1 (Zitzler, Deb and Thiele, 2000) and DTLZ2 (Deb, Thiele, Laumanns and Zitzler,
2002), at their usual sizes and at a small one. tests/tuner/fronts_test.cpp has the same.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import optuna

SEEDS = 20
TRIALS = 100
PROBLEMS: list[dict[str, Any]] = [
    {"function": "zdt1", "axes": 30, "reference": [1.1, 6]},
    {"function": "zdt1", "axes": 6, "reference": [1.1, 6]},
    {"function": "dtlz2", "axes": 12, "reference": [1.5, 1.5, 1.5]},
    {"function": "dtlz2", "axes": 6, "reference": [1.5, 1.5]},
]


def zdt1(x: Sequence[float], _objectives: int) -> list[float]:
    g = 1 + 9 * sum(x[1:]) / (len(x) - 1)
    return [x[0], g * (1 - math.sqrt(x[0] / g))]


def dtlz2(x: Sequence[float], objectives: int) -> list[float]:
    radius = 1 + sum((value - 0.5) ** 2 for value in x[objectives - 1 :])
    values = []
    for angle in x[: objectives - 1]:
        values.append(radius * math.sin(angle * math.pi / 2))
        radius *= math.cos(angle * math.pi / 2)
    return [*values, radius]


def hypervolume(points: Sequence[Sequence[float]], reference: Sequence[float]) -> float:
    """By slices along the last objective."""
    inside = sorted(
        (p for p in points if all(map(float.__lt__, p, reference))), key=lambda p: p[-1]
    )
    if len(reference) == 1:
        return reference[0] - inside[0][0] if inside else 0
    tops = [point[-1] for point in inside[1:]] + [reference[-1]]
    return sum(
        (tops[i] - point[-1]) * hypervolume([p[:-1] for p in inside[: i + 1]], reference[:-1])
        for i, point in enumerate(inside)
    )


def measure(problem: dict[str, Any], sampler: optuna.samplers.BaseSampler) -> float:
    function = {"zdt1": zdt1, "dtlz2": dtlz2}[problem["function"]]
    objectives = len(problem["reference"])
    study = optuna.create_study(directions=["minimize"] * objectives, sampler=sampler)
    study.optimize(
        lambda trial: function(
            [trial.suggest_float(f"x{axis}", 0, 1) for axis in range(problem["axes"])], objectives
        ),
        TRIALS,
    )
    return round(
        hypervolume([trial.values for trial in study.best_trials], problem["reference"]), 4
    )


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers = {"nsga2": optuna.samplers.NSGAIISampler, "tpe": optuna.samplers.TPESampler}
    for problem in PROBLEMS:
        for name, sampler in samplers.items():
            problem[name] = [measure(problem, sampler(seed=seed)) for seed in range(SEEDS)]
    rows = ",\n  ".join(map(json.dumps, PROBLEMS))
    print(f'{{"optuna": "{optuna.__version__}", "trials": {TRIALS}, "problems": [\n  {rows}\n]}}')


if __name__ == "__main__":
    main()
