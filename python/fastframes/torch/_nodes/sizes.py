"""`make_fx` makes the node for a size when something first needs it, which may be an operation
that does not last. In a graph that is traced again, the size keeps the line that it had.
"""

import weakref
from typing import Any

import torch
from torch.fx import Graph, Node

from .._internals import fx, shapes
from .._stacks.node_text import lacks_stack
from .._stacks.source_map import running_frames

_texts_by_graph: "weakref.WeakKeyDictionary[Graph, dict[Any, str]]" = weakref.WeakKeyDictionary()


def keep_first_line(size: Node) -> None:
    frame = next((frame for frame in running_frames() if frame.f_code is fx.INTERPRETER_RUN), None)
    running = frame and fx.interpreted_node(frame)
    if not running:
        return
    graph = running.graph
    if graph not in _texts_by_graph:
        sizes = [node for node in reversed(graph.nodes) if fx.reads_size(node)]
        _texts_by_graph[graph] = {
            _read_by(node): node.meta["stack_trace"] for node in sizes if not lacks_stack(node)
        }
    if (symbol := _read_by(size)) is not None and (text := _texts_by_graph[graph].get(symbol)):
        size.meta["stack_trace"] = text


def _read_by(node: Node) -> tuple[int, Any] | None:
    """Symbols of two ShapeEnvs are equal if their names are, so the result says whose it is."""
    source, dim = (*node.args, None, None)[:2]
    tensor = fx.value_of(source) if isinstance(source, Node) else None
    if not isinstance(tensor, torch.Tensor) or tensor.is_nested or not isinstance(dim, int):
        return None
    size = tensor.shape[dim]
    if not isinstance(size, torch.SymInt):
        return None
    return id(size.node.shape_env), shapes.original_expression(size)
