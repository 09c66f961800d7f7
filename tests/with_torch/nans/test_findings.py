"""NaNs as findings: those that only warn, and a block that keeps going."""

import gc
import math
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import fastframes.torch as fft


def predict():
    return torch.tensor([-1.0, 4.0]).sqrt()  # the NaN


def comments(origins):
    return [each.stack[-1].line.rpartition("# ")[2] for each in origins]


def huge():
    return torch.full((2,), 100.0, requires_grad=True).exp().sum()  # the infinity


@pytest.mark.parametrize(
    ("use", "comment", "words"),
    [
        (lambda: print(predict()), "the NaN", "a NaN has reached printed text"),
        (lambda: f"{[predict()]}", "the NaN", "a NaN has reached printed text"),
        (lambda: predict().numpy(), "the NaN", "a NaN has reached NumPy"),
        (lambda: np.asarray(predict()), "the NaN", "a NaN has reached NumPy"),
        (lambda: huge().item(), "the infinity", "an infinity has reached the loss"),
        (lambda: huge().backward(), "the infinity", "an infinity has reached the loss"),
    ],
)
def test_it_warns_once_for_a_line_and_does_not_raise(use, comment, words):
    with pytest.warns(RuntimeWarning, match=words) as caught, fft.find_nans() as recording:
        [use() for _ in range(3)]
    assert [f"# {comment}" in str(each.message) for each in caught] == [True]
    assert [(each.kind, *comments([each])) for each in recording.nans] == [("nan", comment)]
    with pytest.raises(AssertionError, match=r"1 NaN, and the limit is 0(.|\n)*3 times"):
        recording.check(nans=0)


def test_an_error_filter_does_not_make_it_raise(capsys):
    with warnings.catch_warnings(), fft.find_nans():
        warnings.simplefilter("error")
        predict().numpy()
    assert "# the NaN" in capsys.readouterr().err


def test_a_mask_and_a_buffer_to_be_filled_are_no_findings():
    torch.use_deterministic_algorithms(True)  # New memory is then full of NaNs.
    try:
        with fft.find_nans() as recording:
            torch.empty(4).numpy()[:] = 1
            scores = torch.ones(2, requires_grad=True).masked_fill(torch.eye(2) > 0, -math.inf)
            print(scores, scores.min().item(), scores.detach().numpy())
            recording.check(nans=0)
            predict().numpy()
    finally:
        torch.use_deterministic_algorithms(False)
    assert comments(recording.nans) == ["the NaN"]


def train(steps, recording=None):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(steps):
        torch.zeros(0).mean().item()  # the metric
        scale = torch.tensor(-1.0 if step == 5 else 1.0).log()  # the fault
        (loss := model(torch.ones(2)).sum() * scale).backward()
        optimizer.step()
        loss.item()
    return model


@pytest.mark.filterwarnings("ignore:fastframes")
def test_a_metric_that_is_nan_on_purpose_does_not_hide_the_fault():
    with fft.find_nans(stop=False) as recording:
        assert train(8).weight.isnan().all()
    assert comments(recording.nans) == ["the metric", "the fault"]
    metric, fault = (each.detail for each in recording._findings())
    assert metric.startswith("That happened 8 times, first in step 0, and it reached a Python")
    assert fault.startswith("That happened once, in step 5, and it reached the start of a backward")


@pytest.mark.filterwarnings("ignore:fastframes")
@pytest.mark.slow(in_ci=True)
def test_memory_stays_flat():
    def blocks_after(steps):
        train(steps)
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return sys.getallocatedblocks()

    with fft.find_nans(stop=False) as recording:
        before = blocks_after(200)
        assert blocks_after(1000) - before < 500
    assert len(recording.nans) == 2


@pytest.mark.filterwarnings("ignore:fastframes")
def test_the_innermost_block_says_whether_to_stop_and_each_has_its_own():
    with fft.record() as whole, fft.find_nans() as outer:
        with fft.find_nans(stop=False) as inner:
            predict().tolist()
        with pytest.raises(FloatingPointError):
            torch.zeros(0).mean().item()  # the metric
    assert comments(inner.nans) == ["the NaN"]
    assert comments(outer.nans) == comments(whole.nans) == ["the NaN", "the metric"]


def test_a_check_does_not_pass_blind():
    with fft.record() as unwatched:
        predict()
    with pytest.raises(RuntimeError, match="not watched for NaNs"):
        unwatched.check(nans=0)
    with fft.find_nans() as idle:
        pass
    with pytest.raises(RuntimeError, match="no operation ran"):
        idle.check(nans=0)
    with pytest.raises(FloatingPointError), fft.find_nans():
        predict().tolist()
