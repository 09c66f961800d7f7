"""The JSON report. docs/formats.md describes the format."""

import json
from typing import Any, TypeVar

from .._core import Frame, Stack
from .._findings import KINDS, Failure, Finding, Report
from .._stack import FrameFields, fields_of
from ._limits import ReportError

FORMAT = "fastframes-report"
VERSION = 1

_T = TypeVar("_T")


class Tables:
    """Numbers the distinct frames and stacks. Unlike `==`, it tells columns apart."""

    def __init__(self) -> None:
        self.frames: dict[FrameFields, int] = {}
        self.stacks: dict[tuple[int, ...], int] = {}
        self._seen: dict[int, tuple[Stack, int]] = {}

    def number(self, stack: Stack) -> int:
        if id(stack) not in self._seen:
            frames = tuple(self.frames.setdefault(fields_of(f), len(self.frames)) for f in stack)
            self._seen[id(stack)] = stack, self.stacks.setdefault(frames, len(self.stacks))
        return self._seen[id(stack)][1]


def dumps(report: Report) -> str:
    tables = Tables()

    def numbered(item: Finding | Failure) -> dict[str, Any]:
        return {**item._asdict(), "stack": tables.number(item.stack)}

    document = {
        "format": FORMAT,
        "version": VERSION,
        "title": report.title,
        "rank": report.rank,
        "failure": report.failure and numbered(report.failure),
        "findings": [numbered(finding) for finding in report.findings],
        "stacks": list(tables.stacks),
        "frames": list(tables.frames),
        "sources": report.sources,
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def check_start(data: bytes) -> None:
    """Refuses a file of another kind by its first bytes, however large it is."""
    if not _decoded(data[:4096]).lstrip().startswith("{"):
        raise ReportError("not a JSON report or a .pt2 archive")


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def loads(data: bytes) -> Report:
    check_start(data)
    document = None
    try:
        if FORMAT in _decoded(data):  # Or else a long parse would only tell us the same.
            document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ReportError(f"the report is damaged: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ReportError("this JSON is not a fastframes report")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ReportError(
            f"format version {version} needs a newer fastframes; this reads {VERSION}"
        )
    try:
        if version != VERSION:
            raise ValueError(f"unknown format version {version!r}")
        return _read(document)
    except (LookupError, TypeError, ValueError) as error:
        raise ReportError(f"the report is damaged: {describe_damage(error)}") from None


def describe_damage(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def expect(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _pick(table: list[_T], index: object) -> _T:
    if not 0 <= (number := expect(index, int)) < len(table):
        raise IndexError(f"there is no frame or stack number {index}")
    return table[number]


def _read_frame(fields: list[Any]) -> Frame:
    if len(fields) != 8:
        raise ValueError(f"a frame has 8 fields, not {len(fields)}")
    expect(fields[-1], str)  # Without its text, a frame would read the file that it names.
    return Frame(*fields)


def _read(document: dict[str, Any]) -> Report:
    frames = [_read_frame(expect(fields, list)) for fields in expect(document["frames"], list)]
    stacks = [
        Stack(_pick(frames, index) for index in expect(indexes, list))
        for indexes in expect(document["stacks"], list)
    ]

    def finding(item: dict[str, Any]) -> Finding:
        if item["kind"] not in KINDS:
            raise ValueError(f"unknown kind {item['kind']!r}")
        name, detail, graph = (expect(item[key], str) for key in ("name", "detail", "graph"))
        return Finding(item["kind"], name, _pick(stacks, item["stack"]), detail, graph)

    def failure(item: dict[str, Any]) -> Failure:
        kind, message = (expect(item[key], str) for key in ("type", "message"))
        return Failure(kind, message, _pick(stacks, item["stack"]))

    return Report(
        title=expect(document["title"], str),
        findings=[finding(expect(item, dict)) for item in expect(document["findings"], list)],
        sources={
            filename: {
                int(number): expect(text, str) for number, text in expect(lines, dict).items()
            }
            for filename, lines in expect(document["sources"], dict).items()
        },
        failure=None if document["failure"] is None else failure(expect(document["failure"], dict)),
        rank=None if document["rank"] is None else expect(document["rank"], int),
    )
