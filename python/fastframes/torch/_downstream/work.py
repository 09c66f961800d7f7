"""Tells which of the graph's nodes an operation of Inductor's does the work of."""

from typing import Any

from torch.fx import Node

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
        return nodes_of_library_call(inductor.buffer_of(operation))
    origins = inductor.origins_of(inductor.buffer_of(operation))
    read, within = inductor.buffers_read_by(operation), set(origins)
    # Such a node's inputs went into the library's kernel. This one only adds, say, a bias.
    finished = inductor.lowered_to_library_calls(read)
    roots = origins[-1:]
    found, seen, reads_inputs, has_inputs = list(roots), set(roots), False, False
    for node in found:  # It grows as we go.
        reads_inputs |= node in finished
        for source in () if node in finished else node.all_input_nodes:
            buffer = inductor.buffer_behind(lowered.get(source))
            has_inputs |= buffer is not None and source not in within
            if buffer in read:
                reads_inputs = True
            elif source not in seen and (source in within or buffer is None):
                seen.add(source)
                found.append(source)
    if has_inputs and read and not reads_inputs:
        return roots  # The second step of a split reduction, which reads only the first.
    found = [node for node in found if node in within]
    # A kernel may also put its result into the layout that a library's kernel needs.
    own = [node for node in found if not inductor.is_left_to_a_library(lowered.get(node, ()))]
    return sorted(own or found)
