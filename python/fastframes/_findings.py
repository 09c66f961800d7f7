"""What a recording finds, as plain data. The torch layer writes it and the reports read it."""

import traceback
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from ._core import Frame, Stack
from ._filter import FrameFilter

Kind = Literal["node", "symbol", "guard", "specialization", "assert", "graph_break", "recompile"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class StartingLine(Stack):
    """The line that started a trace, for something in it that no line of the user's made."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type[Stack], tuple[tuple[Frame, ...]]]:
        return StartingLine, (tuple(self),)


class Finding(NamedTuple):
    kind: Kind
    name: str
    stack: Stack
    detail: str = ""
    graph: str = ""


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
