"""A report summed up by source line."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Stack
from .._findings import Finding, Kind, Report, StartingLine


class Place(NamedTuple):
    filename: str
    lineno: int | None
    only_started: bool  # The line started the trace, and made nothing of what is listed under it.


@dataclass
class Line:
    source: str = ""
    findings: dict[Kind, list[Finding]] = field(default_factory=lambda: defaultdict(list))
    seconds_by_phase: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def seconds(self) -> float:
        return sum(self.seconds_by_phase.values())

    @property
    def counts(self) -> Counter[Kind]:
        return Counter({kind: len(found) for kind, found in self.findings.items()})


def place_of(stack: Stack) -> Place | None:
    if not stack:
        return None
    return Place(stack[-1].filename, stack[-1].lineno, isinstance(stack, StartingLine))


def is_routine(finding: Finding) -> bool:
    """Dynamo guards all that it reads, under names such as `TENSOR_MATCH L['x']`."""
    return finding.kind == "guard" and re.match(r"[A-Z_]{4,}( |$)", finding.name) is not None


def lacks_compiles(report: Report) -> bool:
    """Whether Dynamo ran and left no record of its compiles, as in a version 1 report."""
    return not report.compiles and any(
        finding.kind in ("graph_break", "recompile") or finding.graph.startswith("dynamo ")
        for finding in report.findings
    )


def by_line(report: Report) -> dict[Place | None, Line]:
    """None stands for no known line. Routine guards are left out."""
    lines: dict[Place | None, Line] = defaultdict(Line)

    def line_at(stack: Stack) -> Line:
        line = lines[place_of(stack)]
        line.source = line.source or (stack[-1].line if stack else "")
        return line

    for finding in report.findings:
        if not is_routine(finding):
            for stack in {place_of(stack): stack for stack in finding.stacks}.values():
                line_at(stack).findings[finding.kind].append(finding)
    for each in report.compiles:
        for phase, stack, seconds in each._times:
            line_at(stack).seconds_by_phase[phase] += seconds
    return dict(lines)
