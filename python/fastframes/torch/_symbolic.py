"""The stack that Dynamo simulates. While it compiles, the user's code is not on the real one."""

import weakref
from collections.abc import Iterable
from traceback import FrameSummary
from typing import Any

from torch._guards import TracingContext

from .._core import Frame
from . import _source_map

# One Frame for each place in one compile, so that nodes share their text and files are read once.
_frames_by_compile: "weakref.WeakKeyDictionary[object, dict[object, Frame]]" = (
    weakref.WeakKeyDictionary()
)


def frames_of(translator: Any) -> list[Frame]:
    """Where a translator and those that inlined it stand, outermost first."""
    known = _frames_by_compile.setdefault(translator.output.tracing_context, {})
    frames = []
    while translator is not None:
        code = translator.f_code
        lineno = translator.lineno if translator.lineno > 0 else code.co_firstlineno
        positions = getattr(translator.current_instruction, "positions", None)
        extent = tuple(positions[1:]) if positions and positions.lineno == lineno else ()
        key = (code.co_filename, code.co_name, lineno, extent)
        if key not in known:
            qualname = getattr(code, "co_qualname", None)
            known[key] = Frame(code.co_filename, lineno, code.co_name, qualname, *extent)
            if _source_map.is_generated(code.co_filename):
                _source_map.learn(code.co_filename, _module_behind(translator))
        frames.append(known[key])
        translator = getattr(translator, "parent", None)
    return frames[::-1]


def _module_behind(translator: Any) -> object:
    """The `self` of a generated `forward`."""
    from torch._dynamo.code_context import code_context

    code = translator.f_code
    context = code_context.get_context(code) if code_context.has_context(code) else {}
    if reference := context.get("orig_graphmodule"):
        return reference()
    variable = translator.symbolic_locals.get("self")
    if variable is None:
        return None
    # Any other look at a lazy variable would add a guard.
    return vars(variable.unwrap()).get("value") if variable.is_realized() else variable.peek_value()


def current_frames() -> list[Frame]:
    """Empty unless Dynamo stands at an instruction, as it does not while the backend runs."""
    from torch._dynamo import symbolic_convert

    context = TracingContext.try_get()
    root = getattr(symbolic_convert.tls, "current_tx", None)
    if context is None or context.loc_in_frame is None or root is None:
        return []
    translator = root.output.current_tx
    return frames_of(translator) if translator is not None else []


def from_summaries(summaries: Iterable[FrameSummary] | None) -> list[Frame]:
    """Torch's columns come without the line that they end on, so they are of no use."""
    return [Frame(summary.filename, summary.lineno, summary.name) for summary in summaries or ()]
