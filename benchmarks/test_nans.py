"""What watching each operator costs: in a step, and where tensors are not finite."""

import contextlib
import functools
import math
import time

import pytest
import torch
import torch.nn.functional as F

import contests
import fastframes.torch as fft

SIZE = 256
FUTURE = torch.ones(SIZE, SIZE, dtype=torch.bool).triu(1)
PADDING = torch.arange(SIZE) > SIZE - 20
BIAS = torch.zeros(SIZE, SIZE).masked_fill(FUTURE, -math.inf)
MASKS = {
    "filled": lambda x: (x.masked_fill(FUTURE, -math.inf) * 0.5).softmax(-1),
    "filled_in_place": lambda x: (x * 2).masked_fill_(FUTURE, -math.inf).div_(2).softmax(-1),
    "added": lambda x: (x + BIAS).softmax(-1),
    "two": lambda x: (x + BIAS).masked_fill(PADDING, -math.inf).softmax(-1),
    "logarithms": lambda x: x.masked_fill(FUTURE, -math.inf).log_softmax(-1),
}


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def processor_seconds(context, work, times=1):
    with context():
        start = time.process_time()
        for _ in range(times):
            work()
        return (time.process_time() - start) / times


def distilgpt2_step():
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    tokens = torch.randint(50_000, (2, 128))
    return lambda: model(tokens, labels=tokens).loss.backward()


@pytest.mark.parametrize(
    ("make_step", "steps", "rounds"),
    [(lambda: contests.training_step()(), 10, 9), (distilgpt2_step, 1, 3)],
    ids=["the small transformer", "distilgpt2"],
)
def test_a_watched_step(race, make_step, steps, rounds):
    step = make_step()

    def under(context):
        with context():
            step()  # The first in a block learns of the model.
            return processor_seconds(contextlib.nullcontext, step, steps)

    blocks = {"plain": contextlib.nullcontext, "find_nans": fft.find_nans}
    blocks["find_lost_gradients"] = fft.find_lost_gradients
    race({name: functools.partial(under, block) for name, block in blocks.items()}, rounds)


@pytest.mark.parametrize("name", MASKS)
def test_a_mask(race, name):
    scores = torch.randn(4, 8, SIZE, SIZE)

    def under(context):
        return lambda: processor_seconds(context, lambda: MASKS[name](scores), times=5)

    race({"plain": under(contextlib.nullcontext), "fastframes": under(fft.find_nans)}, 15)


def overflowing_step(gradients):
    weights = [torch.nn.Parameter(torch.ones(64, 64)) for _ in range(gradients)]
    scaler, optimizer = torch.amp.GradScaler("cpu", 2.0**40), torch.optim.SGD(weights)
    x = torch.randn(4, 64) * 0.01
    with torch.autocast("cpu", torch.float16):
        for weight in weights:
            x = x + F.layer_norm(x @ weight, [64])
    scaler.scale(x.float().square().sum()).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
    scaler.step(optimizer)


def test_an_overflow(race):
    def step_with(gradients):
        return lambda: processor_seconds(fft.find_nans, lambda: overflowing_step(gradients))

    race({f"{count} gradients": step_with(count) for count in (8, 80, 800)}, 5)
