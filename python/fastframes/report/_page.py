"""The self-contained HTML page. Its script builds every row from data, as text."""

import dataclasses
import os
from collections import Counter
from typing import Any

import jinja2
from markupsafe import escape

from .._findings import Report
from .._findings.costs import MEASURES, LineCost, by_line
from .._findings.kinds import KINDS
from .._findings.names import in_users_words
from . import _script
from ._causes import entries
from ._endings import Ending
from ._headline import headline
from ._highlight import highlighted, is_whole
from ._json_writer import document_of
from ._lines import is_in_library
from ._profiles import (
    seconds_by_thread,
    side_by_side,
    thread_title,
    time_measure,
    totals,
    without_waiting,
)
from ._ranks import compared, differences, ending_of, labels_of, verdict_on
from ._upgrade import notice_about
from ._words import location, quantity


def render(reports: list[Report]) -> str:
    sources = _sources_of(reports)
    profiles = [report.profile for report in reports if report.profile]
    ending, ranks = ending_of(reports), compared(reports)
    data = {
        # The template shows the processes, and all reports share the source.
        "reports": [document_of(dataclasses.replace(r, sources={}, processes=[])) for r in reports],
        "firstReport": _first_to_show(reports, ending),
        # The rest follows from the reports and from our tables.
        "kinds": [(name, kind.noun) for name, kind in KINDS.items()],
        "derived": list(map(_derived_from, reports)),
        "files": [
            {
                "name": name,
                "lines": sources[name],
                "isWhole": is_whole(sources[name]),
                "isInLibrary": is_in_library(name),
                "styles": highlighted(sources[name]),
            }
            for name in _users_files_first([name for name in sources if sources[name]], reports)
        ],
    }
    loader = jinja2.PackageLoader(__package__ or "", "page")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html").render(
        title=reports[0].title,
        labels=labels_of(reports),
        verdict=verdict_on(reports) if len(ranks) > 1 else "",
        differences=differences(ranks) if len(ranks) > 1 else [],
        headline=headline(reports[0]).removeprefix("fastframes: ") if len(reports) == 1 else "",
        sections=ending.sections(),
        times=side_by_side(ranks, labels_of(ranks)) if len(ranks) > 1 else None,
        threads=_threads_of(reports[0]) if len(reports) == 1 else [],
        location=location,
        is_empty=not ending.is_bad
        and not any(report.findings or report.compiles or report.profile for report in reports),
        is_redacted=sources and not any(any(lines.values()) for lines in sources.values()),
        version_notice=notice_about(reports),
        missing=list(dict.fromkeys(part for report in reports for part in report.missing)),
        remarks=list(dict.fromkeys(remark for each in profiles for remark in each.remarks)),
        has_profile=bool(profiles),
        kinds=KINDS,
        script=_script.joined("page.js", lambda name: loader.get_source(environment, name)[0]),
        gaps=list(dict.fromkeys(report.gap for report in reports if report.gap)),
        data=data,
    )


def _sources_of(reports: list[Report]) -> dict[str, dict[int, str]]:
    """Each file as the first report has it. If that has only some lines, the others add theirs."""
    sources: dict[str, dict[int, str]] = {}
    for report in reports:
        for name, lines in report.sources.items():
            if not is_whole(known := sources.get(name, {})) or not known:
                sources[name] = lines | known
    return sources


def _first_to_show(reports: list[Report], ending: Ending) -> int:
    ranks, first = [each.rank for each in reports], ending.first_to_fail
    return ranks.index(first.rank) if first and first.rank in ranks else 0


def _threads_of(report: Report) -> list[str]:
    threads = seconds_by_thread(report.profile) if report.profile else []
    return [
        f"{thread_title(group)} {'waited' if group.only_waited else 'ran'} for "
        + quantity(seconds, "seconds")
        for group, seconds in threads
    ]


def render_for_notebook(report: Report) -> str:
    """Puts the page in a frame, so that it and the notebook cannot style or script each other."""
    return (
        f'<iframe title="fastframes" sandbox="allow-scripts" srcdoc="{escape(render([report]))}" '
        'style="width: 100%; height: 640px; border: 1px solid #8884"></iframe>'
    )


def _derived_from(report: Report) -> dict[str, Any]:
    """What the page shows just as the summary does, so that its script need not work it out."""
    report = without_waiting(report)
    present, indexes = totals(report), {id(each): n for n, each in enumerate(report.findings)}
    first = time_measure(report)
    names = sorted((name for name in MEASURES if present.get(name)), key=lambda name: name != first)
    problems = (each for kind in KINDS if KINDS[kind].is_problem for each in entries(report, kind))
    return {
        "measures": [_measure(report, name, present[name]) for name in names],
        "problems": [(indexes[id(each.finding)], each.reason, each.remarks) for each in problems],
        "functions": [in_users_words(each.function) for each in report.compiles],
    }


def _measure(report: Report, name: str, total: float) -> dict[str, Any]:
    alone, through = (by_line(report.costs(), name, callees=each) for each in (False, True))
    no_line: Counter[str] = Counter()
    for place, line in alone.items():
        if place is None or place.only_started:
            no_line.update(line.by_phase)
    lines = [
        (
            *(place.filename, place.lineno, line.source),
            *((each.by_phase, each.is_shared) for each in (alone.get(place, LineCost()), line)),
        )
        for place, line in through.items()
        if place
    ]
    title, unit, _ = MEASURES[name]
    return {
        "name": name,
        "title": title,
        "unit": unit,
        "total": total,
        "noLine": no_line,
        "lines": lines,
    }


def _users_files_first(filenames: list[str], reports: list[Report]) -> list[str]:
    """Sorts the script first, then the user's other files, then libraries; each busiest first."""
    found = (finding.where for report in reports for finding in report.findings)
    made = Counter(where.stack[-1].filename for where in found if where)
    script = os.path.basename(reports[0].title)
    return sorted(
        filenames,
        key=lambda name: (
            is_in_library(name),
            os.path.basename(name) != script,
            -made[name],
        ),
    )
