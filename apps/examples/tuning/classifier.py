"""A small network on the digits data, which prints its held-out accuracy after each epoch."""

import argparse

from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--decay", type=float, default=1e-4)
parser.add_argument("--hidden", type=int, default=32)
parser.add_argument("--activation", default="relu")
parser.add_argument("--epochs", type=int, default=27)
options = parser.parse_args()

images, labels = load_digits(return_X_y=True)
images = images / 16
model = MLPClassifier(
    (options.hidden,),
    activation=options.activation,
    alpha=options.decay,
    learning_rate_init=options.lr,
    batch_size=16,
    random_state=0,
)
for epoch in range(1, options.epochs + 1):
    model.partial_fit(images[:1200], labels[:1200], classes=range(10))
    print(f"epoch {epoch} accuracy: {model.score(images[1200:], labels[1200:]):.4f}")
