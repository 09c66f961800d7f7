"""Holds a report to limits on what makes compiled code slow."""

from collections.abc import Iterator, Mapping

from .._findings import KINDS, Kind, Report
from ._words import counted, listing, printable

# By the names that `Recording.check` and the pytest marker have for them.
LIMITED_KINDS: dict[str, Kind] = {
    "graph_breaks": "graph_break",
    "recompiles": "recompile",
    "specializations": "specialization",
    "eager": "eager",
}


def checked_limits(limits: Mapping[str, object]) -> dict[Kind, int]:
    checked = {}
    for name, limit in limits.items():
        if name not in LIMITED_KINDS:
            raise TypeError(f"unknown limit {name!r}; the limits are {', '.join(LIMITED_KINDS)}")
        if limit is None:
            continue
        if not isinstance(limit, int) or isinstance(limit, bool):
            raise TypeError(f"{name} must be an int or None, not {type(limit).__name__}")
        if limit < 0:
            raise ValueError(f"{name} is the most that are allowed, so it cannot be {limit}")
        checked[LIMITED_KINDS[name]] = limit
    return checked


def excess(report: Report, limits: dict[Kind, int]) -> str:
    """What is over its limit, with lines and reasons. Empty if nothing is."""
    return "\n".join(map(printable, _rows(report, limits)))


def _rows(report: Report, limits: dict[Kind, int]) -> Iterator[str]:
    for kind, limit in limits.items():
        found = [finding for finding in report.findings if finding.kind == kind]
        if len(found) > limit:
            yield f"{counted(len(found), KINDS[kind])}, and the limit is {limit:,}:"
            yield from listing(found, report)
