"""Dynamo: its translators, its rewritten code and its exceptions."""

import sys
from collections.abc import Sequence
from types import CodeType
from typing import Any

import torch

from ..._core import Frame, Stack, code_in
from ..._filter import GENERATED_BY_FX
from .._reading import stored_attribute
from . import files
from .target import MissingInTorchError, Target

_LIMIT = "Dynamo recompile limit exceeded"
_RESUME = "torch_dynamo_resume_in_"
_TRANSLATOR_MODULE = "torch._dynamo.symbolic_convert"
COMPILE = Target("torch._dynamo.convert_frame:_compile")
EXPORT = Target("torch.export._trace:_export")
TRANSLATOR = Target(f"{_TRANSLATOR_MODULE}:InstructionTranslatorBase")
TRANSLATE = TRANSLATOR.member("run")
OUTPUT_GRAPH = Target("torch._dynamo.output_graph:OutputGraph")
CALL_BACKEND = OUTPUT_GRAPH.member("call_user_compiler")
INSTALL_GLOBAL = OUTPUT_GRAPH.member("install_global_unsafe", "self.global_scope")
FIX_FLOATS = OUTPUT_GRAPH.member("remove_tensorify_specialized_graphargs")
TRACER = Target("torch._dynamo.output_graph:SubgraphTracer")
CREATE_NODE = TRACER.member("create_node")
BUILD_GUARDS = Target("torch._dynamo.guards:CheckFunctionManager.__init__")

# The event of compiling a backward graph when it first runs, and the function that logs it.
BACKWARD_COMPILE = (
    "entire_backward_compile",
    Target(
        "torch._functorch._aot_autograd.runtime_wrappers:_AutogradBackwardCompiler.get_or_compile",
        also_called=("AOTDispatchAutograd.post_compile",),
    ),
)

# What `position_of`, `running_translator` and `module_behind` read.
TRANSLATING = (
    TRANSLATOR.member(
        "__init__",
        "self.f_code",
        "self.lineno",
        "self.current_instruction",
        "self.parent",
        "self.symbolic_locals",
        "self.f_globals",
    ),
    Target(f"{_TRANSLATOR_MODULE}:InstructionTranslator.set_current_tx", "tls.current_tx"),
    OUTPUT_GRAPH.member("__init__", "self.tracing_context"),
    OUTPUT_GRAPH.member("current_tx"),
    Target("torch._dynamo.variables.lazy:LazyVariableTracker.peek_value"),
    Target("torch._guards:TracingContext.__init__", "self.loc_in_frame"),
    Target("torch._guards:tracing", "_TLS.tracing_context = "),
    Target("torch._dynamo.resume_execution:TORCH_DYNAMO_RESUME_IN_PREFIX", _RESUME[:-1]),
)
# How `graph_calls_in` recognizes the code that Dynamo has rewritten.
REWRITTEN_CODE = (
    COMPILE.containing("orig_code_map[out_code] = "),
    Target("torch._dynamo.utils:ExactWeakKeyDictionary.__contains__", "id(key) in self.values"),
)
# What `hits_recompile_limit` and `forbids_recompile` look for.
RECOMPILE_ERRORS = (
    Target("torch._dynamo.exc:FailOnRecompileLimitHit"),
    Target("torch._dynamo.exc:RecompileError"),
)

_RUNS_COMPILED = (*GENERATED_BY_FX, files.AOT_AUTOGRAD)


def _can_hide() -> bool:
    native = getattr(torch._C, "_dynamo", None)
    return hasattr(getattr(native, "eval_frame", None), "set_code_exec_strategy")


def check_can_hide() -> None:
    if not _can_hide():
        raise MissingInTorchError("torch._C._dynamo.eval_frame.set_code_exec_strategy is missing")


def hide(code: CodeType) -> None:
    """Keep Dynamo from compiling this code, and all that it calls, inside a compiled function."""
    if _can_hide():  # Otherwise no hook installs, but the package must import for the mixin.
        native: Any = torch._C._dynamo.eval_frame
        skip = native._FrameAction.SKIP
        native.set_code_exec_strategy(code, native._FrameExecStrategy(skip, skip))


def tracing_context() -> Any:
    """`TracingContext.try_get`, without the AttributeError that it makes where there is none."""
    return torch._guards._TLS.__dict__.get("tracing_context")


def running_translator(context: Any) -> Any:
    """The `InstructionTranslator` that is tracing now. None while the backend runs."""
    if context.loc_in_frame is None:
        return None
    thread = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
    root = getattr(thread, "current_tx", None)
    return None if root is None else root.output.current_tx


def graph_calls_in(stack: Stack) -> set[int]:
    """The indexes of the frames at which Dynamo's rewritten code calls its graph.

    The frames that they call show that. A stack with only the user's frames must hold their code.
    """
    frames = list(stack)
    calls = {
        index - 1
        for index, frame in enumerate(frames)
        if frame.filename == files.COMPILED_CALL and _runs_graph(frames[index : index + 3])
    }
    rewritten = getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", ())
    for index, code in enumerate(code_in(stack)):
        if code and code in rewritten and frames[index].lineno == code.co_firstlineno:
            calls.add(index)
    return calls


def _runs_graph(callees: Sequence[Frame]) -> bool:
    wrapper, *inner = callees
    # `torch.compiler.disable` has the same wrapper, around a function of the user's.
    return wrapper.name == "_fn" and any(f.filename.startswith(_RUNS_COMPILED) for f in inner)


def resumes(caller: Frame, callee: Frame) -> bool:
    """Whether `callee` is the rest of `caller`'s own function, after a graph break."""
    if not callee.name.startswith(_RESUME) or callee.filename != caller.filename:
        return False
    # With `nested_graph_breaks`, a function also calls the rest of the one that it had called.
    return original_name(callee.name) == original_name(caller.name)


def start_of(code: CodeType) -> Frame:
    return Frame(code.co_filename, code.co_firstlineno, code.co_name)


def original_name(name: str) -> str:
    return name.removeprefix(_RESUME).rpartition("_at_")[0] if name.startswith(_RESUME) else name


def caller_of(translator: Any) -> Any:
    return getattr(translator, "parent", None)


def position_of(translator: Any) -> tuple[CodeType, int, tuple[Any, ...]]:
    """A translator's code and line, and where known the last line and the columns."""
    code = translator.f_code
    lineno = translator.lineno if translator.lineno > 0 else code.co_firstlineno
    positions = getattr(translator.current_instruction, "positions", None)
    return code, lineno, tuple(positions[1:]) if positions and positions.lineno == lineno else ()


def module_behind(translator: Any) -> object:
    """The GraphModule whose generated `forward` a translator is tracing."""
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


def is_a(error: BaseException, *class_names: str) -> bool:
    """Whether `error` is of one of these classes of Dynamo's. A release may lack some of them."""
    module = sys.modules.get("torch._dynamo.exc")
    return issubclass(type(error), tuple(getattr(module, name, ()) for name in class_names))


def is_compiled_graph(output_graph: Any, global_name: str) -> bool:
    return global_name.startswith("__compiled_fn") and not output_graph.export


def compile_context() -> object:
    """Torch's object for the running compile. It enters that again for the backward graph."""
    return torch._guards.CompileContext.try_get()


def hits_recompile_limit(error: BaseException) -> bool:
    kinds = ("FailOnRecompileLimitHit", "RecompileLimitExceeded")
    return is_a(error, *kinds) or stored_attribute(error, "gb_type") == _LIMIT


def forbids_recompile(error: BaseException) -> bool:
    return hits_recompile_limit(error) or is_a(error, "RecompileError")
