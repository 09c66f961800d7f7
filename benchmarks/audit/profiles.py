"""Judges the line and the layer that a profile gives to each operator of a training step."""

from collections.abc import Iterator

import torch

import fastframes.torch as fft

from . import stages
from .judge import Verdict, verdict
from .lanes import UNARY
from .programs import Program
from .readers import places_of


def _profiled(program: Program, backend: str | None) -> fft.Recording:
    model, inputs = program.model(), tuple(x.requires_grad_() for x in program.inputs())
    torch.compiler.reset()
    with fft.profile() as recording:
        results = stages.compile_with(backend, model, inputs) if backend else model(*inputs)
        torch.autograd.backward(results, results)
    return recording


def judge_layers(program: Program, reader: object, *, backend: str | None) -> Iterator[Verdict]:
    """A lane runs in its own part of the model if it has one, and its layers have its number."""
    lanes = list(program.truths.values())
    for account in _profiled(program, backend)._profiler._ledger.accounts():
        for name in account.operators:
            clues = {name.removeprefix("aten::").removesuffix("_")}
            numbers = [n for n, lane in enumerate(lanes) if lane.claims(clues)]
            if not numbers or not clues <= _OWN_TO_A_LINE:
                continue
            parts = {
                n: f"part{n}" if {"part"} in lanes[n].callers.values() else "" for n in numbers
            }
            found = {layer.today().path.partition(".")[0] for layer in account.layers}
            own = {
                each for each in found for n in numbers if not parts[n] and each.endswith(str(n))
            }
            strays = found - {*parts.values(), *own}
            outcome = "caller" if strays == {""} else "wrong" if strays else "right"
            about = f"{account.phase} {name} of {program.path.name} is in {found}, for {parts}"
            yield Verdict("node", outcome if found else "none", True, len(numbers) == 1, about)


def judge_operators(program: Program, reader: object, *, backend: str | None) -> Iterator[Verdict]:
    """Only an operator that some line claims can be judged, since a profile has no sizes."""
    recording = _profiled(program, backend)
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
