"""The self-contained HTML page. Its script builds every row from data, as text."""

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import jinja2
from markupsafe import escape

from .._findings import Report
from .._findings.costs import DEVICE_SECONDS, MEASURES, RUN_SECONDS
from .._findings.kinds import KINDS
from .._findings.names import in_users_words
from .._findings.stacks import with_filenames
from . import _script
from ._causes import entries
from ._endings import Ending
from ._headline import headline
from ._highlight import highlighted, is_whole
from ._json_writer import document_of
from ._lines import is_in_library
from ._profiles import seconds_by_thread, side_by_side, thread_title, time_measure
from ._ranks import compared, differences, ending_of, labels_of, verdict_on
from ._steps import growth_section, steps_section
from ._upgrade import notice_about
from ._words import location, quantity

_LOADER = jinja2.PackageLoader(__package__ or "", "page")


@functools.cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(loader=_LOADER, autoescape=True, undefined=jinja2.StrictUndefined)
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return made


def render(originals: list[Report]) -> str:
    reports, sources = _with_own_sources(originals)
    profiles = [report.profile for report in reports if report.profile]
    ending, ranks = ending_of(reports), compared(originals)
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
    return (
        environment()
        .get_template("page.html")
        .render(
            title=reports[0].title,
            labels=labels_of(reports),
            verdict=verdict_on(originals) if len(ranks) > 1 else "",
            differences=differences(ranks) if len(ranks) > 1 else [],
            headline=headline(reports[0]).removeprefix("fastframes: ") if len(reports) == 1 else "",
            sections=ending.sections(),
            times=side_by_side(ranks, labels_of(ranks)) if len(ranks) > 1 else None,
            threads=_threads_of(reports[0]) if len(reports) == 1 else [],
            location=location,
            is_empty=not ending.is_bad and not any(map(_has_anything, reports)),
            is_all_clear=any(each.was_searched and not each.findings for each in reports[:1]),
            is_redacted=sources and not any(any(lines.values()) for lines in sources.values()),
            version_notice=notice_about(reports),
            missing=list(dict.fromkeys(part for report in reports for part in report.missing)),
            remarks=list(dict.fromkeys(remark for each in profiles for remark in each.remarks)),
            has_profile=bool(profiles),
            kinds=KINDS,
            script=_script.joined(
                "page.js", lambda name: _LOADER.get_source(environment(), name)[0]
            ),
            gaps=list(dict.fromkeys(report.gap for report in reports if report.gap)),
            data=data,
        )
    )


def _has_anything(report: Report) -> bool:
    found = report.findings or report.compiles or report.profile or report.failure
    return bool(found or report.was_searched)


def _with_own_sources(reports: list[Report]) -> tuple[list[Report], dict[str, dict[int, str]]]:
    """Joins the reports' source. A file that differs from an earlier report's gets another name."""
    sources: dict[str, dict[int, str]] = {}
    renamed = []
    for label, report in zip(labels_of(reports), reports, strict=True):
        names = {}
        for name, lines in report.sources.items():
            known = sources.get(name, {})
            if lines != known and any(
                lines[n].strip() != known[n].strip() for n in lines.keys() & known
            ):
                names[name] = f"{name} ({label})"
                sources[names[name]] = lines
            else:
                sources[name] = known | lines if len(lines) > len(known) else lines | known
        renamed.append(with_filenames(report, names) if names else report)
    return renamed, sources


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
    indexes = {id(each): n for n, each in enumerate(report.findings)}
    problems = (each for kind in KINDS if KINDS[kind].is_problem for each in entries(report, kind))
    profile = report.profile
    sections = (steps_section(report, profile), growth_section(profile)) if profile else ()
    return {
        "measures": list(_measures_of(report)),
        "problems": [
            (indexes[id(each.finding)], each.reason, each.remarks, each.size) for each in problems
        ],
        "functions": [in_users_words(each.function) for each in report.compiles],
        "answers": [
            (
                heading,
                [(text, [(f.filename, f.lineno, f.line) for f in at]) for text, at in remarks],
            )
            for heading, remarks in filter(None, sections)
        ],
    }


def _measures_of(report: Report) -> Iterator[dict[str, str]]:
    """What the reader can choose: each measure that has any costs, and each phase of the times."""
    present = {(cost.measure, cost.phase) for cost in report.costs() if cost.amount}
    for name in sorted(MEASURES, key=lambda name: name != time_measure(report)):
        title, unit, phases = MEASURES[name]
        if any(measure == name for measure, _ in present):
            yield {"name": name, "measure": name, "phase": "", "title": title, "unit": unit}
        if name in (RUN_SECONDS, DEVICE_SECONDS) and (name, "backward") in present:
            for phase in phases:
                own = {"name": f"{name}:{phase}", "phase": phase, "title": f"{phase} {title}"}
                yield {**own, "measure": name, "unit": unit}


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
