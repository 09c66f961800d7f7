"""Tells from the graph alone which lines may have made a node or a guard, and compares."""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from fastframes.torch import _graphs
from fastframes.torch._internals.shapes import shape_env_of

from . import stages
from .lanes import LANES
from .programs import Program, Truth
from .readers import Places, Reader


class Verdict(NamedTuple):
    kind: str  # "node" or "guard"
    outcome: str  # "right", "caller" (it stops at a line that led there), "none" or "wrong"
    is_whole: bool  # Whether each stack has all the callers of its line.
    is_pinned: bool  # Whether the truth is one line, not several.
    about: str


def _example_size(shape_env: Any, symbol: Any) -> Any:
    """Torch has renamed this table."""
    return (getattr(shape_env, "backed_var_to_val", None) or shape_env.var_to_val)[symbol]


def judge(program: Program, results: list[Any], reader: Reader) -> Iterator[Verdict]:
    lanes = _lanes_of_nodes(program, results)
    for traced in results:
        yield from _judge_one(program, traced, lanes, reader)


def _judge_one(
    program: Program, traced: Any, lanes: dict[Node, list[Truth]], reader: Reader
) -> Iterator[Verdict]:
    for name, node in _graphs.nodes_in(traced):
        if node.op.startswith("call_") and not _handles_all_inputs(node):
            clues = _clues(node)
            # What switches a mode touches no tensor, so only its name can place it.
            claims = [truth for truth in program.truths.values() if truth.claims(clues)]
            yield verdict(program, "node", name, lanes[node] or claims, clues, reader.of_node(node))
    for shape_env in _graphs.shape_envs_in(traced):
        for guard, places in zip(shape_env.guards, reader.of_guards(shape_env), strict=True):
            rows = {int(_example_size(shape_env, symbol)) for symbol in guard.expr.free_symbols}
            clues = set(re.findall(r"\b\d+", str(guard.expr)))
            truths = [truth for key, truth in program.truths.items() if key in rows]
            yield verdict(program, "guard", str(guard.expr), truths, clues, [places])


def verdict(
    program: Program,
    kind: str,
    name: str,
    truths: list[Truth],
    clues: set[str],
    stacks: list[Places],
) -> Verdict:
    possible = {line for truth in truths for line in truth.lines_for(clues)}
    ways = [truth.way_to(line) for truth in truths for line in truth.lines_for(clues)]
    if any(_is_stages(file) for stack in stacks for file, _ in stack):
        # Autograd itself calls a `backward` or a recomputation, under the stage's own line.
        lanes = [truth for truth in truths if LANES[truth.name].needs == "autograd"]
        ways += [[line] for truth in lanes for line in truth.called_from if line in possible]
    # A frame of any other file counts as line 0. The stages' own functions are traced too.
    named = [
        [line if file == str(program.path) else 0 for file, line in stack if not _is_stages(file)]
        for stack in stacks
    ]
    named = list(filter(None, named))
    is_on_a_way = all(any(_is_part_of(lines, way) for way in ways) for lines in named)
    if not named:
        outcome = "none"
    elif not is_on_a_way:
        outcome = "wrong"
    else:
        outcome = "right" if all(lines[-1] in possible for lines in named) else "caller"
    is_whole = all(lines in ways for lines in named)
    lane = ", ".join(truth.name for truth in truths)
    about = f"{name} in '{lane}' of {program.path.name} is at {named}, for {sorted(ways)}"
    return Verdict(kind, outcome, is_whole, len(possible) == 1, about)


def _is_stages(filename: str) -> bool:
    return filename == stages.__file__


def _is_part_of(lines: list[int], way: list[int]) -> bool:
    """Whether `way` has these lines, in this order."""
    rest = iter(way)
    return all(line in rest for line in lines)


def _operator(node: Node) -> str:
    name = node.target if isinstance(node.target, str) else node.target.__name__
    return name.partition(".")[0].removesuffix("_").removesuffix("_copy")


def _clues(node: Node) -> set[str]:
    if _operator(node) == "getitem" and not isinstance(_value(node.args[0]), torch.Tensor | None):
        return _clues(node.args[0])
    if getattr(node.target, "is_view", False) and _copies_gradient(node.args[0]):
        return {"copy"}
    if _operator(node) == "select" and node.args[0].name.startswith("select_scatter"):
        return {"select", "copy"}  # The view again, as the result of the write through it.
    if node.op == "call_module":
        return {re.sub(r"\d+$", "", node.target.rpartition(".")[2])}
    constants = (arg for arg in node.args if isinstance(arg, int | str))
    return {_operator(node), *re.findall(r"\b\d{4}\b", " ".join(map(str, constants)))}


def _copies_gradient(node: Node) -> bool:
    """The derivative of a write through a view starts so, and then takes that view of the copy."""
    return node.op == "call_function" and _operator(node) == "copy"


def _value(node: Node) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _handles_all_inputs(node: Node) -> bool:
    """Export's check of the inputs is no operator."""
    return node.target == "_guards_fn"


def _links(traced: Any, first_with: dict[object, Node]) -> Iterator[tuple[Node, Node]]:
    graphs = dict(_graphs.named_graphs(traced))
    for path, graph in graphs.items():
        for node in graph.nodes:
            if node.op == "output" or _handles_all_inputs(node):
                continue
            body = graphs.get(f"{path}.{node.target}".lstrip("."))
            # Unflattening may hand a module its own subgraph as an input.
            inside = body.nodes if body and node.op != "call_method" else ()
            yield from ((node, other) for other in (node, *node.all_input_nodes, *inside))
            # A backward graph may get an unbacked size without its tensor.
            for symbol in free_unbacked_symbols(_symbolic(node)):
                yield node, first_with.setdefault((id(shape_env_of(node)), symbol), node)


def _lanes_of_nodes(program: Program, results: list[Any]) -> dict[Node, list[Truth]]:
    """Lanes share no tensor, so each connected part of a graph is one lane's."""
    neighbours: dict[Node, set[Node]] = collections.defaultdict(set)
    first_with: dict[object, Node] = {}
    for traced in results:
        for node, other in _links(traced, first_with):
            neighbours[node].add(other)
            neighbours[other].add(node)

    lanes: dict[Node, list[Truth]] = {}
    for start in neighbours:
        if start not in lanes:
            part = [start]
            for node in part:  # It grows as we go.
                part += neighbours[node].difference(part)
            rows = {size for node in part for size in _sizes(program, node)}
            truths = [truth for key, truth in program.truths.items() if key in rows]
            lanes.update((node, truths) for node in part)
    return lanes


def _symbolic(node: Node) -> list[Any]:
    kinds = torch.Tensor | torch.SymInt | torch.SymBool
    return [value for value in tree_leaves(_value(node)) if isinstance(value, kinds)]


def _sizes(program: Program, node: Node) -> Iterator[int | None]:
    if node.op == "placeholder" and (numbered := re.fullmatch(r"x(\d+)", node.name)):
        yield list(program.truths)[int(numbered[1])]  # A symbolic trace has no shapes.
    for value in tree_leaves(_value(node)):
        for size in value.shape if isinstance(value, torch.Tensor) else [value]:
            if isinstance(size, int | torch.SymInt):
                yield size if isinstance(size, int) else size.node.hint
