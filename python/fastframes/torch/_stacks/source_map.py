"""Finds the node behind a frame of FX-generated code, or of an `fx.Interpreter`.

A generated line names the node that it computes. Going by that name stays right after a graph is
edited and not yet recompiled, when the indices of `GraphModule._lineno_map` have shifted.
"""

import sys
import weakref
from collections.abc import Iterator
from types import FrameType

import torch
from torch.fx import Node

from ..._core import Frame
from ..._filter import GENERATED_BY_FX
from ..._findings.provenance import Provenance
from .._internals import fx
from .._side_table import dropped_with
from .node_text import read

# An entry dies with its graph, and keeps no node alive.
_nodes_by_line: dict[str, tuple[dict[int, "weakref.ref[Node]"], object]] = {}


def is_generated(filename: str) -> bool:
    return filename.startswith(GENERATED_BY_FX)


def learn(filename: str, module: object) -> None:
    """Map the lines of `filename`, which is the generated `forward` of `module`."""
    if filename in _nodes_by_line or not isinstance(module, torch.nn.Module):
        return
    graph, source = fx.graph_of(module), fx.generated_source(filename)
    is_its_code = source is not None and fx.code_of(module) in (None, source)
    nodes = {node.name: node for node in graph.nodes} if graph and is_its_code else {}
    # An empty map is stored too, since each new try would copy all of a long function's locals.
    lines = source.split("\n") if source and nodes else []
    by_line = {
        lineno: weakref.ref(node)
        for lineno, line in enumerate(lines, start=1)
        if (node := nodes.get(fx.assigned_name(line))) is not None
    }
    _nodes_by_line[filename] = by_line, dropped_with(graph or module, _nodes_by_line, filename)


def text_at(filename: str, lineno: int | None) -> str | None:
    """The text of the node at a line of generated code, once `learn` has seen that code."""
    node = node_at(filename, lineno)
    return node.meta.get("stack_trace") if node else None


def lines_at(frame: Frame) -> Provenance:
    """The user's lines behind a frame of generated code. Unknown for any other frame."""
    return read(text_at(frame.filename, frame.lineno))


def node_of_frame(frame: FrameType, lineno: int) -> Node | None:
    """The node that a frame stands at, be it a running frame or one of a traceback."""
    if frame.f_code is fx.INTERPRETER_RUN:
        return frame.f_locals.get("node")
    filename = frame.f_code.co_filename
    if filename not in _nodes_by_line and is_generated(filename):
        learn(filename, frame.f_locals.get("self"))
    return node_at(filename, lineno)


def node_at(filename: str, lineno: int | None) -> Node | None:
    entry = _nodes_by_line.get(filename)
    reference = entry[0].get(lineno or 0) if entry else None
    return reference() if reference else None


def running_frames() -> Iterator[FrameType]:
    """Yields the running frames, from the caller outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
