"""Lists what a graph, an exported program or a `ShapeEnv` holds, and where each thing came from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from .._core import Stack
from . import _shape_stacks
from ._node_text import stack_of
from ._source_map import graph_of


class Origin(NamedTuple):
    """`kind` is "node", "symbol", "guard" or "assert". `stack` holds the user's frames."""

    kind: str
    name: str
    stack: Stack


def origins(obj: object) -> list[Origin]:
    """The origins in a GraphModule, Graph, ExportedProgram or ShapeEnv.

    A subgraph's nodes are named like `true_graph_0.exp`. Nodes without a stack are left out.
    """
    found = []
    if not is_shape_env(obj):
        stacks = ((name, stack_of(node)) for name, node in named_nodes(obj))
        found += [Origin("node", name, stack) for name, stack in stacks if stack]
    for shape_env in shape_envs_in(obj):
        found += _shape_origins(shape_env)
    return found


def nodes_without_stack(obj: object) -> list[Node]:
    """The operations in a graph and its subgraphs that name none of the user's lines.

    For the authors of passes: `assert not nodes_without_stack(gm)`.
    """
    return [n for _, n in named_nodes(obj) if n.op.startswith("call_") and not stack_of(n)]


def named_graphs(obj: object) -> list[tuple[str, Graph]]:
    if isinstance(obj, Graph):
        module = obj.owning_module
        return named_graphs(module) if graph_of(module) is obj else [("", obj)]
    if isinstance(obj, torch.export.ExportedProgram):
        obj = obj.graph_module
    modules = obj.named_modules() if isinstance(obj, torch.nn.Module) else ()
    graphs = [(path, graph) for path, module in modules if (graph := graph_of(module))]
    if not graphs:
        raise TypeError(
            f"expected a GraphModule, a Graph or an ExportedProgram, not {type(obj).__name__}"
        )
    return graphs


def named_nodes(obj: object) -> Iterator[tuple[str, Node]]:
    for path, graph in named_graphs(obj):
        for node in graph.nodes:
            yield (f"{path}.{node.name}" if path else node.name), node


def is_shape_env(obj: object) -> bool:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return isinstance(obj, ShapeEnv)


def shape_envs_in(obj: object) -> list[Any]:
    if is_shape_env(obj):
        return [obj]
    candidates = [_shape_stacks.shape_env_of(node) for _, node in named_nodes(obj)]
    candidates.append(getattr(obj, "shape_env", None))
    return list({id(env): env for env in candidates if is_shape_env(env)}.values())


def _shape_origins(shape_env: Any) -> Iterator[Origin]:
    for symbol, captured in shape_env.var_to_stack.items():
        yield Origin("symbol", str(symbol), _shape_stacks.stack_of_captured(captured))
    for guard in shape_env.guards:
        location = getattr(guard, "sloc", None)
        yield Origin("guard", str(guard.expr), _shape_stacks.stack_of_location(location))
    for check in _shape_stacks.runtime_asserts(shape_env):
        yield Origin("assert", str(check.expr), _shape_stacks.stack_of_captured(check.stack))
