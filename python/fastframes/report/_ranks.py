"""Compares the reports of several ranks: what to say first, and at which lines they differ."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from .._core import Frame
from .._findings import Finding, Process, Report
from .._findings.addresses import without_addresses
from .._findings.kinds import KINDS
from ._endings import Ending
from ._words import at_most, counted, numbers_text

# Names are numbered as they are made, so one difference would rename all that follows it.
_NUMBERED_NAME = re.compile(r"%\w+|\b(z?uf?)\d+\b|^\d+/\d+: ")


class Difference(NamedTuple):
    frame: Frame | None
    # For each group of ranks that agree, what they have here that not all ranks have.
    sides: list[tuple[str, list[str]]]


def labels_of(reports: list[Report]) -> list[str]:
    ranks = [report.rank for report in reports]
    if len(set(ranks)) == len(ranks) and (None not in ranks or len(ranks) > 2):
        return ["the parent" if rank is None else f"rank {rank}" for rank in ranks]
    return [f"file {number}" for number in range(1, len(reports) + 1)]


def names_of(labels: list[str]) -> str:
    """Joins labels, with a range for a run of ranks or files."""
    if not all(re.fullmatch(r"(rank|file) \d+", label) for label in labels):
        return ", ".join(at_most(labels))
    return numbers_text(labels[0][:4], (int(label[5:]) for label in labels))


def compared(reports: list[Report]) -> list[Report]:
    """Leaves out the report of the process that has started the ranks."""
    return [
        r for r, label in zip(reports, labels_of(reports), strict=True) if label != "the parent"
    ]


def ending_of(reports: list[Report]) -> Ending:
    """A report of an earlier release, or one from Python, has only its rank and its failure."""
    return Ending(
        process
        for number, each in enumerate(reports, 1)
        for process in each.processes or [Process(number, each.rank, failure=each.failure)]
    )


def gaps_of(reports: list[Report]) -> dict[str, str]:
    """Each gap, with the names of the reports that have it."""
    by_gap: dict[str, list[str]] = defaultdict(list)
    for label, report in zip(labels_of(reports), reports, strict=True):
        if report.gap:
            by_gap[report.gap].append(label)
    return {gap: names_of(labels) for gap, labels in by_gap.items()}


def verdict_on(reports: list[Report]) -> str:
    """The first words on several reports. Ranks agree only if all of them have ended well."""
    if verdict := ending_of(reports).verdict():
        return verdict
    reports = compared(reports)
    names = names_of(labels_of(reports))
    if found := differences(reports):
        return f"{names} differ at {counted(len(found), 'line')}"
    if failure := next(filter(None, (each.failure for each in reports)), None):
        return f"one of {names} ended with {failure.type}"
    if any(each.gap or ending_of([each]).is_bad for each in reports):
        return f"{names} have no difference, as far as they were seen"
    if not any(each.findings for each in reports):
        return f"{names} have ended, with no guard or graph to compare"
    return f"{names} agree in their guards and graphs"


def differences(reports: list[Report]) -> list[Difference]:
    labels = labels_of(reports)
    by_line: dict[Frame | None, list[Counter[str]]] = defaultdict(
        lambda: [Counter() for _ in reports]
    )
    for index, report in enumerate(reports):
        for finding in (f for f in report.findings if KINDS[f.kind].is_compared_across_ranks):
            by_line[_place(finding)][index][_signature(finding)] += 1

    found = []
    for frame, counters in by_line.items():
        shared = counters[0].copy()
        for counter in counters:
            shared &= counter
        if any(counter != shared for counter in counters):
            found.append(Difference(frame, _sides(labels, [c - shared for c in counters])))
    return found or _first_change_of_order(reports, labels)


def _place(finding: Finding) -> Frame | None:
    """A finding's line, without the function's name, which Dynamo changes after a graph break."""
    if not finding.where.stack:
        return None
    frame = finding.where.stack[-1]
    return Frame(frame.filename, frame.lineno, "", line=frame.line)


def _signature(finding: Finding) -> str:
    """Describes a finding in words that are the same on all ranks that do the same."""
    is_graph_break = finding.kind == "graph_break"
    name = "" if finding.kind == "node" else _NUMBERED_NAME.sub(_unnumbered, finding.name)
    detail = "" if is_graph_break else _NUMBERED_NAME.sub(_unnumbered, finding.detail)
    text = without_addresses(": ".join(filter(None, (name, detail))))
    return f"{finding.kind.replace('_', ' ')} {text}"


def _unnumbered(name: re.Match[str]) -> str:
    return "_" if name[0].startswith("%") else name[1] or ""


def _sides(labels: list[str], extras: list[Counter[str]]) -> list[tuple[str, list[str]]]:
    groups: dict[tuple[str, ...], list[str]] = {}
    for label, extra in zip(labels, extras, strict=True):
        items = (text if count == 1 else f"{text} ({count} times)" for text, count in extra.items())
        groups.setdefault(tuple(sorted(items)), []).append(label)
    return [(names_of(ranks), list(items) or ["nothing more"]) for items, ranks in groups.items()]


def _first_change_of_order(reports: list[Report], labels: list[str]) -> list[Difference]:
    """Finds where equal nodes first come in another order, which makes collectives hang too."""
    nodes = ([f for f in report.findings if f.kind == "node"] for report in reports)
    for step in zip(*nodes, strict=False):
        if len({(_place(node), _signature(node)) for node in step}) > 1:
            alike: dict[tuple[Frame | None, str], list[str]] = defaultdict(list)
            for label, node in zip(labels, step, strict=True):
                alike[_place(node), _signature(node)].append(label)
            return [
                Difference(place, [(names_of(ranks), [f"comes first to {signature}"])])
                for (place, signature), ranks in alike.items()
            ]
    return []
