"""A profile as rows of text: its table of lines, and how it differs from others."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._core import Frame
from .._findings import Profile, Report, ThreadGroup
from .._findings.costs import (
    COMPILE_SECONDS,
    DEVICE_SECONDS,
    GROWTH_BYTES,
    HOST,
    MEASURES,
    PEAK_BYTES,
    RUN_SECONDS,
    SAVED_BYTES,
    Cost,
    LineCost,
    Place,
    by_line,
)
from ._lines import is_in_library
from ._words import clipped, quantity

_MOST_BY_TIME, _MOST_BY_MEMORY, _MOST_DIFFERENCES = 6, 2, 8
_MOST_COLUMNS, _WIDEST_FUNCTION = 8, 28
SHARED = "~"

Lines = dict[Place | None, LineCost]


class Row(NamedTuple):
    """A row of a table: a line, its figures and its source text."""

    place: Place | None
    cells: tuple[str, ...]
    source: str
    has_estimate: bool = False  # Whether a cell is marked with `SHARED`.
    function: str = ""


def time_measure(*reports: Report) -> str:
    """The measure to rank lines by: device time if each report has it, or else run time.

    Where a device does the work, the host's time mostly shows where the host waits.
    """
    measures = ({cost.measure for cost in report.costs()} for report in reports)
    has_device = all(DEVICE_SECONDS in each for each in measures)
    return DEVICE_SECONDS if has_device else RUN_SECONDS


def per_step(report: Report) -> Report:
    """A copy whose costs are those of one steady step, or the report itself if it has none."""
    if report.profile is None or not report.profile.steps.steady:
        return report
    return dataclasses.replace(report, compiles=[], profile=report.profile.in_a_steady_step())


def comparable(*reports: Report) -> list[Report]:
    """Each report's steady step, so that their lengths may differ, or else their totals."""
    if all(each.profile and each.profile.steps.steady for each in reports):
        return [of_thread(per_step(each)) for each in reports]
    return list(map(without_waiting, reports))


def of_thread(report: Report, name: str = "") -> Report:
    """A copy with the profile of only one `ThreadGroup`, or by default of the main thread."""
    return _with_costs(report, lambda cost: cost.thread == name)


def without_waiting(report: Report) -> Report:
    """A copy without the time of the threads that only waited, which would outrank all work."""
    threads = report.profile.threads if report.profile else ()
    waiting = {each.name for each in threads if each.only_waited}
    return _with_costs(report, lambda cost: cost.thread not in waiting)


def _with_costs(report: Report, is_kept: Callable[[Cost], bool]) -> Report:
    if report.profile is None or not report.profile.threads:
        return report
    costs = tuple(filter(is_kept, report.profile.costs))
    return dataclasses.replace(report, profile=report.profile._replace(costs=costs))


def is_in_lines(report: Report) -> bool:
    """Whether a noticeable share of a profile's time has a line."""
    times = [cost for cost in report.costs() if cost.measure == RUN_SECONDS]
    return sum(cost.amount for cost in times if cost.where) > sum(c.amount for c in times) / 100


def seconds_by_thread(profile: Profile) -> list[tuple[ThreadGroup, float]]:
    """Each group besides the main thread with its time, the longest first."""
    seconds: dict[str, float] = defaultdict(float)
    for cost in profile.costs:
        seconds[cost.thread] += cost.amount if cost.measure == RUN_SECONDS else 0
    return sorted(((each, seconds[each.name]) for each in profile.threads), key=lambda p: -p[1])


def thread_title(group: ThreadGroup) -> str:
    if group.name.startswith(("rank ", "child processes", "the parent")):
        return group.name if group.size == 1 else f"{group.size:,} {group.name}"
    return f"thread {group.name}" if group.size == 1 else f"{group.size:,} threads {group.name}"


