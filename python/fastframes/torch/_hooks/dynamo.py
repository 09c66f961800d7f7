"""The `dynamo` hook: stacks for Dynamo's nodes and guards, and in place of `CapturedTraceback`."""

from typing import Any

from torch.fx import Node

from .. import _capture, _files, _settings, _symbolic
from .._node_text import stack_of, text_of
from .._stand_in import CapturedStack, GuardStack
from . import shapes
from .patch import Patch

SUBGRAPH_NODES = "torch._dynamo.output_graph:SubgraphTracer.create_node"


def _made_node(node: Node, tracer: Any, *args: object, **kwargs: object) -> None:
    """Torch formats no stack for a node that has one, which pays for ours."""
    translator = tracer.output_graph.current_tx
    if node.op == "output" or translator is None or node.meta.get("stack_trace"):
        return
    simulated = _symbolic.frames_of(translator)
    frames = _capture.users_frames(simulated, _settings.frame_filter)
    # Higher-order ops compile themselves, and reuse that graph for other callers.
    if not frames and not simulated[0].filename.startswith(_files.HIGHER_ORDER_OPS):
        frames = list(_capture.calling_line())
    if text := text_of(frames):
        node.meta["stack_trace"] = text


def _copying_meta(tracer: object, translator: object, node: Node) -> tuple[Node, str] | None:
    text = node.meta.get("stack_trace")
    return (node, text) if text else None


def _copied_meta(_: None, state: tuple[Node, str]) -> None:
    """Inlining a GraphModule, torch copies the old node's stack. Ours has it, and its callers."""
    node, text = state
    if node.meta["stack_trace"] is not text and stack_of(node):
        node.meta["stack_trace"] = text


def _added_guard(_: None, guards: object, guard: Any, *, skip: int = 0, **kwargs: object) -> None:
    if guard.stack is None or type(guard.stack) is CapturedStack:
        guard.stack = GuardStack._capture(skip + 1)
        guard.stack.cleanup()


def _extract(*, script: bool = False, cpp: bool = False, skip: int = 0, **others: object) -> object:
    if script or cpp or others or skip < 0:
        return NotImplemented
    return CapturedStack._capture(skip + 1)


def patches() -> list[Patch]:
    return [
        Patch(SUBGRAPH_NODES, after=_made_node),
        Patch(
            "torch._dynamo.output_graph:SubgraphTracer._maybe_preserve_original_meta",
            before=_copying_meta,
            after=_copied_meta,
        ),
        Patch("torch._guards:GuardsSet.add", after=_added_guard),
        Patch("torch.utils._traceback:CapturedTraceback.extract", instead=_extract),
        shapes.FORMAT_ALL,
    ]
