"""The summary for a terminal: what to act on first, then where the time and the memory go."""

from collections.abc import Sequence
from typing import TextIO

from .._core import Frame
from .._findings import Report
from .._findings.costs import COMPILE_SECONDS, LineCost, Place, by_line, place_of
from .._findings.kinds import KINDS
from .._findings.provenance import made_at
from . import _profiles
from ._endings import Ending
from ._headline import headline
from ._lines import LineFindings, OwnCallers, findings_by_line, is_in_library
from ._printer import Printer
from ._problems import print_problems
from ._profile_summary import print_profile
from ._ranks import compared, differences, ending_of, gaps_of, labels_of, names_of, verdict_on
from ._words import at_most, counts_text, headline_of, location, quantity, where

_MOST_LINES, _MOST_CALLS = 5, 3
_MOST_DIFFERENCES = 20
_MIN_SECONDS = 0.001


def print_report(report: Report, file: TextIO | None = None, ranks: Sequence[Report] = ()) -> None:
    """`ranks` are the reports that it was put together from, which are then also compared."""
    summary = _Summary(Printer(file), report)
    summary.print_head()
    for problem in (name for name, kind in KINDS.items() if kind.is_problem):
        print_problems(summary.printer, report, problem)
    if report.profile:
        print_profile(summary.printer, report, report.profile)
    about_sizes = [name for name, kind in KINDS.items() if kind.constrains_sizes]
    summary.print_counts("Lines that constrain sizes", about_sizes)
    if any(each.costs for each in report.compiles):
        summary.print_compile_times()
    else:  # For a trace or a saved model, this is all there is to rank by.
        summary.print_counts("Lines with the most nodes", ["node"])
    summary.print_unplaced()
    _print_differences(summary.printer, [each for each in ranks if each.rank is not None])


class _Summary:
    def __init__(self, printer: Printer, report: Report) -> None:
        self.printer, self._report = printer, report
        self._lines, self._callers = findings_by_line(report), OwnCallers(report)

    def print_head(self) -> None:
        report, say = self._report, self.printer.say
        say(headline(report), "bold")
        ending = Ending(report.processes)
        # A launcher's error only says that its ranks have ended badly.
        if report.failure and not (ending.is_bad and ending.verdict()):
            kind, message, stack, *_ = report.failure
            place = f" at {where(place_of(made_at(stack)))}" if stack else ""
            sentence = ": ".join(
                filter(None, (f"It ended with {kind}{place}", headline_of(message)))
            )
            say(sentence, "red", most_lines=4)
            if (cause := report.failure.cause[-1:]) and cause != stack[-1:]:
                say(f"Its cause is at {where(place_of(made_at(cause)))}  {cause[0].line}", "red")
        if report.gap:
            say(f"This report may lack items: {report.gap}", "red", most_lines=4)
        for part in report.missing:
            say(f"It is without {part}", "yellow")
        for section in ending.sections():
            self.printer.section(section)

    def print_rows(self, title: str, header: tuple[str, ...], rows: list[_profiles.Row]) -> None:
        """Prints a table of lines.

        A line in a library shows the user's own line that leads to it, in place of its source.
        """
        table = [("", *header, "")] if any(header) else []
        callers = set()
        for place, cells, source, *_ in rows:
            if caller := self._callers.of(place):
                callers.add(len(table))
            last = f"from {location(caller.filename, caller.lineno)}" if caller else source
            table.append((where(place) if place else "no line", *cells, last))
        self.printer.heading(title)
        self.printer.table(table, ("cyan", *[""] * len(header), "dim"), callers=callers)

    def print_counts(self, title: str, kinds: list[str]) -> None:
        """Ranks the lines without Dynamo's routine guards, but counts those as the page does."""
        counts = {place: [line.telling[k] for k in kinds] for place, line in self._lines.items()}
        places = [place for place in counts if place and any(counts[place])]
        places.sort(key=counts.__getitem__, reverse=True)
        rows = [
            _profiles.Row(at, (_counts_of(self._lines[at], kinds),), self._lines[at].source)
            for at in places[:_MOST_LINES]
        ]
        if rows:
            if len(places) > len(rows):
                title += f" ({len(rows)} of {len(places):,} lines)"
            self.print_rows(title, ("",), rows)

    def print_compile_times(self) -> None:
        costs = list(self._report.costs())
        alone, whole = (by_line(costs, COMPILE_SECONDS, callees=each) for each in (False, True))

        def own_time(place: Place | None) -> float:
            return alone.get(place, LineCost()).amount

        calls = [at for at in whole if at and whole[at].amount >= own_time(at) + _MIN_SECONDS]
        # Nested calls that do nothing else all have the same time. The innermost tells most.
        calls = [*{(whole[at].amount, is_in_library(at.filename)): at for at in calls}.values()]
        # A library's calls mostly just pass on what the user's have set off.
        calls = [place for place in calls if not is_in_library(place.filename)] or calls
        slowest = [place for place in alone if place and own_time(place) >= _MIN_SECONDS]
        lines = {
            place: whole.get(place) or alone[place]
            for place in (*calls[:_MOST_CALLS], *slowest[:_MOST_LINES])
        }
        ranked: list[tuple[Place | None, LineCost]] = [*lines.items()]
        ranked.sort(key=lambda item: -item[1].amount)
        if own_time(None):  # The time of no known line comes last.
            ranked.append((None, alone[None]))
        rows = []
        for place, line in ranked:
            cells = (_seconds(line.amount), _seconds(own_time(place)), _phase(line))
            rows.append(_profiles.Row(place, cells, line.source))
        self.print_rows("Slowest to compile", ("in all", "alone", "most in"), rows)

    def print_unplaced(self) -> None:
        line = self._lines.get(None, LineFindings())
        others = (name for name, kind in KINDS.items() if not kind.is_problem)
        if line.telling and (unplaced := counts_text(line.counts, others)):
            self.printer.say()
            self.printer.say(f"With no known line: {unplaced}")
            for advice in {kernel.detail for kernel in line.findings["kernel"]} - {""}:
                self.printer.say(advice)


