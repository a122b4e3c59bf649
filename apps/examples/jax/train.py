"""Fits a line, with each process holding its own part of the data."""

import jax
import jax.numpy as jnp
from jax.experimental.multihost_utils import process_allgather


def loss(weight: jax.Array, inputs: jax.Array) -> jax.Array:
    return jnp.mean((weight * inputs - 3 * inputs) ** 2)


def main() -> None:
    jax.distributed.initialize()
    inputs = jax.random.normal(jax.random.key(jax.process_index()), (256,))
    weight = jnp.zeros(())
    for _ in range(30):
        weight -= 0.2 * process_allgather(jax.grad(loss)(weight, inputs)).mean()
    print(f"process {jax.process_index()} of {jax.process_count()}: weight {weight:.3f}")


if __name__ == "__main__":
    main()
