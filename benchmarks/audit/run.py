"""Sends generated programs through one stage."""

from collections.abc import Iterable
from pathlib import Path

from .judge import Verdict, judge
from .programs import generate
from .stages import STAGES


def audit(stage: str, seeds: Iterable[int], folder: Path) -> list[Verdict]:
    run, able = STAGES[stage]
    return [
        verdict
        for seed in seeds
        for program in generate(seed, folder, able)
        for verdict in judge(program, run(program.model(), program.inputs()))
    ]
