"""Follows exceptions' chains, and converts between their tracebacks and stacks."""

import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, TracebackType

from ._core import Frame, Stack, frame_at


def chain_of(error: BaseException | None, earlier: BaseException | None) -> Iterator[BaseException]:
    """Yields `error` and its causes, up to `earlier`, which was being handled all along."""
    seen = {id(None), id(earlier)}
    link = error
    while link is not None and id(link) not in seen:
        yield link
        seen.add(id(link))
        link = link.__cause__ or link.__context__


def from_traceback(tb: TracebackType | None) -> Stack:
    """The frames of an exception's traceback. It holds none of their locals or code."""
    if tb is not None and not isinstance(tb, TracebackType):
        raise TypeError(f"expected a traceback or None, not {type(tb).__name__}")
    frames = []
    while tb is not None:
        frame = frame_at(tb.tb_frame.f_code, tb.tb_lasti)
        lineno = tb.tb_lineno
        if lineno != frame.lineno:  # The traceback was built by hand.
            known = lineno is not None and lineno > 0
            frame = Frame(frame.filename, lineno if known else None, frame.name, frame.qualname)
        frames.append(frame)
        tb = tb.tb_next
    return Stack(frames)


def as_traceback(self: Stack) -> TracebackType | None:
    """A real traceback with these files, lines and names, or None for an empty stack."""
    tb = None
    for frame in self[::-1]:
        tb = TracebackType(tb, _frame_object(frame), -1, frame.lineno or 0)
    return tb


def _never_started() -> Iterator[None]:
    yield


def _frame_object(frame: Frame) -> FrameType:
    # A generator that never ran has a frame with no caller, so it keeps no locals alive.
    code = _never_started.__code__.replace(
        co_filename=frame.filename, co_name=frame.name, co_firstlineno=frame.lineno or 0
    )
    if sys.version_info >= (3, 11):
        code = code.replace(co_qualname=frame.qualname)
    frame_object: FrameType = FunctionType(code, {})().gi_frame
    return frame_object
