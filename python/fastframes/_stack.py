"""Sets up the extension, and gives its types the methods that need no speed.

They are attached, not inherited: instances of a Python subclass are slower to make and free.
"""

import os
import traceback
from collections.abc import Iterable

from . import _core, _exec_frames, _source
from ._core import Frame, Stack
from ._filter import FrameFilter, checked_filter
from ._parse import parse
from ._tracebacks import as_traceback, from_traceback

FrameFields = tuple[str, int | None, str, str, int | None, int | None, int | None, str]


def format_all(stacks: Iterable[Stack]) -> list[list[str]]:
    """`format()` of each stack."""
    formatted = []
    for stack in stacks:
        if not isinstance(stack, Stack):
            raise TypeError(f"format_all() takes Stacks, not {type(stack).__name__}")
        formatted.append(stack.format())
    return formatted


def fields_of(frame: Frame) -> FrameFields:
    """The arguments that rebuild a frame. Pickles store them, so their order is fixed."""
    position = (frame.end_lineno, frame.colno, frame.end_colno)
    return (frame.filename, frame.lineno, frame.name, frame.qualname, *position, frame.line)


def _summary(self: Stack) -> traceback.StackSummary:
    """The frames as `traceback.extract_stack` gives them."""
    return traceback.StackSummary(
        traceback.FrameSummary(frame.filename, frame.lineno, frame.name, line=frame.line)
        for frame in self
    )


def _filter(self: Stack, frame_filter: FrameFilter | None = None) -> Stack:
    """The user's frames."""
    return checked_filter(frame_filter)._selector.select(self)


def _stack_repr(self: Stack) -> str:
    if not self:
        return "<Stack of 0 frames>"
    count = "1 frame" if len(self) == 1 else f"{len(self)} frames"
    return f"<Stack of {count}, ending at {self[-1].filename}:{self[-1].lineno}>"


def _attach(cls: type, **methods: object) -> None:
    for name, method in methods.items():
        setattr(cls, name, method)


_attach(
    Frame,
    __repr__=lambda self: f"<Frame {self.filename}:{self.lineno} in {self.name}>",
    __reduce__=lambda self: (Frame, fields_of(self)),
)
_attach(
    Stack,
    parse=staticmethod(parse),
    from_traceback=staticmethod(from_traceback),
    as_traceback=as_traceback,
    summary=_summary,
    filter=_filter,
    __str__=lambda self: "".join(self.format()),
    __repr__=_stack_repr,
    __reduce__=lambda self: (Stack, (tuple(self),)),
    __copy__=lambda self: self,
    # A copy must not keep the code alive once the original is cleaned up.
    __deepcopy__=lambda self, memo: type(self)(self),
)
_core.set_source_readers(_source.read_source, _source.show_filename)
_core.set_owner_finder(_exec_frames.find_owner)

if _walker := os.environ.get("FASTFRAMES_WALKER"):
    try:
        _core.use_walker(_walker)
    except ValueError as error:
        raise ValueError(f"FASTFRAMES_WALKER: {error}") from None
