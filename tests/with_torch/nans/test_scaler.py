"""The overflow that a `GradScaler` tries for is no fault, but a pole under it is."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import fastframes.torch as fft
from support import marks


def train(context, attend):
    torch.manual_seed(0)
    project = nn.Linear(16, 48)
    optimizer = torch.optim.SGD(project.parameters(), 0.01)
    scaler, norms = torch.amp.GradScaler("cpu", 2.0**28), []
    with context():
        for _ in range(16):
            with torch.autocast("cpu", torch.float16):
                loss = attend(*project(torch.randn(2, 1, 8, 16) * 4).chunk(3, -1))
            optimizer.zero_grad()
            scaler.scale(loss.float().square().mean()).backward()
            scaler.unscale_(optimizer)
            norms.append(nn.utils.clip_grad_norm_(project.parameters(), 1, foreach=True).item())
            scaler.step(optimizer)
            scaler.update()
    assert [math.isfinite(norms[n]) for n in (0, -1)] == [False, True]
    return str(norms)


def mask():
    return torch.full((8, 8), -math.inf).triu(1)


def fused(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, mask())


def unfused(q, k, v):
    with sdpa_kernel(SDPBackend.MATH):
        return fused(q, k, v)


def by_hand(q, k, v):
    return (q @ k.mT / 4 + mask().half()).log_softmax(-1).exp() @ v


def recomputed(q, k, v):
    return torch.utils.checkpoint.checkpoint(fused, q, k, v, use_reentrant=False)


@pytest.mark.parametrize(
    "attend",
    [fused, *(pytest.param(f, marks=pytest.mark.slow) for f in (unfused, by_hand, recomputed))],
)
def test_an_overflow_beside_a_mask_is_no_fault_but_a_pole_is(attend):
    def with_pole(q, k, v):
        return attend(q, k, v) + (q * 0).sqrt()  # pole

    assert train(fft.find_nans, attend) == train(contextlib.nullcontext, attend)
    with pytest.raises(FloatingPointError) as caught:
        train(fft.find_nans, with_pole)
    assert set(marks(caught.value)) == {"pole"}


POLES = {
    "sqrt": lambda x: x.sqrt(),  # pole
    "pow": lambda x: x**0.5,  # pole
    "acos": lambda x: (x + 1).acos(),  # pole
    "logit": lambda x: (x + 1).logit().clamp(max=1),  # pole
    "log1p": lambda x: (x - 1).log1p().clamp(min=0),  # pole
    "layer_norm": lambda x: F.layer_norm(x, [2], eps=0).nan_to_num(),  # pole
    "weight_norm": lambda x: torch._weight_norm(x, torch.ones(2, 1)).nan_to_num(),  # pole
    "cholesky": lambda x: torch.linalg.cholesky_ex(x + 1).L.nan_to_num(),  # pole
    "solve": lambda x: torch.linalg.solve_triangular(x, x + 1, upper=True).nan_to_num(),  # pole
}


@pytest.mark.parametrize("name", POLES)
@pytest.mark.slow_but_for(4)
def test_a_pole_gets_the_same_notes_with_a_scaler_as_without(name):
    def lines(is_enabled):
        weight = nn.Parameter(torch.ones(2, 2))
        scaler = torch.amp.GradScaler("cpu", enabled=is_enabled)
        with pytest.raises(FloatingPointError) as caught, fft.find_nans():
            scaler.scale(POLES[name](weight * 0).sum()).backward()  # backward
        return marks(caught.value)

    assert lines(True) == lines(False)
    assert "pole" in lines(True)


@torch.library.custom_op("scaled::divide", mutates_args=[])
def divide(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x / y


@pytest.mark.parametrize("scaled", [lambda loss: loss, lambda loss: [loss]], ids=["one", "list"])
def test_a_nan_that_no_scale_cures_is_a_fault(scaled):
    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.relu())
            return y

        @staticmethod
        def backward(ctx, gradient):
            (y,) = ctx.saved_tensors
            return divide(gradient * y, y)  # pole

    weight = nn.Parameter(-torch.ones(2))
    optimizer, scaler = torch.optim.SGD([weight]), torch.amp.GradScaler("cpu")

    def train():
        for _ in range(50):
            optimizer.zero_grad()
            torch.autograd.backward(scaler.scale(scaled(Relu.apply(weight).sum())))
            scaler.step(optimizer)
            scaler.update()

    with pytest.raises(FloatingPointError, match="a gradient") as caught, fft.find_nans():
        train()
    assert (marks(caught.value), scaler.get_scale()) == (["pole"], 2**-25)


def test_an_overflow_is_no_fault_while_a_scale_below_one_may_cure_it():
    weight = nn.Parameter(torch.ones(2, dtype=torch.half))
    scaler = torch.amp.GradScaler("cpu", 2.0**-3)
    with fft.find_nans():
        scaler.scale((weight.float() * 1e6 - 1e6).sum()).backward()
        assert math.isnan((weight.grad * 0).sum().item())


def test_an_overflow_that_reaches_a_parameter_is_a_fault():
    weight = nn.Parameter(torch.ones(2, dtype=torch.half))
    with fft.find_nans():
        loss = (weight * 0).float().sum()  # made
        torch.amp.GradScaler("cpu", 2.0**20).scale(loss).backward()
        with pytest.raises(FloatingPointError, match="a parameter") as caught:
            torch.optim.SGD([weight]).step()
    assert marks(caught.value) == ["made", "made"]


def test_an_overflow_takes_work_in_proportion_to_the_gradients():
    def operators_run(count):
        weights = [nn.Parameter(torch.ones(4, dtype=torch.half)) for _ in range(count)]
        with fft.find_nans():
            loss = sum((each * 0).float().sum() for each in weights)
            torch.amp.GradScaler("cpu", 2.0**20).scale(loss).backward()
            with torch.profiler.profile() as profile:
                nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        return len(profile.events())

    assert operators_run(4) > 80  # The profiler sees our own operators.
    assert operators_run(16) < 4.5 * operators_run(4)
