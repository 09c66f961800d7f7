"""How a compile goes: its id, its graph breaks, and the ways in which Dynamo gives up."""

import re
from collections.abc import Sequence
from itertools import pairwise
from traceback import FrameSummary
from types import CodeType
from typing import Any

import torch

from ..._core import Frame, Stack
from .._reading import message_of, stored_attribute
from . import dynamo, files
from .assumptions import assume

_LIMIT = "Dynamo recompile limit exceeded"
_RESUME = "torch_dynamo_resume_in_"

OUTCOMES = (
    assume("torch._dynamo.convert_frame:_compile", "compile_id: CompileId", "guarded_code"),
    assume("torch._dynamo.convert_frame:ConvertFrame.__call__", "config.suppress_errors"),
    assume("torch._dynamo.exc:Unsupported", "UserError", "FailOnRecompileLimitHit", "real_stack"),
    assume("torch._dynamo.resume_execution:TORCH_DYNAMO_RESUME_IN_PREFIX", _RESUME[:-1]),
    assume("torch._guards:CompileContext.try_get"),
)


def compile_context() -> object:
    """One object for each compile. Torch enters it again when it compiles the backward graph."""
    return torch._guards.CompileContext.try_get()


def hits_recompile_limit(error: BaseException) -> bool:
    kinds = ("FailOnRecompileLimitHit", "RecompileLimitExceeded")
    return dynamo.is_a(error, *kinds) or stored_attribute(error, "gb_type") == _LIMIT


def forbids_recompile(error: BaseException) -> bool:
    return hits_recompile_limit(error) or dynamo.is_a(error, "RecompileError")


def is_graph_break(error: BaseException) -> bool:
    return dynamo.is_a(error, "Unsupported") and not hits_recompile_limit(error)


def skips_frame(error: BaseException) -> bool:
    """Dynamo passes over these without `suppress_errors`."""
    return dynamo.is_a(error, "Unsupported", "UserError", "SkipFrame")


def gives_up_quietly(error: BaseException) -> bool:
    """Torch 2.9 ends such a compile as it does that of a function with no tensor operation."""
    is_empty = re.search("no content in function call|No ops traced", message_of(error))
    return dynamo.is_a(error, "SkipFrame") and not is_empty


def traced_frames(error: object) -> list[FrameSummary]:
    """Where Dynamo stood when it raised `error`."""
    return list(stored_attribute(error, "real_stack") or ())


def own_words_of(error: BaseException) -> str:
    """An error's message, without the traceback and the advice that Dynamo appends."""
    first = stored_attribute(error, "msg")
    text = first if type(first) is str and first else message_of(error)
    return text.partition("\n\nfrom user code:")[0].strip()


def logged_break(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, list[FrameSummary]]:
    """From the arguments of `log_graph_break`. Older releases pass it no exception."""
    reason = kwargs.get("reason") or next(arg for arg in args if isinstance(arg, str))
    frames = traced_frames(kwargs.get("exc")) or kwargs.get("user_stack")
    return reason, frames or torch._guards.TracingContext.extract_stack()


def headline_of(reason: str) -> str:
    """A break's message has its kind on the line before the explanation."""
    kind = re.search(r"(.*)\n  Explanation: ", reason)
    return kind[1].strip() if kind else reason.strip().partition("\n")[0]


def enters_compiled_code(frame: Frame) -> bool:
    return frame.filename == files.COMPILED_CALL


def place_of(summary: FrameSummary) -> tuple[tuple[str, int | None], tuple[int | None, ...]]:
    """The line, and the columns if this Python and this torch have them."""
    columns = (getattr(summary, name, None) for name in ("colno", "end_colno"))
    return (summary.filename, summary.lineno), tuple(columns)


def start_of(code: CodeType) -> Frame:
    return Frame(code.co_filename, code.co_firstlineno, code.co_name)


def without_resumed(frames: Sequence[Frame]) -> list[Frame]:
    """After a graph break a function calls its own rest, and is no caller of that."""

    def resumes(frame: Frame, callee: Frame) -> bool:
        return callee.name.startswith(_RESUME) and callee.filename == frame.filename

    return [frame for frame, callee in pairwise(frames) if not resumes(frame, callee)] + [
        *frames[-1:]
    ]


def callers_of(start: Frame, running: Stack) -> Stack:
    """For the rest of a function after a graph break, those of the function."""
    return Stack(without_resumed([*running, start])[:-1])
