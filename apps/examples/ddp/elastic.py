"""DDP on the digits data, with the `troupe` package: any number of nodes, and no shared disk."""

import torch
import torch.distributed as dist
import troupe
from sklearn.datasets import load_digits
from torch import nn

dist.init_process_group("gloo")
images, labels = load_digits(return_X_y=True)
x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
if saved := troupe.load():
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
parallel = nn.parallel.DistributedDataParallel(model)

for shard in troupe.Shards(1500, batch_size=96, per_rank=False, epochs=15):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(
        parallel(x[shard.indices]), y[shard.indices], reduction="sum"
    )
    # DDP averages over ranks, which may have unequal shares of the step.
    (loss * dist.get_world_size() / shard.total).backward()
    optimizer.step()
    troupe.report(shard.step, loss=loss.item() / max(1, len(shard.indices)))
    if shard.step % 5 == 0:
        troupe.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, shard.step)

if dist.get_rank() == 0:
    print(f"accuracy: {(model(x[1500:]).argmax(1) == y[1500:]).float().mean():.4f}")
dist.destroy_process_group()
