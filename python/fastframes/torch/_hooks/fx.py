"""The `fx` hook: the user's frames on the nodes of every FX tracer, `make_fx` and export."""

from typing import Any

import torch.fx
from torch._dynamo.output_graph import SubgraphTracer
from torch.fx.experimental import proxy_tensor
from torch.fx.proxy import TracerBase

from .. import _assert_nodes, _settings
from .._backward import DispatchLabeller
from .._labeller import Labeller, labellers
from .._tracer import StackTraceMixin
from . import shapes
from .patch import Patch

# The labeller, and the tracer if we have switched its own capture off for this node.
_Making = tuple[Labeller, Any]


def _making_node(tracer: Any, *args: object, **kwargs: object) -> _Making | None:
    labeller = labellers.get(id(tracer))
    if labeller is None or labeller.graph() is not tracer.graph:
        labeller = _start_trace(tracer)
    if labeller is None or not labeller.called_by_hook:
        return None
    if not (tracer.record_stack_traces and labeller.replaces_torch):
        return labeller, None
    tracer.record_stack_traces = False
    return labeller, tracer


def _made_node(node: torch.fx.Node, making: _Making) -> None:
    labeller, silenced = making
    if silenced is not None:
        silenced.record_stack_traces = True
    labeller.label(node)


def _made_no_node(_: BaseException, making: _Making) -> None:
    if (silenced := making[1]) is not None:
        silenced.record_stack_traces = True


def _start_trace(tracer: Any) -> Labeller | None:
    if isinstance(tracer, (StackTraceMixin, SubgraphTracer)):
        return None
    if not (isinstance(tracer, torch.fx.Tracer) or tracer.record_stack_traces):
        return None  # A pass, adding to a finished graph.
    method = "_filter_traceback_frames"
    chooses_frames = getattr(type(tracer), method, None) is not getattr(TracerBase, method, None)
    if chooses_frames and tracer.record_stack_traces:
        return None

    hooks, frame_filter = _settings.active_hooks, _settings.frame_filter
    wanted = "fx" in hooks and _emits_stacks()
    labeller: Labeller
    if isinstance(tracer, proxy_tensor.PythonKeyTracer):
        if "fx" in hooks and not wanted:
            return None
        labeller = DispatchLabeller(tracer, frame_filter, asked=False, offered=wanted)
    else:
        asked = "fx" in hooks and tracer.record_stack_traces
        labeller = Labeller(
            tracer, frame_filter, asked=asked, offered=wanted and "recorder" in hooks
        )
    labeller.called_by_hook = True
    labeller.replaces_torch = "fx" in hooks
    return labeller


def _added_call(node: torch.fx.Node, *args: object, **kwargs: object) -> None:
    if _emits_stacks():
        _assert_nodes.relabel(node)


def _emits_stacks() -> bool:
    return not getattr(torch.fx.config, "do_not_emit_stack_traces", False)


def _made_signature(function: Any, *args: object, **kwargs: object) -> None:
    """Torch builds this wrapper with `eval`, so its frame would pass for the user's "<string>"."""
    maker = proxy_tensor.fake_signature.__code__
    function.__code__ = function.__code__.replace(
        co_filename=maker.co_filename, co_firstlineno=maker.co_firstlineno
    )


NODES = Patch(
    "torch.fx.proxy:TracerBase.create_node",
    before=_making_node,
    after=_made_node,
    failed=_made_no_node,
)


def patches() -> list[Patch]:
    return [
        NODES,
        Patch("torch.fx.graph:Graph.call_function", after=_added_call),
        Patch("torch.fx.experimental.proxy_tensor:fake_signature", after=_made_signature),
        *shapes.patches(),
    ]
