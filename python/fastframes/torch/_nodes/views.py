"""On the first use of a view whose base was written to, autograd makes that view again.

The new one serves only for its derivative, and the operation goes on with the view that it was
given. Both belong to the line of the first.
"""

import collections
from collections.abc import Iterator

from torch.fx import Node

from .._internals import autograd, fx
from .._stacks.derivatives import ForwardTexts

_MAX_CHAIN = 16


class RecentViews:
    """The views that the running line has made, each with the number of its derivative."""

    def __init__(self, forward_texts: ForwardTexts) -> None:
        self._forward_texts = forward_texts
        self._views: collections.deque[tuple[Node, int]] = collections.deque(maxlen=_MAX_CHAIN)
        self._text: str | None = None

    def see(self, node: Node) -> None:
        if not fx.is_operator(node.target) or autograd.is_replayed_view(node):
            return
        text = node.meta.get("stack_trace")
        if text != self._text:
            self._text = text
            self._views.clear()
        for first in _views_behind(node) if self._views else ():
            first_text = first.meta.get("stack_trace")
            for again, number in self._views:
                if first_text and first_text != text and _repeats(again, first):
                    again.meta["stack_trace"] = first_text
                    self._forward_texts.correct(number, first_text)
        if fx.is_view(node):
            self._views.append((node, autograd.next_sequence_number() - 1))


def _views_behind(node: Node) -> Iterator[Node]:
    for source in node.all_input_nodes:
        for _ in range(_MAX_CHAIN):
            if not fx.is_view(source) or not source.all_input_nodes:
                break
            yield source
            source = source.all_input_nodes[0]


def _repeats(again: Node, first: Node) -> bool:
    """Only a write to the base gives the same view of the same memory another source."""
    return (
        again.target is first.target
        and again.args[1:] == first.args[1:]
        and (again.args[0] is not first.args[0] or autograd.is_replayed_view(first))
        and autograd.share_storage(fx.value_of(again), fx.value_of(first))
    )
