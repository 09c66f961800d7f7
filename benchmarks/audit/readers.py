"""Reads the answers of fastframes, and those of plain torch as its own users would, at its best."""

import linecache
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.fx import Node

from fastframes import Frame, Stack
from fastframes.torch._origins import findings_in
from fastframes.torch._stacks.node_text import provenance_of

Places = list[tuple[str, int]]  # The file and line of each of the user's frames, outermost first.


class Reader(NamedTuple):
    of_node: Callable[[Node], list[Places]]
    of_guards: Callable[[Any], list[Places]]  # One for each guard of a ShapeEnv.
    of_onnx_nodes: Callable[[Any], dict[str, list[Places]]]  # By name.


def places_of(stack: Stack) -> Places:
    return [(frame.filename, frame.lineno) for frame in stack]


def _our_node(node: Node) -> list[Places]:
    """Here and below, a line that only started the trace is no answer."""
    return list(map(places_of, provenance_of(node).makers))


def _our_guards(shape_env: Any) -> list[Places]:
    guards = (each.where for each in findings_in(shape_env) if each.kind == "guard")
    return [places_of(next(iter(where.makers), Stack())) for where in guards]


def _our_onnx_nodes(exported: Any) -> dict[str, list[Places]]:
    return {each.name: list(map(places_of, each.where.makers)) for each in findings_in(exported)}


def _in_text(text: str | None) -> list[Places]:
    """A reader passes over torch's own frames, and over any remarks between them."""
    found = re.findall(r'File "(.*)", line (\d+)', text or "")
    return [places_of(Stack(Frame(file, int(line), "") for file, line in found).filter())]


def _torchs_guards(shape_env: Any) -> list[Places]:
    """A guard's log shows the line that Dynamo stood at, or else the innermost real frame."""
    answers = []
    for location in (guard.sloc for guard in shape_env.guards):
        frames = []
        if simulated := re.search(r"  # (\S+):(\d+) in \S+$", location.maybe_user_loc or ""):
            frames.append(Frame(_restored(simulated[1]), int(simulated[2]), ""))
        elif hasattr(real := location.framework_loc, "filename"):
            frames.append(Frame(real.filename, real.lineno, ""))
        answers.append(places_of(Stack(frames).filter()))
    return answers


def _restored(shortened: str) -> str:
    """Torch cuts off the start of a path. It has just read that file, to show the line."""
    return next((file for file in linecache.cache if file.endswith(shortened)), "<frozen unknown>")


def _torchs_onnx_nodes(exported: Any) -> dict[str, list[Places]]:
    nodes = exported.model.graph.all_nodes()
    return {n.name: _in_text(n.metadata_props.get("pkg.torch.onnx.stack_trace")) for n in nodes}


FASTFRAMES = Reader(_our_node, _our_guards, _our_onnx_nodes)
PLAIN_TORCH = Reader(lambda node: _in_text(node.stack_trace), _torchs_guards, _torchs_onnx_nodes)
