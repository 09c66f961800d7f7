"""Between stacks and `node.meta["stack_trace"]`, which must be a real str."""

import sys
from collections.abc import Iterable, Sequence

from torch.fx import Node

from ... import _core
from ..._core import Frame, Stack
from ..._filter import EXPORT_PLACEHOLDER
from ..._findings import StartingLine
from ..._node_text import TRACED_FROM, join_texts, parse_stacks
from .. import _settings
from .._internals.fx import INPUT_AND_OUTPUT

_FILLER = f'"{EXPORT_PLACEHOLDER}"'


def lacks_stack(node: Node) -> bool:
    """Whether a node should have a stack, and has no text but the filler that export writes."""
    text = node.meta.get("stack_trace")
    return (not text or _FILLER in str(text)) and node.op not in INPUT_AND_OUTPUT


def text_of(frames: Iterable[Frame], *, stripped: bool = True) -> str | None:
    """The same frames give the same string object, from which `stacks_in` finds them again.

    FX strips a node's text, and Dynamo leaves its first indent and its last newline.
    """
    stack = Stack(frames)
    if not stack:
        return None
    if isinstance(frames, StartingLine):
        return sys.intern(TRACED_FROM + _core.node_text(stack, False).rstrip())
    return _core.node_text(stack, stripped)


def text_of_all(stacks: Iterable[Stack]) -> str | None:
    """For a node that stands for several. A starting line says nothing beside real ones."""
    given = list(filter(None, stacks))
    made = [stack for stack in given if not isinstance(stack, StartingLine)]
    first, *others = dict.fromkeys(made) or given[:1] or [Stack()]
    return join_texts(str(first), map(str, others)) if others else text_of(first)


def text_of_retraced(frames: Stack, original: str | None, *, stripped: bool = True) -> str | None:
    """For a node made while another ran, whose text is `original`. `frames` has its first stack."""
    first, *others = stacks_in(original) or [Stack()]
    if isinstance(first, StartingLine) and not frames:
        return original
    if others and frames[-len(first) :] == first:
        callers = frames[: -len(first)]
        return text_of_all(Stack([*callers, *stack]) for stack in (first, *others))
    return text_of(frames, stripped=stripped)


def end_lines(texts: list[str]) -> list[str]:
    """Autograd's messages go on right after a node's text, so it must end its line."""
    return [
        text
        if not text or text.endswith("\n")
        else text_of(_core.stack_for_node_text(text) or (), stripped=False) or f"{text}\n"
        for text in texts
    ]


def stacks_in(text: object) -> Sequence[Stack]:
    exact = _core.stack_for_node_text(text)
    if exact is not None:
        return (exact,)
    return parse_stacks(text, _settings.frame_filter) if isinstance(text, str) else ()


def stacks_of(node: Node) -> list[Stack]:
    """All the stacks of a node: one as a rule, and several if it stands for several nodes."""
    if not isinstance(node, Node):
        raise TypeError(f"expected a torch.fx.Node, not {type(node).__name__}")
    return list(stacks_in(node.meta.get("stack_trace")))


def stack_of(node: Node) -> Stack:
    """The user's frames that made a node, innermost last; empty if it has none.

    It is the first of `stacks_of`. It also reads nodes that plain torch recorded, leaving out
    torch's own frames.
    """
    if not isinstance(node, Node):
        raise TypeError(f"expected a torch.fx.Node, not {type(node).__name__}")
    return next(iter(stacks_in(node.meta.get("stack_trace"))), Stack())
