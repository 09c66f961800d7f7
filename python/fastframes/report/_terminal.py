"""The short table of source lines."""

import contextlib
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._core import Frame
from .._findings import Kind, Report
from ._ranks import differences, labels_of

# In the order of how much each is likely to cost.
_NOTABLE: tuple[Kind, ...] = (
    "graph_break",
    "recompile",
    "specialization",
    "symbol",
    "assert",
    "guard",
)
_NOUNS = {"graph_break": "graph break", "symbol": "unbacked symbol", "assert": "runtime assert"}
_MAX_NOTABLE_LINES = 20
_MAX_NODE_LINES = 8
_MAX_DIFFERENCES = 20
_MAX_ITEMS = 4
_SOURCE_WIDTH = 60


class _Printer:
    def __init__(self, file: TextIO | None) -> None:
        self._file = file or sys.stderr
        # So wide that rich never wraps or crops; a terminal folds long rows by itself.
        self._console = Console(file=self._file, width=100_000, height=25, force_jupyter=False)

    def say(self, text: str = "", style: str = "") -> None:
        self._write(Text(_printable(text), style))

    def table(self, title: str, rows: Iterable[tuple[str, ...]], styles: tuple[str, ...]) -> None:
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        for row in rows:
            table.add_row(*map(Text, map(_printable, row), styles))
        self.say()
        self.say(title, "bold")
        self._write(table)

    def _write(self, renderable: Text | Table) -> None:
        with self._console.capture() as capture:
            self._console.print(renderable)
        text = "".join(line.rstrip() + "\n" for line in capture.get().split("\n")[:-1])
        encoding = self._console.encoding
        self._file.write(text.encode(encoding, "backslashreplace").decode(encoding))
        self._file.flush()


def _printable(text: str) -> str:
    """Escape codes in a path or a line of source must not reach the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _location(filename: str, lineno: int | None) -> str:
    with contextlib.suppress(OSError):  # The script may have removed its working folder.
        filename = filename.removeprefix(os.getcwd() + os.sep)
    return f"{filename}:{lineno}"


def _counted(counts: Counter[Kind], kinds: Iterable[Kind]) -> str:
    return ", ".join(
        f"{counts[kind]:,} {_NOUNS.get(kind, kind)}{'s' * (counts[kind] != 1)}"
        for kind in kinds
        if counts[kind]
    )


def print_report(report: Report, file: TextIO | None = None) -> None:
    printer = _Printer(file)
    name = report.title if report.rank is None else f"{report.title}, rank {report.rank}"
    totals = Counter(finding.kind for finding in report.findings)
    summary = _counted(totals, ("node", *reversed(_NOTABLE))) or "nothing was traced"
    printer.say(f"fastframes: {name}: {summary}", "bold")
    if report.failure:
        last = report.failure.stack[-1:]
        place = "".join(f" at {_location(frame.filename, frame.lineno)}" for frame in last)
        printer.say(f"It ended with {report.failure.type}{place}", "red")

    counts: dict[tuple[str, int | None], Counter[Kind]] = defaultdict(Counter)
    sources = {}
    for finding in report.findings:
        for frame in finding.stack[-1:]:
            counts[frame.filename, frame.lineno][finding.kind] += 1
            sources[frame.filename, frame.lineno] = frame.line

    def show(title: str, kinds: tuple[Kind, ...], limit: int) -> None:
        lines = [line for line, made in counts.items() if any(made[kind] for kind in kinds)]
        lines.sort(key=lambda line: [-counts[line][kind] for kind in kinds])
        if lines:
            rows = (
                (_location(*line), _counted(counts[line], kinds), _clipped(sources[line]))
                for line in lines[:limit]
            )
            shown = f" ({limit} of {len(lines):,})" if len(lines) > limit else ""
            printer.table(title + shown, rows, ("cyan", "", "dim"))

    show("Lines that made guards, symbols, breaks and recompiles", _NOTABLE, _MAX_NOTABLE_LINES)
    show("Lines with the most nodes", ("node",), _MAX_NODE_LINES)
    if unplaced := Counter(finding.kind for finding in report.findings if not finding.stack):
        printer.say()
        printer.say(f"With no known line: {_counted(unplaced, ('node', *_NOTABLE))}")


def _clipped(source: str) -> str:
    return source if len(source) <= _SOURCE_WIDTH else source[: _SOURCE_WIDTH - 3] + "..."


def print_comparison(reports: list[Report], file: TextIO | None = None) -> None:
    printer = _Printer(file)
    found = differences(reports)
    verdict = (
        f"differ at {len(found):,} line{'s' * (len(found) != 1)}"
        if found
        else "agree in their guards and graphs"
    )
    printer.say(f"fastframes: {', '.join(labels_of(reports))} {verdict}", "bold")
    for frame, sides in found[:_MAX_DIFFERENCES]:
        rows = [
            (ranks if index == 0 else "", item)
            for ranks, items in sides
            for index, item in enumerate(_at_most(items))
        ]
        printer.table(_heading(frame), rows, ("cyan", ""))
    if len(found) > _MAX_DIFFERENCES:
        printer.say()
        printer.say(f"The page from --html shows the other {len(found) - _MAX_DIFFERENCES:,}.")


def _heading(frame: Frame | None) -> str:
    if frame is None:
        return "At no known line"
    return f"{_location(frame.filename, frame.lineno)}  {_clipped(frame.line)}"


def _at_most(items: list[str]) -> list[str]:
    hidden = len(items) - _MAX_ITEMS
    return items if hidden <= 1 else [*items[:_MAX_ITEMS], f"and {hidden:,} more"]
