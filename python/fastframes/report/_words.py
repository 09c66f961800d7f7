"""How places, counts and reasons read in plain text."""

import contextlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from .._filter import UP_TO_INSTALLED
from .._findings import Finding, Report
from .._findings.costs import Place, place_of
from .._findings.kinds import KINDS
from .._findings.names import in_users_words
from ._lines import is_in_library

REASON_WIDTH = 240
_SOURCE_WIDTH = 60
_MAX_ITEMS, _MOST_RANGES = 4, 8
_STEPS: dict[str, list[tuple[float, str]]] = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "us")],
    "bytes": [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")],
}
# The kinds whose whole detail follows their name, and what stands between the two.
_BEFORE_DETAIL = {"specialization": ", where ", "cudagraph_skip": ". ", "nan": ". "}
# General advice in a ConstraintViolationError, which would crowd out what is wrong.
_TORCHS_ASIDES = re.compile(r"For more information, run with \S+ |If you're using mark_dynamic.*")


def printable(text: str) -> str:
    """Escapes control characters, which must not reach the terminal from a path or from source."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def location(filename: str, lineno: int | None) -> str:
    filename = UP_TO_INSTALLED.sub("", filename)
    with contextlib.suppress(OSError):  # The script may have removed its working folder.
        filename = filename.removeprefix(os.getcwd() + os.sep)
    return f"{filename}:{lineno}"


def where(place: Place | None) -> str:
    if place is None:
        return "no known line"
    at = location(place.filename, place.lineno)
    return f"no line of yours; traced from {at}" if place.only_started else at


def clipped(text: str, width: int = _SOURCE_WIDTH) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def headline_of(message: str) -> str:
    """The first line of an error, past the one in which torch only says that a backend raised."""
    return re.sub(r"^backend=.* raised:\n", "", message).partition("\n")[0]


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def counts_text(counts: Counter[str], kinds: Iterable[str]) -> str:
    return ", ".join(counted(counts[kind], KINDS[kind].noun) for kind in kinds if counts[kind])


def listed(words: Sequence[str]) -> str:
    """Joins words as in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def numbers_text(noun: str, given: Iterable[int]) -> str:
    """Names numbered things, with a range for those that follow one another: "ranks 0-5, 7"."""
    numbers = sorted(set(given))
    groups = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in groups]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(texts) > _MOST_RANGES:
        return f"{len(numbers):,} {noun}s ({', '.join(texts[:_MAX_ITEMS])}, ..., {texts[-1]})"
    return f"{noun}{'s' * (len(numbers) != 1)} {', '.join(texts)}"


def ranks_text(ranks: Iterable[int]) -> str:
    return numbers_text("rank", ranks)


def on_ranks(findings: Iterable[Finding]) -> str:
    """Says which ranks have these findings, if they are from a report of several."""
    ranks = [each.rank for each in findings if each.rank is not None]
    return f" on {ranks_text(ranks)}" if ranks else ""


def quantity(amount: float, unit: str) -> str:
    """An amount of seconds or bytes, with three digits or so."""
    steps = _STEPS[unit]
    size, name = next((step for step in steps if abs(amount) >= step[0]), steps[-1])
    scaled = amount / size
    if name == "B" or abs(scaled) >= 100:
        digits = 0
    elif abs(scaled) >= 10:
        digits = 1
    else:
        digits = 2
    return f"{scaled:,.{digits}f} {name}"


def aligned(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def at_most(items: list[str]) -> list[str]:
    """Cuts a long list short, and ends it with how many more there are."""
    hidden = len(items) - _MAX_ITEMS
    return items if hidden <= 1 else [*items[:_MAX_ITEMS], f"and {hidden:,} more"]


def explained(finding: Finding) -> str:
    """A finding's name, followed by the part of its detail that is worth a summary's room."""
    if finding.kind == "lost_gradient":
        return f"{', '.join(at_most([*finding.other_names]))}. {finding.detail}".strip()
    if finding.kind == "graph_break":  # Its detail is torch's whole message.
        addition = finding.detail.partition("Explanation: ")[2].partition("\n")[0]
    elif finding.kind in _BEFORE_DETAIL:
        addition = finding.detail
    else:
        addition = _TORCHS_ASIDES.sub("", " ".join(finding.error_message.split()))
    if not addition:
        return finding.name
    return finding.name + _BEFORE_DETAIL.get(finding.kind, ": ") + addition


def context_of(finding: Finding, report: Report) -> str:
    """Names the function that was being compiled, and the user's line that called it.

    For a graph break, it lists the calls that lead to the break instead.
    """
    made = None if finding.compile is None else report.compiles[finding.compile]
    call, stack = [*(made.call if made else ())], [*finding.where.stack]
    own = [frame for frame in (*call, *stack) if not is_in_library(frame.filename)][-1:]
    if finding.kind == "graph_break":
        callers = stack[:-1]
        if stack and is_in_library(stack[-1].filename):
            callers = [*own, *(frame for frame in callers if frame not in own)]
        places = [location(frame.filename, frame.lineno) for frame in callers]
        return f"called through {', '.join(at_most(places))}" if places else ""
    if made is None:
        is_far = own and KINDS[finding.kind].mode and own != stack[-1:]
        return f"called through {location(own[0].filename, own[0].lineno)}" if is_far else ""
    own_call = [frame for frame in call if not is_in_library(frame.filename)][-1:] or call[-1:]
    parts = [in_users_words(made.function)]
    if own_call:
        parts.append(f"called at {location(own_call[0].filename, own_call[0].lineno)}")
    if own and own != own_call and stack and is_in_library(stack[-1].filename):
        parts.append(f"through {location(own[0].filename, own[0].lineno)}")
    return ", ".join(parts)


def reason(finding: Finding, report: Report) -> str:
    context = context_of(finding, report)
    text = clipped(explained(finding), 2 * REASON_WIDTH)
    return f"{text} [{context}]" if context else text


def listing(findings: list[Finding], report: Report) -> Iterator[str]:
    """Yields each line with its source, and under it the reasons."""
    by_place: dict[Place | None, list[Finding]] = {}
    for finding in findings:
        by_place.setdefault(place_of(finding.where), []).append(finding)
    for place, found in by_place.items():
        source = found[0].where.stack[-1].line if place else ""
        yield f"  {where(place)}  {clipped(source, REASON_WIDTH)}".rstrip()
        # Ranks that have the same share a row.
        rows: dict[tuple[str, int | None], list[Finding]] = {}
        for index, finding in enumerate(found):
            key = (reason(finding, report), index if finding.rank is None else None)
            rows.setdefault(key, []).append(finding)
        yield from (f"      {text}{on_ranks(alike)}" for (text, _), alike in rows.items())
