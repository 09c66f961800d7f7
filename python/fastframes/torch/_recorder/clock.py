"""Charges each moment of a compile to one phase, and to the line or lines being worked on."""

import collections
from collections.abc import Iterator
from time import perf_counter

from ..._core import Frame, Stack
from ..._findings import StartingLine, Time
from .._stacks.node_text import stacks_in

# A file, line and function; or the texts of nodes; or None for no line. Frames are made at the end.
Subject = tuple[str, int, str] | str | frozenset[str] | None
Account = tuple[str, Subject]
# The user's own code is running, and only a sampler can tell where.
UNSEEN = ""


class Clock:
    def __init__(self, phase: str) -> None:
        self.account: Account = (phase, None)
        self.since: float | None = None  # None while it stands still.
        self._seconds: dict[Account, float] = collections.defaultdict(float)

    def start(self) -> None:
        self.since = perf_counter()

    def stop(self) -> None:
        self.switch(self.account)
        self.since = None

    def switch(self, account: Account) -> Account:
        """Returns the account that was running."""
        previous, self.account = self.account, account
        if (since := self.since) is not None:
            now = self.since = perf_counter()
            self._seconds[previous] += now - since
        return previous

    def move(self, seconds: float, source: Account, target: Account) -> None:
        """For time whose line turns out later."""
        self._seconds[source] -= seconds
        self._seconds[target] += seconds

    def times(self) -> list[Time]:
        totals: dict[tuple[str, type[Stack], Stack], float] = collections.defaultdict(float)
        for (phase, subject), seconds in list(self._seconds.items()):
            lines = list(dict.fromkeys(_lines_of(subject))) or [Stack()]
            for line in lines:  # The lines of a fused node or a kernel share its time.
                totals[phase, type(line), line] += seconds / len(lines)
        return [Time(phase, line, time) for (phase, _, line), time in totals.items() if time > 0]


def _lines_of(subject: Subject) -> Iterator[Stack]:
    if isinstance(subject, tuple):
        yield Stack([Frame(*subject)])
    elif isinstance(subject, frozenset):
        yield from (line for text in subject for line in _lines_of(text))
    elif subject:
        for stack in stacks_in(subject):
            yield stack if isinstance(stack, StartingLine) else stack[-1:]
