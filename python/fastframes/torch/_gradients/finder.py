"""One `find_lost_gradients` block, and the patches that tell it of passes, steps and aliases."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ..._findings import Finding, Watched
from .._autograd import torch_api as autograd_api
from .._autograd.call_sites import forward_site_of
from .._hooks import Part, Patch, Target
from .._internals import autograd
from .._layers.running import is_rerun
from .._notes import add_note, warn_at
from .._reading import message_of
from .._steps import OPTIMIZER_STEPPED
from .._watching.calls import OperatorCall, tensors_in
from .._watching.shielding import safely, undone_by
from .._watching.torch_api import tensors
from .._watching.watcher import Watcher, active
from .cuts import IN_BACKWARD, Cut, Flow, united
from .flows import Flows
from .parameters import Parameters
from .reasons import Loss, Reasons


class GradientFinder:
    def __init__(self, watcher: Watcher) -> None:
        self.end_step, self.layers = watcher.steps.end_step, watcher.layers
        self.parameters = Parameters(watcher.layers)
        self.flows = Flows(self.parameters)
        self._reasons = Reasons(self.parameters, watcher.layers)
        # What has cut off the values in any pass's loss, and in the latest's.
        self._all_losses = self._last_loss = Flow()

    def follow(self, call: OperatorCall, result: Any) -> None:
        with torch._C.DisableTorchFunction():
            self.flows.follow(call, result)

    def begin_pass(self, outputs: Sequence[Any]) -> None:
        self._last_loss = united(map(self.flows.of, tensors_in(outputs))) or Flow()
        self._all_losses = united([self._all_losses, self._last_loss]) or Flow()
        self.parameters.note_cut_off(self._last_loss.cut_off)

    def note_fed(self, outputs: Sequence[Any], feeds_all: bool) -> None:
        starved: set[int] = set()
        for grad_fn, leaves in autograd_api.leaves_starved_in(outputs) if feeds_all else ():
            starved.update(map(id, leaves))
            bits = sum(x.bit for x in filter(None, map(self.parameters.record_of, leaves)))
            cut = Flow(bits).cut_at(Cut(IN_BACKWARD, forward_site_of(grad_fn).where))
            self._all_losses = united([self._all_losses, cut]) or cut
            self._last_loss = united([self._last_loss, cut]) or cut
        fed = autograd_api.leaves_fed_by(outputs)
        self.parameters.note_gradients(leaf for leaf in fed if id(leaf) not in starved)

    def end_pass(self) -> None:
        if free := self.parameters.after_pass():
            self._all_losses = Flow(
                0, {c: bits & ~free for c, bits in self._all_losses.cuts.items()}
            )

    def losses(self) -> list[Loss]:
        lost = self.parameters.lost() if self.parameters.passes else []
        return self._reasons.losses(lost, self._all_losses.cuts)

    def losses_in_last_pass(self, parameters: list[torch.Tensor] | None = None) -> list[Loss]:
        """Why the latest pass has missed these parameters. By default, all that were cut off."""
        cuts = self._last_loss.cuts
        if parameters is None:
            lost = list(self.parameters.with_bits(self._last_loss.cut_off))
        else:
            lost = list(filter(None, map(self.parameters.record_of, parameters)))
        return self._reasons.losses(lost, cuts, self.parameters.passes - 1)

    def watched(self) -> Watched:
        return Watched(("gradients",), passes=self.parameters.passes)

    def findings(self) -> list[Finding]:
        return [each.finding() for each in self.losses()]

    def warn(self) -> None:
        for each in self.losses():
            warn_at(each.reason.where, each.note())


@contextlib.contextmanager
def finding(watcher: Watcher, finder: GradientFinder) -> Iterator[None]:
    outer = watcher.gradients
    try:
        with undone_by(lambda: setattr(watcher, "gradients", outer)):
            watcher.gradients = (*outer, finder)
            yield
    finally:
        if not safely(watcher.is_in_forked_child):
            safely(finder.warn)


def watching_finders(*, is_hidden: bool = False) -> list[GradientFinder]:
    """Those of this thread, unless a graph is being run again."""
    watcher = active(is_hidden=is_hidden)
    if watcher is None or is_rerun():
        return []
    return [each for each in watcher.gradients if isinstance(each, GradientFinder)]


def for_each_finder(tell: Callable[[GradientFinder], object]) -> None:
    for finder in watching_finders():
        with torch._C.DisableTorchFunction():
            tell(finder)


def after_detaching(alias: torch.Tensor, tensor: torch.Tensor) -> None:
    if not autograd.is_in_backward():
        for_each_finder(lambda finder: finder.flows.note_alias(tensor, alias, "detach()"))


def after_reading_data(alias: torch.Tensor, tensor: torch.Tensor) -> None:
    if not autograd.is_in_backward():
        for_each_finder(lambda finder: finder.flows.note_alias(tensor, alias, ".data"))


def after_tolist(_: object, tensor: torch.Tensor) -> None:
    for_each_finder(lambda finder: finder.flows.note_exit(tensor, "tolist()"))


def after_float(_: float, tensor: torch.Tensor) -> None:
    """Hears of `torch.tensor([a, b])`, which reads its items where no watcher sees it."""
    for finder in watching_finders(is_hidden=True):
        with torch._C.DisableTorchFunction():
            finder.flows.note_exit(tensor, "torch.tensor()")


def after_numpy(_: object, tensor: torch.Tensor, /, *args: object, **kwargs: object) -> None:
    for_each_finder(lambda finder: finder.flows.note_exit(tensor, "numpy()"))


def before_pass(t_outputs: Sequence[Any], *args: object, **kwargs: object) -> object:
    if torch._C._are_functorch_transforms_active():  # It differentiates copies of the parameters.
        return None
    if not autograd.is_in_backward():
        for_each_finder(lambda finder: finder.begin_pass(t_outputs))
    chosen_inputs = any(args[3:4])
    return t_outputs, bool(kwargs.get("accumulate_grad")) and not chosen_inputs


def after_pass(_: object, state: tuple[Sequence[Any], bool]) -> None:
    def tell(finder: GradientFinder) -> None:
        if not finder.parameters.all_learn:
            finder.note_fed(*state)
        if not autograd.is_in_backward():
            finder.end_pass()

    for_each_finder(tell)


def note_failed_pass(error: BaseException, state: object) -> None:
    def tell(finder: GradientFinder) -> None:
        finder.end_pass()
        for each in finder.losses_in_last_pass():
            add_note(error, each.note("can get no gradient"))

    if "does not require grad and does not have a grad_fn" in message_of(error):
        for_each_finder(tell)


def after_optimizer(_: None, self: object) -> None:
    for_each_finder(lambda finder: finder.parameters.after_step(self))


_DETACH = Target(f"{tensors.TENSOR}.detach", also_called=("Tensor.detach_",))
PATCHES = Part(
    Patch(_DETACH, after=after_detaching),
    Patch(tensors.TENSOR.member("data"), after=after_reading_data),
    Patch(tensors.TOLIST, after=after_tolist),
    Patch(tensors.TENSOR.member("__float__"), after=after_float),
    Patch(tensors.NUMPY, after=after_numpy),
    Patch(autograd_api.ENGINE, before=before_pass, after=after_pass, failed=note_failed_pass),
    Patch(OPTIMIZER_STEPPED, after=after_optimizer),
)