class Table:
    """Forward time, backward time and memory, for the lines with the most of them."""

    def __init__(self, report: Report, callees: bool) -> None:
        self._time, self._callees = time_measure(report), callees
        self._others = [SAVED_BYTES, PEAK_BYTES]
        self.header: tuple[str, ...] = ("forward", "backward", "saved", "at peak")
        if self._time == DEVICE_SECONDS:
            self._others.insert(0, RUN_SECONDS)
            self.header = (*self.header[:2], "host", *self.header[2:])
        costs = list(report.costs())
        if any(cost.measure == HOST + PEAK_BYTES for cost in costs):
            self._others.append(HOST + PEAK_BYTES)
            self.header = (*self.header, "host peak")
        self._lines = {m: by_line(costs, m, callees=callees) for m in (self._time, *self._others)}
        self._stacks = [
            (cost.measure, cost.where.stack, cost.amount) for cost in costs if not cost.callers
        ]

    def rows(self) -> list[Row]:
        places: dict[Place | None, None] = {}
        for measure, lines in self._lines.items():
            most = _MOST_BY_TIME if measure == self._time else _MOST_BY_MEMORY
            listed = self._calls_in(measure, lines) if self._callees else list(lines)
            if self._callees:
                # A library's calls mostly just pass on what the user's have set off.
                own = [at for at in listed if at and not is_in_library(at.filename)][: most // 2]
                places |= dict.fromkeys(own)
                listed, most = [at for at in listed if at not in own], most // 2
            places |= dict.fromkeys(listed[:most])
        times = self._lines[self._time]
        return [
            self._row(at) for at in sorted(places, key=lambda at: -times.get(at, LineCost()).amount)
        ]

    def _calls_in(self, measure: str, lines: Lines) -> list[Place | None]:
        """The lines that call others. Of a chain that only passes a cost on, one stands for all.

        That is its last line of the user's own, or else its first.
        """
        flows: dict[tuple[Place, Place], float] = defaultdict(float)
        for _, stack, amount in (each for each in self._stacks if each[0] == measure):
            places = [Place(frame.filename, frame.lineno, False) for frame in stack]
            # Not only neighbours, since a wrapper in between may be part of other chains too.
            for pair in {
                (at, later) for n, at in enumerate(places) for later in places[n + 1 : n + 5]
            }:
                flows[pair] += amount
        callers, dropped = {caller for caller, _ in flows}, set()
        for (caller, callee), amount in flows.items():
            if caller != callee and callee in callers and amount >= 0.9 * lines[callee].amount:
                is_link = amount >= 0.9 * lines[caller].amount
                if is_link and is_in_library(callee.filename):
                    dropped.add(callee)
                elif is_link:
                    dropped.add(caller)
        return [place for place in lines if place in callers and place not in dropped]

    def _row(self, place: Place | None) -> Row:
        lines = {measure: each.get(place, LineCost()) for measure, each in self._lines.items()}
        time = lines[self._time]
        cells = [cell(time.by_phase[p], "seconds", time) for p in MEASURES[self._time].phases]
        cells += [cell(lines[m].amount, MEASURES[m].unit, lines[m]) for m in self._others]
        source = max(line.source for line in lines.values())  # Some may be empty.
        has_estimate = any(line.is_shared and line.amount for line in lines.values())
        function = clipped(max(line.function for line in lines.values()), _WIDEST_FUNCTION)
        return Row(place, tuple(cells), source, has_estimate, function)


def cell(amount: float, unit: str, line: LineCost) -> str:
    if not amount:
        return ""
    return (SHARED if line.is_shared else "") + quantity(amount, unit)


def totals(report: Report) -> dict[str, float]:
    amounts: dict[str, float] = defaultdict(float)
    for cost in report.costs():
        amounts[cost.measure] += cost.amount
    return amounts


class LineChange(NamedTuple):
    """How one line's cost differs between two runs. A place is None in a run without that line."""

    was_at: Place | None
    place: Place | None
    difference: str
    before: str
    after: str
    source: str


def changed_measures(old: Report, new: Report) -> tuple[str, ...]:
    has_steps = all(each.profile and each.profile.steps.steady for each in (old, new))
    return time_measure(old, new), SAVED_BYTES, PEAK_BYTES, *[GROWTH_BYTES] * has_steps


def changes(
    old: Report, new: Report, place_today: Callable[[Frame], tuple[str, int | None] | None]
) -> Iterator[tuple[str, list[LineChange]]]:
    """For each measure, a heading with its totals, and the lines at which it has changed most."""
    measures = changed_measures(old, new)
    for measure in measures:
        title, unit, _ = MEASURES[measure]
        # The earlier and the later cost, by the line and by whether it is gone from the source.
        pairs: dict[tuple[Place | None, bool], list[LineCost]] = defaultdict(
            lambda: [LineCost(), LineCost()]
        )
        earlier_places = {}
        for place, line in by_line(old.costs(), measure).items():
            today = place and place_today(Frame(place.filename, place.lineno, "", line=""))
            key = (Place(*today, False), False) if today else (place, place is not None)
            pairs[key][0], earlier_places[key] = line, place
        for place, line in by_line(new.costs(), measure).items():
            pairs[place, False][1] = line
        rows = []
        for (place, is_gone), (before, after) in _most_different(pairs):
            change = after.amount - before.amount
            both = (cell(each.amount, unit, each) or "0" for each in (before, after))
            places = earlier_places.get((place, is_gone)), None if is_gone else place
            difference = "+" * (change > 0) + quantity(change, unit)
            rows.append(
                LineChange(
                    *places, difference, next(both), next(both), after.source or before.source
                )
            )
        if rows:
            amounts = " -> ".join(quantity(totals(each)[measure], unit) for each in (old, new))
            when = (
                " in a steady step"
                if GROWTH_BYTES in measures[3:] and measure != GROWTH_BYTES
                else ""
            )
            yield f"{title.capitalize()}{when}: {amounts}", rows


def spread(reports: list[Report], labels: list[str]) -> list[Row]:
    """The lines at which the ranks' times differ most, with the quickest rank and the slowest."""
    measure = time_measure(*reports)
    by_rank = [by_line(each.costs(), measure) for each in comparable(*reports)]
    rows = []
    for (place, _), lines in _most_different(_by_place(by_rank)):
        ranked = sorted(zip(labels, lines, strict=True), key=lambda pair: pair[1].amount)
        ends = (ranked[0], ranked[-1])
        cells = tuple(f"{cell(line.amount, 'seconds', line) or 0} on {rank}" for rank, line in ends)
        rows.append(Row(place, cells, ranked[-1][1].source))
    return rows


def side_by_side(reports: list[Report], labels: list[str]) -> tuple[list[str], list[Row]] | None:
    """The ranks' times, in all and at the lines where they differ most: the header, and the rows.

    Of many ranks, it has the quickest and the slowest. Without a profile, it is compile time.
    """
    is_profiled = all(each.profile for each in reports)
    measure = time_measure(*reports) if is_profiled else COMPILE_SECONDS
    by_rank = [by_line(each.costs(), measure) for each in comparable(*reports)]
    sums = [sum(line.amount for line in lines.values()) for lines in by_rank]
    if not any(sums):
        return None
    ranked, half = sorted(range(len(reports)), key=sums.__getitem__), _MOST_COLUMNS // 2
    different = _most_different(_by_place(by_rank))
    # The rank that the others wait for takes no longer in all, but stands out at a line.
    outliers = [max(ranked, key=lambda n: lines[n].amount) for _, lines in different]
    shown = sorted([*dict.fromkeys([*outliers[:half], *ranked[::-1][:1], *ranked])][:_MOST_COLUMNS])
    rows = [Row(None, tuple(quantity(sums[n], "seconds") for n in shown), "in all")]
    for (place, _), lines in different:
        cells = tuple(cell(lines[n].amount, "seconds", lines[n]) for n in shown)
        rows.append(Row(place, cells, max(line.source for line in lines) if place else "no line"))
    has_steps = is_profiled and all(each.profile and each.profile.steps.steady for each in reports)
    return [
        MEASURES[measure].title + " in a steady step" * has_steps,
        *(labels[n] for n in shown),
    ], rows


def _by_place(by_rank: list[Lines]) -> dict[tuple[Place | None, bool], list[LineCost]]:
    places, none = dict.fromkeys(place for lines in by_rank for place in lines), LineCost()
    return {(place, False): [each.get(place, none) for each in by_rank] for place in places}


def _most_different(
    sides: dict[tuple[Place | None, bool], list[LineCost]],
) -> list[tuple[tuple[Place | None, bool], list[LineCost]]]:
    def difference(lines: list[LineCost]) -> float:
        return max(line.amount for line in lines) - min(line.amount for line in lines)

    ranked = sorted(sides.items(), key=lambda item: -difference(item[1]))
    return [item for item in ranked[:_MOST_DIFFERENCES] if difference(item[1])]
