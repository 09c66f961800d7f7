"""Where steps end, what a steady one has, and measuring only some."""

import io
import sys
import time

import pytest
import torch
from torch import nn

import fastframes.torch as fft
from fastframes.torch._profiling.torch_api import kineto
from profiled_lines import KIB, by_mark


def summary(recording):
    recording.print_summary(output := io.StringIO())
    return output.getvalue()


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1)


def count_steps(program):
    """Each letter is a model's call, a backward pass or an optimizer's step, and ! is `step`."""
    first, second = nn.Linear(1, 1), nn.Linear(1, 1)
    optimizers = {"d": sgd(first), "g": sgd(second)}
    with fft.profile() as recording:
        for letter in program.replace(" ", ""):
            if letter in "mn":
                (first if letter == "m" else second)(torch.ones(1))
            elif letter == "b":
                first(torch.ones(1)).backward()
            elif letter == "!":
                recording.step()
            else:
                optimizers[letter].step()
    assert [step.index for step in recording.steps] == [*range(len(recording.steps))]
    return len(recording.steps)


@pytest.mark.parametrize(
    ("program", "steps"),
    [
        ("", 0),
        ("m m m", 3),
        ("mn mn mn", 3),
        ("mmm b b b", 3),  # Evaluation before training is part of start-up.
        ("bbd bbd mmm bbd", 3),
        ("bdbg bdbg bdbg", 3),
        ("bd bd bd bg bg bg bg", 6),  # The first step of a new optimizer could be part of a round.
        ("bdbd! bdbd! bdbd", 2),
    ],
)
def test_the_best_sign_ends_a_step(program, steps):
    assert count_steps(program) == steps


def test_a_steady_step_leaves_out_start_up_compiles_and_the_end():
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    with fft.profile() as recording:
        kept = torch.ones(KIB)  # start-up
        for step in range(6):
            torch.ones(KIB * (step + 1))  # each step
            if step == 3:
                compiled(kept)
            recording.step()
        torch.ones(KIB)  # the end
    steady = by_mark(recording, "allocated_bytes", steady=True)
    assert steady == {"each step": 4 * KIB * (2 + 3 + 5 + 6) / 4}
    assert by_mark(recording, "allocated_bytes").keys() == {"start-up", "each step", "the end"}
    assert by_mark(recording, "peak_bytes", steady=True)["start-up"] == 4 * KIB
    assert [(s.peak_bytes, s.held_bytes) for s in recording.steps[:3]] == [
        (4 * KIB * (2 + step), 4 * KIB) for step in range(3)
    ]
    assert recording.steps[3].seconds > recording.compiles[0].seconds / 2
    text = summary(recording)
    assert "mean of steps 1-2, 4-5. Each ends with `recording.step()`" in text
    assert ", in step 3." in text


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        time.sleep(0.02)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(0.03)
        return gradient


class SlowOptimizer(torch.optim.Optimizer):
    def step(self):
        time.sleep(0.04)


class SlowData(torch.utils.data.Dataset):
    transform = nn.Tanh()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        time.sleep(0.01)
        return self.transform(torch.ones(1))


def generated():
    for _ in range(4):
        yield SlowData()[0]


@pytest.mark.parametrize("batches", [generated, lambda: torch.utils.data.DataLoader(SlowData())])
def test_a_step_is_split_by_what_it_does(batches):
    model = nn.Linear(1, 1)
    optimizer = SlowOptimizer(model.parameters(), {})
    with fft.profile() as recording:
        for batch in batches():
            Slow.apply(model(batch)).sum().backward()
            optimizer.step()
            time.sleep(0.05)
    split = recording._profile().steps.split
    # A sleep lasts at least as long as it is asked to, and the five must add up to the whole.
    assert all(got >= 0.009 * n for n, got in enumerate(split, 1)), split
    assert sum(split) == pytest.approx(sum(s.seconds for s in recording.steps[1:]) / 3)


def test_a_slow_step_is_named_with_its_line():
    with fft.profile() as recording:
        for step in range(9):
            if step == 5:
                time.sleep(0.5)  # the checkpoint
            recording.step()
    rows = summary(recording).split("\n")
    (at,) = (n for n, row in enumerate(rows) if row.startswith("  Step 5 took "))
    assert rows[at + 1].endswith("# the checkpoint")


@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize("wanted", [range(2), range(3, 5), range(1, 7, 3)], ids=str)
def test_only_the_steps_that_are_asked_for_are_measured(wanted, trains):
    model, is_watched = nn.Linear(1, 1), []
    optimizer = sgd(model)
    with fft.profile(steps=wanted) as recording:
        for _ in range(4 * trains):
            model(torch.ones(1))
        for step in range(7):
            is_watched.append(kineto.is_on_for_this_thread())
            is_traced = sys.gettrace() is not None
            torch.ones(KIB << step)  # the mark
            result = model(torch.ones(1))
            if trains:
                result.backward()
                optimizer.step()
    expected = [step for step in wanted if not (trains and step == 0)]
    assert [step for step in range(trains, 7) if is_watched[step]] == expected
    assert [step.index for step in recording.steps if step.index >= trains] == expected
    assert by_mark(recording, "allocated_bytes")["the mark"] == sum(4 * KIB << n for n in expected)
    assert not (trains and is_traced)


def test_steps_that_never_come_are_told():
    with fft.profile(steps=range(10, 20)) as recording:
        recording.step()
    assert "Nothing was measured: that was to begin at step 10, and only 1 " in summary(recording)


@pytest.mark.holds_without_hooks
@pytest.mark.parametrize(
    ("steps", "error"), [(3, TypeError), (range(0), ValueError), (range(-1, 3), ValueError)]
)
def test_bad_steps_are_refused(steps, error):
    with pytest.raises(error, match="steps"), fft.profile(steps=steps):
        pass


def test_a_compiled_optimizer_has_steps_and_is_not_compiled_again():
    model = nn.Linear(1, 1)
    step = torch.compile(torch.optim.Adam(model.parameters()).step, backend="eager")

    def train():
        for _ in range(3):
            model(torch.ones(1)).backward()
            step()

    with fft.profile() as first:
        train()
    train()
    with fft.profile() as second:
        train()
    assert (len(first.steps), len(second.steps), second.compiles) == (3, 3, [])
