"""The patches of the `autograd` hook, and those that `find_nans` adds."""

from .._autograd import checkpoints, compiled_autograd, compiled_functions, failures, tracebacks
from .._internals import autograd, backward_graph, compiled_calls, dynamo, operators
from .._internals import checkpoints as checkpoint_facts
from .._nans import compiled, finder
from .loading import Hook, Part
from .patching import Patch
from .targets import OUTPUT_GRAPH, USER_FRAMES

ENGINE = "torch.autograd.graph:_engine_run_backward"

_ANOMALY_MODE = Part(
    (
        Patch("torch.fx.traceback:format_stack", instead=tracebacks.capture, outermost=True),
        Patch(ENGINE, failed=failures.note_failed_pass),
    ),
    (*USER_FRAMES, *backward_graph.ANOMALY_MODE),
)
_COMPILED_FUNCTIONS = Part(
    (
        Patch(f"{OUTPUT_GRAPH}.call_user_compiler", before=compiled_functions.before_backend),
        Patch(
            "torch.autograd.function:FunctionMeta.__init__",
            after=compiled_functions.after_new_class,
        ),
        Patch(
            "torch.autograd.function",
            each=autograd.backward_methods,
            failed=compiled_functions.note_failed_backward,
        ),
    ),
    dynamo.RUNNING,
    gives="the compiled function of a failing backward",
)
_CHECKPOINTS = Part(
    (Patch(f"{checkpoint_facts.MODULE}:_Holder.__init__", after=checkpoints.capture_for_holder),),
    checkpoint_facts.RECOMPUTING,
    gives="notes on a `CheckpointError`",
)
_COMPILED_AUTOGRAD = Part(
    (
        Patch(
            "torch._dynamo.compiled_autograd:AutogradCompilerInstance.set_node_origin",
            after=compiled_autograd.after_new_origin,
        ),
    ),
    gives="lines for compiled autograd",
)
_NANS_IN_GRAPHS = Part(
    (
        Patch(f"{OUTPUT_GRAPH}.install_global_unsafe", after=compiled.watch_new_graph),
        Patch(
            "torch.autograd.function",
            each=autograd.backward_methods,
            before=compiled.look_away_from_backward,
        ),
        Patch(
            "torch.autograd.function",
            each=autograd.backward_methods,
            before=compiled.before_backward,
            after=compiled.after_backward,
        ),
    ),
    (*dynamo.RUNNING, *compiled_calls.CALLS, *operators.MODES),
    gives="the lines of NaNs in compiled code",
)
_ESCAPES = Part(
    (
        Patch(ENGINE, before=finder.before_pass, after=finder.after_pass),
        Patch("torch._tensor:Tensor.tolist", after=finder.after_tolist),
        Patch("torch.amp.grad_scaler:GradScaler.scale", after=finder.after_scaling),
    ),
    (*backward_graph.ANOMALY_MODE, *operators.MODES),
)

AUTOGRAD = Hook(
    _ANOMALY_MODE, (_COMPILED_FUNCTIONS, _CHECKPOINTS, _COMPILED_AUTOGRAD, _NANS_IN_GRAPHS)
)
NANS = Hook(_ESCAPES)
