"""Autograd: which forward operation the running derivative belongs to."""

from types import CodeType, ModuleType

import torch

from .assumptions import assume

BACKWARD = (
    assume("torch.autograd.graph:_engine_run_backward"),
    assume("torch.fx.traceback:set_grad_fn_seq_nr", '"in_grad_fn"'),
)

# `setup_stacktrace_preservation_hooks` appends this to the stack of a sum of gradients.
SUM_OF_GRADIENTS = "Gradient addition node due to multiple use of tensor around:"

# Autograd numbers its functions in the order in which it makes them.
next_sequence_number = torch._C._autograd._get_sequence_nr


def engine_code() -> CodeType:
    return torch.autograd.graph._engine_run_backward.__code__


def running_derivative() -> tuple[int, bool] | None:
    """Its number, and whether it got that after its forward operation ran, not before."""
    function = torch._C._current_autograd_node()
    if function is None:
        return None
    return function._sequence_nr(), function.name() == "torch::autograd::CopySlices"


def handed_forward_text() -> str | None:
    """The forward stack that AOTAutograd hands down while one of its derivatives runs."""
    meta = torch.fx.traceback.get_current_meta()
    return meta.get("stack_trace") if meta.get("in_grad_fn") else None


def backward_methods(function_module: ModuleType) -> list[str]:
    """The engine enters a compiled backward through these."""
    present = vars(function_module.BackwardCFunction)
    return [f"BackwardCFunction.{name}" for name in ("apply", "apply_boxed") if name in present]


def version_of(tensor: torch.Tensor) -> int | None:
    """A count of the writes to a tensor, read without a mode or a subclass noticing."""
    with torch._C.DisableTorchFunction():
        return None if tensor.is_inference() else tensor._version


def type_and_shape(tensor: torch.Tensor) -> tuple[torch.dtype, list[int]] | None:
    with torch._C.DisableTorchFunction():
        return None if tensor.is_nested else (tensor.dtype, list(tensor.shape))
