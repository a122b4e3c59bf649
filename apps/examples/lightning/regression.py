"""An ordinary Lightning script, which knows nothing of Troupe. It fits a line to made-up data."""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.lr = lr
        self.line = torch.nn.Linear(8, 1)

    def loss(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.line(inputs), targets)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = self.loss(batch)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.loss(batch), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr)


def made_up(size: int, batch_size: int) -> DataLoader:
    inputs = torch.randn(size, 8)
    return DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.002)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--bar", choices=["tqdm", "rich"], default="tqdm")
parser.add_argument("--output", default=".")
options = parser.parse_args()

lightning.seed_everything(0)
trainer = lightning.Trainer(
    max_epochs=options.epochs,
    logger=CSVLogger(options.output),
    callbacks=[RichProgressBar() if options.bar == "rich" else TQDMProgressBar()],
)
trainer.fit(Regression(options.lr), made_up(512, options.batch_size), made_up(128, 64))
