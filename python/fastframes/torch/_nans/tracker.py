"""A dispatch mode that labels each NaN and infinity with the operation that it comes from."""

import cmath
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ..._core import innermost_scope
from .. import _faults
from .._errors.notes import add_note
from .._internals import backward_graph, operators
from .._internals.operators import Effect, Operator
from .calls import OperatorCall, first_with_nan, non_finite, tensors_in
from .here import source_here
from .passing_on import Labels, Passage
from .shadows import Shadows, is_finite
from .sources import Cause, Source, Sources, distinct, notes_about


class Unwatched:
    """A scope for compiled code, most of whose work no mode can see."""


class Pass:
    """A scope for a backward pass, in which compiled autograd runs no function of its own."""


class Escape(NamedTuple):
    into: str
    sources: Sources


class Tracker(operators.ModeBesideCompiler):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.shadows = Shadows()
        self.scales_loss = False  # Whether a `GradScaler` has been at work.
        # Each finds the kernel behind a source. That runs compiled code, so it waits for an error.
        self.searches: dict[Source, Callable[[], Source]] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operator = operators.described(func)
        if operator.effect is not Effect.HIDES and types and operators.has_wrapper(types):
            return NotImplemented
        if operator.effect is Effect.NONE or innermost_scope(Unwatched) is not None:
            return func(*args, **kwargs)
        if operator.effect is Effect.MAY_COPY:
            return self._watching(operators.steps_of(func))(*args, **kwargs)
        if operator.effect is Effect.HIDES and operators.runs_plain_bodies(func):
            return func(*map(self._watching, args), **kwargs)
        call = OperatorCall(func, operator, args, kwargs)
        before = _safely(self._before_writing, call) if operator.writes else None
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            _safely(self._note_nan_input, error, call)
            raise
        if escape := _safely(self._after, call, result, before or {}):
            raise self.error_for(escape)
        return result

    def judge(self, operator: Operator, tensors: list[torch.Tensor]) -> Escape | None:
        """Says whether a NaN escapes, now that an operator has read these out or written them."""
        return None

    def error_for(self, escape: Escape) -> FloatingPointError:
        error = FloatingPointError(f"a NaN has reached {escape.into}")
        for note in self.notes_about(escape.sources):
            add_note(error, note)
        return error

    def notes_about(self, sources: Sources) -> Iterator[str]:
        found = (self.searches.pop(each)() if each in self.searches else each for each in sources)
        return notes_about(distinct(found))

    def sources_of_nans(self, tensor: torch.Tensor, user: str) -> Sources:
        with operators.unobserved():
            return self.shadows.sources_of(self._labels_of(tensor, user)[tensor.isnan()])

    def _labels_of(self, tensor: torch.Tensor, user: str) -> torch.Tensor:
        """A label for each element that is not finite. `user` names what has got the tensor."""
        labels = self.shadows.read(tensor)
        if (unseen := (labels == 0) & ~tensor.isfinite()).any():
            labels.masked_fill_(unseen, self.shadows.label_for(self._unseen(user)))
            self.shadows.write(tensor, labels)
        return labels

    def _unseen(self, user: str) -> Source:
        return source_here(Cause.UNSEEN, user)._replace(is_scalers=self._is_in_scaled_pass())

    def _is_in_scaled_pass(self) -> bool:
        return self.scales_loss and bool(innermost_scope(Pass) or backward_graph.running_function())

    def _watching(self, argument: Any) -> Any:
        """Turns the mode on again for a function, since it is off while an operator runs."""

        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return argument(*args, **kwargs)

        return watched if callable(argument) else argument

    def _note_nan_input(self, error: RuntimeError, call: OperatorCall) -> None:
        """Such as `multinomial`, which refuses a NaN before it can escape."""
        if "nan" in str(error).lower() and (tensor := first_with_nan(call.inputs())) is not None:
            sources = self.sources_of_nans(tensor, f"an input of {call.operator.name}")
            for note in notes_about(sources):
                add_note(error, note)

    def _before_writing(self, call: OperatorCall) -> dict[int, Labels | None]:
        read = set(map(id, call.inputs()))
        return {id(each): self._input(each, call) for each in call.written() if id(each) in read}

    def _input(self, tensor: torch.Tensor, call: OperatorCall) -> Labels | None:
        if not operators.is_readable(tensor) or is_finite(tensor):
            return None
        labels = self._labels_of(tensor, f"an input of {call.operator.name}")
        return Labels(labels * tensor.isnan(), labels * tensor.isinf())

    def _after(self, call: OperatorCall, result: Any, before: dict[int, Labels | None]) -> object:
        operator = call.operator
        if operator.effect is Effect.READS_OUT:
            is_nan = type(result) in (float, complex) and cmath.isnan(result)
            return self.judge(operator, call.inputs()) if is_nan else None
        if operator.effect is Effect.ALLOCATES:
            if not operator.writes and operators.is_readable(result):
                source = source_here(Cause.UNINITIALIZED, operator.name)
                self.shadows.fill(result, self.shadows.label_for(source))
            return None
        written = call.written() if operator.writes else []
        results = tensors_in([result])
        outputs = list(non_finite({id(each): each for each in results + written}.values()))
        if outputs:
            tensors = [] if operator.effect is Effect.LOADS else call.inputs()
            states = {
                id(t): before[id(t)] if id(t) in before else self._input(t, call) for t in tensors
            }
            inputs = {key: state for key, state in states.items() if state is not None}
            passage = Passage(call, inputs, self.shadows)
            positions = {id(each): position for position, each in enumerate(results)}
            for output in outputs:
                self._label(output, call, passage.into(output, positions.get(id(output), 0)))
        for tensor in filter(operators.is_readable, written):
            if not any(tensor is each for each in outputs):
                self.shadows.clear(tensor)
        return self.judge(operator, outputs) if written and outputs else None

    def _label(self, output: torch.Tensor, call: OperatorCall, passed: Labels) -> None:
        labels = torch.where(output.isnan(), passed.nans, passed.infinities * output.isinf())
        if (new := output.isinf() & (labels == 0)).any():
            labels.masked_fill_(new, self.shadows.label_for(self._maker(call, new, None)))
        if (new := output.isnan() & (labels == 0)).any():
            behind = self.shadows.sources_of(passed.infinities[new])
            labels.masked_fill_(new, self.shadows.label_for(self._maker(call, new, behind)))
        self.shadows.write(output, labels.int())

    def _maker(self, call: OperatorCall, new: torch.Tensor, behind: Sources | None) -> Source:
        """The source for the `new` elements: NaNs with the infinities `behind`, or infinities."""
        name, effect = call.operator.name, call.operator.effect
        if effect is Effect.LOADS:
            return source_here(Cause.LOADED, name)
        if effect is Effect.HIDES or not call.reads_only_plain_floats():
            return self._unseen(f"the result of {name}")
        if behind:
            is_scalers = any(each.is_scalers for each in behind)
        elif is_scalers := self._is_in_scaled_pass():
            # Where elements can be told apart, an overflow gives no NaN and needs no zero.
            at_pole = (((each == 0).to(new.device) & new).any() for each in call.inputs())
            is_scalers = effect is not Effect.MAPS or (behind is None and not any(at_pole))
        source = source_here(Cause.MADE, name)
        return source._replace(infinities=behind or (), is_scalers=is_scalers)


def _safely(step: Callable[..., Any], *args: object) -> Any:
    try:
        with operators.unobserved():
            return step(*args)
    except Exception as fault:
        _faults.report(("nans",), "an operator", fault)
        return None
