"""An ordinary DDP script on the digits data. It knows nothing of Troupe.

troupe launch --nproc-per-node 2 --max-restarts 3 --checkpoint-dir checkpoints ordinary.py
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--hidden", type=int, default=32)
parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
options = parser.parse_args()

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
images, labels = load_digits(return_X_y=True)
x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, options.hidden), nn.ReLU(), nn.Linear(options.hidden, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=options.lr, momentum=0.9)
latest, done = options.checkpoints / "latest.pt", 0
if latest.exists():
    saved = torch.load(latest)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]
    print(f"resuming from step {done} in {latest}")
parallel = nn.parallel.DistributedDataParallel(model)

for step in range(done + 1, options.steps + 1):
    batch = torch.randperm(1500, generator=torch.Generator().manual_seed(step))[:96][rank::world]
    optimizer.zero_grad()
    nn.functional.cross_entropy(parallel(x[batch]), y[batch]).backward()
    optimizer.step()
    if rank == 0 and (step % 5 == 0 or step == options.steps):
        options.checkpoints.mkdir(exist_ok=True)
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(state, latest.with_suffix(".new"))
        latest.with_suffix(".new").replace(latest)

if rank == 0:
    print(f"accuracy: {(model(x[1500:]).argmax(1) == y[1500:]).float().mean():.4f}")
dist.destroy_process_group()
