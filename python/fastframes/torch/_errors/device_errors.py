"""Notes for errors that a device reports late, and for operands on different devices."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch.fx import Node

from ..._findings.provenance import Provenance, merged
from .._hooks import Target
from .._internals import fx
from .._notes import add_note, joined, located, notes_on
from .._stacks.node_text import provenance_of
from . import devices, torch_api

FAKE_VALUE = Target("torch._dynamo.utils:get_fake_value", "node:")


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


def note_failed_node(error: BaseException, self: object) -> None:
    """Says where the operands were made, if Dynamo's fake run of a node mixed devices.

    It cannot wait for the compile's end, by which Dynamo may have emptied the graph.
    """
    if node := torch_api.local_in_traceback(error, FAKE_VALUE, "node"):
        note_operands(error, ((each, fx.value_of(each)) for each in node.all_input_nodes))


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
