"""The part of the summary that says what went wrong, why, and what to do."""

from collections import Counter

from .._findings import Finding, Report
from .._findings.costs import Place, place_of
from .._findings.kinds import KINDS
from ._causes import entries
from ._printer import Printer
from ._words import context_of, counted, on_ranks, where

_MOST_ENTRIES, _MOST_AT_ONE_LINE = 6, 4
_LINES_FOR_A_REASON = 3


def print_problems(printer: Printer, report: Report, kind: str) -> None:
    by_line: dict[Place | None, Counter[tuple[str, tuple[str, ...], tuple[str, str]]]] = {}
    counts: Counter[Place | None] = Counter()
    sources: dict[Place | None, str] = {}
    findings: dict[Place | None, list[Finding]] = {}
    for finding, reason, remarks, count in entries(report, kind):
        lines = tuple(filter(None, [context_of(finding, report), *remarks]))
        for place, part in {place_of(part): part for part in finding.where.parts()}.items():
            by_line.setdefault(place, Counter())[reason, lines, (finding.advice, finding.code)] += 1
            counts[place] += count
            findings.setdefault(place, []).append(finding)
            sources.setdefault(place, part.stack[-1].line if part else "")
    if not by_line:
        return
    printer.heading(KINDS[kind].heading)
    room, advised = _MOST_ENTRIES, {("", "")}
    places = [place for place, _ in counts.most_common(_MOST_ENTRIES)]
    amounts = (counted(counts[at], KINDS[kind].noun) + on_ranks(findings[at]) for at in places)
    rows = [(where(at), amount, sources[at]) for at, amount in zip(places, amounts, strict=True)]
    for place, row in zip(places, printer.laid_out(rows, ("cyan", "", "dim")), strict=True):
        if room <= 0:
            break
        printer.write(row)
        commonest = by_line[place].most_common(min(room, _MOST_AT_ONE_LINE))
        for (reason, lines, advice), times in commonest:
            repeats = f" ({times:,} times)" if times > 1 else ""
            printer.say(reason + repeats, indent=4, most_lines=_LINES_FOR_A_REASON)
            for remark in lines:
                printer.say(remark, "dim", indent=6, most_lines=2)
            if advice not in advised:
                advised.add(advice)
                _print_advice(printer, *advice)
            room -= 1
    shown = _MOST_ENTRIES - room
    if (hidden := sum(map(len, by_line.values())) - shown) > 0:
        printer.say(f"and {hidden:,} more, which the page from --html lists", indent=2)


def _print_advice(printer: Printer, advice: str, code: str) -> None:
    if code:
        printer.say(f"Next: {advice}", "green", indent=6)
        printer.code(code, "green", indent=8)
    else:
        printer.say(f"Hint: {advice}", indent=6, most_lines=4)
