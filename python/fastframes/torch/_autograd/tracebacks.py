"""Makes anomaly mode cheap: each autograd node keeps a capture, which is formatted on first use."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ... import _stack
from ..._core import Stack
from .._hooks import Part, Patch
from .._internals import files
from .._layers.names import Layer
from .._stacks import current, indirect
from .._stacks.stand_ins import SplicedStack
from . import torch_api

# By its path, since importing the command would slow down every `import fastframes.torch`.
_RUNS_PROGRAM = os.path.join(os.path.dirname(_stack.__file__), "_cli", "_program.py")
_WATCHES = tuple(
    os.path.join(os.path.dirname(_stack.__file__), "torch", each, "")
    for each in ("_watching", "_nans")
)
_CALLS_OPERATORS = files.in_torch("_ops.py")
_failures = itertools.count()


class FormattedStack(list[str]):
    """The list that `format_stack` returns, with room for a layer."""

    __slots__ = ("layer",)
    layer: Layer | None  # Set while operators are watched.

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (self.copy(),)


class Traceback(FormattedStack):
    """Stands in for that list, and is filled on first use."""

    # The extension sets `captured`, and leaves the other slots unset.
    __slots__ = ("__weakref__", "_is_filled", "captured", "failure")
    captured: Stack
    failure: int  # Set when the engine reads it, as it does for an error. It counts upwards.

    def fill(self) -> None:
        if not hasattr(self, "_is_filled"):
            frames = Stack(raw_frames(self.captured))
            ours = (n for n, frame in enumerate(frames, 1) if frame.filename == _RUNS_PROGRAM)
            list.__init__(self, _without_watcher(frames[max(ours, default=0) :]).format())
            self._is_filled = True

    def __iter__(self) -> Iterator[str]:
        if torch_api.is_engine(sys._getframe().f_back):
            self.failure = next(_failures)
        self.fill()
        return super().__iter__()

    def __radd__(self, other: list[str]) -> list[str]:
        return other + self.copy()


def _without_watcher(frames: Stack) -> Stack:
    """Leaves out the frames of a finder that lies above autograd, and its call of the operator."""
    is_ours = [frame.filename.startswith(_WATCHES) for frame in frames]
    return Stack(
        frame
        for frame, is_own, follows_ours in zip(frames, is_ours, [False, *is_ours], strict=False)
        if not (is_own or (follows_ours and frame.filename == _CALLS_OPERATORS))
    )


def _filling_first(method: Callable[..., Any]) -> Callable[..., Any]:
    def filled(*args: Any, **kwargs: Any) -> Any:
        for each in args:
            if type(each) is Traceback:
                each.fill()
        return method(*args, **kwargs)

    return filled


_NEED_NO_ITEMS = ("__new__", "__init__", "__getattribute__", "__class_getitem__", "__sizeof__")
for _name, _method in vars(list).items():
    if callable(_method) and _name not in (*vars(Traceback), *_NEED_NO_ITEMS):
        setattr(Traceback, _name, _filling_first(_method))


def raw_frames(captured: Stack) -> Stack:
    """Returns the frames that really ran, without the user's lines that a graph stands for."""
    return captured.raw if isinstance(captured, SplicedStack) else captured


def capture_through_graphs() -> Stack:
    return current.capture(1)


# Stands in for `format_stack`. It runs no Python code unless a graph or the engine is running.
capture = indirect.capturing.holder_function(
    Traceback, *torch_api.HANDS_DOWN_TEXT, capture_through_graphs
)


PATCHES = Part(
    Patch(torch_api.FORMAT_STACK, instead=capture, outermost=True),
    assumes=current.ASSUMES,
    called_natively=(capture_through_graphs, Traceback.__iter__),
)
