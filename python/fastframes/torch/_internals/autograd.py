"""Autograd: its engine, its running node, and the tensors that it saves for backward."""

import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .._reading import message_of, namespace_of_type, subclasses_of, wrapping_chain
from .fx import graph_of
from .target import Target

ENGINE = Target("torch.autograd.graph:_engine_run_backward")
# The engine enters the backward of an `autograd.Function` here, and so that of a compiled graph.
APPLY_BACKWARD = Target(
    "torch.autograd.function:BackwardCFunction.apply",
    also_called=("BackwardCFunction.apply_boxed",),
)
AOT_BACKEND = Target("torch._functorch.aot_autograd:aot_module_simplified")
FORWARD_META = Target("torch.fx.traceback:set_grad_fn_seq_nr", '"in_grad_fn"')


_CHANGED = "has been modified by an inplace operation"

# Autograd numbers its nodes in the order in which it makes them.
next_sequence_number = torch._C._autograd._get_sequence_nr


def engine_code() -> CodeType:
    return torch.autograd.graph._engine_run_backward.__code__


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def is_in_function() -> bool:
    """Whether an `autograd.Function`'s forward is running, which turns both kinds of grad off."""
    is_off = not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled())
    return is_off and not torch.is_inference_mode_enabled()


def codes_of_forwards() -> Iterator[list[CodeType]]:
    """For `Function.apply` and for each subclass's forward: its decorators' code, then its own."""
    base = torch.autograd.Function
    forwards = (namespace_of_type(each).get("forward") for each in subclasses_of(base))
    entries: list[Any] = [namespace_of_type(base).get("apply"), *forwards]
    for entry in entries:
        is_method = type(entry) is staticmethod or type(entry) is classmethod
        chain = wrapping_chain(entry.__func__ if is_method else entry)
        if codes := [each.__code__ for each in chain]:
            yield codes


def running_derivative() -> tuple[int, bool] | None:
    """The running autograd node's sequence number, and whether it was taken after its forward."""
    function = torch._C._current_autograd_node()
    if function is None:
        return None
    return function._sequence_nr(), function.name() == "torch::autograd::CopySlices"


def handed_forward_text() -> str | None:
    """The forward stack that AOTAutograd hands down while one of its derivatives runs."""
    meta = torch.fx.traceback.get_current_meta()
    return meta.get("stack_trace") if meta.get("in_grad_fn") else None


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def saved_inputs_of_backward(ctx: Any) -> list[Node]:
    """A compiled backward's placeholders, from the first saved tensor on. Empty if cached."""
    function_class = getattr(ctx, "_forward_cls", None)
    lazy = getattr(function_class, "_lazy_backward_info", None)
    graph = graph_of(getattr(lazy, "bw_module", None))
    return [] if graph is None else graph.find_nodes(op="placeholder")[len(ctx.symints) :]


def was_changed(saved_tensor: Any) -> bool:
    return _CHANGED in refusal_to_unpack(saved_tensor)


def refusal_to_unpack(saved_tensor: Any) -> str:
    """The message of the error that unpacking a saved tensor raises, or an empty string."""
    # Torch 2.9 has no way to ask. A hook is the user's code, and turns torch's checks off.
    if hasattr(saved_tensor, "unpack") and saved_tensor.unpack_hook is None:
        try:
            saved_tensor.unpack()
        except RuntimeError as error:
            return str(error)
    return ""


def says_saved_tensor_changed(error: BaseException) -> bool:
    return _CHANGED in message_of(error)


class Versions(NamedTuple):
    found: int
    expected: int


def versions_in(error: BaseException) -> Versions | None:
    """The versions in the error for a changed tensor. Nothing else tells the one that was saved."""
    match = re.search(r"is at version (\d+); expected version (\d+)", message_of(error))
    return Versions(int(match[1]), int(match[2])) if match else None


def version_of(tensor: torch.Tensor) -> int | None:
    """A count of the writes to a tensor, read without a mode or a subclass noticing."""
    with torch._C.DisableTorchFunction():
        return None if tensor.is_inference() else tensor._version


def type_and_shape(tensor: torch.Tensor) -> tuple[torch.dtype, list[int]] | None:
    with torch._C.DisableTorchFunction():
        return None if tensor.is_nested else (tensor.dtype, list(tensor.shape))
