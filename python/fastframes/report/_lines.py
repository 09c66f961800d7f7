"""A report's findings, by source line."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .._core import Frame
from .._filter import UP_TO_INSTALLED
from .._findings import Finding, Report
from .._findings.costs import MEASURES, Place, place_of


@dataclass
class LineFindings:
    """All the findings at one line."""

    source: str = ""
    # By kind.
    findings: dict[str, list[Finding]] = field(default_factory=lambda: defaultdict(list))

    @property
    def counts(self) -> Counter[str]:
        return Counter({kind: len(found) for kind, found in self.findings.items()})

    @property
    def telling(self) -> Counter[str]:
        """The counts without routine guards."""
        return Counter(x.kind for own in self.findings.values() for x in own if not is_routine(x))


def is_in_library(filename: str) -> bool:
    return UP_TO_INSTALLED.match(filename) is not None


class OwnCallers:
    """For each line in a library, the line of the user's own through which it is mostly reached."""

    def __init__(self, report: Report) -> None:
        self._weights: dict[Place | None, dict[Frame, float]] = defaultdict(dict)
        for cost in report.costs():
            if MEASURES[cost.measure].unit == "seconds":
                self._add([*cost.callers, *cost.where.stack], cost.amount)
        for finding in report.findings:
            call = () if finding.compile is None else report.compiles[finding.compile].call
            if not is_routine(finding) and place_of(finding.where) not in self._weights:
                self._add([*call, *finding.where.stack], 1)

    def of(self, place: Place | None) -> Frame | None:
        weights = self._weights.get(place._replace(only_started=False)) if place else None
        return max(weights, key=weights.__getitem__) if weights else None

    def _add(self, frames: list[Frame], weight: float) -> None:
        own = None
        for frame in frames:
            if not is_in_library(frame.filename):
                own = frame
            elif own is not None:
                weights = self._weights[Place(frame.filename, frame.lineno, only_started=False)]
                weights[own] = weights.get(own, 0) + weight


def is_routine(finding: Finding) -> bool:
    """Whether it is one of Dynamo's guards on all that it reads, such as `TENSOR_MATCH L['x']`."""
    return finding.kind == "guard" and re.match(r"[A-Z_]{4,}( |$)", finding.name) is not None


def findings_by_line(report: Report) -> dict[Place | None, LineFindings]:
    """Groups the findings by line. None stands for no known line."""
    lines: dict[Place | None, LineFindings] = defaultdict(LineFindings)
    for finding in report.findings:
        for place, part in {place_of(part): part for part in finding.where.parts()}.items():
            line = lines[place]
            line.source = line.source or (part.stack[-1].line if part else "")
            line.findings[finding.kind].append(finding)
    return dict(lines)
