"""A program does the same with a recording as without, and the recording misses nothing.

All hooks are on, so a new one is tried here too. A new way to watch belongs in `WATCHERS`.
"""

import contextlib
import os

import pytest
import torch
from torch._dynamo.utils import clear_compilation_metrics, counters, get_compilation_metrics

import fastframes.torch as fft
from twins import FAMILIES, Program

SEEDS = range(int(os.environ.get("FASTFRAMES_SEEDS", "21")))
FEWER_SEEDS = SEEDS[: max(len(SEEDS) // 4, len(FAMILIES))]


@contextlib.contextmanager
def watching_operators():
    with fft.find_nans() as recording, fft.find_lost_gradients():
        yield recording


WATCHERS = [watching_operators, fft.record, fft.profile]


def compiled(model):
    return torch.compile(model, backend="eager")


def with_arguments_inside(model, values):
    class Holder(torch.nn.Module):
        def forward(self, x):
            return model(x, *values)

    return Holder()


def exported(model):
    def call(x, *values):
        return torch.export.export(with_arguments_inside(model, values), (x,)).module()(x)

    return call


def traced(model):
    return lambda x, *values: torch.fx.symbolic_trace(lambda x: model.forward(x, *values))(x)


def trained(model):
    """Eagerly, with a backward pass, random numbers, and values that `find_nans` must follow."""
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.Adam([weight])
    torch.manual_seed(0)

    def step(x, *values):
        hidden = model(torch.dropout(x * weight, 0.2, train=True), *values)
        masked = hidden + torch.tensor([[0, -torch.inf], [0, 0]])
        loss = masked.softmax(-1).square().sum() + (-x).log().nan_to_num().sum()
        loss.backward()
        optimizer.step()
        return torch.cat([loss[None], weight, weight.grad, torch.rand(1)])

    return step


def run(program, prepare, watcher=contextlib.nullcontext):
    torch.compiler.reset()
    counters.clear()
    clear_compilation_metrics()
    with watcher() as recording:
        return program.run(prepare), recording


def watcher_for(seed):
    """Over the seeds, each family of programs meets each watcher. All of them record."""
    turn, family = divmod(seed, len(FAMILIES))
    return WATCHERS[(turn + family) % len(WATCHERS)]


def same_when_watched(program, prepare, watchers):
    """Returns the last watcher's recording."""
    plain, _ = run(program, prepare)
    for watcher in watchers:
        with fft.enabled():
            watched, recording = run(program, prepare, watcher)
        assert watched == plain
    return recording


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow_but_for(7)
def test_compiled_twins(seed, tmp_path):
    program = Program(seed, tmp_path)
    recording = same_when_watched(program, compiled, [watcher_for(seed)])

    metrics = get_compilation_metrics()
    assert [each.id for each in recording.compiles] == [each.compile_id for each in metrics] != []
    assert len(recording.recompiles) == sum(bool(each.recompile_reason) for each in metrics)
    # Torch counts a break each time that it meets it, under its message, and we count it once.
    skips = [each.fail_reason for each in metrics if each.fail_type == "Unsupported"]
    breaks = {text for text in (*counters["graph_break"], *skips) if "recompile limit" not in text}
    assert {each.name for each in recording.graph_breaks} == {b.split("\n")[0] for b in breaks}
    planted = [each for each in recording.graph_breaks if "graph_break(" in each.stack[-1].line]
    assert len(planted) == sum("Message: after " in text for text in breaks)
    recording.check(recompiles=len(recording.recompiles))


@pytest.mark.parametrize("prepare", [exported, traced])
@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.holds_without_hooks  # Some programs fail before they make a node.
@pytest.mark.slow_but_for(7)
def test_traced_twins(seed, prepare, tmp_path):
    program = Program(seed, tmp_path, calls=4)
    plain, _ = run(program, prepare)
    with fft.enabled():
        watched, recording = run(program, prepare, watcher_for(seed))
    assert watched == plain
    assert recording.origins or "SpyError" in str(plain)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
@pytest.mark.slow_but_for(4)
def test_trained_twins(seed, tmp_path):
    program = Program(seed, tmp_path)
    recording = same_when_watched(program, trained, [watching_operators, fft.profile])
    assert __file__ in {filename for filename, _ in recording.by_line("allocated_bytes")}
