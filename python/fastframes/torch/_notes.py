"""Adds locations to exceptions, and keeps them when torch raises a new one in their place."""

import itertools
import operator
import sys
import warnings
from collections.abc import Iterable

from .._core import Stack
from .._filter import UP_TO_INSTALLED
from .._findings import Finding
from .._findings.provenance import NO_KNOWN_LINE, Provenance
from .._tracebacks import chain_of

# On the exception, to tell our notes from other people's.
_OUR_NOTES = "_origin_notes"


class Note(str):
    """The text of a note on an exception, with the facts that a report needs from it."""

    places: tuple[tuple[str, Stack], ...] = ()  # Each stack that it shows, after its sentence.
    blames = NO_KNOWN_LINE  # The lines that it blames for the error itself.
    leads_back_to = NO_KNOWN_LINE  # Or those that only led to it, such as a NaN's.
    advice = ""  # What a report gives as the next step.

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """Pickles as a plain str, since an exception may go to a process without fastframes."""
        return str, (str(self),)


def located(what: str, where: Provenance) -> str:
    """Says `what`, such as "u0 was made", and then at which lines, or that none is known.

    Use `joined` to add more to the result, so that a report keeps these lines as its places.
    """
    if not where:
        return f"{what} at no known line"
    if where.only_started:
        places = [(f"{what} at no line of yours. It was traced from:", where.stack)]
    else:
        places = [(f"{what} at:", where.stack)]
        places += [("and at:", stack) for stack in where.stacks[1:]]
    note = Note("\n".join(f"{sentence}\n{str(stack).rstrip()}" for sentence, stack in places))
    note.places = tuple(places)
    return note


def folded(stack: Stack, most: int, shown: Iterable[Stack] = ()) -> str:
    """The text of at most `most` frames: the last, the nearest of the user's own, and its caller.

    A row stands for each run of other frames, and for those that begin a stack in `shown` too.
    """
    frames = list(stack)
    agreeing = (itertools.takewhile(bool, map(operator.eq, frames, each)) for each in shown)
    shared = max(map(sum, agreeing), default=0)
    new = range(min(shared, len(frames) - 1), len(frames))
    own = (n for n in reversed(new) if not UP_TO_INSTALLED.match(frames[n].filename))
    kept = list(dict.fromkeys([new[-1], *itertools.islice(own, 2), *new[-2:], *own]))[:most]
    rows: list[str] = []
    for is_kept, run in itertools.groupby(range(len(frames)), kept.__contains__):
        numbers = list(run)
        if is_kept:
            rows += (str(stack[n : n + 1]).rstrip() for n in numbers)
        else:
            count = f"{len(numbers)} {'frames' if len(numbers) > 1 else 'frame'}"
            rows.append(f"  [{count}{' as above' * (numbers[-1] < new[0])}]")
    return "\n".join(rows)


def joined(parts: Iterable[str]) -> Note:
    """Puts each part on a line of its own. Unlike `str.join`, it keeps the parts' places."""
    parts = list(parts)
    note = Note("\n".join(parts))
    note.places = tuple(place for part in parts if isinstance(part, Note) for place in part.places)
    return note


def about_version(reason: Finding) -> Note:
    """Says why a cached version missed, and where the guard that failed comes from."""
    return joined([f"Version {reason.name}", located("That guard stands", reason.where)])


def blaming(what: str, where: Provenance, *remarks: str) -> Note:
    """A note in the words of `located`, which also remembers the lines for `blamed_for`."""
    note = joined([located(what, where), *remarks])
    note.blames = where
    return note


def notes_on(error: BaseException) -> list[str]:
    notes: list[str] = vars(error).get(_OUR_NOTES, [])
    return notes


def blamed_for(error: BaseException) -> Provenance:
    """The lines that our notes blame for an error, if they name any."""
    blames = (note.blames for note in notes_on(error) if isinstance(note, Note))
    return next(filter(None, blames), NO_KNOWN_LINE)


def cause_of(error: BaseException) -> Stack:
    """The lines at the root of an error: those that the last of our notes to blame any has."""
    ours = (note for note in reversed(notes_on(error)) if isinstance(note, Note))
    return next(filter(None, (x.leads_back_to or x.blames for x in ours)), NO_KNOWN_LINE).stack


def places_in(error: BaseException) -> list[tuple[str, Stack]]:
    """The stacks that our notes on an error show, each with the sentence that introduces it."""
    return list(joined(notes_on(error)).places)


def advice_in(error: BaseException) -> str:
    notes = (note for link in chain_of(error, None) for note in notes_on(link))
    return next((note.advice for note in notes if isinstance(note, Note) and note.advice), "")


def add_note(error: BaseException, note: str) -> None:
    if note in notes_on(error):
        return
    vars(error)[_OUR_NOTES] = [*notes_on(error), note]
    if sys.version_info >= (3, 11):
        error.add_note(str(note))
    elif note not in str(error):
        message, *others = error.args or ("",)
        if isinstance(message, str):
            error.args = (f"{message}\n{note}", *others)
        else:
            error.args = (*error.args, str(note))


def warn_at(where: Provenance, message: str) -> None:
    """Warns of a finding at its line. Not even `-W error` makes that an error in the program."""
    frame = where.stack[-1] if where else None
    place = (frame.filename, frame.lineno or 0) if frame else ("fastframes", 0)
    try:
        warnings.warn_explicit(f"fastframes: {message}", RuntimeWarning, *place)
    except RuntimeWarning as warning:
        print(warning, file=sys.stderr)


def copy_notes(source: BaseException, target: BaseException) -> None:
    for note in notes_on(source):
        add_note(target, note)
