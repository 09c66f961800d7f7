"""Reads the autograd graph: its nodes' order, their saved tensors and what anomaly mode adds."""

from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch

from .._internals import autograd, fx
from .._internals.target import Target
from .._reading import message_of

FORMAT_STACK = fx.FORMAT_STACK.containing("if should_preserve_node_meta:")
ENGINE = autograd.ENGINE.containing("t_outputs")
GRAD_FN_OF = Target("torch.autograd.graph:_get_grad_fn_or_grad_acc")

GradFn = Any  # An autograd node. Their classes share no base.

# While this global is true, `format_stack` gives the `stack_trace` of the FX node being traced.
HANDS_DOWN_TEXT = (vars(torch.fx.traceback), "should_preserve_node_meta")


def is_grad_fn(value: object) -> bool:
    return issubclass(type(value), torch.autograd.graph.Node)


def _metadata_of(grad_fn: GradFn) -> Any:
    try:
        return grad_fn.metadata
    except RuntimeError:  # In torch 2.9, an `autograd.Function`'s `ctx` can outlive its node.
        return {}


def traceback_of(grad_fn: GradFn) -> object:
    return _metadata_of(grad_fn).get("traceback_")


def parent_of(grad_fn: GradFn) -> GradFn | None:
    """Returns the autograd node whose backward made this one, as anomaly mode records it."""
    return _metadata_of(grad_fn).get("parent_")


def name_of(grad_fn: GradFn) -> str:
    return str(grad_fn.name()).removeprefix("torch::autograd::")


def sequence_nr_of(grad_fn: GradFn) -> int:
    return int(grad_fn._sequence_nr())


running_grad_fn: Callable[[], GradFn | None] = torch._C._current_autograd_node


def is_engine(frame: FrameType | None) -> bool:
    """Whether a calling frame is the autograd engine's. Its device threads have no frame: None."""
    return frame is None or frame.f_code is autograd.engine_code()


def grad_fns_of(tensors_or_edges: Iterable[Any]) -> list[GradFn]:
    """Returns the `grad_fn` or `AccumulateGrad` of each, skipping tensors that need no gradient."""
    edge = torch.autograd.graph.GradientEdge
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return [
            torch.autograd.graph._get_grad_fn_or_grad_acc(each)
            for each in tensors_or_edges
            if isinstance(each, edge) or each.requires_grad
        ]


def next_of(grad_fn: GradFn) -> list[GradFn]:
    return [each for each, _ in grad_fn.next_functions if each is not None]


def reachable_from(roots: Iterable[GradFn]) -> list[GradFn]:
    """Returns the roots and all autograd nodes below them, each after all that feed it a gradient.

    This is the order in which compiled autograd numbers them.
    """
    roots = list(roots)
    waiting: dict[GradFn, int] = {}
    unseen = list(roots)
    while unseen:
        grad_fn = unseen.pop()
        if grad_fn not in waiting:
            unseen += next_of(grad_fn)
        waiting[grad_fn] = waiting.get(grad_fn, 0) + 1
    reached = roots
    order: list[GradFn] = []
    ready: list[GradFn] = []
    while True:
        for grad_fn in reached:
            waiting[grad_fn] -= 1
            if not waiting[grad_fn]:
                ready.append(grad_fn)
        if not ready:
            return order
        order.append(ready.pop())
        reached = next_of(order[-1])


def leaves_under(outputs: Iterable[Any]) -> list[torch.Tensor]:
    grad_fns = reachable_from(grad_fns_of(outputs))
    return [leaf for leaf in map(leaf_of, grad_fns) if leaf is not None]


def leaves_fed_by(outputs: Iterable[Any]) -> Iterator[torch.Tensor]:
    """Yields the leaves that a pass has given a gradient, even if a hook has taken it since.

    A custom or compiled backward may return none, so there only `.grad` counts.
    """
    roots = grad_fns_of(outputs)
    yield from (leaf for leaf in map(leaf_of, roots) if leaf is not None)
    for grad_fn in reachable_from(roots):
        for leaf in map(leaf_of, next_of(grad_fn)):
            if leaf is not None and (not is_custom(grad_fn) or leaf.grad is not None):
                yield leaf


