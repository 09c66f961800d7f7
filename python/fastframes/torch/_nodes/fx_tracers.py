"""Decides which FX tracers get stacks from the hooks, and labels the nodes that they make."""

from typing import Any

import torch.fx

from .. import _settings
from .._internals import dynamo, fx
from .backward import DispatchLabeller
from .labeller import Labeller, labellers
from .mixin import StackTraceMixin

# The labeller, and the tracer if we have switched its own capture off for this node.
_Making = tuple[Labeller, Any]


def before_node(tracer: Any, *args: object, **kwargs: object) -> _Making | None:
    labeller = labellers.get(id(tracer))
    if labeller is None or labeller.graph() is not tracer.graph:
        labeller = _start_trace(tracer)
    if labeller is None or not labeller.called_by_hook:
        return None
    if not (tracer.record_stack_traces and labeller.replaces_torch):
        return labeller, None
    tracer.record_stack_traces = False
    return labeller, tracer


def after_node(node: torch.fx.Node, making: _Making) -> None:
    labeller, silenced = making
    if silenced is not None:
        silenced.record_stack_traces = True
    labeller.label(node)


def after_failure(_: BaseException, making: _Making) -> None:
    if (silenced := making[1]) is not None:
        silenced.record_stack_traces = True


def _start_trace(tracer: Any) -> Labeller | None:
    if isinstance(tracer, StackTraceMixin) or dynamo.is_dynamo_tracer(tracer):
        return None
    if not (isinstance(tracer, torch.fx.Tracer) or tracer.record_stack_traces):
        return None  # A pass, adding to a finished graph.
    if fx.chooses_own_frames(tracer) and tracer.record_stack_traces:
        return None

    hooks, frame_filter = _settings.active_hooks, _settings.frame_filter
    wanted = "fx" in hooks and fx.emits_stacks()
    labeller: Labeller
    if fx.is_make_fx_tracer(tracer):
        if "fx" in hooks and not wanted:
            return None
        labeller = DispatchLabeller(tracer, frame_filter, asked=False, by_default=wanted)
    else:
        asked = "fx" in hooks and tracer.record_stack_traces
        by_default = wanted and "recorder" in hooks
        labeller = Labeller(tracer, frame_filter, asked=asked, by_default=by_default)
    labeller.called_by_hook = True
    labeller.replaces_torch = "fx" in hooks
    return labeller
