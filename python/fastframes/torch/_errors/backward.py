"""Notes for the errors that a compiled backward raises before it runs its graph."""

from typing import Any

from torch.fx import GraphModule

from ..._core import stack_for_node_text
from ..._provenance import made_at, merged
from .._internals import autograd
from .._stacks.node_text import (
    provenance_of,
)
from . import run_time
from .notes import add_note, located


def note_failed_backward(error: BaseException, ctx: Any, /, *args: object, **kw: object) -> None:
    if autograd.says_saved_tensor_changed(error):
        users = [user for node in autograd.changed_inputs_of_backward(ctx) for user in node.users]
        if where := merged(map(provenance_of, sorted(users))):
            add_note(error, located("The changed tensor was saved for the derivative", where))
    run_time.note_failed_call(error)


def place_tangents(_: None, fx_g: GraphModule, fw_metadata: Any) -> None:
    """Torch counts a tensor subclass as one output, but the graph has one for each part."""
    outputs = autograd.tangent_outputs(fx_g, fw_metadata)
    texts = [next(filter(None, (node.stack_trace for node in nodes)), None) for nodes in outputs]
    if any(texts):
        fw_metadata.tangent_source_stack_traces = texts


def note_wrong_tangent(error: BaseException, *args: object, **kwargs: object) -> None:
    """Not for a text out of a cache, whose lines may have moved since."""
    if stack := stack_for_node_text(kwargs.get("tangent_stack_trace", args and args[-1])):
        add_note(error, located("The output that this gradient is for was made", made_at(stack)))
