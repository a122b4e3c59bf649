"""Prints the table of docs/budgets.md: what halving and pbt find, and in how many epochs."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).resolve().parents[2] / "apps/examples/tuning"
SEEDS = range(1, 6)
# A budget with one rung trains every trial to the end.
IN_FULL = "tune.budget.min=27"
SEARCHES = {
    "40 trials, each trained in full": ["halving.yaml", "--set", IN_FULL],
    "40 trials with `halving`": ["halving.yaml"],
    "50 trials with `halving`": ["halving.yaml", "--set=tune.trials=50"],
    "8 random trials, each trained in full": [
        *["halving.yaml", "--set", IN_FULL, "--set=tune.trials=8", "--set=tune.searcher=random"]
    ],
    "`pbt`, from the same 8": ["pbt.yaml", "--set=tune.searcher=random"],
}


def epochs_of(trials: list[dict[str, Any]]) -> int:
    """A copy has not trained the epochs that it inherited."""
    total = 0
    for trial in trials:
        budgets = [stage["budget"] for stage in trial["stages"]] or [trial["budget"]]
        total += 3 * len(budgets) if trial["parent"] is not None else trial["budget"]
    return total


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--troupe", type=Path, required=True)
    parser.add_argument("--torch-python", required=True)
    options = parser.parse_args()
    print("| Search | Accuracy | Its range | Epochs |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
        for name, words in SEARCHES.items():
            accuracies, epochs = [], []
            for seed in SEEDS:
                settings = [f"--set=seed={seed}", "--set=tune.parallel=1", "--fresh", "--json"]
                done = subprocess.run(
                    [options.troupe, "run", *words, *settings],
                    cwd=folder,
                    env=os.environ | {"PYTHON_EXEC": options.torch_python},
                    check=True,
                    capture_output=True,
                )
                tune = json.loads(done.stdout)["tune"]
                accuracies.append(tune["best"]["value"])
                epochs.append(epochs_of(tune["trials"]))
            print(
                f"| {name} | {statistics.median(accuracies):.2%} | {min(accuracies):.2%} to "
                f"{max(accuracies):.2%} | {statistics.median(epochs):,} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
