"""Judges the line that a profile gives to each operator of a training step."""

from collections.abc import Iterator

import torch

import fastframes.torch as fft

from . import stages
from .judge import Verdict, verdict
from .lanes import UNARY
from .programs import Program
from .readers import places_of


def judge_operators(program: Program, reader: object, *, backend: str | None) -> Iterator[Verdict]:
    """Only an operator that some line claims can be judged, since a profile has no sizes."""
    model, inputs = program.model(), tuple(x.requires_grad_() for x in program.inputs())
    torch.compiler.reset()
    with fft.profile() as recording:
        results = stages.compile_with(backend, model, inputs) if backend else model(*inputs)
        torch.autograd.backward(results, results)
    for operation in recording._bare_report().profile.operations:
        clues = {operation.name.removeprefix("aten::").removesuffix("_")}
        truths = [truth for truth in program.truths.values() if truth.claims(clues)]
        if truths and clues <= _OWN_TO_A_LINE:
            stacks = [
                [place for place in places_of(stack) if place[0] == str(program.path)]
                for stack in operation.where.makers
            ]
            yield verdict(
                program, "node", f"{operation.phase} {operation.name}", truths, clues, stacks
            )


# Autograd and composite operators also call others, such as `select` and `copy`, for any line.
_OWN_TO_A_LINE = {name for names in UNARY.values() for name in names.split()} | {"flip", "maximum"}
