"""The location of a shape guard or a symbol's range, as the user's line with its stack."""

import dataclasses
import traceback
from typing import Any

from ..._core import Frame, Stack
from .. import _settings
from .._internals.shapes import SLoc
from .stand_ins import CapturedStack


@dataclasses.dataclass(frozen=True)
class UserLocation(SLoc):
    """Carries the stack of a guard or a range, since the `ShapeEnv` may gain no attribute."""

    stack: Stack = dataclasses.field(default=Stack(), repr=False, compare=False)

    def __str__(self) -> str:
        frame = self.framework_loc
        if not isinstance(frame, traceback.FrameSummary):
            return super().__str__()
        return self.maybe_user_loc or f"({_place(frame)})"

    def __deepcopy__(self, memo: object) -> "UserLocation":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return SLoc, (self.framework_loc, self.maybe_user_loc)


def _place(frame: Frame | traceback.FrameSummary) -> str:
    return f"{frame.filename}:{frame.lineno} in {frame.name}"


def relocated(location: SLoc, frames: list[Frame]) -> UserLocation:
    """`location`, naming the user's line in place of torch's."""
    stack = CapturedStack(frames)
    users = stack.filter(_settings.frame_filter)
    framework, quoted = location.framework_loc, location.maybe_user_loc
    if users:
        frame = users[-1]
        if quoted is not None:
            quoted = f"{frame.line}  # {_place(frame)}"
        if not isinstance(framework, str):  # A str is an explanation, not a place.
            framework = traceback.FrameSummary(
                frame.filename, frame.lineno, frame.name, lookup_line=False
            )
    return UserLocation(framework, quoted, stack)
