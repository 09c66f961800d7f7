"""A pass's new nodes get their stacks from what they replace, or from what they wrap."""

import itertools
import operator
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from .._core import Frame, Stack
from ._node_text import lacks_stack, stack_of, text_of

# They mark where a region starts and ends, and compute nothing in it.
_MODE_SWITCHES = ("_set_grad_enabled", "_enter_autocast", "_exit_autocast")

_heirs: "weakref.WeakSet[Node]" = weakref.WeakSet()


def bequeath(nodes: Iterable[Node], text: str) -> None:
    for node in nodes:
        if lacks_stack(node):
            node.meta["stack_trace"] = text
            _heirs.add(node)


def disinherit(node: Node) -> None:
    """Torch refuses to propagate meta onto a node that has any, so ours must not be in the way."""
    if node in _heirs and node.meta.keys() == {"stack_trace"}:
        node.meta.clear()


def new_nodes_behind(replacement: object) -> list[Node]:
    """The stackless nodes that were built for `replacement`. Ask before it is put in place.

    Until then nothing depends on them, which tells them from old nodes that also lack a stack.
    """
    roots: list[Node] = []
    torch.fx.node.map_arg(replacement, roots.append)  # type: ignore[type-var]
    # A pass may have labelled the last of its nodes and not the others.
    unused = {root for root in roots if not root.users}
    found = [root for root in roots if root in unused or _is_new(root, unused)]
    seen = set(found)
    for node in found:  # It grows as we go.
        for source in node.all_input_nodes:
            if source not in seen and _is_new(source, unused):
                seen.add(source)
                found.append(source)
    return found


def _is_new(node: Node, unused: set[Node]) -> bool:
    """Whether only stackless nodes depend on it, and no output. If so they all join `unused`."""
    reached, pending = {node}, [node]
    while pending:
        current = pending.pop()
        if current in unused:
            continue
        if not lacks_stack(current):
            return False
        pending += (user for user in current.users if user not in reached)
        reached.update(current.users)
    unused |= reached
    return True


def label_wrappers(module: torch.nn.Module, graph: Graph) -> None:
    """A stackless call of a subgraph lists the lines that the subgraph covers."""
    references = {call: [call] for call in graph.find_nodes(op="call_module", sort=False)}
    for attribute in graph.find_nodes(op="get_attr", sort=False):
        for user in attribute.users:
            references.setdefault(user, []).append(attribute)
    for call, named in references.items():
        # Not an empty text: Dynamo leaves that on an op whose line only its caller knows.
        if call.meta.get("stack_trace") is None:
            callees = (_submodule(module, reference.target) for reference in named)
            bodies = [c.graph for c in callees if isinstance(c, torch.fx.GraphModule)]
            if bodies and (text := text_of(_covered_frames(bodies))):
                bequeath([call, *named, *_unpackings(call)], text)


def _submodule(module: Any, path: Any) -> object:
    for name in path.split("."):
        module = getattr(module, "_modules", {}).get(name)
    return module


def _unpackings(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem]


def _stacks_in(nodes: Iterable[Node]) -> list[tuple[Node, Stack]]:
    operations = (node for node in nodes if node.op.startswith("call_"))
    stacks = [(node, stack) for node in operations if (stack := stack_of(node))]
    computing = [p for p in stacks if getattr(p[0].target, "__name__", "") not in _MODE_SWITCHES]
    return computing or stacks


def _covered_frames(graphs: list[Graph]) -> Iterable[Frame]:
    stacks = dict.fromkeys(stack for graph in graphs for _, stack in _stacks_in(graph.nodes))
    return dict.fromkeys(itertools.chain.from_iterable(stacks))


def label_module_call(call: Node, flat_nodes: Sequence[Node], module_path: str) -> None:
    """`unflatten` has turned `flat_nodes` back into a call: give it the line that made the call."""
    stacks = _stacks_in(flat_nodes)
    if not stacks:
        return
    cuts = (_outside_module(node, stack, module_path) for node, stack in stacks)
    frames = next(filter(None, cuts), None) or _shared_start([stack for _, stack in stacks])
    if text := text_of(frames):
        bequeath(_stackless_around(call), text)


def _outside_module(node: Node, stack: Stack, module_path: str) -> Stack | None:
    """`stack` up to the module's call. None unless each user's module shows as one `forward`."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    paths = [path.partition("@")[0] for path, _ in modules]
    has_frame = [not str(cls).startswith(("torch.", "<class 'torch.")) for _, cls in modules]
    forwards = [index for index, frame in enumerate(stack) if frame.name == "forward"]
    if module_path not in paths or len(forwards) != sum(has_frame):
        return None
    outside = sum(has_frame[: paths.index(module_path)])
    return stack[: forwards[outside]] if outside < len(forwards) else stack


def _shared_start(stacks: list[Stack]) -> list[Frame]:
    levels = zip(*stacks, strict=False)
    return [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]


def _stackless_around(call: Node) -> list[Node]:
    """A call, and the nodes that pack its arguments and unpack its results."""
    found = [call]
    for current in found:  # It grows as we go.
        for node in (*current.users, *current.all_input_nodes):
            if lacks_stack(node) and _only_moves_values(node) and node not in found:
                found.append(node)
    return found


def _only_moves_values(node: Node) -> bool:
    return node.target is operator.getitem or "pytree" in getattr(node.target, "__module__", "")
