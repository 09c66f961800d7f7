"""Stacks that stand where torch expects its `CapturedTraceback`."""

import functools
import sys
import traceback
from collections.abc import Callable, Container, Iterator
from typing import Any

from torch._C._profiler import gather_traceback
from torch.utils._traceback import CapturedTraceback

from ..._core import Frame, Stack
from ..._filter import FrameFilter, checked_filter
from .._internals.target import Target
from . import indirect

_CAPTURED_TRACEBACK = Target("torch.utils._traceback:CapturedTraceback")
EXTRACT = _CAPTURED_TRACEBACK.member("extract")
ASSUMES = (
    _CAPTURED_TRACEBACK.member("cleanup"),
    _CAPTURED_TRACEBACK.member("format_all", "if tb.tb is None:", ".summary()"),
)


class CapturedStack(Stack):
    __slots__ = ()

    # Torch's `format_all` asks for a `summary` only if there is a native traceback here.
    tb = gather_traceback(python=False, script=False, cpp=False)

    def summary(self) -> traceback.StackSummary:
        """Lists the frames. As in torch, the model's frames precede one of Inductor's code."""
        summary = traceback.StackSummary()
        for frame in super().summary():
            summary += _frames_that_torch_adds(frame)
            summary.append(frame)
        return summary

    def format(self) -> list[str]:
        generated = _inductor_files()
        if generated and any(frame.filename in generated for frame in self):
            return self.summary().format()
        return super().format()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as torch's own does, with no frames, so that it loads without fastframes."""
        return CapturedTraceback, (None,)


def _inductor_code_cache() -> Any:
    return getattr(sys.modules.get("torch._inductor.codecache"), "PyCodeCache", None)


def _inductor_files() -> Container[str]:
    return getattr(_inductor_code_cache(), "linemaps", ())


def _frames_that_torch_adds(frame: traceback.FrameSummary) -> list[traceback.FrameSummary]:
    if frame.filename not in _inductor_files():
        return []
    added = _inductor_code_cache().stack_frames_for_code(frame.filename, frame.lineno) or []
    return [traceback.FrameSummary(f["filename"], f["line"], f["name"]) for f in reversed(added)]


class SplicedStack(CapturedStack):
    """A capture with indirect frames. What they stood for is spliced in when it is first read."""

    _parts: tuple[Stack, indirect.IndirectState, FrameFilter]

    @classmethod
    def of(
        cls, raw: Stack, state: indirect.IndirectState, frame_filter: FrameFilter
    ) -> "SplicedStack":
        stack = cls()
        stack._parts = (raw, state, frame_filter)
        return stack

    @property
    def raw(self) -> Stack:
        return self._parts[0]

    @property
    def state(self) -> indirect.IndirectState:
        return self._parts[1]

    def with_raw(self, innermost: Stack) -> "SplicedStack":
        """The same capture, with only some innermost frames of `raw`."""
        return self.of(innermost, *self._parts[1:])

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
        raw, state, own_filter = self._parts
        if checked_filter(frame_filter) is own_filter:  # Dynamo asks this of every shape guard.
            return indirect.spliced_user_frames(raw, state, own_filter)
        return self._whole.filter(frame_filter)


class CheckStack(CapturedStack):
    """The stack of a `torch._check`, with its message function, which runs only if it fails."""

    message: Callable[[], object]
