"""The policies that the `gymnasium` objective trains. They need numpy, and not gymnasium.

A policy's `spaces` has its numbers of `inputs` and `outputs`, and says what they stand for:

    "observations": {"box": size} | {"discrete": [first, count]} | {"parts": [[key, space], ...]}
    "actions": {"discrete": [first, count]} | {"box": shape, "dtype": name, "low": [], "high": []}

A bound that is infinite is null.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy

_LAYOUT = "gymnasium "
_SMALL_LAYER = 512


def _flat_copy(observation: Any) -> Any:
    values = numpy.array(observation, numpy.float32)
    return values if values.ndim == 1 else values.ravel()


def flattener(space: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Copies an observation into a vector of float32. A discrete one has a 1 in its place."""
    if "box" in space:
        return _flat_copy
    if "parts" in space:
        parts = [(key, flattener(part)) for key, part in space["parts"]]
        return lambda whole: numpy.concatenate([flatten(whole[key]) for key, flatten in parts])
    first, count = space["discrete"]
    values = numpy.arange(first, first + count)
    return lambda observation: (values == observation).astype("f4")


def chooser(space: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Turns outputs into an action. Those from -1 to 1 span a box's range, if it has both ends."""
    if "discrete" in space:
        first = space["discrete"][0]
        return lambda outputs: first + int(outputs.argmax())
    shape, dtype = space["box"], space["dtype"]
    low = numpy.array([-numpy.inf if end is None else end for end in space["low"]], dtype)
    high = numpy.array([numpy.inf if end is None else end for end in space["high"]], dtype)
    bounded = numpy.isfinite(low) & numpy.isfinite(high)
    # Environments write the largest float for a bound that they do not have.
    bounded[bounded] = high[bounded].astype("f8") / 2 - low[bounded].astype("f8") / 2 < 1e30
    lows, highs = numpy.where(bounded, low, -1), numpy.where(bounded, high, 1)
    middle, half = (highs / 2 + lows / 2).astype(dtype), (highs / 2 - lows / 2).astype(dtype)
    # Each call of numpy costs a hundredth of a MuJoCo step, so the usual box gets the fewest.
    if len(shape) == 1 and not middle.any() and (half == 1).all():
        at_least, at_most = numpy.maximum, numpy.minimum
        return lambda outputs: at_most(at_least(outputs, low), high)
    return lambda outputs: numpy.minimum(numpy.maximum(middle + half * outputs, low), high).reshape(
        shape
    )


def _layer(weights: Any, biases: Any) -> Callable[[Any], Any]:
    """Not a matrix product, whose last bits would depend on the processor.

    A small layer's time goes to numpy's preparations, which are shortest for vectors.
    """
    total, flat = numpy.add.reduceat, weights.ravel()
    rows = numpy.arange(0, weights.size, weights.shape[1])
    if len(biases):
        return lambda values: total((weights * values).ravel(), rows) + biases
    if weights.size > _SMALL_LAYER:
        return lambda values: total((weights * values).ravel(), rows)
    columns = numpy.arange(weights.size) % weights.shape[1]
    return lambda values: total(flat * values[columns], rows)


def network(
    description: Mapping[str, Any], parameters: Any, factor: Any = 1
) -> Callable[[Any], Any]:
    """Layers with a ReLU between them. Each has its weights by rows, and then any biases.

    The inputs count `factor` times. That goes into the first weights, to spare each step a call.
    """
    spaces = description["spaces"]
    sizes = [spaces["inputs"], *description["hidden"], spaces["outputs"]]
    layers = []
    for inputs, outputs in zip(sizes, sizes[1:]):
        middle = inputs * outputs
        end = middle + outputs * description["bias"]
        weights = parameters[:middle].reshape(outputs, inputs) * factor
        layers.append(_layer(weights, parameters[middle:end]))
        parameters, factor = parameters[end:], 1
    *hidden, last = layers

    def through_all(values: Any) -> Any:
        for layer in hidden:
            values = numpy.maximum(layer(values), 0)
        return last(values)

    return through_all if hidden else last


def _check(space: Mapping[str, Any], observation: Any) -> None:
    """Raises for what training never saw, and what would give an action by accident."""
    for key, part in space.get("parts", ()):
        _check(part, observation[key])
    if "box" in space and not numpy.isfinite(numpy.asarray(observation, "f4")).all():
        raise ValueError("the observation has NaN or infinity")
    if "discrete" in space:
        first, count = space["discrete"]
        if not (numpy.arange(first, first + count) == observation).any():
            raise ValueError(
                f"{observation!r} is no observation from {first} to {first + count - 1}"
            )


class Policy:
    """A saved policy, as a function from an observation to an action.

    policy = troupe.Policy("best.npy")
    observation, reward, ended, cut_short, _ = env.step(policy(observation))
    """

    def __init__(self, file: str | os.PathLike[str]) -> None:
        with open(file, "rb") as stream:
            #: The vector that training has found.
            self.parameters = numpy.load(stream)
            note = json.loads(numpy.load(stream).item()) if stream.peek(1) else {}
        if not note.get("layout", "").startswith(_LAYOUT):
            raise ValueError(
                f"{file} does not describe a policy. troupe.Policy takes a file that the "
                "`gymnasium` objective has saved, as it is; for any other, numpy.load gives the "
                "parameters"
            )
        description = json.loads(note["layout"][len(_LAYOUT) :])
        self._inputs = description["spaces"]["inputs"]
        self._space = description["spaces"]["observations"]
        self._flatten = flattener(self._space)
        self._choose = chooser(description["spaces"]["actions"])
        seen = note.get(
            "observations", {"mean": [0] * self._inputs, "deviation": [1] * self._inputs}
        )
        self._shift = numpy.array(seen["mean"], "f4")
        factor = numpy.array([1 / one if one > 0 else 0 for one in seen["deviation"]], "f4")
        self._network = network(description, self.parameters, factor)

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Policy:
        return cls(file)

    def __call__(self, observation: Any) -> Any:
        values = self._flatten(observation)
        if len(values) != self._inputs:
            raise ValueError(
                f"the policy takes one observation of {self._inputs} values, "
                f"and this has {len(values)}"
            )
        _check(self._space, observation)
        return self._choose(self._network(values - self._shift))
