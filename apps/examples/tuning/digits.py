"""A small PyTorch network on the digits data, which goes on from what its output folder holds."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits

# This runs once for each core, and not for each trial. PyTorch's optimizers import torch._dynamo.
pixels, digits = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
torch.optim.SGD([torch.zeros(1)], lr=1)
TRAINING = 1200


def train(
    lr: float, momentum: float, decay: float, hidden: int, epochs: int, output_dir: str
) -> float:
    """Trains until `epochs` in all, and returns the held-out accuracy."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 10)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr)
    file, done = Path(output_dir, "state.pt"), 0
    if file.exists():
        done, weights, velocities = torch.load(file)
        model.load_state_dict(weights)
        optimizer.load_state_dict(velocities)
    # After loading, which would bring back the values of the trial that this may be a copy of.
    optimizer.param_groups[0].update(lr=lr, momentum=momentum, weight_decay=decay)
    for epoch in range(done, epochs):
        torch.manual_seed(epoch)
        for batch in torch.randperm(TRAINING).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    torch.save((epochs, model.state_dict(), optimizer.state_dict()), file)
    return float((model(images[TRAINING:]).argmax(1) == labels[TRAINING:]).float().mean())
