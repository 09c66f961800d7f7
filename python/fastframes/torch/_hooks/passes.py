"""The `passes` hook: stacks survive re-tracing and graph passes, and reach run-time errors."""

from typing import Any

from torch.fx import GraphModule, Node

from .. import _inheritance
from .._node_text import lacks_stack
from . import fx, run_time
from .patch import Patch

_Legacy = tuple[list[Node], str]


def _replacing(
    old: Node, replace_with: object, *args: object, propagate_meta: bool = False, **kwargs: object
) -> _Legacy | None:
    if propagate_meta and isinstance(replace_with, Node):
        _inheritance.disinherit(replace_with)
    text = old.meta.get("stack_trace")
    return (
        (_inheritance.new_nodes_behind(replace_with), text)
        if text and not lacks_stack(old)
        else None
    )


def _replacing_input(user: Node, old_input: object, new_input: object) -> _Legacy | None:
    if not isinstance(old_input, Node):
        return None
    # An input has no line, so what stands in for it belongs to the node that uses it.
    return _replacing(old_input if old_input.meta.get("stack_trace") else user, new_input)


def _replaced(_: object, legacy: _Legacy) -> None:
    _inheritance.bequeath(*legacy)


def _built_module(_: object, module: GraphModule, *args: object, **kwargs: object) -> None:
    _inheritance.label_wrappers(module, module.graph)


def _unflattened(end: int | None, frame: Any, start: int) -> None:
    if frame.parent_call_module is not None:
        _inheritance.label_module_call(frame.parent_call_module, frame.nodes[start:end], frame.fqn)


def patches() -> list[Patch]:
    return [
        Patch("torch.fx.node:Node.replace_all_uses_with", before=_replacing, after=_replaced),
        Patch("torch.fx.node:Node.replace_input_with", before=_replacing_input, after=_replaced),
        # A lazy module does not recompile when it is built.
        Patch("torch.fx.graph_module:GraphModule.__init__", after=_built_module),
        Patch("torch.fx.graph_module:GraphModule.recompile", after=_built_module),
        Patch("torch.export.unflatten:_ModuleFrame.run_from", after=_unflattened),
        fx.NODES,
        *run_time.patches(),
    ]
