"""Finds the node behind a frame of FX-generated code, or of an `fx.Interpreter`.

A generated line names the node that it computes. Going by that name stays right after a graph is
edited and not yet recompiled, when the indices of `GraphModule._lineno_map` have shifted.
"""

import re
import sys
import weakref
from collections.abc import Iterator
from types import FrameType

from torch.fx import Graph, Interpreter, Node, graph_module

from .._filter import GENERATED_BY_FX

# `name = ...`, `name : type = ...`, or in place: `x += y;  name = x`.
_ASSIGNMENT = re.compile(r"(?:^\s*|;  )(\w+)(?: : [^=]+)? = ")

# An entry dies with its graph, and keeps no node alive.
_nodes_by_line: dict[str, dict[int, "weakref.ref[Node]"]] = {}


def is_generated(filename: str) -> bool:
    return filename.startswith(GENERATED_BY_FX)


def assigned_name(line: str) -> str | None:
    assignment = _ASSIGNMENT.search(line)
    return assignment[1] if assignment else None


def graph_of(module: object) -> Graph | None:
    # Not getattr: tracers intercept it, and it would trigger a lazy module's work.
    attributes = getattr(module, "__dict__", {})
    graph = attributes.get("_graph", attributes.get("graph"))
    return graph if isinstance(graph, Graph) else None


def learn(filename: str, module: object) -> None:
    """Map the lines of `filename`, which is the generated `forward` of `module`."""
    if filename in _nodes_by_line:
        return
    graph, source = graph_of(module), graph_module._loader.get_source(filename)
    if graph is None or source is None or vars(module).get("_code", source) != source:
        return
    nodes = {node.name: node for node in graph.nodes}
    _nodes_by_line[filename] = {
        lineno: weakref.ref(node)
        for lineno, line in enumerate(source.split("\n"), start=1)
        if (node := nodes.get(assigned_name(line))) is not None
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
    if frame.f_code is Interpreter.run.__code__:
        return frame.f_locals.get("node")
    if not is_generated(frame.f_code.co_filename):
        return None
    _learn_from_frame(frame)
    return node_at(frame.f_code.co_filename, lineno)


def interpreted_nodes() -> list[Node | None]:
    """The node at which each running `Interpreter.run` stands, innermost first."""
    runs = (frame for frame in running_frames() if frame.f_code is Interpreter.run.__code__)
    return [frame.f_locals.get("node") for frame in runs]


def running_frames() -> Iterator[FrameType]:
    """From the caller outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
