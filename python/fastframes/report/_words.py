"""How places, counts and reasons read in plain text."""

import contextlib
import os
import re
from collections.abc import Iterator

from .._costs import Place, place_of
from .._findings import Finding, Report
from .._provenance import made_at

REASON_WIDTH = 240
_SOURCE_WIDTH = 60
_MAX_ITEMS = 4


def printable(text: str) -> str:
    """Escapes control characters, which must not reach the terminal from a path or from source."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def location(filename: str, lineno: int | None) -> str:
    with contextlib.suppress(OSError):  # The script may have removed its working folder.
        filename = filename.removeprefix(os.getcwd() + os.sep)
    return f"{filename}:{lineno}"


def where(place: Place | None) -> str:
    if place is None:
        return "no known line"
    at = location(place.filename, place.lineno)
    return f"no line of yours; traced from {at}" if place.only_started else at


def clipped(text: str, width: int = _SOURCE_WIDTH) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def headline_of(message: str) -> str:
    """The first line of an error, past the one in which torch only says that a backend raised."""
    return re.sub(r"^backend=.* raised:\n", "", message).partition("\n")[0]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quantity(amount: float, unit: str) -> str:
    """An amount of seconds or bytes, with three digits or so."""
    steps = ((1, "s"), (1e-3, "ms"), (1e-6, "us"))
    if unit == "bytes":
        steps = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B"))  # type: ignore[assignment]
    size, name = next((step for step in steps if abs(amount) >= step[0]), steps[-1])
    scaled = amount / size
    digits = 0 if name == "B" or abs(scaled) >= 100 else 1 if abs(scaled) >= 10 else 2
    return f"{scaled:,.{digits}f} {name}"


def aligned(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def at_most(items: list[str]) -> list[str]:
    hidden = len(items) - _MAX_ITEMS
    return items if hidden <= 1 else [*items[:_MAX_ITEMS], f"and {hidden:,} more"]


def reason(finding: Finding, report: Report) -> str:
    return clipped(finding.name, REASON_WIDTH) + "".join(_context(finding, report))


def _context(finding: Finding, report: Report) -> Iterator[str]:
    if finding.kind == "graph_break":
        explanation = finding.detail.partition("Explanation: ")[2].partition("\n")[0]
        yield explanation and f": {clipped(explanation, REASON_WIDTH)}"
        if len(finding.where.stack) > 1:
            callers = (location(frame.filename, frame.lineno) for frame in finding.where.stack[:-1])
            yield f" [called through {', '.join(at_most(list(callers)))}]"
        return
    if finding.kind == "specialization":
        yield finding.detail and f", where {finding.detail}"
    elif finding.kind == "cudagraph_skip":
        yield finding.detail and f". {finding.detail}"
    elif finding.kind == "failed" or "suppressed" in finding.name:
        message = " ".join(finding.detail.partition(": ")[2].split())
        yield message and f": {clipped(message, REASON_WIDTH)}"
    if finding.compile is not None:
        made = report.compiles[finding.compile]
        call = f", called at {where(place_of(made_at(made.call)))}" if made.call else ""
        yield f" [{made.function}{call}]"


def listing(findings: list[Finding], report: Report) -> Iterator[str]:
    """Yields each line with its source, and under it the reasons."""
    by_place: dict[Place | None, list[Finding]] = {}
    for finding in findings:
        by_place.setdefault(place_of(finding.where), []).append(finding)
    for place, found in by_place.items():
        source = found[0].where.stack[-1].line if place else ""
        yield f"  {where(place)}  {clipped(source, REASON_WIDTH)}".rstrip()
        yield from (f"      {reason(finding, report)}" for finding in found)
