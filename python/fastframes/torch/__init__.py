"""The user's line for PyTorch's nodes, guards, symbols and errors."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "fastframes.torch needs PyTorch. Run `pip install torch`, or install fastframes with its "
        '"torch" extra: `pip install ".[torch]"` in a checkout.',
        name="torch",
    ) from None

from .._findings import Compile, Kernel, Step
from ._explain import explain
from ._features import (
    enabled,
    find_lost_gradients,
    find_nans,
    install,
    profile,
    record,
    status,
    uninstall,
)
from ._nodes.mixin import StackTraceMixin, Tracer, symbolic_trace
from ._origins import Origin, nodes_without_stack, origins, stack_of, stacks_of
from ._recorder.recording import Recording
from ._redact import redact

__all__ = [
    "Compile",
    "Kernel",
    "Origin",
    "Recording",
    "StackTraceMixin",
    "Step",
    "Tracer",
    "enabled",
    "explain",
    "find_lost_gradients",
    "find_nans",
    "install",
    "nodes_without_stack",
    "origins",
    "profile",
    "record",
    "redact",
    "stack_of",
    "stacks_of",
    "status",
    "symbolic_trace",
    "uninstall",
]
