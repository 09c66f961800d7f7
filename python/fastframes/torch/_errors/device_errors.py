"""Notes for errors that a device reports late, and for operands on different devices."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from torch.fx import Node
from torch.fx.node import map_aggregate

from ..._findings.provenance import Provenance, merged
from .._hooks import Target
from .._internals import fx
from .._notes import add_note, joined, located, notes_on
from .._stacks.node_text import provenance_of
from . import devices, torch_api

FAKE_VALUE = Target(
    "torch._dynamo.utils:get_fake_value",
    "node:",
    "args, kwargs = ",
    also_called=("_get_fake_value_impl",),
)


def late_error_note(indexing: Provenance) -> str:
    """A note that lists candidates for a late error, as the raising call is seldom at fault."""
    candidates = (
        located("The candidates in this graph are the operations that index, made", indexing)
        if indexing
        else "No operation of this graph is known to index."
    )
    doubt = (
        "A device may report this error at some later call, so the kernel that failed is not "
        "known. It may have run before this graph."
    )
    advice = f"To be sure, run with {devices.BLOCKING}, and without CUDA graphs."
    return joined([doubt, candidates, advice])


def late_error_note_in(graph: Any) -> str:
    return late_error_note(merged(map(provenance_of, filter(devices.checks_an_index, graph.nodes))))


def note_failed_node(error: BaseException) -> None:
    """Says where the operands were made, if Dynamo's fake run of a node mixed devices."""
    local = functools.partial(torch_api.local_in_traceback, error, FAKE_VALUE)
    if devices.is_mismatch(error) and (node := local("node")):
        # Dynamo may have erased the node's arguments by now, but their values still lead to them.
        values: list[Any] = []
        map_aggregate((local("args"), local("kwargs")), values.append)
        makers = {id(fx.value_of(each)): each for each in reversed(node.graph.nodes)}
        note_operands(error, ((makers[id(each)], each) for each in values if id(each) in makers))


def note_operands(error: BaseException, operands: Iterable[tuple[Node, object]]) -> None:
    if devices.is_mismatch(error) and not notes_on(error) and (note := operands_note(operands)):
        add_note(error, note)


def operands_note(operands: Iterable[tuple[Node, object]]) -> str | None:
    """Says where each tensor was made, if they are on several devices."""
    placed = {node: device for node, value in operands if (device := devices.device_of(value))}
    if len(set(placed.values())) < 2:
        return None
    return joined(part for node, device in placed.items() for part in _about(node, device))


def _about(node: Node, device: str) -> Iterator[str]:
    if not node.op.startswith("call_"):  # Its line, if it has one, only uses it.
        yield f"The operand on {device}, {node.name}, comes from outside the graph."
        return
    made = provenance_of(node)
    yield located(f"The operand on {device}, {node.name}, was made", made)
    first = _first_on(device, node)
    if first.op.startswith("call_") and (placed := provenance_of(first)) and placed != made:
        yield located("It has its device from the tensor that was made", placed)


def _first_on(device: str, node: Node) -> Node:
    """The factory, copy or input from which a node's tensor has its device."""

    def is_there(source: Node) -> bool:
        return devices.device_of(fx.value_of(source)) == device

    while source := next(filter(is_there, node.all_input_nodes), None):
        node = source
    return node
