"""Finds the node behind a frame of FX-generated code, or of an `fx.Interpreter`.

A generated line names the node that it computes. Going by that name stays right after a graph is
edited and not yet recompiled, when the indices of `GraphModule._lineno_map` have shifted.
"""

import sys
import weakref
from collections.abc import Iterator
from types import FrameType

from torch.fx import Node

from ..._filter import GENERATED_BY_FX
from .._internals import fx

# An entry dies with its graph, and keeps no node alive.
_nodes_by_line: dict[str, dict[int, "weakref.ref[Node]"]] = {}


def is_generated(filename: str) -> bool:
    return filename.startswith(GENERATED_BY_FX)


def learn(filename: str, module: object) -> None:
    """Map the lines of `filename`, which is the generated `forward` of `module`."""
    if filename in _nodes_by_line:
        return
    graph, source = fx.graph_of(module), fx.generated_source(filename)
    if graph is None or source is None or fx.code_of(module) not in (None, source):
        return
    nodes = {node.name: node for node in graph.nodes}
    _nodes_by_line[filename] = {
        lineno: weakref.ref(node)
        for lineno, line in enumerate(source.split("\n"), start=1)
        if (node := nodes.get(fx.assigned_name(line))) is not None
    }
    weakref.finalize(graph, _nodes_by_line.pop, filename, None)


def _learn_from_frame(frame: FrameType) -> None:
    filename = frame.f_code.co_filename
    if filename not in _nodes_by_line and is_generated(filename):
        learn(filename, frame.f_locals.get("self"))


def node_at(filename: str, lineno: int | None) -> Node | None:
    if filename not in _nodes_by_line:
        for frame in running_frames():
            _learn_from_frame(frame)
    reference = _nodes_by_line.get(filename, {}).get(lineno or 0)
    return reference() if reference else None


def node_of_frame(frame: FrameType, lineno: int) -> Node | None:
    """For a frame of a traceback."""
    if frame.f_code is fx.INTERPRETER_RUN:
        return fx.interpreted_node(frame)
    if not is_generated(frame.f_code.co_filename):
        return None
    _learn_from_frame(frame)
    return node_at(frame.f_code.co_filename, lineno)


def interpreted_nodes() -> list[Node | None]:
    """The node at which each running `Interpreter.run` stands, innermost first."""
    runs = (frame for frame in running_frames() if frame.f_code is fx.INTERPRETER_RUN)
    return [fx.interpreted_node(frame) for frame in runs]


def running_frames() -> Iterator[FrameType]:
    """From the caller outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
