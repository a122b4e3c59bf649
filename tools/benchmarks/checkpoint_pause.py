"""Prints the median pause, in seconds, for saving 1 GiB of tensors in the way that is named."""

import os
import statistics
import sys
import time

import torch

state = {f"layer{number}": torch.rand(1 << 22) for number in range(64)}
pauses = []
for step in range(1, 6):
    start = time.perf_counter()
    if sys.argv[1] == "troupe":
        import troupe

        troupe.save(state, step)
    else:
        with open("checkpoint.pt", "wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
    pauses.append(time.perf_counter() - start)
    # Training between two checkpoints.
    time.sleep(3)
print("pauses:", *(f"{pause:.3f}" for pause in pauses), file=sys.stderr)
print(statistics.median(pauses))
