"""Finds the first collective that only some ranks ran, by comparing their flight records.

A group pairs its ranks' collectives by their order alone. So one call too many on one rank pairs
up with the others' next, and the job may hang only much later.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from .._findings.processes import EXITED, Collective, Process

# One rank's part in these differs from the others', so it often has a line of its own.
_WITH_A_ROOT = ("broadcast", "gather", "scatter", "reduce")
_SECONDS_TO_CATCH_UP = 1
_LONGEST_DETOUR, _LONGEST_PROOF = 200, 200


class Side(NamedTuple):
    """The ranks that ran the same collective at one position. None if they ran no more."""

    ranks: list[int]
    collective: Collective | None


class Parting(NamedTuple):
    """Where the ranks of a group stopped running the same collectives."""

    sides: list[Side]
    extra: Side | None  # The one that the others left out, if their later collectives show that.
    is_at_end: bool  # Whether no rank went on from here.
    may_be_late: bool  # Whether it may have begun before the oldest that was recorded.
    ranks_behind: list[int]  # If nothing differs but that some ranks have got no further: those.


class _Course(NamedTuple):
    """The collectives of some ranks that all ran the same ones."""

    processes: list[Process]
    collectives: Sequence[Collective]
    keys: tuple[Hashable, ...]
    key_set: frozenset[Hashable]


def first_parting(ranks: list[Process]) -> Parting | None:
    """The earliest parting that the ranks went on from, or else the one in which they wait."""
    found = sorted(filter(None, map(_parting_in, _groups(ranks))), key=_time_of)
    if len(found) < 2 or not all(each.is_at_end for each in found):
        return next((each for each in found if not each.is_at_end), found[0] if found else None)
    # They wait in several groups, and perhaps for one another.
    waiting = [side for each in found for side in each.sides if side.collective]
    behind = {rank for each in found for rank in each.ranks_behind}
    behind -= {rank for side in waiting for rank in side.ranks}
    return Parting(waiting, None, True, any(each.may_be_late for each in found), sorted(behind))


def _time_of(parting: Parting) -> float:
    return min(side.collective.time for side in parting.sides if side.collective)


def _groups(ranks: list[Process]) -> Iterator[list[tuple[Process, Sequence[Collective]]]]:
    """Yields each group as those of its ranks whose collectives are known."""
    known = {each.rank: each for each in ranks if each.groups is not None}
    members: dict[tuple[str, tuple[int, ...]], None] = {}
    by_name: dict[str, dict[int | None, Sequence[Collective]]] = defaultdict(dict)
    for rank, process in known.items():
        for group in process.groups or ():
            by_name[group.name][rank] = group.collectives
            members[group.name, group.ranks] = None
    with_members = {name for name, group_ranks in members if group_ranks}
    for name, group_ranks in members:
        if group_ranks or name not in with_members:
            # A rank whose record is full may have lost all of this group's.
            present = [rank for rank in group_ranks or by_name[name] if rank in known]
            present = [r for r in present if r in by_name[name] or _has_all(known[r])]
            yield [(known[rank], by_name[name].get(rank, ())) for rank in present]


def _has_all(process: Process) -> bool:
    return all(each.collectives[0].number <= 1 for each in process.groups or () if each.collectives)


def _parting_in(group: list[tuple[Process, Sequence[Collective]]]) -> Parting | None:
    oldest = max((collectives[0].number for _, collectives in group if collectives), default=0)
    by_keys: dict[tuple[Hashable, ...], _Course] = {}
    for process, recorded in group:
        # Several may share a number, of which the oldest may have been cut in two.
        collectives = [each for each in recorded if oldest <= 1 or each.number > oldest]
        keys = tuple((each.name, each.tensors, each.stack) for each in collectives)
        if keys not in by_keys:
            by_keys[keys] = _Course([], collectives, keys, frozenset(keys))
        by_keys[keys].processes.append(process)
    courses = sorted(by_keys.values(), key=lambda course: -len(course.processes))
    if len(courses) < 2:
        return None
    length = max(len(course.keys) for course in courses)
    for position in range(length):
        running = [course for course in courses if position < len(course.keys)]
        collective = running[0].collectives[position]
        courses = [c for c in courses if position < len(c.keys) or _has_left_out(c, collective)]
        is_alike = all(_is_same_call(running[0], other, position) for other in running[1:])
        if not is_alike or len(running) < len(courses):
            return _parting_at(position, courses, may_be_late=oldest > 1 and position < length / 2)
    return None


def _has_left_out(course: _Course, collective: Collective) -> bool:
    """Whether ranks whose record ends before this collective had the time to run it."""
    return any(
        (each.ending == EXITED and not each.failure)
        or each.time - collective.time >= _SECONDS_TO_CATCH_UP
        for each in course.processes
    )


def _is_same_call(first: _Course, second: _Course, position: int) -> bool:
    """Whether two collectives are meant for each other, as in the two arms of `if rank == 0`."""
    one, other = first.collectives[position], second.collectives[position]
    if (one.name, one.tensors) != (other.name, other.tensors):
        return False
    is_shared = {first.keys[position] in second.key_set, second.keys[position] in first.key_set}
    takes_turns = is_shared == {True} and one.name in _WITH_A_ROOT
    has_no_line = not (one.stack and other.stack)
    return one.stack == other.stack or has_no_line or is_shared == {False} or takes_turns


def _parting_at(position: int, courses: list[_Course], may_be_late: bool) -> Parting:
    by_key: dict[Hashable, list[_Course]] = defaultdict(list)
    for course in courses:
        by_key[course.keys[position : position + 1]].append(course)
    sides, firsts = [], [alike[0] for alike in by_key.values()]
    for alike in by_key.values():
        ranks = sorted(each.rank or 0 for course in alike for each in course.processes)
        sides.append(Side(ranks, next(iter(alike[0].collectives[position : position + 1]), None)))
    extra = None
    if len(sides) == 2:
        scores = [_as_extra(one, other, position) for one, other in (firsts, firsts[::-1])]
        extra = None if scores[0] == scores[1] else sides[scores.index(max(scores))]
    is_at_end = all(len(course.keys) <= position + 1 for course in courses)
    behind = [side.ranks for side in sides if side.collective is None and len(sides) == 2]
    return Parting(sides, extra, is_at_end, may_be_late, behind[0] if behind else [])


def _as_extra(course: _Course, other: _Course, position: int) -> tuple[bool, int]:
    """Rates the view that `course` makes a detour here: by how long the two agree after it."""
    if position >= len(course.keys):
        return False, 0
    theirs = other.keys[position : position + _LONGEST_PROOF]
    longest = 0
    for start in range(position + 1, min(len(course.keys), position + 1 + _LONGEST_DETOUR)):
        ours = course.keys[start : start + _LONGEST_PROOF]
        pairs = zip(ours, theirs, strict=False)
        longest = max(longest, len([*itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]))
    return True, longest
