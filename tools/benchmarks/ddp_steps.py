"""Trains on the digits for ever. Appends "TIME PROCESS RANK WORLD STEP" to `steps` each step."""

import itertools
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
digits = torch.from_numpy(np.load("digits.npy"))
x, y = digits[:, :64] / 16, digits[:, 64].long()
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
latest, done = Path("latest.pt"), 0
if latest.exists():
    saved = torch.load(latest)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]
parallel = nn.parallel.DistributedDataParallel(model)
log = os.open("steps", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

for step in itertools.count(done + 1):
    batch = torch.randint(len(x), (64,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(parallel(x[batch]), y[batch]).backward()
    optimizer.step()
    if rank == 0 and step % 5 == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(state, "latest.new")
        os.replace("latest.new", latest)
    os.write(log, f"{time.monotonic()} {os.getpid()} {rank} {world} {step}\n".encode())
