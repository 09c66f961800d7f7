"""Follows flows through a compiled graph. Its fake tensors show where each gradient is cut off."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from ..._core import Stack
from ..._findings.provenance import Provenance, made_at
from .._internals import autograd, fx
from .._reading import is_tensor, name_of
from .._stacks import current
from .._stacks.callers import called_from
from .._stacks.node_text import provenance_of
from .._watching import compiled_graphs
from .._watching.calls import has_floats, tensors_in
from .._watching.torch_api import tensors
from .cuts import NO_GRAD, Cut, Flow, united, up_to_no_grad, without_floats
from .finder import GradientFinder, for_each_finder, watching_finders
from .parameters import Use

_FUNCTION = "autograd_function_apply"  # Its body has no grad, and yet cuts nothing off.
_READ_VALUES = ("item", "tolist")
_WAYS_TO_DETACH = {"detach": "detach()", "_get_data_attr": ".data"}


class _GraphFlows(NamedTuple):
    outputs: list[Flow | None]  # With a bit for each input, in place of each parameter.
    first_uses: list[Provenance]  # Of each input.
    module_paths: list[fx.ModulePath]


def _described(module: GraphModule, compiled: object) -> _GraphFlows:
    inputs = module.graph.find_nodes(op="placeholder")
    # A guard keeps grad mode the same for all calls.
    outputs = _follow(module, [Flow(1 << n) for n in range(len(inputs))], torch.is_grad_enabled())
    first_uses = [provenance_of(next(iter(node.users), node)) for node in inputs]
    paths = list(dict.fromkeys(map(fx.module_path_of, module.graph.nodes)))
    return _GraphFlows(outputs, first_uses, paths)


def _follow(
    module: GraphModule, inputs: Sequence[Flow | None], has_grad: bool
) -> list[Flow | None]:
    """The flows of a graph's outputs."""
    flows = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    by_output: dict[object, list[Flow | None]] = {}  # For the calls of subgraphs.
    for node in (each for each in module.graph.nodes if each.op.startswith("call_")):
        name = node.target if isinstance(node.target, str) else name_of(node.target)
        if name == "_set_grad_enabled":
            has_grad = bool(node.args[0])
        flow = united(map(flows.get, fx.inputs_of(node)))
        if name == "getitem" and node.args[0] in by_output:
            flow = by_output[node.args[0]][node.args[1]]
        elif name != _FUNCTION and (results := _follow_bodies(module, node, flows, has_grad)):
            by_output[node], flows[node] = results, united(results)
            continue
        if flow and (name == "setitem" or name.endswith("_")) and isinstance(node.args[0], Node):
            flows[node.args[0]] = flow
        flows[node] = flow and _flow_out_of(node, name, flow, has_grad)
    return list(map(flows.get, _nodes_in(module.graph.find_nodes(op="output")[0].args[0])))


def _follow_bodies(
    module: GraphModule, call: Node, flows: dict[Node, Flow | None], has_grad: bool
) -> list[Flow | None]:
    """The flows of the results of a higher-order operator, such as a checkpoint or a `cond`.

    Its last arguments are its bodies' inputs. It is empty for any other node.
    """
    given, results = _nodes_in(call.args), []
    attributes = (x for x in given if isinstance(x, Node) and x.op == "get_attr")
    for body in (fx.submodule(module, each.target) for each in attributes):
        if isinstance(body, GraphModule):
            if (start := len(given) - len(body.graph.find_nodes(op="placeholder"))) < 1:
                return []
            results.append(_follow(body, list(map(flows.get, given[start:])), has_grad))
    is_whole = results and {*map(len, results)} == {len(_nodes_in(fx.value_of(call)))}
    return list(map(united, zip(*results, strict=True))) if is_whole else []


def _nodes_in(arguments: object) -> list[Any]:
    """Flattens lists and tuples. What is no node becomes None."""
    if isinstance(arguments, list | tuple):
        return [each for argument in arguments for each in _nodes_in(argument)]
    return [arguments if isinstance(arguments, Node) else None]


def _flow_out_of(node: Node, name: str, flow: Flow, has_grad: bool) -> Flow | None:
    values = tensors_in([fx.value_of(node)])
    if name.endswith("_like") or name.startswith("new_") or not (values or name in _READ_VALUES):
        return None  # It takes only a size or a type.
    if not flow.attached or any(map(_needs_gradient, values)):
        return flow
    where = provenance_of(node)
    if name in _WAYS_TO_DETACH:
        return flow.cut_at(Cut(_WAYS_TO_DETACH[name], where))
    if not has_grad:
        return flow.cut_at(Cut(NO_GRAD, where))
    has_none = values and not has_floats(values[0])
    return flow.cut_at(
        Cut(without_floats(name, values[0].dtype) if has_none else f"{name}()", where)
    )


def _needs_gradient(value: torch.Tensor) -> bool:
    return value.requires_grad or tensors.outside_transforms(value).requires_grad


class _RunningGraph(NamedTuple):
    graph: _GraphFlows
    callers: Stack
    inputs: dict[GradientFinder, list[Flow | None]]


def _before_graph(described: Callable[[], _GraphFlows], *args: Any) -> _RunningGraph | None:
    if autograd.is_in_backward() or not watching_finders():
        return None
    callers = current.call_site(current.capture(1), ends_in_graph=True).stack
    running, caller = _RunningGraph(described(), callers, {}), sys._getframe(1)

    def tell(finder: GradientFinder) -> None:
        finder.layers.bound_graph(caller, running.graph.module_paths)  # So that they have names.
        for value, where in zip(args, running.graph.first_uses, strict=False):
            if is_tensor(value):
                finder.parameters.note_uses([value], Use(called_from(callers, where)))
        running.inputs[finder] = [finder.flows.of(x) if is_tensor(x) else None for x in args]

    for_each_finder(tell)
    return running


def _after_graph(results: Sequence[Any], running: _RunningGraph) -> None:
    def tell(finder: GradientFinder) -> None:
        inputs = running.inputs[finder]
        for result, flow in zip(results, running.graph.outputs, strict=False):
            if flow and is_tensor(result):
                whole = united(_flows_through(flow, inputs, running.callers))
                finder.flows.keep(result, whole, is_added=True)  # It may be a view of an input.

    for_each_finder(tell)


def _flows_through(flow: Flow, inputs: list[Flow | None], callers: Stack) -> Iterator[Flow | None]:
    def chosen(bits: int) -> Flow | None:
        return united(each for n, each in enumerate(inputs) if bits >> n & 1)

    yield chosen(flow.attached)
    for (by, where), bits in flow.cuts.items():
        whole = chosen(bits)
        if whole and whole.attached:
            where = called_from(callers, where)
            whole = whole.cut_at(
                Cut(by, made_at(up_to_no_grad(where.stack)) if by == NO_GRAD else where)
            )
        yield whole


LISTENER = compiled_graphs.GraphListener(_described, _before_graph, _after_graph)
