"""The summary for a terminal: what to act on first, then where the time and the nodes come from."""

from collections import Counter
from collections.abc import Iterable
from typing import TextIO

from .._core import Frame
from .._costs import COMPILE_SECONDS, RUN_SECONDS, LineCost, Place, by_line, place_of
from .._findings import Profile, Report
from .._kinds import KINDS
from .._provenance import made_at
from . import _profiles
from ._lines import Line, findings_by_line
from ._printer import Printer
from ._ranks import differences, labels_of
from ._words import (
    REASON_WIDTH,
    at_most,
    clipped,
    counted,
    headline_of,
    location,
    quantity,
    reason,
    where,
)

_MAX_LINES = 20
_MAX_RANKED_LINES = 8
_MAX_DIFFERENCES = 20
_MIN_SECONDS = 0.001
_STYLES = ("cyan", "", "dim")

Lines = dict[Place | None, Line]


def print_report(report: Report, file: TextIO | None = None) -> None:
    printer, lines = Printer(file), findings_by_line(report)
    name = report.title if report.rank is None else f"{report.title}, rank {report.rank}"
    printer.say(f"fastframes: {name}: {_totals(report) or 'nothing was traced'}", "bold")
    if report.failure:
        kind, message, stack = report.failure
        place = f" at {where(place_of(made_at(stack)))}" if stack else ""
        headline = clipped(headline_of(message), REASON_WIDTH)
        printer.say(f"It ended with {kind}{place}{headline and ': '}{headline}", "red")
    if report.gap:
        printer.say(f"This report may lack items: {clipped(report.gap, REASON_WIDTH)}", "red")
    for part in report.missing:
        printer.say(f"It is without {part}", "yellow")
    for problem in (name for name, kind in KINDS.items() if kind.is_problem):
        _print_problems(printer, report, lines, problem)
    if report.profile:
        _print_profile(printer, report, report.profile)
    about_sizes = tuple(name for name, kind in KINDS.items() if kind.constrains_sizes)
    _print_counts(printer, lines, "Lines that constrain sizes", about_sizes, _MAX_LINES)
    _print_times(printer, by_line(report.costs(), COMPILE_SECONDS))
    _print_kernels(printer, report)
    _print_counts(printer, lines, "Lines with the most nodes", ("node",), _MAX_RANKED_LINES)
    others = (name for name, kind in KINDS.items() if not kind.is_problem)
    if unplaced := _counts(lines.get(None, Line()).counts, others):
        printer.say()
        printer.say(f"With no known line: {unplaced}")
        for advice in {kernel.detail for kernel in lines[None].findings["kernel"]} - {""}:
            printer.say(advice)


def _totals(report: Report) -> str:
    seconds = sum(cost.amount for each in report.compiles for cost in each.costs)
    compiles = [f"{counted(len(report.compiles), 'compile')} in {seconds:.2f} s"]
    counts = _counts(Counter(finding.kind for finding in report.findings), KINDS)
    ran = report.profile and f"ran for {quantity(_profiles.totals(report)[RUN_SECONDS], 'seconds')}"
    return ", ".join(filter(None, [ran, *compiles[: bool(report.compiles)], counts]))


def _counts(counts: Counter[str], kinds: Iterable[str]) -> str:
    return ", ".join(counted(counts[kind], KINDS[kind].noun) for kind in kinds if counts[kind])


def _ranked(lines: Lines, kinds: tuple[str, ...]) -> list[tuple[Place | None, Line]]:
    counts = {
        place: [-len(line.findings.get(k, ())) for k in kinds] for place, line in lines.items()
    }
    places = sorted((place for place in lines if any(counts[place])), key=counts.__getitem__)
    return [(place, lines[place]) for place in places]


def _titled(title: str, limit: int, count: int) -> str:
    return f"{title} ({limit} of {count:,} lines)" if count > limit else title


