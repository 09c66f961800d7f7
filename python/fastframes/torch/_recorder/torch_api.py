"""What a recording knows of Dynamo's graph breaks, its guards, and its ways to give up."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import count
from traceback import FrameSummary
from types import FrameType
from typing import Any

import torch

from .._internals import dynamo, files
from .._internals.target import Target
from .._reading import message_of, name_of_type, stored_attribute

_UNDER_A_MODE = "torch dispatch mode present"
CONVERT_FRAME = Target("torch._dynamo.convert_frame:CatchErrorsWrapper.__call__", _UNDER_A_MODE)
CAPTURE_BACKWARD = Target(
    "torch._dynamo.compiled_autograd:AutogradCompilerInstance.begin_capture", '"graph_id": self.id'
)
OUTCOMES = (
    Target("torch._dynamo.convert_frame:ConvertFrame.__call__", "config.suppress_errors"),
    dynamo.COMPILE.containing("is_recompilation(cache_size)"),
    Target("torch._dynamo.cache_size:CacheSizeRelevantForFrame", "num_cache_entries"),
    *dynamo.RECOMPILE_ERRORS,
    Target("torch._dynamo.exc:Unsupported", "real_stack"),
    Target("torch._dynamo.exc:UserError"),
    Target("torch._dynamo.exc:RestartAnalysis"),
    Target("torch._dynamo.types:ConvertFrameReturn", "guarded_code"),
    dynamo.TRANSLATOR.member("__init__", "self.one_graph"),
    dynamo.OUTPUT_GRAPH.member("__init__", "self.should_exit"),
)
GUARDS = (
    dynamo.OUTPUT_GRAPH.containing("input_source_to_sizes_strides"),
    Target("torch._guards:Guard", "create_fn_name", "code_list", "originating_source"),
    Target("torch._dynamo.guards:GuardBuilder.TENSOR_MATCH"),
    Target("torch._dynamo.guards:GuardBuilder.SHAPE_ENV"),
)

_call_numbers = count()


def reason_to_recompile(compile_arguments: list[Any]) -> str:
    """Says why a compile is a recompile, as far as the cache's size tells. Empty if it is none."""
    module = sys.modules["torch._dynamo.cache_size"]
    (size,) = (each for each in compile_arguments if type(each) is module.CacheSizeRelevantForFrame)
    if module.is_recompilation(size):
        return "torch gives no reason"
    # Torch counts only the versions of this `torch.compile` call if it has a cache of its own.
    if getattr(size, "total_cache_entries_all_regions", 0) > size.num_cache_entries:
        return "another `torch.compile` has compiled it, and `isolate_recompiles` keeps them apart"
    return ""


def mode_behind_skip(converted: Any) -> str:
    """The name of the dispatch mode for which Dynamo has just skipped a frame, if that is why."""
    dispatch: Any = torch.utils._python_dispatch
    if hasattr(converted, "skip_reason"):
        is_for_a_mode = _UNDER_A_MODE in (converted.skip_reason or "")
    else:  # Older releases give no reason, and go by this flag.
        is_skipped = converted.guarded_code is None
        is_for_a_mode = is_skipped and dispatch.is_in_any_mode_without_ignore_compile_internals()
    modes = dispatch._get_current_dispatch_mode_stack() if is_for_a_mode else ()
    users = [mode for mode in modes if stored_attribute(mode, "_mode_key") is None]
    return name_of_type(type(users[-1])) if users else ""


def is_graph_break(error: BaseException) -> bool:
    return dynamo.is_a(error, "Unsupported") and not dynamo.hits_recompile_limit(error)


def gives_up_quietly(error: BaseException) -> bool:
    """Whether this is a fallback to eager that torch 2.9 treats like a frame with no tensor op."""
    is_empty = re.search("no content in function call|No ops traced", message_of(error))
    return dynamo.is_a(error, "SkipFrame") and not is_empty


def traced_frames(error: object) -> list[FrameSummary]:
    """Returns the frames that Dynamo was tracing when it raised `error`."""
    return list(stored_attribute(error, "real_stack") or ())


