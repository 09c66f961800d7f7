"""The patches of the `autograd` hook."""

from .._autograd import checkpoints, compiled_autograd, compiled_functions, failures, tracebacks
from .._internals import autograd, backward_graph, dynamo
from .._internals import checkpoints as checkpoint_facts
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

AUTOGRAD = Hook(_ANOMALY_MODE, (_COMPILED_FUNCTIONS, _CHECKPOINTS, _COMPILED_AUTOGRAD))
