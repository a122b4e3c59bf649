"""Chooses PyTorch's device from what Troupe has granted."""

import importlib
import os
from typing import Any

import torch


def granted_device() -> Any:
    kind = os.environ.get("TROUPE_DEVICE", "cpu")
    if kind == "tpu":
        return importlib.import_module("torch_xla").device()
    # A process sees only its job's GPUs, numbered from 0. ROCm answers to "cuda" too.
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if kind == "gpu" else "cpu")
