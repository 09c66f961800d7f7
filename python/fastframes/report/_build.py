"""Completes findings into a report that needs no file of this machine."""

import dataclasses
import functools
import os
import re

from .._findings import Failure, Finding, Process, Profile, Report
from .._findings.kinds import KINDS
from .._findings.redaction import Redactor
from .._findings.stacks import stacks_in, with_stacks
from .._source import read_lines
from ._lines import is_in_library
from ._notebooks import with_cell_names
from ._start_up import files_at_work, with_coarse_start_up

_ROOM_FOR_LIBRARIES = 500_000  # Characters of the files that only a profile asks for.


def completed(report: Report, *, redact: bool = False, script: str | None = None) -> Report:
    """A copy of a report that either has the source of its files, or is redacted.

    The source of `script` is added even if no stack has a frame in it.
    """
    if report.profile:
        report = dataclasses.replace(report, profile=with_coarse_start_up(report.profile))
    if redact:
        return redacted(with_cell_names(report))
    report = dataclasses.replace(report, sources=quoted_lines(report))
    if script and report.sources:
        report.sources.setdefault(script, {})
    worth_reading = _worth_reading(report)
    for filename, quoted in report.sources.items():
        if is_in_library(filename) and filename not in worth_reading:
            continue
        whole = dict(enumerate((line.rstrip("\r\n") for line in read_lines(filename, "", 0)), 1))
        # A file that has changed since would put the findings beside the wrong lines.
        if whole and all(whole.get(number, "").strip() == line for number, line in quoted.items()):
            report.sources[filename] = whole
    return with_cell_names(report)


def _worth_reading(report: Report) -> set[str]:
    """The files to keep whole even in a library. A profile only passes through most of those."""
    stacks = stacks_in(dataclasses.replace(report, profile=None, processes=[]))
    files, room = {frame.filename for stack in set(stacks) for frame in stack}, _ROOM_FOR_LIBRARIES
    for filename in filter(is_in_library, files_at_work(report.profile) if report.profile else ()):
        if (size := sum(map(len, read_lines(filename, "", 0)))) <= room:
            files.add(filename)
            room -= size
    return files


def torchrun_rank() -> int | None:
    rank = os.environ.get("RANK", "")
    launched = "TORCHELASTIC_RUN_ID" in os.environ or os.environ.get("WORLD_SIZE", "1") != "1"
    return int(rank) if launched and rank.isdecimal() else None


def quoted_lines(report: Report) -> dict[str, dict[int, str]]:
    """The source text that the report's frames hold, by file and line number."""
    sources: dict[str, dict[int, str]] = {}
    for stack in dict.fromkeys(stacks_in(report)):
        for frame in stack:
            if frame.lineno:
                sources.setdefault(frame.filename, {})[frame.lineno] = frame.line
    return sources


def redacted(report: Report) -> Report:
    """A copy without folders and source text, and without the messages that may quote either."""
    originals = stacks_in(report)
    filenames = {frame.filename for stack in set(originals) for frame in stack}
    redactor = Redactor(filenames, relative_to=None, keep_source=False)
    stacks = {id(stack): redactor.stack(stack) for stack in originals}
    report = with_stacks(dataclasses.replace(report, sources={}), lambda stack: stacks[id(stack)])
    text = functools.cache(redactor.without_folders)

    def finding(each: Finding) -> Finding:
        return each._replace(
            name=text(each.name_without_values),
            detail="" if KINDS[each.kind].is_problem else text(each.detail),
            graph=text(each.graph),
            advice="",
            code="",
            guard=text(each.guard),
            error_message="",
            places=(),
        )

    def profile(each: Profile) -> Profile:
        operations = tuple(call._replace(name=text(call.name)) for call in each.operations)
        return each._replace(
            costs=tuple(cost._replace(thread=text(cost.thread)) for cost in each.costs),
            modules=tuple(cost._replace(thread=text(cost.thread)) for cost in each.modules),
            # A key of a dictionary may be the user's data.
            leaks=tuple(
                x._replace(keeper=re.sub(r"\['\w+'\]", "[...]", x.keeper)) for x in each.leaks
            ),
            operations=operations,
            remarks=tuple(map(text, each.remarks)),
            threads=tuple(group._replace(name=text(group.name)) for group in each.threads),
        )

    def failure(each: Failure | None) -> Failure | None:
        return each and each._replace(message="", places=())

    def process(each: Process) -> Process:
        threads = tuple(thread._replace(name=text(thread.name)) for thread in each.threads)
        return each._replace(failure=failure(each.failure), threads=threads)

    return dataclasses.replace(
        report,
        title=redactor.path(report.title),
        findings=list(map(finding, report.findings)),
        sources=quoted_lines(report),
        failure=failure(report.failure),
        processes=list(map(process, report.processes)),
        compiles=[
            each._replace(reasons=tuple(map(finding, each.reasons)), why="")
            for each in report.compiles
        ],
        profile=report.profile and profile(report.profile),
        gap=report.gap and "a process did not finish, fastframes had a fault, or a hook was off",
    )
