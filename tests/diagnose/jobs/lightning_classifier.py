"""A healthy Lightning job with validation, logs and checkpoints. An argument counts its ranks."""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3))

    def training_step(self, batch, _):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch, _):
        accuracy = (self.layers(batch[0]).argmax(1) == batch[1]).float().mean()
        self.log("accuracy", accuracy, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    lightning.seed_everything(0, workers=True)
    data = TensorDataset(torch.randn(64, 8), torch.randint(3, (64,)))
    ranks = int(sys.argv[1]) if sys.argv[1:] else 1
    on_gpu = ranks == 1 and torch.cuda.is_available()
    trainer = lightning.Trainer(
        max_epochs=2,
        accelerator="gpu" if on_gpu else "cpu",
        devices=ranks,
        precision="16-mixed" if on_gpu else "32",
        gradient_clip_val=1.0,
        log_every_n_steps=1,
    )
    training = DataLoader(data, batch_size=16, shuffle=True, num_workers=1)
    trainer.fit(Classifier(), training, DataLoader(data, batch_size=32))
