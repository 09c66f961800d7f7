"""Gives the nodes that autograd makes the stack of their forward operation."""

import bisect

import torch.fx

from ..._core import Selector
from .._internals import autograd
from .._internals.autograd import SUM_OF_GRADIENTS
from .._internals.fx import INPUT_AND_OUTPUT
from .labeller import Labeller


class BackwardLabeller:
    """For `make_fx`, which sees backward operations too.

    Autograd numbers its functions in the order it makes them. Noting the next free number at each
    node tells later which node a function came from.
    """

    def __init__(self, labeller: Labeller) -> None:
        self._label, self._captures = labeller.label_function(), labeller.captures
        engine = (autograd.engine_code(),)
        self._inside_engine = Selector(labeller.verdicts, labeller.hidden_code, engine)
        self._next_numbers = [autograd.next_sequence_number()]
        self._texts: list[str | None] = [None]

    def label(self, node: torch.fx.Node) -> None:
        handed = node.meta.get("stack_trace") or ""
        needs_line = handed in ("", SUM_OF_GRADIENTS) and node.op not in INPUT_AND_OUTPUT
        if self._captures and needs_line and (forward := self._forward_text()):
            node.meta["stack_trace"] = f"{forward.rstrip()}\n{handed}" if handed else forward
        self._label(node)
        self._next_numbers.append(autograd.next_sequence_number())
        self._texts.append(node.meta.get("stack_trace"))

    def _forward_text(self) -> str | None:
        derivative = autograd.running_derivative()
        # A custom `backward`, a hook or a recomputation has lines of its own.
        if derivative is None or self._inside_engine.frames():
            return None
        number, numbered_afterwards = derivative
        index = bisect.bisect_right(self._next_numbers, number)
        if index > 0 and numbered_afterwards:
            index -= 1
        return self._texts[index] if index < len(self._texts) else None
