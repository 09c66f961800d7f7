"""The location of a shape guard or a symbol's range, with its stack and the user's line."""

import dataclasses
from typing import Any

from ..._core import Frame, Stack
from .. import _settings
from .._internals.shapes import SLoc, quoted_place
from .stand_ins import CapturedStack


@dataclasses.dataclass(frozen=True)
class UserLocation(SLoc):
    """Carries the stack of a guard or a range, since the `ShapeEnv` may gain no attribute."""

    stack: Stack = dataclasses.field(default=Stack(), repr=False, compare=False)

    def __str__(self) -> str:
        """The user's line, then all that torch says."""
        original = SLoc(self.framework_loc, self.maybe_user_loc)
        if not (frames := self.stack.filter(_settings.frame_filter)):
            return str(original)
        frame = frames[-1]
        place = f"{frame.filename}:{frame.lineno} in {frame.name}"
        if original.maybe_user_loc is None or place.endswith(quoted_place(original)):
            return f"{frame.line}  # {place} {SLoc(self.framework_loc, None)}"
        return f"{frame.line}  # {place}, through {original}"

    def __deepcopy__(self, memo: object) -> "UserLocation":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return SLoc, (self.framework_loc, self.maybe_user_loc)


def with_stack(location: SLoc, frames: list[Frame]) -> UserLocation:
    return UserLocation(location.framework_loc, location.maybe_user_loc, CapturedStack(frames))
