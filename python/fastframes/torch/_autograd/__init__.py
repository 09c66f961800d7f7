"""The `autograd` hook: the forward line of each autograd node, and notes on backward errors."""

from .._hooks import Hook, Part
from . import checkpoints, compiled_autograd, compiled_functions, ddp, failures, tracebacks, writes

HOOK = Hook(
    "autograd",
    Part(tracebacks.PATCHES, failures.PATCHES),
    extras=(
        compiled_functions.PATCHES,
        checkpoints.PATCHES,
        compiled_autograd.PATCHES,
        writes.PATCHES,
        ddp.PATCHES,
    ),
)
