"""The one watcher of a thread's operators, which `find_nans` and `find_lost_gradients` share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from ..._core import innermost_scope
from .._autograd import torch_api as autograd_api
from .._autograd import writes
from .._autograd.tracebacks import FormattedStack
from .._hooks import Part, Patch
from .._internals import autograd
from .._layers.running import MODULE_CALL, RunningLayers, is_rerun
from .._stacks import current
from .._steps import OPTIMIZER_STEP, OPTIMIZER_STEPPED, Sign
from .calls import OperatorCall
from .shielding import safely
from .steps import StepClock
from .torch_api import dispatch, operators


class Unwatched:
    """A scope for compiled code, most of whose work no watcher can see."""


class NanFinding(dispatch.OperatorRunner, Protocol):
    def for_watcher(self, watcher: "Watcher") -> "NanFinding":
        """Returns one for another thread, with the same labels."""


class GradientFinding(Protocol):
    def follow(self, call: OperatorCall, result: Any) -> None:
        """Hears of an operator that has run, unless it only computes a gradient."""


@dataclass
class Counts:
    operations: int = 0


class Watcher:
    """Hands each operator to the finders that are on, and knows the layers and the steps."""

    def __init__(self, layers: RunningLayers, counts: Counts) -> None:
        self.layers, self.counts, self.steps = layers, counts, StepClock(layers)
        self.nans: NanFinding | None = None
        self.gradients: tuple[GradientFinding, ...] = ()  # One for each open block.
        self._process = os.getpid()

    def for_another_thread(self) -> "Watcher":
        other = Watcher(self.layers, self.counts)
        other.nans, other.gradients = self.nans and self.nans.for_watcher(other), self.gradients
        other._process = self._process
        return other

    def is_in_forked_child(self) -> bool:
        """Whether this is a forked child, such as a loader's worker, which must not be watched."""
        return self._process != os.getpid()

    def run_operator(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if safely(self.is_in_forked_child):
            return function(*args, **kwargs)
        self.counts.operations += 1
        call = safely(self._forward_call, function, args, kwargs)
        if self.nans:
            result = self.nans.run_operator(function, args, kwargs)
        else:
            result = function(*args, **kwargs)
        for finder in self.gradients if call else ():
            safely(finder.follow, call, result)
        return result

    def _forward_call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> OperatorCall | None:
        """Does what is due before an operator. Returns its call, if a loss may depend on that."""
        if innermost_scope(Unwatched) is not None or is_rerun():
            return None
        operator = operators.described(function)
        call = OperatorCall(function, operator, args, kwargs)
        if operator.writes:
            writes.note_coming(call.written(), current.capture(1))
        if autograd.is_in_backward():  # With `create_graph`, its results may be part of a loss.
            return call if torch.is_grad_enabled() else None
        self.steps.count_calls()
        return call


def active(*, is_hidden: bool = False) -> Watcher | None:
    """Like `dispatch.active_watcher`, but None inside compiled code and in a forked child."""
    return _if_watching(dispatch.active_watcher(is_hidden=is_hidden))


def _if_watching(watcher: object) -> Watcher | None:
    if not isinstance(watcher, Watcher) or innermost_scope(Unwatched) is not None:
        return None
    return None if watcher.is_in_forked_child() else watcher


def note_layer(traceback: list[str]) -> FormattedStack | None:
    """Keeps the layer beside the traceback that anomaly mode takes for a new autograd node."""
    watcher = active() or _if_watching(dispatch.watcher_above_autograd())
    if watcher is None:
        return None
    # It is a plain list where torch hands down a node's text, as in a compiled checkpoint.
    kept = traceback if isinstance(traceback, FormattedStack) else FormattedStack(traceback)
    kept.layer = watcher.layers.innermost()
    return kept


def before_pass(*args: object, **kwargs: object) -> StepClock | None:
    if (watcher := active()) is None or autograd.is_in_backward() or is_rerun():
        return None
    watcher.steps.begin_pass()
    return watcher.steps


def after_pass(_: object, steps: StepClock) -> None:
    steps.hear(Sign.BACKWARD)


def after_optimizer(_: None, self: object) -> None:
    if (watcher := active()) and not autograd.is_in_backward():  # Or one for each parameter.
        watcher.steps.hear(Sign.OPTIMIZER, self)


PATCHES = Part(
    Patch(autograd_api.FORMAT_STACK, after=note_layer, outermost=True),
    Patch(autograd_api.ENGINE, before=before_pass, after=after_pass, outermost=True),
    Patch(OPTIMIZER_STEPPED, after=after_optimizer),
    assumes=(MODULE_CALL, OPTIMIZER_STEP, *dispatch.MODES),
    called_natively=dispatch.CALLED_NATIVELY,
)