def own_words_of(error: BaseException) -> str:
    """Returns an error's message, or the backend's inside it, without Dynamo's additions."""
    if isinstance(inner := stored_attribute(error, "inner_exception"), BaseException):
        return f"{name_of_type(type(inner))}: {own_words_of(inner)}".removesuffix(": ")
    first = stored_attribute(error, "msg")
    text = first if type(first) is str and first else message_of(error)
    return text.partition("\n\nfrom user code:")[0].strip()


def logged_break(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, list[FrameSummary]]:
    """The reason and the frames among the arguments of `log_graph_break`."""
    reason = kwargs.get("reason") or next(arg for arg in args if isinstance(arg, str))
    frames = traced_frames(kwargs.get("exc")) or kwargs.get("user_stack")
    return reason, frames or torch._guards.TracingContext.extract_stack()


def headline_of(reason: str) -> str:
    """The kind of a graph break, which its message has on the line before the explanation."""
    kind = re.search(r"(.*)\n  Explanation: ", reason)
    return kind[1].strip() if kind else reason.strip().partition("\n")[0]


def first_hint_in(reason: str) -> str:
    hint = re.search(r"\n +Hint: (.*)", reason)
    return hint[1].strip() if hint else ""


def number_of_outermost_call(running: Iterable[FrameType]) -> int | None:
    """Returns a serial number for the outermost running call of a compiled function, if any.

    The number is kept in the frame of torch's wrapper, so all the compiles of one call share it.
    """
    wrappers = [frame for frame in running if frame.f_code.co_filename == files.COMPILED_CALL]
    if not wrappers:
        return None
    number: int = wrappers[-1].f_locals.setdefault("<fastframes call>", next(_call_numbers))
    return number


def place_of(summary: FrameSummary) -> tuple[tuple[str, int | None], tuple[int | None, ...]]:
    """A frame's line, and its columns if this Python and this torch have them."""
    columns = (getattr(summary, name, None) for name in ("colno", "end_colno"))
    return (summary.filename, summary.lineno), tuple(columns)


def unfinished_graph(translator: Any) -> torch.fx.Graph | None:
    """The graph of a failed `fullgraph` trace, which no backend will see."""
    is_lost = translator.one_graph and not translator.output.should_exit
    return translator.output.graph if is_lost else None


def guards_of(output_graph: Any) -> Iterator[tuple[str, str, Any]]:
    """Yields each guard's name, what it checks and its user frames. Shape guards are left out."""
    for guard in output_graph.guards:
        check = guard.create_fn_name()
        if check == "SHAPE_ENV":
            continue
        detail = " and ".join(dict.fromkeys(guard.code_list or ()))
        layout = output_graph.input_source_to_sizes_strides.get(guard.originating_source)
        if check == "TENSOR_MATCH" and layout:
            detail = f"size {list(layout['size'])}"
        yield f"{check} {guard.name}".strip(), detail, guard.user_stack


def is_backward(graph_kwargs: Any) -> bool:
    """Whether this is a backward graph, or compiled autograd's, which torch passes as forward."""
    compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
    is_autograds = getattr(compiled_autograd, "in_compiled_autograd_region", False)
    return bool(graph_kwargs.get("is_backward") or is_autograds)


def seconds_taken_by(future: Any) -> float:
    """How long a worker took to compile a Triton kernel. 0 for other kernels, or if unfinished."""
    task = getattr(future, "future", None)
    if task is None or not task.done() or task.cancelled() or task.exception():
        return 0.0
    match task.result():
        case (_, int(microseconds)):
            return microseconds / 1e6
    return 0.0


def futures_in(module_globals: dict[str, object]) -> list[tuple[str, object]]:
    """The kernels of a generated module that are still being compiled, by name."""
    future = sys.modules["torch._inductor.codecache"].CodeCacheFuture
    return [(name, value) for name, value in module_globals.items() if isinstance(value, future)]
