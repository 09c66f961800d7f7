"""Stacks that stand where torch expects its `CapturedTraceback`."""

import traceback
from typing import Any

from ..._core import Stack
from .._internals import tracebacks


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


class GuardStack(CapturedStack):
    """Where plain torch has None. Guards are merged by comparing fields, and saved by pickling."""

    __slots__ = ()
    __hash__ = Stack.__hash__

    def __eq__(self, other: object) -> bool:
        return other is None or super().__eq__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def extract(*, script: bool = False, cpp: bool = False, skip: int = 0, **others: object) -> object:
    """In place of `CapturedTraceback.extract`, which alone can see C++ and TorchScript."""
    if script or cpp or others or skip < 0:
        return NotImplemented
    return CapturedStack._capture(skip + 1)


def format_all(tbs: Any) -> object:
    if not isinstance(tbs, list | tuple) or not any(isinstance(tb, Stack) for tb in tbs):
        return NotImplemented
    return [tb.format() for tb in tbs]


def capture_for_guard(_: None, guards: object, guard: Any, *, skip: int = 0, **kw: object) -> None:
    if guard.stack is None or type(guard.stack) is CapturedStack:
        guard.stack = GuardStack._capture(skip + 1)
        guard.stack.cleanup()
