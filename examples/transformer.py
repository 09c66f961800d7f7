"""Trace and export a small GPT-2, and print the line behind each node, guard and symbol."""

import os

import torch
from transformers import GPT2Config, GPT2Model

import fastframes.torch as fft


class Embedder(torch.nn.Module):
    """The mean of a transformer's states over the tokens that are not padding."""

    def __init__(self) -> None:
        super().__init__()
        self.gpt = GPT2Model(GPT2Config(n_layer=1, n_head=2, n_embd=16, use_cache=False))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.gpt(tokens).last_hidden_state
        if tokens.shape[1] > 4:
            states = states[:, 1:]
            tokens = tokens[:, 1:]
        kept = states[tokens != 0]
        torch._check(kept.shape[0] > 0)
        return kept.mean(dim=0)


def show(title: str, origins: list[fft.Origin]) -> None:
    print(f"\n{title}")
    for origin in origins:
        frame = origin.stack[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        print(f"  {origin.kind:6} {origin.name[:24]:24} {place:24} {frame.line[:70]}")


def main() -> None:
    model = Embedder().eval()
    show("Its MLP, traced with FX:", fft.origins(fft.symbolic_trace(model.gpt.h[0].mlp)))

    fft.install()
    tokens = torch.tensor([[5, 9, 2, 7, 3, 0, 0, 0]])
    program = torch.export.export(model, (tokens,), dynamic_shapes=({1: torch.export.Dim.AUTO},))
    origins = fft.origins(program)
    nodes = [origin for origin in origins if origin.kind == "node"]
    show(f"The last 20 of the exported model's {len(nodes)} nodes:", nodes[-20:])
    show("Its symbols, guards and asserts:", [o for o in origins if o.kind != "node"])
    print()
    print(fft.explain(program, "u0"))


if __name__ == "__main__":
    main()
