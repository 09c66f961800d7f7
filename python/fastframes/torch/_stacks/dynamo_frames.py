"""The stack that Dynamo simulates. While it compiles, the user's code is not on the real one."""

import weakref
from collections.abc import Iterable
from traceback import FrameSummary
from typing import Any

from ..._core import Frame
from .._internals import dynamo
from . import source_map

# One Frame for each place in one compile, so that nodes share their text and files are read once.
_frames_by_compile: "weakref.WeakKeyDictionary[object, dict[object, Frame]]" = (
    weakref.WeakKeyDictionary()
)


def of(translator: Any) -> list[Frame]:
    """Where a translator and those that inlined it stand, outermost first."""
    known = _frames_by_compile.setdefault(dynamo.compile_of(translator), {})
    frames = []
    while translator is not None:
        code, lineno, extent = dynamo.position_of(translator)
        key = (code.co_filename, code.co_name, lineno, extent)
        if key not in known:
            qualname = getattr(code, "co_qualname", None)
            known[key] = Frame(code.co_filename, lineno, code.co_name, qualname, *extent)
            if source_map.is_generated(code.co_filename):
                source_map.learn(code.co_filename, dynamo.module_behind(translator))
        frames.append(known[key])
        translator = dynamo.caller_of(translator)
    return frames[::-1]


def current() -> list[Frame]:
    translator = dynamo.running_translator()
    return of(translator) if translator is not None else []


def from_summaries(summaries: Iterable[FrameSummary] | None) -> list[Frame]:
    """Torch's columns come without the line that they end on, so they are of no use."""
    return [Frame(summary.filename, summary.lineno, summary.name) for summary in summaries or ()]
