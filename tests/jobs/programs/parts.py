"""The tiny models and the data that the jobs share. `--compiled` has a job compile its model."""

import random
import sys

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

IS_COMPILED = "--compiled" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS, BATCH, LENGTH, WIDTH, WORDS = 60, 4, 16, 32, 64

random.seed(0)
np.random.seed(0)
torch.manual_seed(0)
if DEVICE == "cuda":  # Or two plain runs would differ.
    torch.use_deterministic_algorithms(True)


class Gain(nn.Module):
    """Every job's model has one, so that there is a line of ours to look for in a report."""

    def __init__(self):
        super().__init__()
        self.register_buffer("power", torch.ones(WIDTH))

    def forward(self, hidden):
        gain = self.power.sqrt()  # the root
        return (hidden * gain.to(hidden.dtype)).tanh()  # the gain


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Dropout(0.1))

    def forward(self, hidden, mask):
        query, key, value = self.qkv(self.norm(hidden)).chunk(3, -1)
        scores = query @ key.mT / WIDTH**0.5 + mask
        return hidden + self.mlp(scores.softmax(-1) @ value)


class LanguageModel(nn.Module):
    def __init__(self, checkpoints=False):
        super().__init__()
        self.checkpoints = checkpoints
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.gain = Gain()
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        mask = torch.full((LENGTH, LENGTH), -torch.inf, device=tokens.device).triu(1)
        for block in self.blocks:
            if self.checkpoints:
                hidden = checkpoint(block, hidden, mask, use_reentrant=False)
            else:
                hidden = block(hidden, mask)
        logits = self.head(self.gain(hidden))
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


def llama(layers=2):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=layers,
        num_attention_heads=2,
        pad_token_id=0,
        eos_token_id=None,
    )
    model = LlamaForCausalLM(config)
    model.model.norm = nn.Sequential(model.model.norm, Gain())
    return model


def sentences(count):
    return torch.randint(1, WORDS, (count, LENGTH))


def padded(tokens):
    """A sentence as a tokenizer gives it, with padding at its end."""
    mask = torch.arange(LENGTH) < LENGTH - 1 - tokens[0] % 4
    return {
        "input_ids": tokens * mask,
        "attention_mask": mask.long(),
        "labels": tokens.where(mask, -100),
    }
