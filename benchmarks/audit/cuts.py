"""Plants a cut at a seeded line of a program, and judges what `find_lost_gradients` names."""

import random
import warnings
from collections.abc import Iterator

import torch

import fastframes.torch as fft

from . import stages
from .judge import Verdict
from .planting import outcome_of, planted
from .programs import Program, Truth

_PLANTS = ("({}).detach()", "({}).data", "({}).long().float()")


def judge_cuts(program: Program, reader: object, *, backend: str | None) -> Iterator[Verdict]:
    """The inputs stand for the parameters, since each lane has one of its own."""
    chance, lost_anyway = random.Random(program.path.name), _lost_in(program, None)
    truths = list(program.truths.values())
    for truth in chance.sample(truths, min(3, len(truths))) if backend else truths:
        for line in chance.sample(sorted(truth.lines), len(truth.lines)):
            changed = planted(program, line, chance.choice(_PLANTS), "cut")
            try:
                lost = _lost_in(changed, None) - lost_anyway if changed else set()
            except (AttributeError, RuntimeError, SyntaxError, TypeError):  # It is no tensor.
                continue
            if changed and lost:
                yield _verdict(changed, truth, line, lost, backend)
                break


def _lost_in(program: Program, backend: str | None) -> set[str]:
    """Trains once, and returns the names of the inputs that get no gradient."""
    torch.manual_seed(0)
    model, inputs = program.model(), torch.nn.ParameterList(program.inputs())
    holder = torch.nn.Sequential()  # Its call gives the inputs their names.
    holder.inputs, holder.forward = inputs, lambda: _loss(model, tuple(inputs), backend)
    holder().backward()
    return {f"inputs.{n}" for n, each in enumerate(inputs) if each.grad is None}


def _loss(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], backend: str | None) -> object:
    torch.compiler.reset()
    results = stages.compile_with(backend, model, inputs) if backend else model(*inputs)
    return sum(result.sum() for result in results) + torch.zeros((), requires_grad=True)


def _verdict(
    program: Program, truth: Truth, line: int, lost: set[str], backend: str | None
) -> Verdict:
    """Other cuts that a lane has by itself are true candidates, so the best one is judged."""
    with warnings.catch_warnings(), fft.find_lost_gradients() as recording:
        warnings.simplefilter("ignore")
        _lost_in(program, backend)
    found = [each for each in recording._findings() if lost.intersection(each.other_names)]
    named = [
        [frame.lineno for frame in each.where.stack if frame.filename == str(program.path)]
        for each in found
    ]
    way = truth.way_to(line)
    named = [each for each in named if each == way] or named
    about = f"{truth.name}, at {way}: {named} {[each.detail for each in found]}"
    return Verdict("node", outcome_of(named, way), {*map(tuple, named)} == {(*way,)}, True, about)
