"""Profiles a small language model's training step, eager and compiled, and compares the two.

python examples/profile_model.py [FOLDER]
fastframes diff FOLDER/eager.json FOLDER/compiled.json
"""

import sys
from pathlib import Path

import torch
from torch import nn

import fastframes.torch as fft


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
        gate = self.gate(normed)
        gate = 0.5 * gate * (1 + torch.tanh(0.8 * (gate + 0.045 * gate**3)))
        hidden = gate * self.up(normed)
        return x + self.down(hidden)


class Model(nn.Module):
    def __init__(self, words: int = 1000, width: int = 64) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words)
        self.blocks = nn.Sequential(Block(width), Block(width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.blocks(self.embed(tokens[:, :-1]))
        logits = self.head(hidden)
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def main() -> None:
    fft.install()  # Before anything is compiled, so that kernels get their lines.
    model, tokens = Model(), torch.randint(1000, (16, 129))
    for name, forward in (("eager", model), ("compiled", torch.compile(model))):
        forward(tokens).backward()
        with fft.profile() as recording:
            for _ in range(10):
                loss = forward(tokens)
                loss.backward()
        print(f"\n== {name}", file=sys.stderr)
        recording.print_summary()
        if sys.argv[1:]:
            recording.save_json(Path(sys.argv[1], f"{name}.json"))


if __name__ == "__main__":
    main()
