"""Lists what a graph, an exported program or a `ShapeEnv` holds, and where each thing came from."""

from collections.abc import Iterable, Iterator

import torch
from torch.fx import Node

from .._core import Stack
from .._findings import Finding
from .._findings import Origin as Origin
from .._findings.kinds import KINDS
from .._findings.provenance import Provenance
from . import _graphs
from ._autograd import torch_api as autograd_api
from ._autograd.call_sites import forward_site_of
from ._internals import fx, shapes
from ._onnx import torch_api as onnx_api
from ._shapes.shape_env import provenance_of_captured, provenance_of_location
from ._stacks.node_text import provenance_of, read


def origins(obj: object) -> list[Origin]:
    """The origins in a GraphModule, Graph, ExportedProgram, ONNXProgram or ShapeEnv.

    A subgraph's nodes are named like `true_graph_0.exp`. A node has an origin for each of its
    stacks, so one without a stack is left out.
    """
    return list(as_origins(each for each in findings_in(obj) if each.where or each.kind != "node"))


def stack_of(node: Node | torch.autograd.graph.Node) -> Stack:
    """The user's frames that made a node, innermost last; empty if it has none.

    It is the first of `stacks_of`. It also reads nodes that plain torch recorded, leaving out
    torch's own frames. A tensor's `grad_fn` has a stack if it was made in anomaly mode.
    """
    return _provenance_of_any(node).stack


def stacks_of(node: Node | torch.autograd.graph.Node) -> list[Stack]:
    """All the stacks of a node: one as a rule, and several if it stands for several nodes."""
    return list(_provenance_of_any(node).stacks)


def _provenance_of_any(node: object) -> Provenance:
    if isinstance(node, Node):
        return provenance_of(node)
    if autograd_api.is_grad_fn(node):
        return forward_site_of(node).where
    raise TypeError(f"expected a torch.fx.Node or a grad_fn, not {type(node).__name__}")


def nodes_without_stack(obj: object) -> list[Node]:
    """The operations in a graph and its subgraphs that name none of the user's lines.

    For the authors of passes: `assert not nodes_without_stack(gm)`.
    """
    nodes = _graphs.named_nodes(_graphs.named_graphs(obj))
    calls = (node for _, node in nodes if node.op.startswith("call_"))
    return [n for n in calls if not provenance_of(n) and not fx.calls_input_guards(n)]


def as_origins(findings: Iterable[Finding]) -> Iterator[Origin]:
    """The public form of findings: an origin for each stack, or one with an empty stack."""
    for finding in findings:
        kind = KINDS[finding.kind]
        # A problem is counted, so it has one origin however many lines it may come from.
        stacks = finding.where.stacks[: 1 if kind.is_problem else None] or [Stack()]
        yield from (Origin(kind.origin or finding.kind, finding.name, stack) for stack in stacks)


def findings_in(obj: object) -> Iterator[Finding]:
    """Yields all that `origins` lists, and the nodes without a stack too."""
    if onnx_api.is_onnx_program(obj):
        for each in onnx_api.nodes_in(obj):
            node = Finding("node", each.name or each.op_type, read(onnx_api.text_of(each)))
            yield node._replace(other_names=tuple(x.name for x in each.outputs if x.name))
        return
    yield from (Finding("node", name, provenance_of(node)) for name, node in _graphs.nodes_in(obj))
    for shape_env in _graphs.shape_envs_in(obj):
        for symbol, captured in shape_env.var_to_stack.items():
            yield Finding("symbol", str(symbol), provenance_of_captured(captured))
        for guard in shape_env.guards:
            location = getattr(guard, "sloc", None)
            yield Finding("guard", str(guard.expr), provenance_of_location(location))
        for check in shapes.runtime_asserts(shape_env):
            yield Finding("assert", str(check.expr), provenance_of_captured(check.stack))
