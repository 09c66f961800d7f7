"""Keeps lines through the ONNX exporter and its optimizer."""

from collections.abc import Iterable
from typing import Any

from ..._findings.provenance import merged
from ..._tracebacks import chain_of
from .. import _notes as notes
from .._errors import run_time
from .._errors.torch_api import local_in_traceback
from .._hooks import Part, Patch, Target
from .._stacks.node_text import provenance_of, read, text_of
from . import torch_api


def gather_notes(error: BaseException, *args: object, **kwargs: object) -> None:
    """Gives notes to the error that the exporter raises in place of the real one."""
    for link in chain_of(error, None):
        node = local_in_traceback(link, torch_api.CONVERT_NODE, "node")
        if node and (where := provenance_of(node)):
            what = f"{node.target} cannot be converted. It was made"
            notes.add_note(link, notes.located(what, where))
        run_time.note_failed_call(link)
        notes.copy_notes(link, error)


def _merge(old_nodes: Iterable[Any], new_nodes: Iterable[Any]) -> None:
    if text := text_of(merged(read(torch_api.text_of(old)) for old in old_nodes)):
        for node in new_nodes:
            torch_api.set_text(node, text)


def before_replacing(
    graph: object, /, insertion_point: Any, old_nodes: Any, new_nodes: Any, *a: object, **k: object
) -> None:
    """Gives lines to the nodes that constant folding makes, which have no metadata."""
    _merge(
        [insertion_point, *old_nodes], (node for node in new_nodes if not torch_api.text_of(node))
    )


def after_rewriting(_: None, merger: object, from_nodes: Iterable[Any], to: Any) -> None:
    """Gives a fused node the lines of all its parts. The rewriter keeps only one part's."""
    _merge(from_nodes, to if isinstance(to, Iterable) else [to])


PATCHES = Part(
    Patch(torch_api.EXPORT, failed=gather_notes),
    Patch(
        Target("onnx_ir._convenience:replace_nodes_and_values", optional=True),
        before=before_replacing,
    ),
    Patch(
        Target(
            "onnxscript.utils.metadata_merger:MetadataMerger.copy_merged_metadata", optional=True
        ),
        after=after_rewriting,
    ),
    assumes=(torch_api.CONVERT_NODE, torch_api.SET_METADATA),
)
