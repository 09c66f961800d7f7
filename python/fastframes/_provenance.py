"""One value for where something came from."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from ._core import Stack


class Answer(enum.Enum):
    MADE = "these lines made it"
    TRACED_FROM = "no line of the user's made it, and this one started the trace"
    UNKNOWN = "its line is not known"


class Provenance(NamedTuple):
    """The user's frames behind something, and which of the three answers they give.

    Build one with `made_at`, `traced_from` or `merged`. It is false if the answer is unknown.
    """

    stacks: tuple[Stack, ...] = ()  # None is empty. What was made of several things has several.
    answer: Answer = Answer.UNKNOWN

    def __bool__(self) -> bool:
        return bool(self.stacks)

    @property
    def stack(self) -> Stack:
        """The first stack, or an empty one."""
        return self.stacks[0] if self.stacks else Stack()

    @property
    def only_started(self) -> bool:
        return self.answer is Answer.TRACED_FROM

    @property
    def makers(self) -> tuple[Stack, ...]:
        """The stacks whose last lines made it. A line that only started the trace is not one."""
        return self.stacks if self.answer is Answer.MADE else ()

    def first(self) -> "Provenance":
        return Provenance(self.stacks[:1], self.answer)

    def parts(self) -> list["Provenance"]:
        """A provenance for each stack. An unknown one has itself as its one part."""
        return [Provenance((stack,), self.answer) for stack in self.stacks] or [self]


NO_KNOWN_LINE = Provenance()


def made_at(*stacks: Stack) -> Provenance:
    given = tuple(filter(None, stacks))
    return Provenance(given, Answer.MADE) if given else NO_KNOWN_LINE


def traced_from(stack: Stack) -> Provenance:
    """For something that no line of the user's made. Only the last frame of `stack` is kept."""
    return Provenance((stack[-1:],), Answer.TRACED_FROM) if stack else NO_KNOWN_LINE


def merged(parts: Iterable[Provenance]) -> Provenance:
    """For something that was made of all these. A starting line says nothing beside real ones."""
    known = list(filter(None, parts))
    makers = dict.fromkeys(stack for part in known for stack in part.makers)
    return made_at(*makers) or next(iter(known), NO_KNOWN_LINE)
