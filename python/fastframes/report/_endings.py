"""Tells how a job ended: which process failed first, where each stood, and what caused a hang."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._core import Frame, Stack
from .._findings.processes import EXITED, RUNNING, Failure, Process
from ._collectives import Parting, Side, partings
from ._lines import is_in_library
from ._words import counted, headline_of, location, ranks_text

_MOST_FRAMES, _MOST_REMARKS = 3, 8


class Remark(NamedTuple):
    """A sentence, and the lines that it leads up to: the innermost, and then its callers."""

    text: str
    frames: tuple[Frame, ...] = ()


class Section(NamedTuple):
    heading: str
    remarks: list[Remark]


class Ending:
    """`processes` are those of one report, or of several ranks' reports."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self._processes = list(dict.fromkeys(processes))
        by_rank = {each.rank: each for each in self._processes if each.rank is not None}
        self._ranks = [by_rank[rank] for rank in sorted(by_rank)]  # After a restart, the last.
        # A child that its parent has ended, or whose status it has asked for, is no news.
        own = [] if self._ranks else self._processes[:1]
        self._main = [*own, *self._ranks]
        self._failed = sorted(filter(self._has_failed, self._processes), key=lambda each: each.time)
        self._has_lost_peer = any(map(_has_lost_peer, self._ranks))
        self._killed = [each for each in self._ranks if self._has_lost_peer and _is_cut_short(each)]

    @property
    def is_bad(self) -> bool:
        """Whether a process has failed, hung or been stopped, or may still be running."""
        return bool(self._failed) or any(
            each.ending != EXITED or each.failure for each in self._main
        )

    @property
    def first_to_fail(self) -> Process | None:
        return next(iter([*self._failed, *self._killed]), None)

    def _has_failed(self, process: Process) -> bool:
        """Whether it has failed by itself. Its parent's report tells of the job's first process."""
        failure = process.failure
        if failure is None or failure.is_from_collective or failure.type == "KeyboardInterrupt":
            return False
        is_child = process is not self._processes[0] and failure.type != "SystemExit"
        return is_child or (process.rank is not None and len(self._processes) > 1)

    def verdict(self) -> str:
        """A few words for the first line of a summary. Empty if the job's own process tells all."""
        if first := self.first_to_fail:
            frame = first.failure.stack[-1:] if first.failure else ()
            place = "".join(f" at {location(each.filename, each.lineno)}" for each in frame)
            how = f"with {first.failure.type}{place}" if first.failure else "by being killed"
            return f"{first.label} failed{' first,' if first.rank is not None else ''} {how}"
        if len(self._ranks) < 2 or not self.is_bad:
            return ""
        if partings(self._ranks):
            return "the ranks hung, since they ran different collectives"
        states = {_state_of(each) for each in self._ranks if each.threads}
        return f"the ranks {states.pop()}" if len(states) == 1 else "the ranks were stopped"

    def sections(self) -> list[Section]:
        sections = []
        if first := self.first_to_fail:
            sections.append(Section("The first to fail", list(self._failures(first))))
        elif self.is_bad:
            sections += map(_section_on, partings(self._ranks)[:_MOST_FRAMES])
        if any(each.threads for each in self._main) and not self._failed:
            who = "rank" if len(self._ranks) > 1 else "thread"
            sections.append(Section(f"Where each {who} stood", _cut(list(self._standing()))))
        if sections and len(self._ranks) > 1 and (absent := self._absent_ranks()):
            sections[-1].remarks.append(Remark(f"There is no report of {ranks_text(absent)}."))
        return sections

    def _absent_ranks(self) -> list[int]:
        world_size = max(each.world_size or 0 for each in self._ranks)
        return sorted(set(range(world_size)) - {each.rank or 0 for each in self._ranks})

    def _failures(self, first: Process) -> Iterator[Remark]:
        if first.failure is None:
            stack = first.threads[0].stack if first.threads else Stack()
            when = time.strftime("%H:%M:%S", time.localtime(first.time))
            what = "left only a draft, as after SIGKILL or a crash"
            if first.ending != RUNNING:
                what = f"got {first.ending}"
            seen = f" At {when} it stood at:" if stack else ""
            yield Remark(f"{first.label} {what}, and the others lost it.{seen}", _lines(stack))
            return
        yield Remark(f"{first.label}: {_error(first.failure)}", _lines(first.failure.stack))
        for sentence, stack in first.failure.places[:_MOST_FRAMES]:
            yield Remark(sentence, _lines(stack))
        later: dict[tuple[str, Stack], list[Process]] = defaultdict(list)
        for each in self._failed[1:]:
            if each.failure:
                later[each.failure.type, each.failure.stack].append(each)
        remarks = [
            Remark(f"Then {_names(alike)}: {kind}", _lines(stack)[:1])
            for (kind, stack), alike in later.items()
        ]
        yield from _cut(remarks)

    def _standing(self) -> Iterator[Remark]:
        """One remark for all that stood alike. Main threads come first, the fewest first."""
        alike: dict[tuple[str, str, str, Stack], list[Process]] = defaultdict(list)
        for process in self._processes:
            is_main = process.rank is not None or not self._ranks
            if process.rank is not None and not process.threads:
                alike["", _state_of(process), "", Stack()].append(process)
            for name, stack, inside in process.threads:
                if stack or is_main:
                    alike[re.sub(r"\d+", "*", name), _state_of(process), inside, stack].append(
                        process
                    )

        def order(item: tuple[tuple[str, str, str, Stack], list[Process]]) -> tuple[bool, ...]:
            (name, _, _, stack), processes = item
            is_librarys = all(is_in_library(frame.filename) for frame in stack)
            return bool(name), bool(name) and is_librarys, processes[0].rank is None

        by_size = sorted(alike.items(), key=lambda item: len(item[1]))
        for (name, state, inside, stack), processes in sorted(by_size, key=order):
            threads = len(processes) // len(set(processes))
            who = f"thread {name}" if threads == 1 else f"{threads:,} threads {name}"
            if len(self._processes) > 1:
                who = (
                    f"{who} of {_names(processes)}"
                    if name
                    else f"{_names(processes)}, which {state}"
                )
            elif not name:
                who = "the main thread"
            yield Remark(f"{who}, in {inside}" if inside else who, _lines(stack))


