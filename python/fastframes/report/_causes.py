"""Groups problems into the entries that the summary and the page list.

Graph breaks split a function into pieces, which Dynamo compiles one by one. So one call can set
off several recompiles, and those are one entry. Any other problem is an entry by itself.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .._findings import CompileRecord, Finding, Report
from .._findings.kinds import KINDS
from .._findings.names import in_users_words, resumed_function
from ._words import at_most, counted, explained, location

_MOST_OTHER_REASONS = 3
_ABOUT_SIZES = re.compile(r"(size|stride) mismatch|\.(size|stride)\(\)")


class Entry(NamedTuple):
    """One problem as it is listed."""

    finding: Finding
    reason: str  # In the words of the user's source.
    remarks: tuple[str, ...]
    size: int  # How many findings it stands for.


class _Cause(NamedTuple):
    """A problem, and for a recompile all else that the same call has set off."""

    first: Finding
    followers: list[Finding]  # The recompiles of the other pieces, in the same call.
    breaks: list[Finding]  # Those that split the function into these pieces.
    # What else has changed: in the other pieces, and against the other cached versions.
    other_reasons: list[Finding]


def entries(report: Report, kind: str) -> list[Entry]:
    causes = (
        _causes_in(report)
        if kind == "recompile"
        else [_Cause(each, [], [], []) for each in report.findings if each.kind == kind]
    )
    return [
        Entry(
            each.first,
            in_users_words(explained(each.first)),
            tuple(_remarks_on(each)),
            1 + len(each.followers),
        )
        for each in causes
    ]


def _remarks_on(cause: _Cause) -> Iterator[str]:
    if KINDS[cause.first.kind].mode:
        yield from (sentence.removesuffix(":") for sentence, _ in cause.first.places)
    if cause.followers:
        last = (each.where.stack[-1] for each in cause.breaks if each.where)
        places = [*dict.fromkeys(location(frame.filename, frame.lineno) for frame in last)]
        remark = f"This one call recompiled {counted(1 + len(cause.followers), 'function')}"
        if places:
            breaks = "graph break" if len(places) == 1 else "graph breaks"
            remark += f", because of the {breaks} at {', '.join(at_most(places))}"
        yield remark
    for reason in cause.other_reasons[:_MOST_OTHER_REASONS]:
        yield f"Also {in_users_words(reason.name)}"


def _causes_in(report: Report) -> list[_Cause]:
    by_call: dict[object, list[Finding]] = {}
    for index, finding in enumerate(report.findings):
        if finding.kind == "recompile":
            made = _compile_of(finding, report)
            if made is None or made.call_number is None:
                by_call["unknown call", index] = [finding]
            else:
                by_call.setdefault(made.call_number, []).append(finding)
    breaks = [finding for finding in report.findings if finding.kind == "graph_break"]
    return [_cause(first, others, breaks, report) for first, *others in by_call.values()]


def _compile_of(finding: Finding, report: Report) -> CompileRecord | None:
    return None if finding.compile is None else report.compiles[finding.compile]


def _cause(
    first: Finding, followers: list[Finding], breaks: list[Finding], report: Report
) -> _Cause:
    made = _compile_of(first, report)
    # A new size goes through every piece, under another name in each.
    is_resized = _is_about_sizes(first)
    own = [each for each in followers if not (is_resized and _is_about_sizes(each))]
    distinct = {_subject(first): first}
    for reason in (*own, *(made.reasons[1:] if made else ())):
        distinct.setdefault(_subject(reason), reason)
    pieces = [each.function for f in followers if (each := _compile_of(f, report))]
    splitting = [each for each in breaks if any(_splits(each, piece) for piece in pieces)]
    return _Cause(first, followers, splitting, list(distinct.values())[1:])


def _is_about_sizes(reason: Finding) -> bool:
    return _ABOUT_SIZES.search(reason.name_without_values) is not None


def _subject(reason: Finding) -> str:
    """What a recompile's guard is about, whichever value it wanted."""
    return re.sub(r"\d+| == .*", "", reason.name_without_values)


def _splits(graph_break: Finding, function: str) -> bool:
    """Whether a graph break is why Dynamo compiles `function` by itself.

    That is so if the function resumes after the break, or is called on the way to it.
    """
    frames = [(_users_name(frame.name), frame.lineno) for frame in graph_break.where.stack]
    if resumed := resumed_function(function):
        return resumed in frames
    return any(name == function.rpartition(".")[2] for name, _ in frames[1:])


def _users_name(function: str) -> str:
    resumed = resumed_function(function)
    return resumed[0] if resumed else function
