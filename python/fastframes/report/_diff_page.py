"""The page of `fastframes diff --html`: what got slower or larger, each side on its own source."""

from typing import NamedTuple

from .._findings import Report
from .._findings.costs import MEASURES, Place, by_module
from ._diff import Diff
from ._page import environment
from ._profiles import changed_measures
from ._words import location, quantity

_LINES_AROUND, _MOST_LAYERS = 2, 8


class Excerpt(NamedTuple):
    """A line in one run, among its neighbours there."""

    place: str
    rows: list[tuple[int, str, bool]]  # Each line's number and text, and whether it is the one.


def render(diff: Diff) -> str:
    def excerpt(report: Report, place: Place | None) -> Excerpt | None:
        if place is None or place.lineno is None:
            return None
        lines = report.sources.get(place.filename, {})
        numbers = range(place.lineno - _LINES_AROUND, place.lineno + _LINES_AROUND + 1)
        rows = [(n, lines[n], n == place.lineno) for n in numbers if n in lines]
        return Excerpt(location(place.filename, place.lineno), rows)

    verdict, *rows = diff.rows_on_findings()
    sections = [
        (
            heading,
            [
                (each, excerpt(diff.old, each.was_at), excerpt(diff.new, each.place))
                for each in changes
            ],
        )
        for heading, changes in diff.changes_in_costs()
    ]
    return (
        environment()
        .get_template("diff.html")
        .render(
            titles=(diff.old.title, diff.new.title),
            verdict=verdict.removeprefix("fastframes: "),
            findings="\n".join(rows).strip(),
            sections=sections,
            layers=list(_changes_in_layers(diff)),
        )
    )


def _changes_in_layers(diff: Diff) -> list[tuple[str, list[tuple[str, str, str, str]]]]:
    """For each measure, the modules whose own cost has changed most."""
    reports, tables = diff.compared_profiles(), []
    for measure in changed_measures(*reports) if reports else ():
        title, unit, _ = MEASURES[measure]
        old, new = (
            {name: each.amount for name, each in by_module(r.profile.modules, measure).items()}
            if r.profile
            else {}
            for r in reports
        )
        changes = (
            {name: new.get(name, 0) - old.get(name, 0) for name in old | new} if old and new else {}
        )
        names = sorted(filter(changes.get, changes), key=lambda name: -abs(changes[name]))
        rows = [
            (
                name,
                "+" * (changes[name] > 0) + quantity(changes[name], unit),
                quantity(old.get(name, 0), unit),
                quantity(new.get(name, 0), unit),
            )
            for name in names[:_MOST_LAYERS]
        ]
        if rows:
            tables.append((title.capitalize(), rows))
    return tables
