"""Completes findings into a report that needs no file of this machine."""

import dataclasses
import functools
import os
from collections.abc import Iterator

from .._core import Stack
from .._findings import KINDS_WITH_MESSAGES, Failure, Report, without_new_value
from .._redaction import Redactor
from .._source import read_lines


def completed(report: Report, *, redact: bool = False, script: str | None = None) -> Report:
    """The `script` is included even if all the stacks lie in libraries."""
    report.rank = torchrun_rank()
    if redact:
        return redacted(report)
    report.sources = quoted_lines(report)
    if script and report.sources:
        report.sources.setdefault(script, {})
    for filename, quoted in report.sources.items():
        whole = dict(enumerate((line.rstrip("\r\n") for line in read_lines(filename, "", 0)), 1))
        # A file that has changed since would put the findings beside the wrong lines.
        if whole and all(whole.get(number, "").strip() == line for number, line in quoted.items()):
            report.sources[filename] = whole
    return report


def torchrun_rank() -> int | None:
    rank = os.environ.get("RANK", "")
    launched = "TORCHELASTIC_RUN_ID" in os.environ or os.environ.get("WORLD_SIZE", "1") != "1"
    return int(rank) if launched and rank.isdecimal() else None


def stacks_in(report: Report) -> Iterator[Stack]:
    for finding in report.findings:
        yield from finding.stacks
    for each in report.compiles:
        yield each.stack
        yield from (part.stack for part in each.reasons)
        yield from (part.stack for part in each._times)
    if report.failure:
        yield report.failure.stack


def quoted_lines(report: Report) -> dict[str, dict[int, str]]:
    sources: dict[str, dict[int, str]] = {}
    for stack in dict.fromkeys(stacks_in(report)):
        for frame in stack:
            if frame.lineno:
                sources.setdefault(frame.filename, {})[frame.lineno] = frame.line
    return sources


def redacted(report: Report) -> Report:
    """Without folders and source text, and without the messages that may quote either."""
    filenames = {frame.filename for stack in set(stacks_in(report)) for frame in stack}
    redactor = Redactor(filenames, relative_to=None, keep_source=False)
    text = functools.cache(redactor.without_folders)
    # By identity: equal stacks may differ in their columns.
    originals = {id(stack): stack for stack in stacks_in(report)}
    stacks = {key: redactor.stack(stack) for key, stack in originals.items()}
    findings = [
        each._replace(
            name=text(without_new_value(each.name) if each.kind == "recompile" else each.name),
            stack=stacks[id(each.stack)],
            detail="" if each.kind in KINDS_WITH_MESSAGES else text(each.detail),
            graph=text(each.graph),
            other_stacks=tuple(stacks[id(stack)] for stack in each.other_stacks),
        )
        for each in report.findings
    ]
    compiles = [
        dataclasses.replace(
            each,
            stack=stacks[id(each.stack)],
            reasons=[
                r._replace(name=text(without_new_value(r.name)), stack=stacks[id(r.stack)])
                for r in each.reasons
            ],
            why="",
            _times=[time._replace(stack=stacks[id(time.stack)]) for time in each._times],
        )
        for each in report.compiles
    ]
    failure = report.failure and Failure(report.failure.type, "", stacks[id(report.failure.stack)])
    result = dataclasses.replace(
        report,
        title=redactor.path(report.title),
        findings=findings,
        failure=failure,
        compiles=compiles,
        gap=report.gap and "fastframes had a fault, or a hook was off",
    )
    result.sources = quoted_lines(result)
    return result
