"""Gives the nodes that autograd makes the stack of their forward operation."""

import torch.fx

from ..._core import Selector
from .._internals import autograd
from .._internals.autograd import SUM_OF_GRADIENTS
from .._internals.fx import INPUT_AND_OUTPUT
from .._stacks.derivatives import ForwardTexts
from .labeller import Labeller


class BackwardLabeller:
    """For `make_fx`, which sees backward operations too."""

    def __init__(self, labeller: Labeller) -> None:
        self._label = labeller.label_function()
        engine = (autograd.engine_code(),)
        self._inside_engine = Selector(labeller.verdicts, labeller.hidden_code, engine)
        self._forward_texts = ForwardTexts()

    def label(self, node: torch.fx.Node) -> None:
        forward = self._forward_texts.of_running_derivative()
        if forward and node.op not in INPUT_AND_OUTPUT:
            self._label_derivative(node, forward)
        self._label(node)
        self._forward_texts.add(node.meta.get("stack_trace"))

    def _label_derivative(self, node: torch.fx.Node, forward: str) -> None:
        """Any other stack that it was handed is that of the call of `backward` or `grad`."""
        handed = node.meta.get("stack_trace") or ""
        # A custom `backward`, a hook or a recomputation has lines of its own.
        if self._inside_engine.frames() or autograd.handed_forward_text():
            return
        if handed == SUM_OF_GRADIENTS:
            node.meta["stack_trace"] = f"{forward.rstrip()}\n{handed}"
        elif not handed.endswith(SUM_OF_GRADIENTS):
            node.meta["stack_trace"] = forward
