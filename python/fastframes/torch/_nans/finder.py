"""Judges when a NaN escapes: to Python, into a backward pass, a gradient or a parameter."""

import contextlib
import copy
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._core import ForCaller, enter_scope
from .._autograd import torch_api as autograd_api
from .._hooks import Part, Patch, Target
from .._layers.running import is_rerun
from .._notes import notes_on, warn_at
from .._recorder.journal import journal
from .._side_table import SideTable
from .._stacks.source_map import running_frames
from .._watching.calls import readable_in, tensors_in
from .._watching.shielding import safely, undone_by
from .._watching.torch_api import dispatch, tensors
from .._watching.torch_api.operators import Effect, Operator
from .._watching.watcher import Watcher, active
from . import torch_api
from .findings import NanLog
from .producers import HowProduced, Producer, Producers, distinct
from .tracker import Escape, Tracker
from .values import NonFinite, holds_nan

_MULTIPLY = torch.ops.aten.mul.Tensor
# The least number of float16. A scaler that backs off further has met what it cannot cure.
_LEAST_SCALE = 2**-24
_NUMBER, _TEXT, _GRADIENT = "a Python number", "printed text", "a gradient"


@dataclass
class _OutermostBackward:
    """A scope for the outermost backward pass, with what must be checked at its end."""

    # Parameters that a nested pass has reached, or whose `.grad` was assigned, as FSDP does it.
    parameters: list[torch.Tensor] = field(default_factory=list)
    escape: Escape | None = None  # A NaN in a `.grad` that was set to None during the pass.


