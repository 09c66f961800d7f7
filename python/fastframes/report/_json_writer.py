"""Turns a report into a JSON document. docs/formats.md describes the format."""

from typing import Any

from .._core import Stack
from .._findings import CompileRecord, Failure, Finding, Process, Profile, Report
from .._findings.kinds import KINDS
from .._findings.provenance import Provenance
from .._stack import FrameFields, fields_of
from ._upgrade import FIRST_KINDS

FORMAT = "fastframes-report"
VERSION = 2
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

    def number(self, stack: Stack, only_started: bool = False) -> int:
        if (seen := (id(stack), only_started)) not in self._seen:
            frames = tuple(self._frames.setdefault(fields_of(f), len(self._frames)) for f in stack)
            number = self._stacks.setdefault((frames, only_started), len(self._stacks))
            self._seen[seen] = stack, number
        return self._seen[seen][1]

    def first(self, where: Provenance) -> int:
        return self.number(where.stack, where.only_started)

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


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _finding_fields(finding: Finding, tables: _Tables) -> dict[str, Any]:
    optional = {
        "phase": finding.phase,
        "other_names": finding.other_names,
        "advice": finding.advice,
        # Every recompile has it, since the reader takes one without it for an earlier release's.
        "guard": finding.name_without_values if finding.kind == "recompile" else "",
        "error_message": finding.error_message,
    }
    return {
        "kind": finding.kind,
        "name": finding.name,
        "stack": tables.first(finding.where),
        "detail": finding.detail,
        "graph": finding.graph,
        "compile": finding.compile,
        "other_stacks": list(map(tables.number, finding.where.stacks[1:])),
        **_without_empty(optional),
        **({} if finding.rank is None else {"rank": finding.rank}),
    }


def _failure_fields(failure: Failure, tables: _Tables) -> dict[str, Any]:
    fields = {
        "type": failure.type,
        "message": failure.message,
        "stack": tables.number(failure.stack),
    }
    places = [(sentence, tables.number(stack)) for sentence, stack in failure.places]
    return fields | _without_empty({"places": places, "collective": failure.is_from_collective})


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
    return {
        **process._asdict(),
        "failure": process.failure and _failure_fields(process.failure, tables),
        "threads": [
            {**each._asdict(), "stack": tables.number(each.stack)} for each in process.threads
        ],
        "groups": None if process.groups is None else groups,
    }


def _profile_fields(profile: Profile, tables: _Tables) -> dict[str, Any]:
    return {
        "costs": [
            {
                "measure": cost.measure,
                "phase": cost.phase,
                "stack": tables.first(cost.where),
                "amount": cost.amount,
                "shared": cost.is_shared,
                **_without_empty({"thread": cost.thread}),
            }
            for cost in profile.costs
        ],
        "operations": [
            {
                "name": each.name,
                "phase": each.phase,
                "calls": each.calls,
                "seconds": each.seconds,
                "device_seconds": each.device_seconds,
                "stacks": list(map(tables.number, each.where.stacks)),
                **_without_empty({"sampled": each.is_sampled}),
            }
            for each in profile.operations
        ],
        "own_seconds": profile.own_seconds,
        "remarks": profile.remarks,
        **_without_empty({"threads": [each._asdict() for each in profile.threads]}),
    }


def document_of(report: Report) -> dict[str, Any]:
    tables, failure = _Tables(), report.failure
    more_kinds = KINDS.keys() - FIRST_KINDS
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
        "version": VERSION,
        "title": report.title,
        "rank": report.rank,
        **_without_empty(optional),
        "failure": failure and _failure_fields(failure, tables),
        "compiles": [_compile_fields(each, tables) for each in report.compiles],
        "findings": [_finding_fields(each, tables) for each in report.findings],
        **({"profile": _profile_fields(report.profile, tables)} if report.profile else {}),
        **_without_empty({"processes": [_process_fields(p, tables) for p in report.processes]}),
        **tables.as_fields(),
        "sources": report.sources,
    }
