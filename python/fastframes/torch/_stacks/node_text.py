"""Between stacks and `node.meta["stack_trace"]`, which must be a real str."""

import functools
from collections.abc import Iterable

from torch.fx import Node

from ... import _core
from ..._core import Frame, Stack
from ..._filter import EXPORT_PLACEHOLDER
from .. import _settings
from .._internals.fx import INPUT_AND_OUTPUT

_FILLER = f'"{EXPORT_PLACEHOLDER}"'


def lacks_stack(node: Node) -> bool:
    """Whether a node should have a stack, and has no text but the filler that export writes."""
    text = node.meta.get("stack_trace")
    return node.op not in INPUT_AND_OUTPUT and (not text or _FILLER in str(text))


def text_of(frames: Iterable[Frame], *, stripped: bool = True) -> str | None:
    """The same frames give the same string object, from which `stack_in` finds them again.

    FX strips a node's text, and Dynamo leaves its first indent and its last newline.
    """
    stack = Stack(frames)
    return _core.node_text(stack, stripped) if stack else None


def end_lines(texts: list[str]) -> list[str]:
    """Autograd's messages go on right after a node's text, so it must end its line."""
    return [
        text
        if not text or text.endswith("\n")
        else text_of(_core.stack_for_node_text(text) or (), stripped=False) or f"{text}\n"
        for text in texts
    ]


def stack_in(text: object) -> Stack:
    exact = _core.stack_for_node_text(text)
    if exact is not None:
        return exact
    return _parsed(text).filter(_settings.frame_filter) if isinstance(text, str) else Stack()


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> Stack:
    try:
        return Stack.parse(text)
    except ValueError:  # Users may keep any text there.
        return Stack()


def stack_of(node: Node) -> Stack:
    """The user's frames that made a node, innermost last; empty if it has none.

    It also reads nodes that plain torch recorded, leaving out torch's own frames.
    """
    if not isinstance(node, Node):
        raise TypeError(f"expected a torch.fx.Node, not {type(node).__name__}")
    return stack_in(node.meta.get("stack_trace"))
