"""Prints the milliseconds that a trial costs Optuna (`tpe`, `gp`) or Ray Tune (`ray`)."""

import sys
import tempfile
import time
from typing import Any

from searches import AXES, GP_TRIALS, TPE_TRIALS


def optuna_ms(sampler: str, folder: str) -> float:
    import optuna

    def objective(trial: Any) -> float:
        values = [trial.suggest_float(f"x{axis}", -5, 5) for axis in range(AXES)]
        return float(sum(x**4 - 16 * x**2 + 5 * x for x in values) / 2)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers = {"tpe": optuna.samplers.TPESampler, "gp": optuna.samplers.GPSampler}
    storage = f"sqlite:///{folder}/study.db"
    study = optuna.create_study(storage=storage, sampler=samplers[sampler](seed=0))
    # Neither its imports nor the trials before those that count are timed.
    warm_up = optuna.create_study(
        sampler=optuna.samplers.RandomSampler(0) if sampler == "tpe" else samplers["gp"](seed=1)
    )
    warm_up.optimize(objective, TPE_TRIALS.start if sampler == "tpe" else 12)
    study.add_trials(warm_up.trials if sampler == "tpe" else [])
    count = len(TPE_TRIALS) if sampler == "tpe" else GP_TRIALS
    start = time.perf_counter()
    study.optimize(objective, count)
    return 1000 * (time.perf_counter() - start) / count


def ray_ms(folder: str) -> float:
    """From the tenth trial's start to the last one's, so that its start-up is left out."""
    from peers import start_ray
    from ray import tune

    def trial(_: dict[str, Any]) -> dict[str, float]:
        return {"loss": 0, "at": time.monotonic()}

    start_ray()
    # Its two CPUs already keep it to two trials at a time. With `max_concurrent_trials` too, its
    # controller often has no trial ready and waits 100 ms, which makes it six times slower.
    settings = tune.TuneConfig(num_samples=200, reuse_actors=True)
    storage = tune.RunConfig(storage_path=folder, verbose=0)
    results = tune.Tuner(trial, tune_config=settings, run_config=storage).fit()
    times: list[float] = sorted(result.metrics["at"] for result in results)[10:]
    return 1000 * (times[-1] - times[0]) / (len(times) - 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(ray_ms(scratch) if sys.argv[1] == "ray" else optuna_ms(sys.argv[1], scratch))
