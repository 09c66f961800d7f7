"""The self-contained HTML page. Its script builds every row from data, as text."""

import os
import re
from collections import Counter
from typing import Any

import jinja2
from markupsafe import escape

from .._findings import KINDS, Compile, Report
from ._highlight import highlighted, is_whole
from ._json_format import Tables
from ._lines import by_line, lacks_compiles
from ._ranks import differences, labels_of

_IN_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]")


def render(reports: list[Report]) -> str:
    tables = Tables()
    sources = {
        name: lines for report in reversed(reports) for name, lines in report.sources.items()
    }
    data = {
        "kinds": list(KINDS.items()),
        "runs": [_run(report, tables) for report in reports],
        **tables.as_fields(),
        "files": [
            {"name": name, "isWhole": is_whole(sources[name]), "rows": highlighted(sources[name])}
            for name in _users_files_first(list(filter(sources.get, sources)), reports)
        ],
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html").render(
        title=reports[0].title,
        labels=labels_of(reports),
        differences=differences(reports) if len(reports) > 1 else None,
        is_empty=not any(report.findings or report.compiles for report in reports),
        is_redacted=sources and not any(any(lines.values()) for lines in sources.values()),
        is_version_1=any(map(lacks_compiles, reports)),
        gaps=list(dict.fromkeys(report.gap for report in reports if report.gap)),
        data=data,
    )


def render_for_notebook(report: Report) -> str:
    """In a frame, so that the page and the notebook cannot style or script each other."""
    return (
        f'<iframe title="fastframes" sandbox="allow-scripts" srcdoc="{escape(render([report]))}" '
        'style="width: 100%; height: 640px; border: 1px solid #8884"></iframe>'
    )


def _run(report: Report, tables: Tables) -> dict[str, Any]:
    failure = report.failure
    return {
        "findings": [
            (f.kind, f.name, f.detail, f.graph, f.compile, *map(tables.number, f.stacks))
            for f in report.findings
        ],
        "compiles": [_compile(each, tables) for each in report.compiles],
        "times": [
            (place, line.source, line.seconds_by_phase)
            for place, line in by_line(report).items()
            if line.seconds
        ],
        "failure": failure and {**failure._asdict(), "stack": tables.number(failure.stack)},
    }


def _compile(made: Compile, tables: Tables) -> dict[str, Any]:
    return {
        **{key: getattr(made, key) for key in ("id", "function", "outcome", "why", "phases")},
        "stack": tables.number(made.stack),
        "reasons": [(reason.name, tables.number(reason.stack)) for reason in made.reasons],
    }


def _users_files_first(filenames: list[str], reports: list[Report]) -> list[str]:
    """The script, the user's other files and then libraries; within each, the busiest first."""
    made = Counter(f.stack[-1].filename for report in reports for f in report.findings if f.stack)
    script = os.path.basename(reports[0].title)
    return sorted(
        filenames,
        key=lambda name: (
            bool(_IN_LIBRARY.search(name)),
            os.path.basename(name) != script,
            -made[name],
        ),
    )
