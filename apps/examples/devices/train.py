"""Fits a line, on whichever device it is given. Arguments: the rate, and a folder for the model."""

import sys
from pathlib import Path

import torch
from device import granted_device

device = granted_device()
torch.manual_seed(0)
inputs = torch.randn(256, 8).to(device)
targets = inputs.sum(dim=1, keepdim=True)
model = torch.nn.Linear(8, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=float(sys.argv[1]))
for step in range(101):
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step} on {device}, loss: {loss.item():.3g}")
torch.save(model.cpu().state_dict(), Path(sys.argv[2]) / "model.pt")