def leaves_starved_in(outputs: Iterable[Any]) -> Iterator[tuple[GradFn, list[torch.Tensor]]]:
    """Yields each `autograd.Function` of the user's, for each input whose leaves lack a `.grad`."""
    grad_fns = reachable_from(grad_fns_of(outputs))
    has_none = {leaf.grad is None for leaf in map(leaf_of, grad_fns) if leaf is not None}
    if len(has_none) < 2:  # If no leaf has a `.grad`, hooks may have taken them all.
        return
    for grad_fn in filter(is_custom, grad_fns):
        if grad_fn._forward_cls.__module__.startswith("torch."):
            continue
        for below in next_of(grad_fn):
            leaves = [x for x in map(leaf_of, reachable_from([below])) if x is not None]
            if leaves and all(leaf.grad is None for leaf in leaves):
                yield grad_fn, leaves


def leaf_of(grad_fn: GradFn) -> torch.Tensor | None:
    return grad_fn.variable if type(grad_fn).__name__ == "AccumulateGrad" else None


def grad_fns_run_by(engine: FrameType) -> list[GradFn]:
    """Returns the autograd nodes that this frame's pass needs, ordered as by `reachable_from`."""
    given = engine.f_locals
    inputs = given["args"][3] if len(given["args"]) > 3 else given["kwargs"].get("inputs")
    order = reachable_from(grad_fns_of(given["t_outputs"]))
    if not inputs:
        return order
    needed = set(grad_fns_of(inputs))
    for grad_fn in reversed(order):
        if not needed.isdisjoint(next_of(grad_fn)):
            needed.add(grad_fn)
    return [grad_fn for grad_fn in order if grad_fn in needed]


def saved_by(grad_fn: GradFn) -> Iterator[Any]:
    """Yields the `SavedTensor`s that an autograd node still holds."""
    for name in dir(type(grad_fn)):
        if name.startswith("_raw_saved_"):
            try:
                saved = getattr(grad_fn, name)
            except RuntimeError:  # It has run, and freed them.
                continue
            yield from filter(None, saved if isinstance(saved, tuple | list) else [saved])


def stored_in(saved: Any) -> object:
    """Returns a `SavedTensor`'s tensor as it is now, or what a hook has packed it into."""
    return getattr(saved, "data", None)


def may_be_changed_result(saved: Any) -> bool:
    """Whether a `SavedTensor` is its node's own result, and has been written in place.

    Torch cannot say whether that was before or after it was saved.
    """
    is_result = "has been detached in-place" in autograd.refusal_to_unpack(saved)
    return is_result and bool(autograd.version_of(saved.data))


def last_write_to(tensor: torch.Tensor) -> GradFn | None:
    """Returns the newest autograd node that wrote a tensor's memory, also through a view."""
    with torch._C.DisableTorchFunction():
        return autograd.base_of(tensor).grad_fn


def only_writes(grad_fn: GradFn) -> bool:
    """Whether only in-place operations make this kind of autograd node."""
    return grad_fn.name() in ("torch::autograd::CopySlices", "torch::autograd::CopyBackwards")


def assigns_items(grad_fn: GradFn) -> bool:
    """Whether an autograd node that a subscript made is for `x[i] = y`, and not for `x[i]`."""
    return bool(grad_fn.name().startswith(("IndexPut", "IndexFill", "MaskedFill", "Fill")))


def is_custom(grad_fn: GradFn) -> bool:
    """Whether an autograd node is the backward of an `autograd.Function`."""
    return "_forward_cls" in vars(type(grad_fn))


def compiled_class_of(grad_fn: GradFn | None) -> type | None:
    """Returns AOTAutograd's `autograd.Function` if this node is its backward, and else None."""
    cls: type | None = vars(type(grad_fn)).get("_forward_cls")
    return cls if cls and "_aot_id" in vars(cls) else None


def says_gradient_is_nan(error: BaseException) -> bool:
    return "returned nan values in its" in message_of(error)
