"""What it takes to run a compiled graph again, and how torch prints a tensor."""

import contextlib
import re
from types import FrameType

import torch
from torch.fx import Graph, Node

from .._internals import files
from .._internals.autograd import version_of
from .._internals.fx import value_of
from .._internals.target import Target
from .._stacks.source_map import running_frames

HAS_GLOBAL_HOOK = Target("torch.nn.modules.module:_has_any_global_hook")
PRINT = Target("torch._tensor_str:_str", "_disable_current_modes()")

_WRITES_UNSEEN = re.compile(r"_foreach_\w+_(\.|$)|_fused_|_get_data_attr")
_COMPARES_FOR_TESTS = files.in_torch("testing/_comparison.py")
_OWN_PACKAGES = ("torch", "_operator", "operator", "builtins", "math")


def inputs_that_may_change(graph: Graph, nodes: list[Node]) -> tuple[int, ...]:
    """Returns the positions of the inputs that a graph may write.

    Fake tensors miss some writes, so only a parameter is ever trusted to stay as it is.
    """
    names = (str(getattr(node.target, "__name__", node.target)) for node in nodes)
    hides_writes = any(_WRITES_UNSEEN.match(name) for name in names)
    traced = map(value_of, graph.find_nodes(op="placeholder"))
    return tuple(
        position
        for position, each in enumerate(traced)
        if hides_writes or not isinstance(each, torch.nn.Parameter) or version_of(each) != 0
    )


def calls_users_python(node: Node) -> bool:
    """Whether running a node runs code of the user's, other than as a custom operator."""
    target = node.target
    if node.op == "get_attr":  # It may be a subgraph, which is called as a module.
        return bool(torch.nn.modules.module._has_any_global_hook())
    if node.op == "call_module" or str(target) == "print":
        return True
    if isinstance(target, str | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return False
    package = (getattr(target, "__module__", None) or "torch").partition(".")[0]
    return package not in _OWN_PACKAGES


def without_autograd() -> contextlib.AbstractContextManager[object]:
    """Turns autograd off. Unlike `no_grad`, it also skips an operator's autograd kernels."""
    return torch._C._AutoDispatchBelowAutograd()


def graph_is_kept() -> bool:
    """Whether the running backward pass has `retain_graph=True`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def without_saving_hooks() -> contextlib.AbstractContextManager[object]:
    """Hides the tensors that autograd saves from a checkpoint, which counts them."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach)


def tensor_printed_by(frame: FrameType) -> torch.Tensor | None:
    """The tensor that a frame is about to turn into text, if it is the function of `PRINT`."""
    return frame.f_locals["self"] if frame.f_code is torch._tensor_str._str.__code__ else None


def is_wording_values() -> bool:
    """Whether torch reads a number to show it: for an f-string, or in `assert_close`'s message."""
    codes = (frame.f_code for frame in running_frames())
    return any(
        each is torch.Tensor.__format__.__code__ or each.co_filename == _COMPARES_FOR_TESTS
        for each in codes
    )
