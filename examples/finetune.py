"""Fine-tunes a small GPT-2 on made-up text. docs/recompiles.md finds and mends its faults."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(vocab_size=256, n_embd=64, n_head=4, n_layer=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
optimizer = torch.optim.AdamW(model.parameters())


@torch.compile(backend="aot_eager")
def loss_of(tokens: torch.Tensor) -> torch.Tensor:
    logits = model(tokens[:, :-1], use_cache=False).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    if loss > 20:
        loss = loss * 0  # Skip a batch that has gone wrong.
    return loss


for length in (33, 33, 49, 41):
    tokens = torch.randint(256, (8, length))
    loss_of(tokens).backward()
    optimizer.step()
    optimizer.zero_grad()
