"""A script for `accelerate launch`, with mixed precision and accumulated gradients."""

import torch
import witness
from accelerate import Accelerator
from parts import BATCH, IS_COMPILED, STEPS, llama, padded, sentences


def collated(rows):
    """Pads late. A finder adds a few objects to each tensor it meets, for as long as that lives."""
    return torch.utils.data.default_collate(list(map(padded, rows)))


def train(steps):
    data = sentences(steps * BATCH)
    loader = torch.utils.data.DataLoader(data, BATCH, shuffle=True, collate_fn=collated)
    for batch in accelerator.prepare(loader):
        with accelerator.accumulate(model):
            loss = model(**batch, use_cache=False).loss
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        witness.step(accelerator.gather(loss).item())


accelerator = Accelerator(
    gradient_accumulation_steps=2, dynamo_backend="inductor" if IS_COMPILED else "no"
)
assert accelerator.mixed_precision == "bf16", "the launcher asks for it"
model = llama(layers=1)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
train(STEPS)
witness.finish(model, lambda: train(1))
