"""Plants a NaN at a seeded line of a program, and judges the line that `find_nans` names."""

import random
import re
from collections.abc import Iterator

import torch

import fastframes
import fastframes.torch as fft

from . import stages
from .judge import Verdict
from .programs import Program, Truth

_ASSIGNMENT = re.compile(r"( +\w+ = )(.+)")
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
    rows = program.path.read_text().splitlines()
    if not (assignment := _ASSIGNMENT.fullmatch(rows[line - 1])):
        return None
    rows[line - 1] = assignment[1] + plant.format(assignment[2])
    path = program.path.with_stem(f"{program.path.stem}_{phase}_{line}")
    path.write_text("\n".join(rows) + "\n")
    planted = Program(path, program.truths)
    try:
        return planted if _gives_nan(planted) else None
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
    notes: list[str] = []
    try:
        with fft.find_nans():
            _train(planted, backend)
    except FloatingPointError as error:
        notes = [note for note in vars(error)["_origin_notes"] if note.startswith("The NaN")]
    stacks = map(fastframes.Stack.parse, notes)
    named = [[f.lineno for f in stack if f.filename == str(planted.path)] for stack in stacks]
    way = truth.way_to(line)
    if not any(named):
        outcome = "none"
    elif all(each[-1:] == [line] for each in named):
        outcome = "right"
    else:
        outcome = "caller" if all(each == way[: len(each)] for each in named) else "wrong"
    is_whole = all(each == way for each in named)
    return Verdict("node", outcome, is_whole, True, f"{truth.name}, at {way}: {notes}")
