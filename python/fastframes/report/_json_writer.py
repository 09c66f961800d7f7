"""Turns a report into a JSON document. docs/formats.md describes the format."""

from typing import Any

from .._core import Frame, Stack
from .._findings import CompileRecord, Failure, Finding, Process, Report
from .._findings.provenance import Provenance
from .._stack import FrameFields, fields_of
from ._json_fields import without_empty
from ._json_profile import fields_of_profile
from ._upgrade import later_kinds

FORMAT = "fastframes-report"
VERSION = 3
_VERSION_WITHOUT_A_PROFILE = 2  # Nothing else has changed, so earlier releases can read those.
COMPILE_TEXTS = ("id", "function", "outcome", "why")


class _Tables:
    """Builds a document's tables of frames and stacks, which hold each one once.

    Frames that differ only in their columns are equal to `==`, but get an entry each.
    """

    def __init__(self) -> None:
        self._frames: dict[FrameFields, int] = {}
        self._stacks: dict[tuple[tuple[int, ...], bool], int] = {}
        # By a stack's id. The stack is kept alive, so that no other can get that id.
        self._seen: dict[tuple[int, bool], tuple[Stack, int]] = {}

    def frame(self, frame: Frame) -> int:
        return self._frames.setdefault(fields_of(frame), len(self._frames))

    def number(self, stack: Stack, only_started: bool = False) -> int:
        if (seen := (id(stack), only_started)) not in self._seen:
            frames = tuple(map(self.frame, stack))
            number = self._stacks.setdefault((frames, only_started), len(self._stacks))
            self._seen[seen] = stack, number
        return self._seen[seen][1]

    def first(self, where: Provenance) -> int:
        return self.number(where.stack, where.only_started)

    def places(self, places: tuple[tuple[str, Stack], ...]) -> list[tuple[str, int]]:
        return [(sentence, self.number(stack)) for sentence, stack in places]

    def as_fields(self) -> dict[str, list[Any]]:
        return {
            "stacks": [frames for frames, _ in self._stacks],
            "starting_lines": [number for (_, starts), number in self._stacks.items() if starts],
            "frames": list(self._frames),
        }


def _compile_fields(made: CompileRecord, tables: _Tables) -> dict[str, Any]:
    return {
        **{key: getattr(made, key) for key in COMPILE_TEXTS},
        "stack": tables.number(made.call),
        **({} if made.call_number is None else {"call": made.call_number}),
        "reasons": [
            {
                "kind": each.kind,
                "name": each.name,
                "stack": tables.first(each.where),
                "guard": each.name_without_values,
            }
            for each in made.reasons
        ],
        "times": [
            {"phase": cost.phase, "stack": tables.first(cost.where), "seconds": cost.amount}
            for cost in made.costs
        ],
    }


def _finding_fields(finding: Finding, tables: _Tables) -> dict[str, Any]:
    optional = {
        "phase": finding.phase,
        "other_names": finding.other_names,
        "advice": finding.advice,
        "code": finding.code,
        # Every recompile has it, since the reader takes one without it for an earlier release's.
        "guard": finding.name_without_values if finding.kind == "recompile" else "",
        "error_message": finding.error_message,
        "calls": finding.calls,
        "seconds": finding.seconds,
        "places": tables.places(finding.places),
    }
    return {
        "kind": finding.kind,
        "name": finding.name,
        "stack": tables.first(finding.where),
        "detail": finding.detail,
        "graph": finding.graph,
        "compile": finding.compile,
        "other_stacks": list(map(tables.number, finding.where.stacks[1:])),
        **without_empty(optional),
        **({} if finding.rank is None else {"rank": finding.rank}),
    }


def _failure_fields(failure: Failure, tables: _Tables) -> dict[str, Any]:
    fields = {
        "type": failure.type,
        "message": failure.message,
        "stack": tables.number(failure.stack),
    }
    optional = {"places": tables.places(failure.places), "collective": failure.collective}
    cause = {"cause": tables.number(failure.cause)} if failure.cause else {}
    return fields | without_empty(optional) | cause


def _process_fields(process: Process, tables: _Tables) -> dict[str, Any]:
    groups = [
        {
            "name": group.name,
            "ranks": group.ranks,
            "collectives": [
                (each.number, each.name, each.tensors, tables.number(each.stack), each.time)
                for each in group.collectives
            ],
        }
        for group in process.groups or ()
    ]
    errors = {key: getattr(process, key) for key in ("failure", "handling")}
    return {
        **process._asdict(),
        **{key: each and _failure_fields(each, tables) for key, each in errors.items()},
        "threads": [
            {**each._asdict(), "stack": tables.number(each.stack)} for each in process.threads
        ],
        "groups": None if process.groups is None else groups,
    }


def document_of(report: Report) -> dict[str, Any]:
    tables, failure = _Tables(), report.failure
    more_kinds = later_kinds()
    optional = {
        "draft": report.is_draft,
        "watched": report.watched and report.watched._asdict(),
        "gap": report.gap,
        "missing": report.missing,
        "lacks": sorted(report.lacks - more_kinds),
        "more_kinds": sorted(more_kinds - report.lacks),
    }
    return {
        "format": FORMAT,
        "version": VERSION if report.profile else _VERSION_WITHOUT_A_PROFILE,
        "title": report.title,
        "rank": report.rank,
        **without_empty(optional),
        "failure": failure and _failure_fields(failure, tables),
        "compiles": [_compile_fields(each, tables) for each in report.compiles],
        "findings": [_finding_fields(each, tables) for each in report.findings],
        **({"profile": fields_of_profile(report.profile, tables.frame)} if report.profile else {}),
        **without_empty({"processes": [_process_fields(p, tables) for p in report.processes]}),
        **tables.as_fields(),
        "sources": report.sources,
    }
