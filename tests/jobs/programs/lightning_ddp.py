"""Lightning's DDP, whose first rank starts the script again for the second."""

import os

import lightning
import torch
import witness
from parts import BATCH, IS_COMPILED, STEPS, LanguageModel, sentences


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = torch.compile(LanguageModel(), disable=not IS_COMPILED)

    def training_step(self, tokens):
        return self.model(tokens)

    def on_train_batch_end(self, outputs, *args):
        witness.step(outputs["loss"].item())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


witness.log_like_torchrun(int(os.environ.get("LOCAL_RANK", "0")))
module = Module()
quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_steps=STEPS, **quiet)
trainer.fit(module, torch.utils.data.DataLoader(sentences(20 * BATCH), BATCH))
witness.finish(module, lambda: module.training_step(sentences(BATCH)).item())
