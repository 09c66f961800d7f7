"""The stacks of a `ShapeEnv`: takes ours, and reads both ours and torch's."""

import sys
import traceback
from typing import Any

from ..._core import Stack
from .._internals import shapes
from . import current, dynamo_frames
from .guard_location import with_stack
from .stand_ins import CapturedStack


def capture_for_symbol(_: object, shape_env: Any, *args: object, **kwargs: object) -> None:
    stacks = shapes.symbol_stacks(shape_env)
    stacks[next(reversed(stacks))] = CapturedStack(current.full_frames(1))


def capture_for_assert(_: None, runtime_assert: Any, *args: object, **kwargs: object) -> None:
    object.__setattr__(runtime_assert, "stack", CapturedStack(current.full_frames(1)))


def capture_for_location(result: tuple[Any, str], *args: object, **kwargs: object) -> object:
    # An error's own text stays as it is; the `errors` hook adds a note to it.
    if shapes.writes_data_dependent_error(sys._getframe(1).f_code.co_name):
        return None
    location, *others = result
    return with_stack(location, current.full_frames(1)), *others


def stack_of_location(location: object) -> Stack:
    if (stack := getattr(location, "stack", None)) is not None:
        return stack_of_captured(stack)
    frame = getattr(location, "framework_loc", None)
    is_place = isinstance(frame, traceback.FrameSummary)
    return current.user_stack(dynamo_frames.from_summaries([frame] if is_place and frame else []))


def stack_of_captured(captured: Any) -> Stack:
    """For one of our stacks or a `CapturedTraceback`."""
    if isinstance(captured, Stack):
        return current.user_stack(captured)
    return current.user_stack(dynamo_frames.from_summaries(captured.summary()))
