"""A pass's new nodes get the stack of the node that they replace."""

import weakref
from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from .._stacks.node_text import lacks_stack

# The new nodes behind a replacement, and the stack of the node that they replace.
_Replacement = tuple[list[Node], str]

# What we have found out about a graph's nodes during a pass, by name. Searching anew for each
# replacement would be quadratic.
_is_new_by_graph: "weakref.WeakKeyDictionary[Graph, dict[str, bool]]" = weakref.WeakKeyDictionary()
_inherited: "weakref.WeakSet[Node]" = weakref.WeakSet()


def before_replacing(
    old: Node, replace_with: object, *args: object, propagate_meta: bool = False, **kwargs: object
) -> _Replacement | None:
    if propagate_meta and isinstance(replace_with, Node):
        _drop_inherited_stack(replace_with)
    text = old.meta.get("stack_trace")
    return (_new_nodes_behind(replace_with), text) if text and not lacks_stack(old) else None


def before_replacing_input(user: Node, old_input: object, new_input: object) -> _Replacement | None:
    if not isinstance(old_input, Node):
        return None
    # An input has no line, so what stands in for it belongs to the node that uses it.
    return before_replacing(old_input if old_input.meta.get("stack_trace") else user, new_input)


def after_replacing(_: object, replacement: _Replacement) -> None:
    inherit_stack(*replacement)


def inherit_stack(nodes: Iterable[Node], text: str) -> None:
    for node in nodes:
        if lacks_stack(node):
            node.meta["stack_trace"] = text
            _inherited.add(node)


def _drop_inherited_stack(node: Node) -> None:
    """Torch refuses to propagate meta onto a node that has any, so ours must not be in the way."""
    if node in _inherited and node.meta.keys() == {"stack_trace"}:
        node.meta.clear()


def _new_nodes_behind(replacement: object) -> list[Node]:
    """The stackless nodes that were built for `replacement`. Ask before it is put in place.

    Until then nothing depends on them, which tells them from old nodes that also lack a stack.
    """
    roots: list[Node] = []
    if isinstance(replacement, Node):
        roots.append(replacement)
    else:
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
    """Whether it lacks a stack, and only such nodes depend on it, and no output."""
    if not lacks_stack(node):
        return False
    verdicts = _is_new_by_graph.setdefault(node.graph, {})
    if verdicts.get(node.name) is False:
        return False
    # Depth first, so that the search ends at the first node that is in use.
    path = [(node, iter(node.users))]
    while path:
        user = next(path[-1][1], None)
        if user is None:
            path.pop()
        elif user in unused:
            continue
        elif not lacks_stack(user) or verdicts.get(user.name) is False:
            verdicts.update((each.name, False) for each, _ in path)
            return False
        elif user.name not in verdicts:
            verdicts[user.name] = True  # Unless the search below it finds otherwise.
            path.append((user, iter(user.users)))
    return True


def end_pass(graph: Graph) -> None:
    _is_new_by_graph.pop(graph, None)
