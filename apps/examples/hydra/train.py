"""An ordinary Hydra application, which fits a small network to a sine."""

import hydra
import numpy as np
from omegaconf import DictConfig


@hydra.main(version_base=None, config_path=".", config_name="config")  # type: ignore[untyped-decorator]
def main(config: DictConfig) -> None:
    random = np.random.default_rng(0)
    x = np.linspace(-3, 3, 64)[:, None]
    y = np.sin(2 * x[:, 0])
    # The hidden layers stay as they are drawn, and only the last one learns.
    features = x
    for width in config.model.hidden:
        weights = random.normal(size=(features.shape[1], width))
        features = np.tanh(features @ weights + random.normal(size=width))

    last = np.zeros(features.shape[1])
    velocity = np.zeros_like(last)
    for _ in range(2000):
        gradient = features.T @ (features @ last - y) / len(y)
        if config.clip is not None:
            gradient = gradient.clip(-config.clip, config.clip)
        if config.optimizer.name == "sgd":
            velocity = config.optimizer.momentum * velocity + gradient
        else:
            velocity = np.sign(gradient)
        last -= config.optimizer.lr * velocity
    print("loss:", np.mean((features @ last - y) ** 2))


if __name__ == "__main__":
    main()
