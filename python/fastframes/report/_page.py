"""The self-contained HTML page. Its script builds every row from data, as text."""

import functools
from collections import Counter
from typing import Any

import jinja2
from markupsafe import escape
from pygments.lexers.python import PythonLexer
from pygments.token import Token

from .._findings import KINDS, Report
from ._json_format import Tables
from ._ranks import differences, labels_of

_STYLES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Literal.String: "string",
    Token.Literal.Number: "number",
    Token.Name.Builtin: "builtin",
    Token.Name.Decorator: "builtin",
    Token.Name.Function: "definition",
    Token.Name.Class: "definition",
}


def render(reports: list[Report]) -> str:
    tables = Tables()
    runs = [
        {
            "findings": [
                (f.kind, f.name, tables.number(f.stack), f.detail, f.graph) for f in report.findings
            ],
            "failure": report.failure
            and (*report.failure[:2], tables.number(report.failure.stack)),
        }
        for report in reports
    ]
    sources = {
        name: lines for report in reversed(reports) for name, lines in report.sources.items()
    }
    made = Counter(f.stack[-1].filename for report in reports for f in report.findings if f.stack)
    data = {
        "kinds": list(KINDS),
        "runs": runs,
        **tables.as_fields(),
        "wholeFiles": [name for name, lines in sources.items() if _is_whole(lines)],
        "files": [
            (name, _highlighted(sources[name]))
            for name in sorted(sources, key=lambda name: -made[name])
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
        data=data,
    )


def render_for_notebook(report: Report) -> str:
    """In a frame, so that the page and the notebook cannot style or script each other."""
    return (
        f'<iframe title="fastframes" sandbox="allow-scripts" srcdoc="{escape(render([report]))}" '
        'style="width: 100%; height: 640px; border: 1px solid #8884"></iframe>'
    )


def _is_whole(lines: dict[int, str]) -> bool:
    return lines.keys() == set(range(1, len(lines) + 1))


def _highlighted(lines: dict[int, str]) -> list[list[Any]]:
    """For each line: its number, then a style and a text for each run of tokens."""
    numbers = sorted(lines)
    texts = [lines[number].replace("\n", " ") + "\n" for number in numbers]
    # Lines quoted from here and there are lexed singly, or an open string would run on.
    chunks = ["".join(texts)] if _is_whole(lines) else texts
    rows: list[list[Any]] = [[number] for number in numbers]
    lexer, index = PythonLexer(), 0
    for chunk in chunks:
        for _, token, value in lexer.get_tokens_unprocessed(chunk):
            style = _style_of(token)
            for offset, piece in enumerate(value.split("\n")):
                index += offset > 0
                if not piece:
                    continue
                row = rows[index]
                if len(row) > 1 and row[-2] == style:
                    row[-1] += piece
                else:
                    row += (style, piece)
    return rows


@functools.cache
def _style_of(token: Any) -> str:
    return next((style for family, style in _STYLES.items() if token in family), "")
