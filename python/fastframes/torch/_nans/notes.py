"""Writes the notes on a NaN: first the facts, and then as much of each stack as fits."""

import os
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ..._core import Frame, Stack
from .._internals.distributed import own_rank
from .._layers.names import Layers
from .._notes import Note, folded, joined
from .._stacks.current import name_of_compiled
from .producers import HowProduced, Producer, Producers

_MOST_LINES, _MOST_FRAMES = 24, 4
_MOST_SOURCES, _MOST_INFINITIES = 6, 3


class _Subject(NamedTuple):
    words: str  # Such as "The NaN".
    alike: Producers  # The same operator and line, in one layer or more.
    is_blamed: bool


def notes_about(producers: Producers, layers: Layers | None, noun: str = "NaN") -> list[str]:
    """A note for each possible source, and for the infinities behind it."""
    sources = _by_line(producers)
    by_line: dict[Producer, _Subject] = {}
    for number, alike in enumerate(sources[:_MOST_SOURCES]):
        for each in _subjects(f"The {noun}{_among(number, sources)}", alike):
            by_line.setdefault(each.alike[0], each)  # Tell an infinity once.
    for most_frames in range(_MOST_FRAMES, 0, -1):
        shown: list[Stack] = []
        notes: list[str] = [_note(each, layers, most_frames, shown) for each in by_line.values()]
        if sum(note.count("\n") + 1 for note in notes) <= _MOST_LINES:
            break
    if more := len(sources[_MOST_SOURCES:]):
        notes.append(f"There are {more:,} more candidates, which the report lists.")
    return notes


def _subjects(words: str, alike: Producers) -> list[_Subject]:
    """An infinity that was computed, as by an overflow, goes first. A mask's is no news."""
    infinities = _by_line(alike[0].infinities)
    before, after = [], []
    for number, each in enumerate(infinities[:_MOST_INFINITIES]):
        among = _among(number, infinities)
        if each[0].is_constant or each[0].how is HowProduced.UNSEEN:
            after.append(_Subject(f"The infinity behind it{among}", each, is_blamed=False))
        else:
            before.append(_Subject(f"An infinity came first{among}. It", each, is_blamed=False))
    is_sure = alike[0].how not in (HowProduced.UNSEEN, HowProduced.CANDIDATE)
    return [*before, _Subject(words, alike, is_sure), *after]


def _by_line(producers: Producers) -> list[Producers]:
    groups: dict[Hashable, list[Producer]] = {}
    for each in producers:
        groups.setdefault((each.how, each.operator, each.derivative, each.site), []).append(each)
    return [tuple(group) for group in groups.values()]


def _among(index: int, candidates: list[Producers]) -> str:
    return f" (candidate {index + 1} of {len(candidates)})" if len(candidates) > 1 else ""


def _note(subject: _Subject, layers: Layers | None, most_frames: int, shown: list[Stack]) -> Note:
    producer = subject.alike[0]
    where = producer.site.where
    facts = [
        f"{subject.words} {what_made(producer)}{_at(producer)}",
        *_layer(subject.alike, layers),
    ]
    sentence = ", ".join([*facts, *filter(None, [step_of(producer)])])
    values = values_of(producer)
    rows = [f"{sentence}.", f"It gave {values}:"] if values else [f"{sentence}{':.'[not where]}"]
    for index, stack in enumerate(where.stacks):
        rows += ["and at:"] * bool(index) + [folded(stack, most_frames, shown)]
        shown.append(stack)
    note = joined([*rows, *filter(None, [producer.remark])])
    whole = f"{sentence}. It gave {values}:" if values else f"{sentence}:"
    note.places = (*((whole, stack) for stack in where.stacks), *note.places)
    if subject.is_blamed:
        note.leads_back_to = where
    return note


def what_made(producer: Producer, leads_to_line: bool = True) -> str:
    """The rest of a sentence that starts "The NaN"."""
    what = producer.how.value.format(operator=producer.operator)
    parts = []
    if producer.how is HowProduced.COMPILER and producer.operator:
        parts.append((f" by the kernel {producer.operator}", ", from the operations"))
    if producer.derivative:
        parts.append((f", in the derivative {producer.derivative}", " of the operation"))
    if producer.site.compiled:
        parts.append((f" in {name_of_compiled(producer.site.compiled)}", ", which was called"))
    what += "".join(words + lead * leads_to_line for words, lead in parts)
    return what


def _at(producer: Producer) -> str:
    lines = dict.fromkeys(short_place_of(stack[-1]) for stack in producer.site.where.stacks)
    return f" at {', '.join(lines) or 'no known line'}"


def short_place_of(frame: Frame) -> str:
    return f"{os.path.basename(frame.filename)}:{frame.lineno}"


def _layer(alike: Producers, layers: Layers | None) -> Iterator[str]:
    names = list(dict.fromkeys(layers.name_of(x.layer) for x in alike if layers and x.layer))
    if names:
        yield f"in layer {names[0]}" + f" and {len(names) - 1:,} more" * (len(names) > 1)


def step_of(producer: Producer) -> str:
    """Such as "in step 3 on rank 1", as far as that is known."""
    moment = producer.occurrence and producer.occurrence.moment
    step = moment.clock.number_of(moment) if moment else None
    words = [] if step is None else [f"in step {step}"]
    if (rank := own_rank()) is not None:
        words.append(f"on rank {rank}")
    return " ".join(words)


def values_of(producer: Producer) -> str:
    """Such as "float16, from finite inputs in [0, 60000]". Empty if nothing was computed."""
    occurrence = producer.occurrence
    is_computed = producer.how in (HowProduced.MADE, HowProduced.CANDIDATE)
    if occurrence is None or producer.is_constant or not is_computed:
        return ""
    ranges = ", ".join(f"[{low:.5g}, {high:.5g}]" for low, high in occurrence.ranges)
    return f"{occurrence.dtype}, from finite inputs in {ranges}" if ranges else occurrence.dtype
