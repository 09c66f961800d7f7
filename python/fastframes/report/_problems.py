"""The part of the summary that says what went wrong, why, and what to do."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .._costs import Place, place_of
from .._findings import Finding, Report
from .._kinds import KINDS
from .._names import in_users_words
from ._causes import Cause, causes_in
from ._printer import Printer
from ._words import at_most, context_of, counted, explained, location, where

_MOST_ENTRIES, _MOST_AT_ONE_LINE, _MOST_OTHER_REASONS = 6, 4, 2
_LINES_FOR_A_REASON = 3


class _Entry(NamedTuple):
    reason: str
    remarks: tuple[str, ...]
    advice: str


def print_problems(printer: Printer, report: Report, kind: str) -> None:
    by_line: dict[Place | None, Counter[_Entry]] = {}
    counts: Counter[Place | None] = Counter()
    sources: dict[Place | None, str] = {}
    for finding, entry, count in _entries(report, kind):
        for place, part in {place_of(part): part for part in finding.where.parts()}.items():
            by_line.setdefault(place, Counter())[entry] += 1
            counts[place] += count
            sources.setdefault(place, part.stack[-1].line if part else "")
    if not by_line:
        return
    printer.heading(KINDS[kind].heading)
    room, advised = _MOST_ENTRIES, {""}
    for place, count in counts.most_common():
        if room <= 0:
            break
        row = (where(place), counted(count, KINDS[kind].noun), sources[place])
        printer.table([row], ("cyan", "", "dim"))
        for entry, times in by_line[place].most_common(min(room, _MOST_AT_ONE_LINE)):
            repeats = f" ({times:,} times)" * (times > 1)
            printer.say(entry.reason + repeats, indent=4, most_lines=_LINES_FOR_A_REASON)
            for remark in entry.remarks:
                printer.say(remark, "dim", indent=6, most_lines=2)
            if entry.advice not in advised:
                advised.add(entry.advice)
                printer.say(f"Next: {entry.advice}", "green", indent=6, most_lines=4)
            room -= 1
    if (hidden := sum(map(len, by_line.values())) - _MOST_ENTRIES + room) > 0:
        printer.say(f"and {hidden:,} more, which the page from --html lists", indent=2)


def _entries(report: Report, kind: str) -> Iterator[tuple[Finding, _Entry, int]]:
    if kind == "recompile":
        found = [(c.first, list(_remarks_on(c)), 1 + len(c.followers)) for c in causes_in(report)]
    else:
        found = [(finding, [], 1) for finding in report.findings if finding.kind == kind]
    for finding, remarks, count in found:
        lines = tuple(filter(None, [context_of(finding, report), *remarks]))
        yield finding, _Entry(in_users_words(explained(finding)), lines, finding.advice), count


def _remarks_on(cause: Cause) -> Iterator[str]:
    if cause.followers:
        last = (each.where.stack[-1] for each in cause.breaks if each.where)
        places = [*dict.fromkeys(location(frame.filename, frame.lineno) for frame in last)]
        breaks = f", because of the graph break{'s' * (len(places) > 1)} at " if places else ""
        pieces = counted(1 + len(cause.followers), "function")
        yield f"This one call recompiled {pieces}{breaks}{', '.join(at_most(places))}"
    for reason in cause.other_reasons[:_MOST_OTHER_REASONS]:
        yield f"Also {in_users_words(reason.name)}"
