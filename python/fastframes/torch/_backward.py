"""Gives the nodes that autograd makes the stack of their forward operation."""

import bisect
from typing import Any

import torch.fx
from torch._C._autograd import _get_sequence_nr
from torch.autograd import graph as autograd_graph

from .._core import Selector
from .._filter import FrameFilter
from ._labeller import Labeller
from ._node_text import INPUT_AND_OUTPUT

# Autograd numbers these after the operation has run, and all others before it.
_MADE_AFTERWARDS = "torch::autograd::CopySlices"
_SUM_OF_GRADIENTS = "Gradient addition node due to multiple use of tensor around:"


class DispatchLabeller(Labeller):
    """For `make_fx`, which sees backward operations too.

    Autograd numbers its functions in the order it makes them. Noting the next free number at each
    node tells later which node a function came from.
    """

    def __init__(
        self, tracer: Any, frame_filter: FrameFilter, *, asked: bool, offered: bool
    ) -> None:
        super().__init__(tracer, frame_filter, asked=asked, offered=offered)
        engine = (autograd_graph._engine_run_backward.__code__,)
        self._inside_engine = Selector(self.verdicts, self.hidden_code, engine)
        self._next_numbers = [_get_sequence_nr()]
        self._texts: list[str | None] = [None]

    def label(self, node: torch.fx.Node) -> None:
        handed = node.meta.get("stack_trace") or ""
        if self.captures and handed in ("", _SUM_OF_GRADIENTS) and node.op not in INPUT_AND_OUTPUT:
            if forward := self._forward_text():
                node.meta["stack_trace"] = f"{forward}\n{handed}" if handed else forward
        elif handed.endswith(_SUM_OF_GRADIENTS) and (forward := handed[: -len(_SUM_OF_GRADIENTS)]):
            # Torch appends its remark to the last line of source.
            node.meta["stack_trace"] = f"{forward.rstrip()}\n{_SUM_OF_GRADIENTS}"
        super().label(node)
        self._next_numbers.append(_get_sequence_nr())
        self._texts.append(node.meta.get("stack_trace"))

    def _forward_text(self) -> str | None:
        function = torch._C._current_autograd_node()
        # A custom `backward`, a hook or a recomputation has lines of its own.
        if function is None or self._inside_engine.frames():
            return None
        index = bisect.bisect_right(self._next_numbers, function._sequence_nr())
        if index > 0 and function.name() == _MADE_AFTERWARDS:
            index -= 1
        return self._texts[index] if index < len(self._texts) else None
