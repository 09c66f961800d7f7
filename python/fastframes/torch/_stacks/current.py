"""The one way to ask for the stack at this moment, and for the user's frames in it."""

import itertools
from collections.abc import Iterable
from typing import Any

from ..._core import Frame, Stack, extract
from ..._filter import FrameFilter, is_operator_library
from .. import _settings
from .._internals import dynamo, fx
from . import indirect
from .dynamo_frames import Position
from .source_map import running_frames
from .stand_ins import CapturedStack, SplicedStack


def capture(skip: int, tracing_context: Any) -> CapturedStack:
    """Every frame from the caller's outwards, torch's too, and those behind indirect ones.

    It holds no code, and leaves looking up lines, reading source and filtering to its reader.
    """
    stack: CapturedStack
    stack, depths = indirect.capture_with_depths(CapturedStack, skip + 1)
    behind = indirect.note_now(depths, tracing_context) if depths or tracing_context else None
    return stack if behind is None else SplicedStack.of(stack, behind, _settings.frame_filter)


def user_stack(captured: Iterable[Frame] | None = None) -> Stack:
    """The user's frames inside the outermost trace, or else the line that started it.

    They are taken from an earlier capture, or by default from the running code.
    """
    stack = Stack(capture(1, dynamo.tracing_context()) if captured is None else captured)
    root = next((index for index, frame in enumerate(stack) if fx.starts_trace(frame)), None)
    if root is None:
        return stack.filter(_settings.frame_filter)
    inside = stack[root:].filter(_settings.frame_filter)
    if inside or indirect.runs_graph(stack[root:]):  # A node without a line passes none on.
        return inside
    return stack.filter(_settings.frame_filter)[-1:]


def user_frames(innermost: Stack, frame_filter: FrameFilter) -> Stack:
    """The user's frames among the `innermost` of those that run now, and behind them."""
    _, depths = indirect.capture_with_depths(Stack, 0)
    behind = indirect.note_now(depths, dynamo.tracing_context())
    return indirect.spliced_user_frames(innermost, behind, frame_filter)


def simulated_frames(position: Position | None) -> Stack:
    """The user's frames where Dynamo stands, or stood."""
    return indirect.simulated_stack(position, _settings.frame_filter)


def calling_line() -> Stack:
    """The innermost of the user's frames that really run."""
    return Stack(extract().filter(_settings.frame_filter)[-1:])


def is_under_operator_library() -> bool:
    """Whether one runs inside the user's innermost line. It may be tracing its own patterns."""
    is_users = _settings.frame_filter._verdicts
    filenames = (frame.f_code.co_filename for frame in running_frames())
    return any(map(is_operator_library, itertools.takewhile(lambda f: not is_users[f], filenames)))
