"""Plants a NaN at a seeded line of a program, and judges the line that `find_nans` names."""

import random
from collections.abc import Iterator

import torch

import fastframes.torch as fft
from fastframes.torch._notes import Note

from . import planting, stages
from .judge import Verdict
from .programs import Program, Truth

_PLANTS = {
    "forward": "(p := {}) + (-1 - p.abs()).log()",
    "backward": "(p := {}) + (p - p.detach()).abs().sqrt()",
}


def judge_nans(program: Program, reader: object, *, backend: str | None) -> Iterator[Verdict]:
    """Plants one in each lane. Compiling takes long, so there it is one for each phase."""
    chance = random.Random(program.path.name)
    if not _gives_nan(program):
        with fft.find_nans():
            _train(program, backend)  # As it is, it must run clean.
    for phase, plant in _PLANTS.items():
        truths = list(program.truths.values())
        for truth in chance.sample(truths, 1) if backend else truths:
            for line in chance.sample(sorted(truth.lines), len(truth.lines)):
                if planted := _planted(program, line, plant, phase):
                    yield _verdict(planted, truth, line, backend)
                    break


def _planted(program: Program, line: int, plant: str, phase: str) -> Program | None:
    """None unless plain torch shows that the line takes the plant, and that its NaN gets out."""
    changed = planting.planted(program, line, plant, phase)
    try:
        return changed if changed and _gives_nan(changed) else None
    except (AttributeError, RuntimeError, SyntaxError, TypeError):  # It assigns no float tensor.
        return None


def _train(program: Program, backend: str | None) -> list[torch.Tensor]:
    torch.manual_seed(0)
    model, inputs = program.model(), tuple(x.requires_grad_() for x in program.inputs())
    torch.compiler.reset()
    results = stages.compile_with(backend, model, inputs) if backend else model(*inputs)
    loss = sum(result.sum() for result in results)
    loss.backward()
    return [loss, *(x.grad for x in (*inputs, *model.parameters()) if x.grad is not None)]


def _gives_nan(program: Program) -> bool:
    return any(each.isnan().any() for each in _train(program, None))


def _verdict(planted: Program, truth: Truth, line: int, backend: str | None) -> Verdict:
    notes: list[Note] = []
    try:
        with fft.find_nans():
            _train(planted, backend)
    except FloatingPointError as error:
        notes = [note for note in vars(error)["_origin_notes"] if note.startswith("The NaN")]
    stacks = (stack for note in notes for _, stack in note.places)
    named = [[f.lineno for f in stack if f.filename == str(planted.path)] for stack in stacks]
    way = truth.way_to(line)
    outcome = planting.outcome_of(named, way)
    is_whole = all(each == way for each in named)
    return Verdict("node", outcome, is_whole, True, f"{truth.name}, at {way}: {notes}")
