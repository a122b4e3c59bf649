"""An ordinary script for Hugging Face's Trainer. A tiny BERT learns to classify made-up texts."""

import argparse

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)


def made_up(size: int) -> list[dict[str, torch.Tensor]]:
    """A text's label says which half of the vocabulary its words come from."""
    labels = torch.randint(2, (size,))
    return [{"input_ids": torch.randint(8, (6,)) + 8 * label, "labels": label} for label in labels]


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--output", default="output")
options = parser.parse_args()

set_seed(0)
config = BertConfig(
    vocab_size=16, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
arguments = TrainingArguments(
    output_dir=options.output,
    learning_rate=options.lr,
    per_device_train_batch_size=options.batch_size,
    num_train_epochs=options.epochs,
    eval_strategy="epoch",
)
model = BertForSequenceClassification(config)
Trainer(model, arguments, train_dataset=made_up(256), eval_dataset=made_up(64)).train()
