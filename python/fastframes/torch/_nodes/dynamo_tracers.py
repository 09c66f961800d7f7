"""Labels the nodes that Dynamo makes."""

from typing import Any

from torch.fx import Node

from .._internals import dynamo, files
from .._stacks import current, dynamo_frames
from .._stacks.node_text import stack_of, text_of


def label(node: Node, tracer: Any, *args: object, **kwargs: object) -> None:
    """Torch then skips its own, slower formatting, since the node has a stack."""
    translator = dynamo.translator_of(tracer)
    if node.op == "output" or translator is None or node.meta.get("stack_trace"):
        return
    position = dynamo_frames.position_of(translator)
    frames = current.simulated_frames(position)
    # Higher-order ops compile themselves, and reuse that graph for other callers.
    if not frames and not position.outermost().filename.startswith(files.HIGHER_ORDER_OPS):
        frames = current.calling_line()
    if text := text_of(frames, stripped=False):
        node.meta["stack_trace"] = text


def remember_stack(tracer: object, tx: object, node: Node) -> tuple[Node, str] | None:
    text = node.meta.get("stack_trace")
    return (node, text) if text else None


def restore_stack(_: None, remembered: tuple[Node, str]) -> None:
    """Inlining a GraphModule, torch copies the old node's stack. Ours also has the callers."""
    node, text = remembered
    if node.meta["stack_trace"] is not text and stack_of(node):
        node.meta["stack_trace"] = text
