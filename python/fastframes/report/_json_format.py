"""The JSON report. docs/formats.md describes the format."""

import json
from typing import Any, TypeVar

from .._core import Frame, Stack
from .._findings import KINDS, Compile, Failure, Finding, Origin, Report, StartingLine, Time
from .._stack import FrameFields, fields_of
from ._limits import ReportError

FORMAT = "fastframes-report"
VERSION = 2

_MAX_SECONDS = 1e9
_COMPILE_TEXTS = ("id", "function", "outcome", "why")
_T = TypeVar("_T")


class Tables:
    """Numbers the distinct frames and stacks. Unlike `==`, it tells columns apart."""

    def __init__(self) -> None:
        self._frames: dict[FrameFields, int] = {}
        self._stacks: dict[tuple[tuple[int, ...], bool], int] = {}
        self._seen: dict[int, tuple[Stack, int]] = {}

    def number(self, stack: Stack) -> int:
        if id(stack) not in self._seen:
            frames = tuple(self._frames.setdefault(fields_of(f), len(self._frames)) for f in stack)
            key = frames, isinstance(stack, StartingLine)
            self._seen[id(stack)] = stack, self._stacks.setdefault(key, len(self._stacks))
        return self._seen[id(stack)][1]

    def as_fields(self) -> dict[str, list[Any]]:
        return {
            "stacks": [frames for frames, _ in self._stacks],
            "starting_lines": [number for (_, starts), number in self._stacks.items() if starts],
            "frames": list(self._frames),
        }


def run_fields(report: Report, tables: Tables) -> dict[str, Any]:
    def numbered(item: Finding | Failure | Origin | Time) -> dict[str, Any]:
        return {**item._asdict(), "stack": tables.number(item.stack)}

    return {
        "failure": report.failure and numbered(report.failure),
        "compiles": [
            {
                **{key: getattr(each, key) for key in _COMPILE_TEXTS},
                "stack": tables.number(each.stack),
                "reasons": list(map(numbered, each.reasons)),
                "times": list(map(numbered, each._times)),
            }
            for each in report.compiles
        ],
        "findings": [
            {**numbered(each), "other_stacks": list(map(tables.number, each.other_stacks))}
            for each in report.findings
        ],
    }


def dumps(report: Report) -> str:
    tables = Tables()
    document = {
        "format": FORMAT,
        "version": VERSION,
        "title": report.title,
        "rank": report.rank,
        **({"gap": report.gap} if report.gap else {}),
        **run_fields(report, tables),
        **tables.as_fields(),
        "sources": report.sources,
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def check_start(data: bytes) -> None:
    """Refuses a file of another kind by its first bytes, however large it is."""
    if not _decoded(data[:4096]).lstrip().startswith("{"):
        raise ReportError("not a JSON report, a .pt2 archive or a file named .onnx")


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
        if type(version) is not int or version < 1:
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
        raise IndexError(f"there is no frame, stack or compile number {index}")
    return table[number]


def _dicts(value: object) -> list[dict[str, Any]]:
    return [expect(item, dict) for item in expect(value, list)]


def _texts(item: dict[str, Any], *keys: str) -> list[str]:
    return [expect(item[key], str) for key in keys]


def _seconds(time: dict[str, Any]) -> float:
    if not 0 <= time["seconds"] < _MAX_SECONDS:
        raise ValueError(f"{time['seconds']!r} is no number of seconds")
    return float(time["seconds"])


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

    for number in expect(document.get("starting_lines", []), list):
        stacks[number] = StartingLine(_pick(stacks, number))

    def stack(item: dict[str, Any]) -> Stack:
        return _pick(stacks, item["stack"])

    def compile_of(item: dict[str, Any]) -> Compile:
        name, function, outcome, why = _texts(item, *_COMPILE_TEXTS)
        return Compile(
            name,
            function,
            outcome=outcome,
            why=why,
            stack=stack(item),
            reasons=[
                Origin("recompile", expect(r["name"], str), stack(r))
                for r in _dicts(item["reasons"])
            ],
            _times=[
                Time(expect(t["phase"], str), stack(t), _seconds(t)) for t in _dicts(item["times"])
            ],
        )

    compiles = list(map(compile_of, _dicts(document.get("compiles", []))))

    def finding(item: dict[str, Any]) -> Finding:
        name, detail, graph = _texts(item, "name", "detail", "graph")
        if (index := item.get("compile")) is not None:
            _pick(compiles, index)
        others = tuple(_pick(stacks, n) for n in expect(item.get("other_stacks", []), list))
        return Finding(item["kind"], name, stack(item), detail, graph, index, others)

    def failure(item: dict[str, Any]) -> Failure:
        kind, message = _texts(item, "type", "message")
        return Failure(kind, message, stack(item))

    return Report(
        title=expect(document["title"], str),
        # A later release may add kinds.
        findings=[
            finding(f) for f in _dicts(document["findings"]) if expect(f["kind"], str) in KINDS
        ],
        compiles=compiles,
        gap=expect(document.get("gap", ""), str),
        sources={
            filename: {
                int(number): expect(text, str) for number, text in expect(lines, dict).items()
            }
            for filename, lines in expect(document["sources"], dict).items()
        },
        failure=None if document["failure"] is None else failure(expect(document["failure"], dict)),
        rank=None if document["rank"] is None else expect(document["rank"], int),
    )
