"""The patches that `profile` adds to those of a recording."""

from .._internals import autograd, dynamo, inductor, kineto, wrapper_code
from .._profiling import profiler
from .autograd_table import ENGINE
from .loading import Hook, Part
from .patching import Patch
from .recorder_table import TUNING
from .targets import AOT, COMPILE, COMPILED_GRAPH, EXPORT, GRAPH_MODULE

_OTHER_PROFILERS = (
    "torch.autograd.profiler:profile._prepare_trace",
    "torch.autograd.profiler:emit_itt.__enter__",
    "torch.autograd.profiler:emit_nvtx.__enter__",
    "torch.autograd.profiler_legacy:profile.__enter__",
)

_LINES = Part(
    (
        *(Patch(at, before=profiler.before_compiling, outermost=True) for at in (COMPILE, EXPORT)),
        Patch(f"{GRAPH_MODULE}.recompile", after=profiler.after_recompiling),
        Patch(ENGINE, before=profiler.before_pass),
        Patch(
            "torch.autograd.function",
            each=autograd.backward_methods,
            before=profiler.before_function,
            outermost=True,
        ),
        *(Patch(at, before=profiler.before_other_profiler) for at in _OTHER_PROFILERS),
    ),
    (*kineto.PROFILER, *dynamo.OWN_CODE),
)
_KERNELS = Part(
    (
        Patch(f"{COMPILED_GRAPH}.__call__", before=profiler.before_graph),
        Patch(
            f"{AOT}.runtime_wrappers:_AutogradBackwardCompiler.get_or_compile",
            before=profiler.before_compiling,
        ),
        *(Patch(at, before=profiler.before_compiling, outermost=True) for at in TUNING),
    ),
    wrapper_code.TEXT,
    gives="the lines of compiled code in a profile",
    since=inductor.FIRST_RELEASE,
)

PROFILER = Hook(_LINES, (_KERNELS,))
