"""The part of the summary that says where the time and the memory go: by step, layer and line."""

from .._findings import Profile, Report
from .._findings.costs import MEASURES, PEAK_BYTES, RUN_SECONDS, SAVED_BYTES
from . import _layers, _profiles, _steps
from ._printer import Printer
from ._words import at_most, quantity, where

_MOST_THREADS = 3


def print_profile(printer: Printer, report: Report, profile: Profile) -> None:
    """The main thread and the busiest others each have a table, so that each adds up."""
    threads = _profiles.seconds_by_thread(profile)
    working = [(group, seconds) for group, seconds in threads if not group.only_waited]
    if section := _steps.steps_section(report, profile):
        printer.section(section)
    if section := _steps.growth_section(profile):
        printer.section(section)
    main, is_shared = _profiles.of_thread(_profiles.per_step(report)), False
    when = " in a steady step" if profile.steps.steady else ""
    if not working or _profiles.is_in_lines(main):  # A launcher's main thread is in none.
        when += " on the main thread" if working and not profile.whose else ""
        is_shared |= _print_layers(printer, main, when)
        for callees, which in ((False, "each line alone"), (True, "through calls")):
            is_shared |= _print_lines(printer, main, f"{when}, {which}", callees)
    # Ranks do much the same, so the table of their differences tells more than one for each.
    shown = [each for each in working if not (profile.whose and each[0].name.startswith("rank "))]
    shown = shown[:_MOST_THREADS]
    for group, seconds in shown:
        on_group = f" on {_profiles.thread_title(group)}: {quantity(seconds, 'seconds')}"
        is_shared |= _print_lines(printer, _profiles.of_thread(report, group.name), on_group)
    others = [each for each in working if each not in shown]
    waiting = [(group, seconds) for group, seconds in threads if group.only_waited]
    for what, groups in (("Also at work", others), ("Only waited", waiting)):
        if texts := [
            f"{_profiles.thread_title(g)} for {quantity(s, 'seconds')}" for g, s in groups
        ]:
            printer.say(f"{what}: {', '.join(at_most(texts))}", "dim")
    if is_shared:
        estimate = "is an estimate: the lines and layers of a fused kernel have equal shares."
        printer.say(f"{_profiles.SHARED} {estimate}", indent=2)
    pauses = quantity(profile.own_seconds, "seconds")
    printer.say(f"The profile paused the program for {pauses}, which no line has.", "dim")
    for remark in profile.remarks:
        printer.say(remark, "yellow")


def _title(report: Report) -> str:
    on_device = "" if _profiles.time_measure(report) == RUN_SECONDS else " on the device"
    return f"Time{on_device} and memory"


def _print_layers(printer: Printer, report: Report, when: str) -> bool:
    """Returns whether the table has an estimate, as does the next function."""
    time = _profiles.time_measure(report)
    modules = [each for each in report.profile.modules if not each.thread] if report.profile else []
    table: list[tuple[str, ...]] = [("", "forward", "backward", "saved", "at peak", "")]
    for name, size, costs, kind, stands_out in _layers.rows_of(modules, time):
        times = (
            _profiles.cell(costs[time].by_phase[p], "seconds", costs[time])
            for p in MEASURES[time].phases
        )
        sizes = (
            _profiles.cell(costs[m].amount, "bytes", costs[m]) for m in (SAVED_BYTES, PEAK_BYTES)
        )
        remark = f"{size:,} {kind or 'layers'}" if size > 1 else kind * (kind != name)
        remark = f"{remark}, stands out".removeprefix(", ") if stands_out else remark
        table.append((name, *times, *sizes, remark))
    if len(table) > 1:
        printer.heading(f"{_title(report)}{when}, by layer with its children")
        printer.table(table, ("cyan", "", "", "", "", "dim"), figures=range(1, 5))
    return any(cell.startswith(_profiles.SHARED) for row in table for cell in row[1:])


def _print_lines(printer: Printer, report: Report, whose: str, callees: bool = False) -> bool:
    table = _profiles.Table(report, callees)
    if rows := table.rows():
        printer.heading(f"{_title(report)}{whose}")
        texts = [
            (where(row.place) if row.place else "no line", *row.cells, row.function, row.source)
            for row in rows
        ]
        styles = ("cyan", *[""] * len(table.header), "", "dim")
        figures = range(1, 1 + len(table.header))
        printer.table(
            [("", *table.header, "", ""), *texts], styles, figures=figures, needs_source=True
        )
    return any(row.has_estimate for row in rows)
