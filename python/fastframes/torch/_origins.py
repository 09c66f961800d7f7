"""Lists what a graph, an exported program or a `ShapeEnv` holds, and where each thing came from."""

from collections.abc import Iterator
from typing import Any

from torch.fx import Node

from .._findings import Origin as Origin
from . import _graphs
from ._internals import export, onnx, shapes
from ._stacks.node_text import stack_of, stacks_in, stacks_of
from ._stacks.shape_env import stack_of_captured, stack_of_location


def origins(obj: object) -> list[Origin]:
    """The origins in a GraphModule, Graph, ExportedProgram, ONNXProgram or ShapeEnv.

    A subgraph's nodes are named like `true_graph_0.exp`. A node has an origin for each of its
    stacks, so one without a stack is left out.
    """
    if onnx.is_onnx_program(obj):
        texts = ((node.name or node.op_type, onnx.text_of(node)) for node in onnx.nodes_in(obj))
        return [Origin("node", name, stack) for name, text in texts for stack in stacks_in(text)]
    nodes = _graphs.nodes_in(obj)
    found = [Origin("node", name, stack) for name, node in nodes for stack in stacks_of(node)]
    for shape_env in _graphs.shape_envs_in(obj):
        found += _shape_origins(shape_env)
    return found


def nodes_without_stack(obj: object) -> list[Node]:
    """The operations in a graph and its subgraphs that name none of the user's lines.

    For the authors of passes: `assert not nodes_without_stack(gm)`.
    """
    nodes = _graphs.named_nodes(_graphs.named_graphs(obj))
    calls = (node for _, node in nodes if node.op.startswith("call_"))
    return [node for node in calls if not stack_of(node) and not export.calls_input_guards(node)]


def _shape_origins(shape_env: Any) -> Iterator[Origin]:
    for symbol, captured in shapes.symbol_stacks(shape_env).items():
        yield Origin("symbol", str(symbol), stack_of_captured(captured))
    for guard in shape_env.guards:
        location = getattr(guard, "sloc", None)
        yield Origin("guard", str(guard.expr), stack_of_location(location))
    for check in shapes.runtime_asserts(shape_env):
        yield Origin("assert", str(check.expr), stack_of_captured(check.stack))
