"""A saved report with some of its frames hidden."""

import contextlib
import dataclasses
import os
from collections.abc import Callable

from .._core import Stack
from .._filter import FrameFilter
from .._findings import Report
from .._findings.provenance import Provenance, made_at, traced_from
from .._findings.stacks import stacks_in, with_stacks


def matcher(place: str) -> Callable[[str], bool]:
    """Makes a test of whether a file lies in a package, module or folder.

    The file's path may be from another machine.
    """
    paths = [os.path.abspath(place), place]
    with contextlib.suppress(ValueError):  # It need not be installed where the report is read.
        paths += FrameFilter(exclude=[place])._exclude
    stem = place.replace(".", "/")
    installed = [f"-packages/{stem}{ending}" for ending in ("/", ".py")]

    def matches(filename: str) -> bool:
        name = filename.replace("\\", "/")
        is_inside = (f"{name}/".startswith(p.replace("\\", "/").rstrip("/") + "/") for p in paths)
        return any(is_inside) or any(each in name for each in installed)

    return matches


def files_in(report: Report) -> set[str]:
    return {frame.filename for stack in stacks_in(report) for frame in stack}


def without(report: Report, hidden: set[str]) -> Report:
    """A copy of a report without the frames and the source of these files.

    What is left with no frame at all counts as traced from the call that set off its compile.
    """
    report = with_stacks(report, lambda stack: Stack(f for f in stack if f.filename not in hidden))

    def placed(where: Provenance, call: Stack) -> Provenance:
        if not where or all(where.stacks):
            return where._replace(stacks=tuple(dict.fromkeys(where.stacks)))
        return made_at(*dict.fromkeys(where.stacks)) or traced_from(call)

    compiles = [
        each._replace(
            reasons=tuple(r._replace(where=placed(r.where, each.call)) for r in each.reasons),
            costs=tuple(c._replace(where=placed(c.where, each.call)) for c in each.costs),
        )
        for each in report.compiles
    ]
    findings = []
    for finding in report.findings:
        call = Stack() if finding.compile is None else compiles[finding.compile].call
        findings.append(finding._replace(where=placed(finding.where, call)))
    if profile := report.profile:
        profile = profile._replace(
            costs=tuple(c._replace(where=placed(c.where, Stack())) for c in profile.costs),
            leaks=tuple(
                x._replace(made=placed(x.made, Stack()), stored=tuple(filter(None, x.stored)))
                for x in profile.leaks
            ),
            operations=tuple(
                o._replace(where=placed(o.where, Stack())) for o in profile.operations
            ),
        )
    sources = {name: lines for name, lines in report.sources.items() if name not in hidden}
    return dataclasses.replace(
        report, compiles=compiles, findings=findings, profile=profile, sources=sources
    )
