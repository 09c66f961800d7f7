"""Sends generated programs through one stage."""

import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from . import cuts, downstream, nans, profiles, stages
from .judge import Verdict, judge
from .programs import Program, generate
from .readers import FASTFRAMES, Reader


class Audit(NamedTuple):
    judge: Callable[[Program, Reader], Iterable[Verdict]]
    able: set[str]
    in_plain_torch: bool = True  # Whether there is anything to compare with.


def _judge_graphs(stage: stages.Stage, program: Program, reader: Reader) -> Iterable[Verdict]:
    return judge(program, stage.run(program.model(), program.inputs()), reader)


_COMPILABLE = stages.STAGES["Dynamo"].able
# In eager code, torch traces the derivative of a higher-order op apart from its callers.
_WITHOUT_BODIES = _COMPILABLE - {"ops"}
AUDITS = {
    **{
        name: Audit(functools.partial(_judge_graphs, stage), stage.able)
        for name, stage in stages.STAGES.items()
    },
    "Inductor's kernels": Audit(
        functools.partial(downstream.judge_kernels, warm=False), _COMPILABLE, in_plain_torch=False
    ),
    "Inductor's kernels, warm cache": Audit(
        functools.partial(downstream.judge_kernels, warm=True), _COMPILABLE, in_plain_torch=False
    ),
    "ONNX, optimized": Audit(downstream.judge_onnx, {"values", "unbacked", "region", "autograd"}),
    "a profile's operators": Audit(
        functools.partial(profiles.judge_operators, backend=None),
        _WITHOUT_BODIES,
        in_plain_torch=False,
    ),
    "a profile's operators, compiled": Audit(
        functools.partial(profiles.judge_operators, backend="aot_eager"),
        _COMPILABLE,
        in_plain_torch=False,
    ),
    "planted NaNs": Audit(
        functools.partial(nans.judge_nans, backend=None), _WITHOUT_BODIES, in_plain_torch=False
    ),
    "planted NaNs, in Inductor's kernels": Audit(
        functools.partial(nans.judge_nans, backend="inductor"), _COMPILABLE, in_plain_torch=False
    ),
    "a profile's layers": Audit(
        functools.partial(profiles.judge_layers, backend=None),
        _WITHOUT_BODIES,
        in_plain_torch=False,
    ),
    "a profile's layers, compiled": Audit(
        functools.partial(profiles.judge_layers, backend="aot_eager"),
        _COMPILABLE,
        in_plain_torch=False,
    ),
    "planted cuts": Audit(
        functools.partial(cuts.judge_cuts, backend=None), _WITHOUT_BODIES, in_plain_torch=False
    ),
    "planted cuts, compiled": Audit(
        functools.partial(cuts.judge_cuts, backend="aot_eager"), _COMPILABLE, in_plain_torch=False
    ),
}


def audit(
    name: str,
    seeds: Iterable[int],
    folder: Path,
    limit: int | None = None,
    reader: Reader = FASTFRAMES,
) -> list[Verdict]:
    """`limit` is on the number of programs."""
    judge_program, able, _ = AUDITS[name]
    programs = (program for seed in seeds for program in generate(seed, folder, able))
    return [
        each
        for program in itertools.islice(programs, limit)
        for each in judge_program(program, reader)
    ]