def _print_problems(printer: Printer, report: Report, lines: Lines, kind: str) -> None:
    if not (ranked := _ranked(lines, (kind,))):
        return
    printer.say()
    printer.say(_titled(KINDS[kind].heading, _MAX_LINES, len(ranked)), "bold")
    for place, line in ranked[:_MAX_LINES]:
        cells = (where(place), _counts(line.counts, [kind]), clipped(line.source))
        printer.row(cells, _STYLES)
        reasons = dict.fromkeys(reason(finding, report) for finding in line.findings[kind])
        for text in at_most(list(reasons)):
            printer.say(f"      {text}")


def _print_profile(printer: Printer, report: Report, profile: Profile) -> None:
    on_device = " on the device" * (_profiles.time_measure(report) != RUN_SECONDS)
    is_shared = False
    for callees, which in ((False, "each line alone"), (True, "through calls")):
        table = _profiles.Table(report, callees)
        if rows := table.rows():
            _print_rows(printer, f"Time{on_device} and memory, {which}", table.header, rows)
            is_shared |= any(_profiles.SHARED in cell for row in rows for cell in row.cells)
    if is_shared:
        printer.say(
            f"  {_profiles.SHARED} is an estimate: the lines of a fused kernel share equally."
        )
    for remark in profile.remarks:
        printer.say(remark, "yellow")


def _print_rows(
    printer: Printer, title: str, header: tuple[str, ...], rows: list[_profiles.Row]
) -> None:
    cells = ((where(row.place), *row.cells, clipped(row.source)) for row in rows)
    printer.table(title, [("", *header, ""), *cells], ("cyan", *[""] * len(header), "dim"))


def _print_times(printer: Printer, lines: dict[Place | None, LineCost]) -> None:
    timed = [place for place, line in lines.items() if place and line.amount >= _MIN_SECONDS]
    rows = [(where(place), lines[place]) for place in timed[:_MAX_RANKED_LINES]]
    if None in lines and lines[None].amount:
        rows.append(("no line", lines[None]))
    if rows:
        cells = ((at, _time(line), clipped(line.source)) for at, line in rows)
        printer.table(_titled("Slowest to compile", _MAX_RANKED_LINES, len(timed)), cells, _STYLES)


def _time(line: LineCost) -> str:
    phase = max(line.by_phase, key=line.by_phase.__getitem__)
    return f"{line.amount:6.3f} s, most in {phase}"


def _print_kernels(printer: Printer, report: Report) -> None:
    kernels = [each for each in report.findings if each.kind == "kernel" and each.where]
    kernels.sort(key=lambda kernel: -len(kernel.where.stacks))
    rows = [
        (
            clipped(kernel.name) + " (backward)" * (kernel.phase == "backward"),
            ", ".join(at_most([*dict.fromkeys(map(where, map(place_of, kernel.where.parts())))])),
        )
        for kernel in kernels[:_MAX_RANKED_LINES]
    ]
    if rows:
        shown = f" ({len(rows)} of {len(kernels):,})" if len(kernels) > len(rows) else ""
        printer.table(f"Kernels with the most lines{shown}", rows, ("", "cyan"))


def _print_counts(
    printer: Printer, lines: Lines, title: str, kinds: tuple[str, ...], limit: int
) -> None:
    if ranked := [(place, line) for place, line in _ranked(lines, kinds) if place]:
        rows = (
            (where(place), _counts(line.counts, kinds), clipped(line.source))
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
            for index, item in enumerate(at_most(items))
        ]
        printer.table(_heading(frame), rows, ("cyan", ""))
    if all(report.profile for report in reports) and (spread := _profiles.spread(reports)):
        _print_rows(printer, "Lines whose times differ most", tuple(labels_of(reports)), spread)
    if len(found) > _MAX_DIFFERENCES:
        printer.say()
        printer.say(f"The page from --html shows the other {len(found) - _MAX_DIFFERENCES:,}.")


def _heading(frame: Frame | None) -> str:
    if frame is None:
        return "At no known line"
    return f"{location(frame.filename, frame.lineno)}  {clipped(frame.line)}"
