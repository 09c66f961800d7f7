"""Stacks that stand where torch expects its `CapturedTraceback`."""

import sys
import traceback
from typing import Any

from .._core import Stack


class CapturedStack(Stack):
    __slots__ = ()

    # Torch's own `format_all` reads this, and takes None for a stack with nothing to say.
    tb = None

    def summary(self) -> traceback.StackSummary:
        """Like torch's, it puts the model's frames before a frame of Inductor's code."""
        summary = traceback.StackSummary()
        for frame in super().summary():
            summary += _behind_inductor_code(frame.filename, frame.lineno)
            summary.append(frame)
        return summary

    def format(self) -> list[str]:
        linemaps = _inductor_code_cache() and _inductor_code_cache().linemaps
        if linemaps and any(frame.filename in linemaps for frame in self):
            return self.summary().format()
        return super().format()


class GuardStack(CapturedStack):
    """Where plain torch has None. Guards are merged by comparing fields, and saved by pickling."""

    __slots__ = ()
    __hash__ = Stack.__hash__

    def __eq__(self, other: object) -> bool:
        return other is None or super().__eq__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _inductor_code_cache() -> Any:
    return getattr(sys.modules.get("torch._inductor.codecache"), "PyCodeCache", None)


def _behind_inductor_code(filename: str, lineno: int | None) -> list[traceback.FrameSummary]:
    cache = _inductor_code_cache()
    if cache is None or filename not in cache.linemaps:
        return []
    frames = cache.stack_frames_for_code(filename, lineno) or []
    return [traceback.FrameSummary(f["filename"], f["line"], f["name"]) for f in reversed(frames)]
