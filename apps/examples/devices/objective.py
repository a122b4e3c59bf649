"""A reward that is computed on whichever device its worker is given."""

from collections.abc import Callable
from typing import Any

import torch
from device import granted_device


def make_reward() -> Callable[[Any, int], float]:
    device = granted_device()
    inputs = torch.randn(256, 8, generator=torch.Generator().manual_seed(0)).to(device)

    def reward(x: Any, _seed: int) -> float:
        errors = inputs @ torch.from_numpy(x).to(device) - inputs.sum(dim=1)
        return -float(errors.square().mean())

    return reward
