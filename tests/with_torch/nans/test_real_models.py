"""Models from a library train under `find_nans` as they do without it."""

import contextlib

import pytest
import torch

import architectures
import fastframes.torch as fft
from support import notes


def train(name, dtype, backend, context, spoil=None):
    torch.manual_seed(0)
    with context():
        model, inputs = architectures.build(name)
        if "input_ids" in inputs:
            inputs["attention_mask"] = torch.tensor([[0, 0, 1, 1, 1, 1]])
        forward = torch.compile(model.train(), backend=backend) if backend else model.train()
        optimizer = torch.optim.AdamW(model.parameters())
        scaler = torch.amp.GradScaler("cpu", 2.0**24, enabled=dtype is torch.float16)
        losses = []
        for _ in range(3):
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                loss = forward(**inputs).last_hidden_state.float().sin().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            losses.append(loss.item())
            if spoil:
                spoil(model)
    return losses, scaler.get_scale(), torch.rand(1).item()


@pytest.mark.holds_without_hooks
@pytest.mark.parametrize(
    ("name", "dtype", "backend"),
    [
        *((name, None, None) for name in architectures.CONFIGS),
        *((name, torch.float16, None) for name in ("llama", "gpt2", "bert", "t5", "vit")),
        ("llama", torch.bfloat16, None),
        ("gpt2", torch.float16, "aot_eager"),
    ],
)
@pytest.mark.slow_but_for(6)
def test_it_runs_clean_with_the_same_results(name, dtype, backend):
    plain = train(name, dtype, backend, contextlib.nullcontext)
    assert train(name, dtype, backend, fft.find_nans) == plain
    assert (plain[1] < 2**24) or dtype is not torch.float16  # The scaler has met an overflow.


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_nan_gets_its_line_in_the_library(backend):
    def spoil(model):
        model.layers[1].input_layernorm.variance_epsilon = -1e9

    with pytest.raises(FloatingPointError) as caught:
        train("llama", None, backend, fft.find_nans, spoil)
    assert "made by aten.rsqrt" in notes(caught.value)
    assert "torch.rsqrt(variance + self.variance_epsilon)" in notes(caught.value).splitlines()[-1]
