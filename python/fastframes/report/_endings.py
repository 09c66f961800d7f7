"""Tells how a job ended: which process failed first, where each stood, and what caused a hang."""

import functools
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from .._core import Stack
from .._findings.processes import EXITED, LOST_PEER, RUNNING, Failure, Process
from ._collectives import Parting, Side, first_parting
from ._lines import is_in_library
from ._remarks import Remark, Section, innermost_frames
from ._words import counted, headline_of, location, ranks_text

_NO_COLLECTIVES = "Torch recorded no collectives. If there were any, set TORCH_FR_BUFFER_SIZE=2000."
_MOST_PLACES, _MOST_REMARKS = 3, 8


class Ending:
    """`processes` are those of one report, or of several ranks' reports."""

    def __init__(self, processes: Iterable[Process]) -> None:
        everyone = list(dict.fromkeys(processes))
        # After a restart, a rank has several processes, of which the last counts.
        ranked = sorted((p for p in everyone if p.rank is not None), key=lambda each: each.time)
        by_rank = {each.rank or 0: each for each in ranked}
        world_size = (ranked[-1].world_size if ranked else 0) or math.inf
        self._ranks = [by_rank[rank] for rank in sorted(by_rank) if rank < world_size]
        current = set(map(id, self._ranks))
        self._earlier = [each for each in ranked if id(each) not in current]
        self._processes = [each for each in everyone if each.rank is None or id(each) in current]
        self._main = self._ranks or everyone[:1]
        self._children = [each for each in everyone[1:] if each.rank is None and _has_failed(each)]
        failed = [each for each in self._ranks if _has_failed(each) and len(everyone) > 1]
        # A child's error is the job's only if its parent has not got over it.
        if everyone and _has_failed(everyone[0]) and not self._ranks:
            failed, self._children = self._children, []
        self._failed = sorted(failed, key=lambda each: each.time)

    @property
    def is_bad(self) -> bool:
        """Whether a process has failed, hung or been stopped, or may still be running."""
        return any(each.ending != EXITED or each.failure for each in self._main)

    @functools.cached_property
    def first_to_fail(self) -> Process | None:
        """A rank with only a draft counts if the others lost it, or were ended after that draft."""
        lost_at = [each.time for each in self._ranks if _was_left_alone(each)]
        drafts = (each for each in self._ranks if each.ending == RUNNING and not each.failure)
        killed = [each for each in drafts if lost_at and each.time < min(lost_at)]
        return next(iter([*self._failed, *killed]), None)

    @functools.cached_property
    def _parting(self) -> Parting | None:
        return first_parting(self._ranks) if self.is_bad and not self.first_to_fail else None

    def verdict(self) -> str:
        """A few words for the first line of a summary. Empty if the job's own process tells all."""
        if (first := self.first_to_fail) and first.failure:
            how = f"{' first,' if first.rank is not None else ''} with {_error_at(first.failure)}"
            return f"{first.label} failed{how}"
        if first:
            return f"{first.label} died first, and left only a draft"
        if len(self._ranks) < 2:
            return ""
        if not self.is_bad:
            return (
                "the ranks ended well after a restart" if any(map(_is_lost, self._earlier)) else ""
            )
        for each in (each for each in self._ranks if each.handling):
            return f"{each.label} was stopped while it handled {_error_at(each.handling)}"
        if self._parting and self._parting.ranks_behind:
            return f"the others were waiting for {ranks_text(self._parting.ranks_behind)}"
        if self._parting and all(each.ending == RUNNING for each in self._ranks):
            return "the ranks have run different collectives"
        if self._parting:
            return "the ranks hung, since they ran different collectives"
        states = {_state_of(each) for each in self._ranks if each.threads}
        return f"the ranks {states.pop()}" if len(states) == 1 else "the ranks were stopped"

    def sections(self) -> list[Section]:
        sections = []
        if first := self.first_to_fail:
            sections.append(Section("The first to fail", list(self._failures(first))))
        handling = ((f"{p.label} was stopped while it handled", p.handling) for p in self._main)
        sections += _section_on_errors("An error that was on its way", handling)
        if self._parting:
            sections.append(_section_on(self._parting))
        if any(each.threads for each in self._main) and not self._failed:
            who = "rank" if len(self._ranks) > 1 else "thread"
            sections.append(Section(f"Where each {who} stood", _cut(list(self._standing()))))
        if sections and len(self._ranks) > 1 and (absent := self._absent_ranks()):
            sections[-1].remarks.append(Remark(f"There is no report of {ranks_text(absent)}."))
        if sections and self._lacks_collectives():
            sections[-1].remarks.append(Remark(_NO_COLLECTIVES))
        return sections + _section_on_errors("The job went on after these", self._survived())

    def _lacks_collectives(self) -> bool:
        """Whether ranks have hung, and torch's flight recorder has nothing to compare."""
        has_hung = len(self._ranks) > 1 and self.is_bad and not self.first_to_fail
        return has_hung and all(x.groups is None and x.ending != RUNNING for x in self._ranks)

    def _survived(self) -> Iterator[tuple[str, Failure | None]]:
        for each in filter(_is_lost, self._earlier):
            killed = Failure("no report", "", each.threads[0].stack if each.threads else Stack())
            yield f"Before a restart, {each.label} ended with", each.failure or killed
        yield from ((f"{each.label} ended with", each.failure) for each in self._children)

    def _absent_ranks(self) -> list[int]:
        world_size = max(each.world_size or 0 for each in self._ranks)
        return sorted(set(range(world_size)) - {each.rank or 0 for each in self._ranks})

    def _failures(self, first: Process) -> Iterator[Remark]:
        if first.failure is None:
            stack = first.threads[0].stack if first.threads else Stack()
            when = time.strftime("%H:%M:%S", time.localtime(first.time))
            seen = f" At {when} it stood at:" if stack else ""
            text = f"{first.label} left only a draft, as after SIGKILL or a crash.{seen}"
            yield Remark(text, innermost_frames(stack))
            return
        yield Remark(
            f"{first.label}: {_error(first.failure)}", innermost_frames(first.failure.stack)
        )
        for sentence, stack in first.failure.places[:_MOST_PLACES]:
            yield Remark(sentence, innermost_frames(stack))
        later: dict[tuple[str, Stack], list[Process]] = defaultdict(list)
        for each in self._failed[1:]:
            if each.failure:
                later[each.failure.type, each.failure.stack].append(each)
        remarks = [
            Remark(f"Then {_names(alike)}: {kind}", innermost_frames(stack)[:1])
            for (kind, stack), alike in later.items()
        ]
        yield from _cut(remarks)

    def _standing(self) -> Iterator[Remark]:
        """One remark for all that stood alike. Main threads come first, the fewest first."""
        alike: dict[tuple[str, str, str, Stack], list[Process]] = defaultdict(list)
        for process in sorted(self._processes, key=lambda each: each.rank or 0):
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
            yield Remark(f"{who}, in {inside}" if inside else who, innermost_frames(stack))


