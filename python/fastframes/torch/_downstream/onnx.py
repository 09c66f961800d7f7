"""Keeps lines through the ONNX exporter and its optimizer."""

from collections.abc import Iterable
from typing import Any

from torch.fx import Node

from ..._provenance import merged
from .._errors import notes, run_time
from .._internals import onnx
from .._stacks.node_text import (
    provenance_of,
    read,
    text_of,
)


def note_unconverted(
    error: BaseException, model: object, node: Node, *a: object, **k: object
) -> None:
    if where := provenance_of(node):
        notes.add_note(
            error, notes.located(f"{node.target} cannot be converted. It was made", where)
        )


def gather_notes(error: BaseException, *args: object, **kwargs: object) -> None:
    """The exporter raises an error of its own for each step, which may be running a graph."""
    for link in notes.chain_of(error, None):
        run_time.note_failed_call(link)
        for note in notes.notes_on(link):
            notes.add_note(error, note)


def _merge(old_nodes: Iterable[Any], new_nodes: Iterable[Any]) -> None:
    if text := text_of(merged(read(onnx.text_of(old)) for old in old_nodes)):
        for node in new_nodes:
            onnx.set_text(node, text)


def before_replacing(
    graph: object, /, insertion_point: Any, old_nodes: Any, new_nodes: Any, *a: object, **k: object
) -> None:
    """Folding constants leaves its new nodes without any metadata."""
    _merge([insertion_point, *old_nodes], (node for node in new_nodes if not onnx.text_of(node)))


def after_rewriting(_: None, merger: object, from_nodes: Iterable[Any], to: Any) -> None:
    """The rewriter keeps the text of just one of the nodes that it has fused."""
    _merge(from_nodes, to if isinstance(to, Iterable) else [to])