def _counts_of(line: LineFindings, kinds: list[str]) -> str:
    text, routine = counts_text(line.counts, kinds), line.counts["guard"] - line.telling["guard"]
    return f"{text} ({routine:,} routine)" if routine and "guard" in kinds else text


def _seconds(amount: float) -> str:
    return quantity(amount, "seconds") if amount >= _MIN_SECONDS else ""


def _phase(line: LineCost) -> str:
    return max(line.by_phase, key=line.by_phase.__getitem__)


def print_comparison(reports: list[Report], file: TextIO | None = None) -> None:
    printer, ending = Printer(file), ending_of(reports)
    printer.say(f"fastframes: {verdict_on(reports)}", "bold")
    for gap, labels in gaps_of(reports).items():
        printer.say(f"{labels} may lack items: {gap}", "red", most_lines=4)
    for section in ending.sections():
        printer.section(section)
    _print_differences(printer, reports)


def _print_differences(printer: Printer, reports: list[Report]) -> None:
    if len(reports := compared(reports)) < 2:
        return
    labels, found = labels_of(reports), differences(reports)
    if found:
        printer.heading(f"The guards or graphs of {names_of(labels)} differ")
    for frame, sides in found[:_MOST_DIFFERENCES]:
        printer.heading(_heading(frame))
        width = max(len(ranks) for ranks, _ in sides)
        for ranks, items in sides:
            for index, item in enumerate(at_most(items)):
                label = ranks if index == 0 else ""
                printer.say(f"{label:{width}}  {item}", indent=2, most_lines=3)
    if len(found) > _MOST_DIFFERENCES:
        printer.say()
        printer.say(f"The page from --html shows the other {len(found) - _MOST_DIFFERENCES:,}.")
    if all(report.profile for report in reports) and (rows := _profiles.spread(reports, labels)):
        header = ("least", "most")
        _Summary(printer, reports[0]).print_rows("Lines whose times differ most", header, rows)


def _heading(frame: Frame | None) -> str:
    if frame is None:
        return "At no known line"
    return f"{location(frame.filename, frame.lineno)}  {frame.line}"
