"""Tells which of the graph's nodes an operation of Inductor's does the work of."""

from typing import Any

from torch.fx import Node

from .._internals import inductor

# What each node was lowered to.
Lowered = dict[Node, object]


def nodes_behind(operation: Any, lowered: Lowered) -> list[Node]:
    """Inductor's origins, without those whose results the operation only reads."""
    origins = inductor.origins_of(inductor.buffer_of(operation))
    if not inductor.is_generated(operation):
        return origins[-1:]
    read, within = inductor.buffers_read_by(operation), set(origins)
    roots = [node for node in origins if within.isdisjoint(node.users)]
    found, seen, reads_inputs, has_inputs = list(roots), set(roots), False, False
    for node in found:  # It grows as we go.
        for source in node.all_input_nodes:
            buffer = inductor.buffer_behind(lowered.get(source))
            has_inputs |= buffer is not None and source not in within
            if buffer in read:
                reads_inputs = True
            elif source in within and source not in seen:
                seen.add(source)
                found.append(source)
    if has_inputs and read and not reads_inputs:
        return roots  # The second step of a split reduction, which reads only the first.
    # A kernel may also put its result into the layout that a library's kernel needs.
    own = [node for node in found if not inductor.is_left_to_a_library(lowered.get(node, ()))]
    return sorted(own or found)
