"""Stacks that stand where torch expects its `CapturedTraceback`."""

import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ..._core import Frame, Stack
from ..._filter import FrameFilter, checked_filter
from .. import _settings
from .._internals import files, tracebacks
from . import indirect


class CapturedStack(Stack):
    __slots__ = ()

    # Torch's own `format_all` reads this, and takes None for a stack with nothing to say.
    tb = None

    def summary(self) -> traceback.StackSummary:
        """Like torch's, it puts the model's frames before a frame of Inductor's code."""
        summary = traceback.StackSummary()
        for frame in super().summary():
            summary += tracebacks.frames_behind_inductor_code(frame.filename, frame.lineno)
            summary.append(frame)
        return summary

    def format(self) -> list[str]:
        generated = tracebacks.inductor_files()
        if generated and any(frame.filename in generated for frame in self):
            return self.summary().format()
        return super().format()

    def __reduce__(self) -> tuple[Any, ...]:
        """What torch saves must load without fastframes."""
        return tracebacks.PICKLED


class SplicedStack(CapturedStack):
    """A capture with indirect frames. What they stood for is spliced in when it is first read."""

    _parts: tuple[Stack, indirect.Behind, FrameFilter]

    @classmethod
    def of(cls, raw: Stack, behind: indirect.Behind, frame_filter: FrameFilter) -> "SplicedStack":
        stack = cls()
        stack._parts = (raw, behind, frame_filter)
        return stack

    @property
    def raw(self) -> Stack:
        return self._parts[0]

    @property
    def behind(self) -> indirect.Behind:
        return self._parts[1]

    @functools.cached_property
    def _whole(self) -> CapturedStack:
        return CapturedStack(indirect.spliced(*self._parts))

    def __len__(self) -> int:
        return len(self._whole)

    def __iter__(self) -> Iterator[Frame]:
        return iter(self._whole)

    def __getitem__(self, index: Any) -> Any:
        return self._whole[index]

    def __eq__(self, other: object) -> bool:
        return other == self._whole

    def __ne__(self, other: object) -> bool:
        return other != self._whole

    def __hash__(self) -> int:
        return hash(self._whole)

    def __deepcopy__(self, memo: object) -> "SplicedStack":
        return self

    def format(self) -> list[str]:
        return self._whole.format()

    def filter(self, frame_filter: FrameFilter | None = None) -> Stack:
        raw, behind, own_filter = self._parts
        if checked_filter(frame_filter) is own_filter:  # Dynamo asks this of every shape guard.
            return indirect.spliced_user_frames(raw, behind, own_filter)
        return self._whole.filter(frame_filter)


class CheckStack(CapturedStack):
    """The stack of a `torch._check`, with its message function, which runs only if it fails."""

    message: Callable[[], object]


class GuardStack(CapturedStack):
    """A guard's stack where plain torch has None.

    It equals None and pickles as None, since guards are merged by comparing fields, and saved.
    """

    __slots__ = ()
    __hash__ = Stack.__hash__

    def __eq__(self, other: object) -> bool:
        return other is None or super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return other is not None and super().__ne__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def extract(*, script: bool = False, cpp: bool = False, skip: int = 0, **others: object) -> object:
    """Stands in for `CapturedTraceback.extract`, unless C++ or TorchScript frames are wanted."""
    if script or cpp or others or skip < 0:
        return NotImplemented
    # Without the `dynamo` hook, only spare a ShapeEnv the capture that we are about to replace.
    if "dynamo" in _settings.active_hooks or sys._getframe(1).f_code.co_filename == files.SHAPE_ENV:
        return CapturedStack._capture(skip + 1)
    return NotImplemented


def format_all(tbs: Any) -> object:
    if not isinstance(tbs, list | tuple) or not any(isinstance(tb, Stack) for tb in tbs):
        return NotImplemented
    return [tb.format() for tb in tbs]


def capture_for_guard(_: None, guards: object, guard: Any, *, skip: int = 0, **kw: object) -> None:
    if guard.stack is None or type(guard.stack) is CapturedStack:
        guard.stack = GuardStack._capture_without_code(skip + 1)