def _has_lost_peer(process: Process) -> bool:
    failure = process.failure
    return bool(failure and failure.is_from_collective and not _has_timed_out(failure))


def _has_timed_out(failure: Failure) -> bool:
    """A redacted report has no message, and then nothing shows that a peer was lost."""
    return not failure.message or re.search(r"timed? ?out", failure.message, re.I) is not None


def _is_cut_short(process: Process) -> bool:
    return process.ending == RUNNING and process.failure is None


def _state_of(process: Process) -> str:
    if process.failure:
        is_from_collective = process.failure.is_from_collective
        return "failed in a collective" if is_from_collective else f"got {process.failure.type}"
    return {EXITED: "had ended", RUNNING: "still ran"}.get(process.ending, f"got {process.ending}")


def _error(failure: Failure) -> str:
    return ": ".join(filter(None, (failure.type, headline_of(failure.message))))


def _names(processes: list[Process]) -> str:
    ranks = sorted({each.rank for each in processes if each.rank is not None})
    others = {each.label for each in processes if each.rank is None}
    names = [*others] if len(others) < 2 else [f"{len(others):,} processes"]
    return " and ".join(([ranks_text(ranks)] if ranks else []) + names)


def _lines(stack: Stack) -> tuple[Frame, ...]:
    """The innermost frames, among which is the last of the user's own if all others are not."""
    frames = list(stack)[::-1]
    own = [frame for frame in frames if not is_in_library(frame.filename)]
    return tuple(dict.fromkeys([*frames[:1], *(own or frames)]))[:_MOST_FRAMES]


def _cut(remarks: list[Remark]) -> list[Remark]:
    hidden = len(remarks) - _MOST_REMARKS
    if hidden <= 1:
        return remarks
    more = Remark(f"and {counted(hidden, 'other place')}, which the JSON report has")
    return [*remarks[:_MOST_REMARKS], more]


def _section_on(parting: Parting) -> Section:
    def ran(side: Side, verb: str = "ran") -> Remark:
        if side.collective is None:
            return Remark(f"{ranks_text(side.ranks)} ran no more")
        _, name, tensors, stack, _ = side.collective
        what = f"{name} of {tensors}" if tensors else name
        where = "" if stack else ", at no line of yours"
        return Remark(f"{ranks_text(side.ranks)} {verb} {what}{where}", _lines(stack))

    if parting.extra:
        others = sorted(
            r for side in parting.sides if side is not parting.extra for r in side.ranks
        )
        remarks = [ran(parting.extra, "alone ran"), Remark(f"{ranks_text(others)} did not.")]
    else:
        either = Remark("Each is a candidate: they ran these in place of one another.")
        by_size = sorted(parting.sides, key=lambda side: len(side.ranks))
        remarks = [*_cut(list(map(ran, by_size))), either]
    if parting.may_be_late:
        advice = "It may have begun before the oldest that torch kept. Raise TORCH_FR_BUFFER_SIZE."
        remarks.append(Remark(advice))
    return Section("The first collective that only some ranks ran", remarks)
