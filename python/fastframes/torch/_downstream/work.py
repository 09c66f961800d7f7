"""Tells which of the graph's nodes an operation of Inductor's does the work of."""

from typing import Any

from torch.fx import Node

from .._graphs import reachable
from .._internals import inductor

# What each node was lowered to.
Lowered = dict[Node, object]


def nodes_of_library_call(buffer: Any) -> list[Node]:
    """Its inputs are stored, so it does the work of its last origin alone."""
    nodes = inductor.origins_of(buffer)[-1:]
    return list(nodes[0].users) if nodes and inductor.draws_seeds(nodes[0]) else nodes


def nodes_behind(operation: Any, lowered: Lowered) -> list[Node]:
    """Inductor's origins, without those whose results the operation only reads."""
    if not inductor.is_generated(operation):
        return nodes_of_library_call(operation.node)
    origins = inductor.origins_of(operation.node)
    read, within = inductor.buffers_read_by(operation), set(origins)
    # Such a node's inputs went into the library's kernel. This one only adds, say, a bias.
    finished = inductor.lowered_to_library_calls(read)
    roots = origins[-1:]

    def buffer_of(node: Node) -> str | None:
        return inductor.buffer_behind(lowered.get(node))

    def is_computed_here(node: Node, source: Node, _: object) -> bool:
        buffer = buffer_of(source)
        return node not in finished and buffer not in read and (source in within or buffer is None)

    found = reachable(roots, is_computed_here)
    sources = [source for node in found if node not in finished for source in node.all_input_nodes]
    has_inputs = any(buffer_of(source) and source not in within for source in sources)
    reads_inputs = not finished.isdisjoint(found) or not read.isdisjoint(map(buffer_of, sources))
    if has_inputs and read and not reads_inputs:
        return roots  # The second step of a split reduction, which reads only the first.
    found = [node for node in found if node in within]
    # A kernel may also put its result into the layout that a library's kernel needs.
    own = [node for node in found if not inductor.is_left_to_a_library(lowered.get(node, ()))]
    return sorted(own or found)