class Finder(Tracker):
    """The tracker of `find_nans` blocks, which tells them when a NaN escapes."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        # By storage, since some optimizers write through `.data`.
        self._is_parameters: SideTable[bool] = SideTable()
        self.logs: tuple[NanLog, ...] = ()  # Of the open blocks. The last says whether to stop.

    def for_watcher(self, watcher: Watcher) -> "Finder":
        other = copy.copy(self)
        other.watcher, other.running_pass = watcher, lambda: None
        return other

    def error_for(self, escape: Escape) -> FloatingPointError | None:
        new = self._log(escape)
        message = f"{escape.subject} has reached {escape.into}"
        if escape.is_fatal and self.logs[-1].stops:
            error = FloatingPointError(message)
            super().explain(error, escape.producers)
            return error
        if new:
            notes = self.notes_about(new, escape.noun)
            warn_at(new[0].site.where, "\n".join([message, *notes]))
        return None

    def explain(self, error: BaseException, producers: Producers) -> None:
        if producers:
            self._log(Escape("an error", producers))
            super().explain(error, producers)

    def explain_if_caused(self, error: Exception) -> None:
        if not notes_on(error):
            self.explain(error, self.causes.of_error(error))

    def _log(self, escape: Escape) -> Producers:
        """Returns the producers whose lines are new to the innermost block."""
        new = []
        for producer in self.with_kernels(escape.producers):
            occurrence = producer.occurrence
            is_new = occurrence is not None and not occurrence.has_escaped
            if occurrence:
                occurrence.has_escaped = True
            if [log.add(escape, producer, is_new) for log in self.logs][-1]:
                new.append(producer)
                journal.announce()
        return tuple(new)

    def run_operator(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function is _MULTIPLY and (scale := safely(_loss_scale, args[1])) is not None:
            self.scales_loss = scale >= _LEAST_SCALE
        return super().run_operator(function, args, kwargs)

    def judge(self, operator: Operator, tensors: list[torch.Tensor]) -> Escape | None:
        if operator.effect is not Effect.READS_OUT:
            return self._escape_into_parameter(tensors)
        if torch_api.is_wording_values():
            return self.read_out(_TEXT, tensors, is_fatal=False)
        escape = self.read_out(_NUMBER, tensors)
        if escape is None and tensors[0].requires_grad:  # It may be a loss, unless it is a mask's.
            return self.infinite_loss(tensors, lambda each: each.from_scaler or each.is_constant)
        return escape

    def read_out(
        self, into: str, values: list[torch.Tensor], is_fatal: bool = True
    ) -> Escape | None:
        """Like `escape`, for values that go to Python, where the program may test them."""

        def is_harmless(producer: Producer) -> bool:
            # Uninitialized memory goes to NumPy in order to be filled.
            return producer.from_scaler or (not is_fatal and _is_uninitialized(producer))

        escape = self.escape(into, values, is_harmless)
        self.causes.note_reading(escape.producers if escape else ())
        return escape and escape._replace(is_fatal=is_fatal)

    def infinite_loss(
        self, values: Iterable[Any], is_harmless: Callable[[Producer], bool]
    ) -> Escape | None:
        found = self.producers_of(values, "the loss", NonFinite.INFINITY)
        producers = tuple(itertools.filterfalse(is_harmless, found))
        return Escape("the loss", producers, "infinity", is_fatal=False) if producers else None

    def check_written(self, written: list[torch.Tensor]) -> None:
        self.raise_through_wrapper(self._escape_into_parameter(written))

    def raise_through_wrapper(self, escape: Escape | None) -> None:
        if error := escape and self.error_for(escape):
            raise ForCaller(error)

    def escape(
        self,
        into: str,
        values: Iterable[Any],
        is_harmless: Callable[[Producer], bool] = lambda producer: producer.from_scaler,
    ) -> Escape | None:
        """Returns an `Escape` for the NaNs that are not harmless.

        A block that stops needs only those of the first tensor to have any.
        """
        producers: list[Producer] = []
        for tensor in tensors_in(values):
            producers += itertools.filterfalse(is_harmless, self.producers_of([tensor], into))
            if producers and self.logs[-1].stops:
                break
        return Escape(into, distinct(producers)) if producers else None

    @tensors.unobserved
    def may_be_arriving(self, value: object) -> bool:
        """Whether a collective may have yet to fill this memory, as for a sharded parameter."""
        return any(self.is_received.get(part.untyped_storage()) for part in readable_in([value]))

    @tensors.unobserved
    def label_unseen(self, gradients: Iterable[Any]) -> None:
        for part in readable_in(gradients):
            self.labels_of(part, _GRADIENT)

    @tensors.unobserved
    def remember_parameters(self, parameters: Iterable[torch.Tensor]) -> None:
        for part in readable_in(parameters):
            self._is_parameters[part.untyped_storage()] = True

    @tensors.unobserved
    def _escape_into_parameter(self, written: list[torch.Tensor]) -> Escape | None:
        return self.escape("a parameter", filter(self._is_parameter, written), _is_uninitialized)

    def _is_parameter(self, tensor: torch.Tensor) -> bool:
        storages = (part.untyped_storage() for part in readable_in([tensor]))
        return tensors.is_parameter(tensor) or any(map(self._is_parameters.get, storages))


@tensors.unobserved
def _loss_scale(factor: Any) -> float | None:
    """The factor, if a `GradScaler` is scaling a loss by it now, which no disabled one does."""
    calls = (frame for frame in running_frames() if frame.f_code.co_name == "scale")
    owners = (type(each.f_locals.get("self")) for each in calls)
    for scale in _single_numbers_in(readable_in([factor])):
        if any(issubclass(each, torch.amp.GradScaler) for each in owners):
            return float(scale)
    return None


def _is_uninitialized(producer: Producer) -> bool:
    return producer.how is HowProduced.UNINITIALIZED


def watching_finder() -> Finder | None:
    watcher = active()
    return watcher.nans if watcher and isinstance(watcher.nans, Finder) else None


@contextlib.contextmanager
def finding(watcher: Watcher, log: NanLog) -> Iterator[None]:
    outer = watcher.nans
    finder = outer if isinstance(outer, Finder) else Finder(watcher)
    logs = finder.logs

    def restore() -> None:
        watcher.nans, finder.logs = outer, logs or finder.logs

    try:
        with undone_by(restore):
            finder.logs, watcher.nans = (*logs, log), finder
            yield
    except Exception as error:
        safely(finder.explain_if_caused, error)
        raise


def after_tolist(_: object, tensor: torch.Tensor) -> None:
    if finder := watching_finder():
        finder.raise_through_wrapper(finder.read_out(_NUMBER, [tensor]))


def before_numpy(tensor: torch.Tensor, /, *args: object, **kwargs: object) -> None:
    if finder := watching_finder():
        finder.raise_through_wrapper(finder.read_out("NumPy", [tensor], is_fatal=False))


def before_printing() -> None:
    tensor = torch_api.tensor_printed_by(sys._getframe(1))
    if tensor is not None and (finder := watching_finder()):
        finder.raise_through_wrapper(finder.read_out(_TEXT, [tensor], is_fatal=False))


def after_lending(_: object, tensor: torch.Tensor, /, *args: object, **kwargs: object) -> None:
    """Notes that a tensor's address was handed out, as to Triton, which may write there."""
    if finder := watching_finder():
        tensors.unobserved(finder.shadows.lend)(tensor)


