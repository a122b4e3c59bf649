"""A linear classifier for 8x8 digits: 64 x 10 weights, then 10 biases."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Array = NDArray[Any]
Examples = tuple[Array, Array]


def load_split() -> tuple[Examples, Examples]:
    """Three quarters for training and one held out, centred on the training images."""
    images, labels = load_digits(return_X_y=True)
    held_out = np.arange(len(labels)) % 4 == 0
    pixels = ((images - images[~held_out].mean(axis=0)) / 16).astype(np.float32)
    return (pixels[~held_out], labels[~held_out]), (pixels[held_out], labels[held_out])


def accuracy(x: Array, pixels: Array, labels: Array) -> float:
    scores = pixels @ x[:640].reshape(64, 10) + x[640:]
    return float(np.mean(scores.argmax(axis=1) == labels))


def make_objective(batch_size: int) -> Callable[[Array, int], float]:
    """Runs once in each worker, so the data is loaded once."""
    (pixels, labels), _ = load_split()

    def reward(x: Array, seed: int) -> float:
        # Both signs of a pair get the same seed, and so are compared on the same images.
        batch = np.random.default_rng(seed).integers(len(labels), size=batch_size)
        return accuracy(x, pixels[batch], labels[batch])

    return reward


def report(x: Array) -> dict[str, float]:
    training, held_out = load_split()
    return {
        "training_accuracy": accuracy(x, *training),
        "held_out_accuracy": accuracy(x, *held_out),
    }
