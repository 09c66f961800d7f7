"""Plants a fault at a line of a program, and judges the lines that are named for it."""

import re

from .programs import Program

_ASSIGNMENT = re.compile(r"( +\w+ = )(.+)")


def planted(program: Program, line: int, plant: str, name: str) -> Program | None:
    """A copy in which `plant` wraps the value that a line assigns. None if it assigns none."""
    rows = program.path.read_text().splitlines()
    if not (assignment := _ASSIGNMENT.fullmatch(rows[line - 1])):
        return None
    rows[line - 1] = assignment[1] + plant.format(assignment[2])
    path = program.path.with_stem(f"{program.path.stem}_{name}_{line}")
    path.write_text("\n".join(rows) + "\n")
    return Program(path, program.truths)


def outcome_of(named: list[list[int | None]], way: list[int]) -> str:
    """Judges stacks, given as line numbers, against the way to the planted line."""
    if not any(named):
        return "none"
    if all(each[-1:] == way[-1:] for each in named):
        return "right"
    return "caller" if all(each == way[: len(each)] for each in named) else "wrong"
