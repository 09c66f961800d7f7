"""Raises when a NaN escapes: into a Python number, a backward pass, a gradient or a parameter."""

import contextlib
import copy
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._core import ForCaller, Stack, enter_scope, innermost_scope
from .._autograd import torch_api as autograd_api
from .._hooks import Part, Patch, Target
from .._notes import places_in
from .._reading import from_slot
from .._side_table import SideTable
from .._stacks.source_map import running_frames
from . import anomaly_mode
from .producers import HowProduced, Producer
from .shielding import safely, undone_by
from .torch_api import dispatch, tensors
from .torch_api.operators import Effect, Operator
from .tracker import Escape, Tracker, Unwatched
from .values import holds_nan, readable_in, tensors_in

_MULTIPLY = torch.ops.aten.mul.Tensor
_NUMBER, _GRADIENT = "a Python number", "a gradient"


@dataclass
class _OutermostBackward:
    """A scope for the outermost backward pass, with what must be checked at its end."""

    # Parameters that a nested pass has reached, or whose `.grad` was assigned, as FSDP does it.
    parameters: list[torch.Tensor] = field(default_factory=list)
    escape: Escape | None = None  # A NaN in a `.grad` that was set to None during the pass.


@dataclass
class Counts:
    """What a finder has seen, with those that it shares its labels with."""

    operations: int = 0
    escapes: int = 0
    # What the notes on the first say, since the program may never show that error.
    first_places: tuple[tuple[str, Stack], ...] = ()


class Finder(Tracker):
    """The tracker of a `find_nans` block, which also raises when a NaN escapes."""

    def __init__(self) -> None:
        super().__init__()
        # By storage, since some optimizers write through `.data`.
        self._is_parameters: SideTable[bool] = SideTable()
        self._process = os.getpid()
        self.counts = Counts()

    def for_another_thread(self) -> "Finder":
        """Returns a finder with the same labels, since tensors pass from thread to thread."""
        other = copy.copy(self)
        other.running_pass = lambda: None
        return other

    def error_for(self, escape: Escape) -> FloatingPointError:
        error = super().error_for(escape)
        self.counts.escapes += 1
        self.counts.first_places = self.counts.first_places or tuple(places_in(error))
        return error

    def is_in_forked_child(self) -> bool:
        """Whether this is a forked child, such as a loader's worker, which must not be watched."""
        return self._process != os.getpid()

    def run_operator(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if safely(self.is_in_forked_child):
            return function(*args, **kwargs)
        self.counts.operations += 1
        if function is _MULTIPLY and not self.scales_loss:
            self.scales_loss = bool(safely(_is_inside_a_scaler))
        return super().run_operator(function, args, kwargs)

    def judge(self, operator: Operator, tensors: list[torch.Tensor]) -> Escape | None:
        if operator.effect is Effect.READS_OUT:
            return self.escape(_NUMBER, tensors)
        return self._escape_into_parameter(tensors)

    def check(self, into: str, values: Iterable[Any]) -> None:
        self.raise_through_wrapper(self.escape(into, values))

    def check_written(self, written: list[torch.Tensor]) -> None:
        self.raise_through_wrapper(self._escape_into_parameter(written))

    def raise_through_wrapper(self, escape: Escape | None) -> None:
        if escape:
            raise ForCaller(self.error_for(escape))

    def escape(
        self,
        into: str,
        values: Iterable[Any],
        is_harmless: Callable[[Producer], bool] = lambda producer: producer.from_scaler,
    ) -> Escape | None:
        """Returns an `Escape` for the first of these tensors with a NaN that is not harmless."""
        for tensor in tensors_in(values):
            found = self.producers_of_nans([tensor], into)
            if producers := tuple(itertools.filterfalse(is_harmless, found)):
                return Escape(into, producers)
        return None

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


def _is_inside_a_scaler() -> bool:
    """Whether a `GradScaler` is scaling a loss now. One that is disabled multiplies nothing."""
    calls = (frame for frame in running_frames() if frame.f_code.co_name == "scale")
    return any(issubclass(type(each.f_locals.get("self")), torch.amp.GradScaler) for each in calls)


def _is_uninitialized(producer: Producer) -> bool:
    return producer.how is HowProduced.UNINITIALIZED


def watching_finder() -> Finder | None:
    watcher = None if innermost_scope(Unwatched) else dispatch.active_watcher()
    return watcher if isinstance(watcher, Finder) and not watcher.is_in_forked_child() else None


@contextlib.contextmanager
def finding() -> Iterator[Finder]:
    if finder := watching_finder():
        yield finder
        return
    finder = Finder()
    try:
        with anomaly_mode.kept_on(), undone_by(dispatch.restorer()):
            dispatch.start_watching(finder, by_key=True)
            yield finder
    except RuntimeError as error:
        safely(finder.note_failed_test, error)
        raise


def after_tolist(_: object, tensor: torch.Tensor) -> None:
    if finder := watching_finder():
        finder.check(_NUMBER, [tensor])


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


def note_refused_parameter(error: BaseException, self: object, *a: object, **k: object) -> None:
    """Explains a NaN that a distribution rejects. It checks in Python, and not in an operator."""
    attributes = from_slot(self, "__dict__")
    _note_refused(error, attributes.values() if type(attributes) is dict else ())


def note_refused_sample(error: BaseException, self: object, value: object) -> None:
    _note_refused(error, [value])


def _note_refused(error: BaseException, values: Iterable[object]) -> None:
    if type(error) is ValueError and (finder := watching_finder()):
        finder.add_notes(error, finder.producers_of_nans(values, "an argument of a distribution"))


def before_pass(t_outputs: Sequence[Any], *args: object, **kwargs: object) -> object:
    if (finder := watching_finder()) is None:
        return None
    is_outermost = finder.running_pass() is None
    if is_outermost:
        finder.check("the start of a backward pass", [t_outputs, args[:1]])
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


@tensors.unobserved
def _gradients_of(leaves: list[torch.Tensor]) -> list[torch.Tensor | None]:
    return [leaf.grad for leaf in leaves]


_DISTRIBUTION = Target("torch.distributions.distribution:Distribution")

PATCHES = Part(
    Patch(autograd_api.ENGINE, before=before_pass, after=after_pass),
    Patch(tensors.TENSOR.member("tolist"), after=after_tolist),
    Patch(tensors.TENSOR.member("__setattr__"), before=before_assigning, after=after_assigning),
    Patch(tensors.TENSOR.member("data_ptr"), after=after_lending),
    Patch(tensors.TENSOR.member("__dlpack__"), after=after_lending),
    Patch(_DISTRIBUTION.member("__init__"), failed=note_refused_parameter),
    Patch(_DISTRIBUTION.member("_validate_sample"), failed=note_refused_sample),
    assumes=(*dispatch.MODES, Target("torch.amp.grad_scaler:GradScaler.scale", "outputs * ")),
    called_natively=dispatch.CALLED_NATIVELY,
)