def _has_failed(process: Process) -> bool:
    """Whether it has failed by itself. A status that a parent may have asked for does not count."""
    failure = process.failure
    if failure is None or failure.collective or failure.type == "KeyboardInterrupt":
        return False
    return failure.type != "SystemExit" or process.rank is not None


def _is_lost(process: Process) -> bool:
    return _has_failed(process) or process.ending == RUNNING


def _was_left_alone(process: Process) -> bool:
    """Whether it lost its peer or was ended by its launcher, as a rank is when another dies."""
    collective = process.failure.collective if process.failure else ""
    return collective == LOST_PEER or (process.ending == "SIGTERM" and not collective)


def _error_at(failure: Failure | None) -> str:
    kind, _, stack, *_ = failure or Failure("", "", Stack())
    return "".join([kind, *(f" at {location(each.filename, each.lineno)}" for each in stack[-1:])])


def _section_on_errors(heading: str, errors: Iterable[tuple[str, Failure | None]]) -> list[Section]:
    remarks = []
    for words, failure in errors:
        if failure:
            remarks.append(Remark(f"{words} {_error(failure)}", innermost_frames(failure.stack)))
            remarks += [Remark(text, innermost_frames(stack)) for text, stack in failure.places[:1]]
    return [Section(heading, _cut(remarks))] if remarks else []


def _state_of(process: Process) -> str:
    if process.failure:
        failure = process.failure
        return "failed in a collective" if failure.collective else f"got {failure.type}"
    return {EXITED: "had ended", RUNNING: "still ran"}.get(process.ending, f"got {process.ending}")


def _error(failure: Failure) -> str:
    return ": ".join(filter(None, (failure.type, headline_of(failure.message))))


def _names(processes: list[Process]) -> str:
    ranks = sorted({each.rank for each in processes if each.rank is not None})
    others = {each.label for each in processes if each.rank is None}
    names = [*others] if len(others) < 2 else [f"{len(others):,} processes"]
    return " and ".join(([ranks_text(ranks)] if ranks else []) + names)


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
        return Remark(f"{ranks_text(side.ranks)} {verb} {what}{where}", innermost_frames(stack))

    if parting.extra:
        did_not = "got no further than the one before" if parting.ranks_behind else "did not"
        others = sorted(
            r for side in parting.sides if side is not parting.extra for r in side.ranks
        )
        remarks = [ran(parting.extra, "alone ran"), Remark(f"{ranks_text(others)} {did_not}.")]
    else:
        either = Remark("Each is a candidate: they ran these in place of one another.")
        by_size = sorted(parting.sides, key=lambda side: len(side.ranks))
        remarks = [*_cut(list(map(ran, by_size))), either]
    if parting.may_be_late:
        advice = "It may have begun before the oldest that torch kept. Raise TORCH_FR_BUFFER_SIZE."
        remarks.append(Remark(advice))
    return Section("The first collective that only some ranks ran", remarks)
