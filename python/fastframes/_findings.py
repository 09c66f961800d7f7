"""What a recording finds, as plain data. The torch layer writes it and the reports read it."""

import traceback
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ._core import Frame, Stack
from ._filter import FrameFilter

Kind = Literal[
    "failed",
    "eager",
    "recompile",
    "graph_break",
    "specialization",
    "symbol",
    "assert",
    "guard",
    "kernel",
    "node",
]
# What each kind is called, in the order in which they deserve attention.
KINDS: dict[Kind, str] = {
    "failed": "failed compile",
    "eager": "eager fallback",
    "recompile": "recompile",
    "graph_break": "graph break",
    "specialization": "specialization",
    "symbol": "unbacked symbol",
    "assert": "runtime assert",
    "guard": "guard",
    "kernel": "kernel",
    "node": "node",
}
# Their details are torch's messages, which quote source and paths.
KINDS_WITH_MESSAGES: tuple[Kind, ...] = ("failed", "eager", "recompile", "graph_break")
# In a recompile's name, the failed guard ends here, and the value that it has met follows.
NEW_VALUE = " (now "


def without_new_value(name: str) -> str:
    """The value is the user's data, and may be in no graph or guard."""
    return name.partition(NEW_VALUE)[0]


class StartingLine(Stack):
    """The line that started a trace, for something in it that no line of the user's made."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type[Stack], tuple[tuple[Frame, ...]]]:
        return StartingLine, (tuple(self),)


class Origin(NamedTuple):
    """`kind` is such as "node", "symbol", "guard" or "assert". `stack` holds the user's frames."""

    kind: str
    name: str
    stack: Stack


class Finding(NamedTuple):
    kind: Kind
    name: str
    stack: Stack
    detail: str = ""
    graph: str = ""  # The title of the compile, export or trace that it belongs to.
    compile: int | None = None  # The index of that compile or export in the report.
    other_stacks: tuple[Stack, ...] = ()  # For what was made of several things.

    @property
    def stacks(self) -> tuple[Stack, ...]:
        return (self.stack, *self.other_stacks)


class Kernel(NamedTuple):
    """One call in Inductor's code. `stacks` has one for each line whose work it does."""

    name: str
    stacks: list[Stack]


class Time(NamedTuple):
    phase: str
    stack: Stack  # One frame, or none for time that belongs to no line.
    seconds: float


@dataclass(frozen=True)
class Compile:
    """One attempt of Dynamo's to compile a function, or one export."""

    id: str
    function: str
    stack: Stack
    reasons: list[Origin] = field(default_factory=list)
    outcome: str = "compiled"
    why: str = ""
    _times: list[Time] = field(default_factory=list, repr=False)

    @property
    def seconds(self) -> float:
        return sum(time.seconds for time in self._times)

    @property
    def phases(self) -> dict[str, float]:
        phases: dict[str, float] = {}
        for phase, _, seconds in self._times:
            phases[phase] = phases.get(phase, 0.0) + seconds
        return phases


class Failure(NamedTuple):
    """The exception that ended a run."""

    type: str
    message: str
    stack: Stack

    @classmethod
    def of(cls, error: BaseException, frame_filter: FrameFilter | None) -> "Failure":
        text = "".join(traceback.format_exception_only(error))  # It has the notes too.
        message = text.partition(type(error).__name__)[2].removeprefix(":").strip()
        stack = Stack.from_traceback(error.__traceback__).filter(frame_filter)
        return cls(type(error).__name__, message, stack)


@dataclass
class Report:
    title: str
    findings: list[Finding]
    # Each file's lines by number: all of them, or only those that some stack quotes.
    sources: dict[str, dict[int, str]] = field(default_factory=dict)
    failure: Failure | None = None
    rank: int | None = None
    compiles: list[Compile] = field(default_factory=list)
    gap: str = ""  # Why some of what happened may be missing, so that no gate may pass.