def before_assigning(tensor: torch.Tensor, name: str, value: object) -> object:
    if name not in ("data", "grad") or not tensors.is_parameter(tensor):
        return None
    if (finder := watching_finder()) is None:
        return None
    if name == "data":
        # A module's `to` assigns what each parameter had, which may be uninitialized.
        is_old = holds_nan([value]) and holds_nan([tensor])
        return None if is_old or finder.may_be_arriving(value) else (finder, tensor)
    if running := finder.running_pass():
        if value is not None:
            running.parameters.append(tensor)
        elif running.escape is None:  # Raising now would leave the other ranks waiting.
            running.escape = finder.escape(_GRADIENT, _gradients_of([tensor]))
    return None


def after_assigning(_: None, state: tuple[Finder, torch.Tensor]) -> None:
    finder, parameter = state
    finder.remember_parameters([parameter])
    finder.check_written([parameter])


def before_pass(t_outputs: Sequence[Any], *args: object, **kwargs: object) -> object:
    if (finder := watching_finder()) is None:
        return None
    is_outermost = finder.running_pass() is None
    if is_outermost:
        escape = finder.escape("the start of a backward pass", [t_outputs, args[:1]])
        if escape is None and not is_rerun():
            losses = tensors.unobserved(_single_numbers_in)(t_outputs)
            escape = finder.infinite_loss(losses, lambda producer: producer.from_scaler)
        finder.raise_through_wrapper(escape)
        finder.running_pass = weakref.ref(enter_scope(_OutermostBackward()))
    return finder, t_outputs, kwargs.get("accumulate_grad"), is_outermost


def after_pass(gradients: Sequence[Any], state: tuple[Finder, Sequence[Any], bool, bool]) -> None:
    finder, outputs, accumulates, is_outermost = state
    leaves = autograd_api.leaves_under(outputs) if accumulates else []
    running = finder.running_pass() or _OutermostBackward()
    if not is_outermost:
        # What a nested pass hands on may yet be thrown away. Its parameters keep what they get.
        running.parameters.extend(filter(tensors.is_parameter, leaves))
        return
    leaves += running.parameters
    finder.remember_parameters(filter(tensors.is_parameter, leaves))
    kept = [gradients, _gradients_of(leaves)]
    if finder.scales_loss:  # After the pass, an unseen infinity would not count as an overflow.
        finder.label_unseen(kept)
    escape = running.escape or finder.escape(_GRADIENT, kept)
    finder.running_pass = lambda: None  # A traceback may keep the scope alive.
    finder.raise_through_wrapper(escape)


def _single_numbers_in(values: Iterable[Any]) -> list[torch.Tensor]:
    return [each for each in tensors_in(values) if each.numel() == 1]


@tensors.unobserved
def _gradients_of(leaves: list[torch.Tensor]) -> list[torch.Tensor | None]:
    return [leaf.grad for leaf in leaves]


PATCHES = Part(
    Patch(autograd_api.ENGINE, before=before_pass, after=after_pass),
    Patch(tensors.TOLIST, after=after_tolist),
    Patch(tensors.TENSOR.member("__setattr__"), before=before_assigning, after=after_assigning),
    Patch(tensors.TENSOR.member("data_ptr"), after=after_lending),
    Patch(tensors.TENSOR.member("__dlpack__"), after=after_lending),
    Patch(tensors.NUMPY, before=before_numpy),
    Patch(dispatch.DISABLE_MODES, before=before_printing),
    assumes=(torch_api.PRINT, Target("torch.amp.grad_scaler:GradScaler.scale", "outputs * ")),
)
