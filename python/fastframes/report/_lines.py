"""A report's findings, by source line."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .._costs import Place, place_of
from .._findings import Finding, Report


@dataclass
class Line:
    source: str = ""
    # By kind.
    findings: dict[str, list[Finding]] = field(default_factory=lambda: defaultdict(list))

    @property
    def counts(self) -> Counter[str]:
        return Counter({kind: len(found) for kind, found in self.findings.items()})


def is_routine(finding: Finding) -> bool:
    """Whether it is one of Dynamo's guards on all that it reads, such as `TENSOR_MATCH L['x']`."""
    return finding.kind == "guard" and re.match(r"[A-Z_]{4,}( |$)", finding.name) is not None


def findings_by_line(report: Report) -> dict[Place | None, Line]:
    """Groups the findings by line, without routine guards. None stands for no known line."""
    lines: dict[Place | None, Line] = defaultdict(Line)
    for finding in report.findings:
        if not is_routine(finding):
            for place, part in {place_of(part): part for part in finding.where.parts()}.items():
                line = lines[place]
                line.source = line.source or (part.stack[-1].line if part else "")
                line.findings[finding.kind].append(finding)
    return dict(lines)
