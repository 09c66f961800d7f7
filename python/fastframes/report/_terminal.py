"""The summary for a terminal: what to act on first, then where the time and the nodes come from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TextIO

from .._core import Frame
from .._findings import KINDS, Finding, Kind, Report
from ._lines import Line, Place, by_line, place_of
from ._printer import Printer, clipped, counted, location
from ._ranks import differences, labels_of

_PROBLEMS: dict[Kind, str] = {
    "failed": "Failed compiles",
    "eager": "Fell back to eager",
    "recompile": "Recompiles",
    "graph_break": "Graph breaks",
}
_ABOUT_SIZES: tuple[Kind, ...] = ("specialization", "symbol", "assert", "guard")
_MAX_LINES = 20
_MAX_RANKED_LINES = 8
_MAX_DIFFERENCES = 20
_MAX_ITEMS = 4
_MIN_SECONDS = 0.001
_REASON_WIDTH = 240
_STYLES = ("cyan", "", "dim")

Lines = dict[Place | None, Line]


def print_report(report: Report, file: TextIO | None = None) -> None:
    printer, lines = Printer(file), by_line(report)
    name = report.title if report.rank is None else f"{report.title}, rank {report.rank}"
    printer.say(f"fastframes: {name}: {_totals(report) or 'nothing was traced'}", "bold")
    if report.failure:
        kind, message, stack = report.failure
        place = f" at {_where(place_of(stack))}" if stack else ""
        headline = clipped(message.partition("\n")[0], _REASON_WIDTH)
        printer.say(f"It ended with {kind}{place}{headline and ': '}{headline}", "red")
    for problem in _PROBLEMS:
        _print_problems(printer, report, lines, problem)
    _print_counts(printer, lines, "Lines that constrain sizes", _ABOUT_SIZES, _MAX_LINES)
    _print_times(printer, lines)
    _print_kernels(printer, report)
    _print_counts(printer, lines, "Lines with the most nodes", ("node",), _MAX_RANKED_LINES)
    if unplaced := _counts(lines.get(None, Line()).counts, (*_ABOUT_SIZES, "kernel", "node")):
        printer.say()
        printer.say(f"With no known line: {unplaced}")
        for advice in {kernel.detail for kernel in lines[None].findings["kernel"]} - {""}:
            printer.say(advice)


def _totals(report: Report) -> str:
    seconds = sum(each.seconds for each in report.compiles)
    compiles = [f"{counted(len(report.compiles), 'compile')} in {seconds:.2f} s"]
    counts = _counts(Counter(finding.kind for finding in report.findings), KINDS)
    return ", ".join(filter(None, [*compiles[: bool(report.compiles)], counts]))


def _counts(counts: Counter[Kind], kinds: Iterable[Kind]) -> str:
    return ", ".join(counted(counts[kind], KINDS[kind]) for kind in kinds if counts[kind])


def _where(place: Place | None) -> str:
    if place is None:
        return "no known line"
    where = location(place.filename, place.lineno)
    return f"no line of yours; traced from {where}" if place.only_started else where


def _ranked(lines: Lines, kinds: tuple[Kind, ...]) -> list[tuple[Place | None, Line]]:
    counts = {
        place: [-len(line.findings.get(k, ())) for k in kinds] for place, line in lines.items()
    }
    places = sorted((place for place in lines if any(counts[place])), key=counts.__getitem__)
    return [(place, lines[place]) for place in places]


def _titled(title: str, limit: int, count: int) -> str:
    return f"{title} ({limit} of {count:,} lines)" if count > limit else title


def _print_problems(printer: Printer, report: Report, lines: Lines, kind: Kind) -> None:
    if not (ranked := _ranked(lines, (kind,))):
        return
    printer.say()
    printer.say(_titled(_PROBLEMS[kind], _MAX_LINES, len(ranked)), "bold")
    for place, line in ranked[:_MAX_LINES]:
        cells = (_where(place), _counts(line.counts, [kind]), clipped(line.source))
        printer.row(cells, _STYLES)
        reasons = dict.fromkeys(_reason(finding, report) for finding in line.findings[kind])
        for reason in _at_most(list(reasons)):
            printer.say(f"      {reason}")


def _reason(finding: Finding, report: Report) -> str:
    return clipped(finding.name, _REASON_WIDTH) + "".join(_context(finding, report))


def _context(finding: Finding, report: Report) -> Iterator[str]:
    made = None if finding.compile is None else report.compiles[finding.compile]
    if finding.kind == "graph_break":
        explanation = finding.detail.partition("Explanation: ")[2].partition("\n")[0]
        yield explanation and f": {clipped(explanation, _REASON_WIDTH)}"
        if len(finding.stack) > 1:
            callers = (location(frame.filename, frame.lineno) for frame in finding.stack[:-1])
            yield f" [called through {', '.join(_at_most(list(callers)))}]"
        return
    if finding.kind == "failed" or "suppressed" in finding.name:
        message = " ".join(finding.detail.partition(": ")[2].split())
        yield message and f": {clipped(message, _REASON_WIDTH)}"
    if made:
        call = f", called at {_where(place_of(made.stack))}" if made.stack else ""
        yield f" [{made.function}{call}]"


def _print_times(printer: Printer, lines: Lines) -> None:
    timed = [place for place, line in lines.items() if place and line.seconds >= _MIN_SECONDS]
    timed.sort(key=lambda place: -lines[place].seconds)
    rows = [(_where(place), lines[place]) for place in timed[:_MAX_RANKED_LINES]]
    if None in lines and lines[None].seconds:
        rows.append(("no line", lines[None]))
    if rows:
        cells = ((where, _time(line), clipped(line.source)) for where, line in rows)
        printer.table(_titled("Slowest to compile", _MAX_RANKED_LINES, len(timed)), cells, _STYLES)


def _time(line: Line) -> str:
    phase = max(line.seconds_by_phase, key=line.seconds_by_phase.__getitem__)
    return f"{line.seconds:6.3f} s, most in {phase}"


def _print_kernels(printer: Printer, report: Report) -> None:
    kernels = [each for each in report.findings if each.kind == "kernel" and each.stack]
    kernels.sort(key=lambda kernel: -len(kernel.stacks))
    rows = [
        (
            clipped(kernel.name),
            ", ".join(_at_most([*dict.fromkeys(map(_where, map(place_of, kernel.stacks)))])),
        )
        for kernel in kernels[:_MAX_RANKED_LINES]
    ]
    if rows:
        shown = f" ({len(rows)} of {len(kernels):,})" if len(kernels) > len(rows) else ""
        printer.table(f"Kernels with the most lines{shown}", rows, ("", "cyan"))


def _print_counts(
    printer: Printer, lines: Lines, title: str, kinds: tuple[Kind, ...], limit: int
) -> None:
    if ranked := [(place, line) for place, line in _ranked(lines, kinds) if place]:
        rows = (
            (_where(place), _counts(line.counts, kinds), clipped(line.source))
            for place, line in ranked[:limit]
        )
        printer.table(_titled(title, limit, len(ranked)), rows, _STYLES)


def print_comparison(reports: list[Report], file: TextIO | None = None) -> None:
    printer = Printer(file)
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
    return f"{location(frame.filename, frame.lineno)}  {clipped(frame.line)}"


def _at_most(items: list[str]) -> list[str]:
    hidden = len(items) - _MAX_ITEMS
    return items if hidden <= 1 else [*items[:_MAX_ITEMS], f"and {hidden:,} more"]
