"""A dispatch mode that labels each NaN and infinity with the operation that it comes from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..._core import innermost_scope
from .. import _faults
from .._errors.notes import add_note
from .._internals import backward_graph, operators
from .._internals.operators import Effect, Operator
from .here import source_here
from .shadows import Shadows, has_nan, is_finite
from .sources import Cause, Source, Sources, distinct, notes_about


class Unwatched:
    """A scope for compiled code, most of whose work no mode can see."""


class Escape(NamedTuple):
    into: str
    sources: Sources


class _Call(NamedTuple):
    function: Any
    operator: Operator
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def tensors(self, which: Iterable[tuple[int, str]]) -> list[torch.Tensor]:
        given = len(self.args)
        return tensors_in(self.args[n] if n < given else self.kwargs.get(name) for n, name in which)

    def inputs(self) -> list[torch.Tensor]:
        """The tensors whose values it reads."""
        ignored = {key for pair in self.operator.ignores for key in pair}
        arguments: Iterable[tuple[object, Any]] = [*enumerate(self.args), *self.kwargs.items()]
        return tensors_in(value for key, value in arguments if key not in ignored)


class _Input(NamedTuple):
    """The labels of an input that is not finite, as it was before the call."""

    nans: torch.Tensor
    infinities: torch.Tensor


def tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if issubclass(type(value), torch.Tensor):
            found.append(value)
        elif issubclass(type(value), list | tuple):
            found += tensors_in(value)  # type: ignore[arg-type]
    return found  # type: ignore[return-value]


def non_finite(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    return (each for each in tensors if operators.is_readable(each) and not is_finite(each))


def first_with_nan(tensors: Iterable[torch.Tensor]) -> torch.Tensor | None:
    with operators.unobserved():
        parts = (part for tensor in tensors for part in operators.plain_parts(tensor))
        return next((each for each in parts if operators.is_readable(each) and has_nan(each)), None)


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
        if operator.effect is Effect.HIDES and operators.runs_plain_bodies(func):
            return func(*map(self._watching, args), **kwargs)
        call = _Call(func, operator, args, kwargs)
        before = self._safely(self._before_writing, call) if operator.writes else None
        result = func(*args, **kwargs)
        if escape := self._safely(self._after, call, result, before or {}):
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
        return notes_about(distinct(self.searches.pop(s, lambda s=s: s)() for s in sources))

    def sources_of_nans(self, tensor: torch.Tensor, user: str) -> Sources:
        with operators.unobserved():
            return self.shadows.sources_of(self.labels_of(tensor, user)[tensor.isnan()])

    def labels_of(self, tensor: torch.Tensor, user: str) -> torch.Tensor:
        """A label for each element that is not finite. `user` names what has got the tensor."""
        labels = self.shadows.read(tensor)
        if (unseen := (labels == 0) & ~tensor.isfinite()).any():
            labels.masked_fill_(unseen, self.shadows.label_for(source_here(Cause.UNSEEN, user)))
            self.shadows.write(tensor, labels)
        return labels

    def _watching(self, argument: Any) -> Any:
        """Turns the mode on again for a body, since it is off while an operator runs."""

        def body(*args: Any) -> Any:
            with self:
                return argument(*args)

        return body if callable(argument) else argument

    @staticmethod
    def _safely(step: Any, *args: object) -> Any:
        try:
            with operators.unobserved():
                return step(*args)
        except Exception as fault:
            _faults.report(("nans",), "an operator", fault)
            return None

    def _before_writing(self, call: _Call) -> dict[int, _Input | None]:
        read = set(map(id, call.inputs()))
        written = (each for each in call.tensors(call.operator.writes) if id(each) in read)
        return {id(each): self._input(each, call) for each in written}

    def _input(self, tensor: torch.Tensor, call: _Call) -> _Input | None:
        if not operators.is_readable(tensor) or is_finite(tensor):
            return None
        labels = self.labels_of(tensor, f"an input of {call.operator.name}")
        return _Input(labels * tensor.isnan(), labels * tensor.isinf())

    def _after(self, call: _Call, result: Any, before: dict[int, _Input | None]) -> object:
        operator = call.operator
        if operator.effect is Effect.READS_OUT:
            is_nan = type(result) in (float, complex) and result != result
            return self.judge(operator, call.inputs()) if is_nan else None
        if operator.effect is Effect.ALLOCATES:
            if not operator.writes and operators.is_readable(result):
                source = source_here(Cause.UNINITIALIZED, operator.name)
                self.shadows.fill(result, self.shadows.label_for(source))
            return None
        written = call.tensors(operator.writes) if operator.writes else []
        results = {id(each): each for each in tensors_in([result, written])}
        if not (outputs := list(non_finite(results.values()))):
            return None
        tensors = [] if operator.effect is Effect.LOADS else call.inputs()
        states = {
            id(t): before[id(t)] if id(t) in before else self._input(t, call) for t in tensors
        }
        inputs = {key: state for key, state in states.items() if state is not None}
        for output in outputs:
            self.shadows.write(output, self._labels_for(output, call, inputs))
        return self.judge(operator, outputs) if written else None

    def _labels_for(
        self, output: torch.Tensor, call: _Call, inputs: dict[int, _Input]
    ) -> torch.Tensor:
        nans, infinities = self._carried_into(output, call, inputs)
        labels = torch.where(output.isnan(), nans, infinities * output.isinf())
        if (new := output.isinf() & (labels == 0)).any():
            labels.masked_fill_(new, self.shadows.label_for(self._maker(call, new, None)))
        if (new := output.isnan() & (labels == 0)).any():
            behind = self.shadows.sources_of(infinities[new])
            labels.masked_fill_(new, self.shadows.label_for(self._maker(call, new, behind)))
        return labels

    def _carried_into(self, output: torch.Tensor, call: _Call, inputs: dict[int, _Input]) -> _Input:
        """For each element of a result, the labels of the elements that went into it."""
        none = torch.zeros(output.shape, dtype=torch.int32, device=output.device)

        def carried(labels: dict[int, torch.Tensor]) -> torch.Tensor:
            if not labels:
                return none
            if call.operator.effect is Effect.MOVES and _reads_only_plain_floats(call):
                return _moved(call, labels)
            if call.operator.effect is Effect.MAPS:
                return torch.stack([none + each.to(none.device) for each in labels.values()]).amax(
                    0
                )
            return none + self.shadows.label_for(*self.shadows.sources_of(*labels.values()))

        return _Input(
            carried({key: each.nans for key, each in inputs.items()}),
            carried({key: each.infinities for key, each in inputs.items()}),
        )

    def _maker(self, call: _Call, new: torch.Tensor, behind: tuple[Source, ...] | None) -> Source:
        """The source for the `new` elements: NaNs with the infinities `behind`, or infinities."""
        name, effect = call.operator.name, call.operator.effect
        if effect is Effect.LOADS:
            return source_here(Cause.LOADED, name)
        if effect is Effect.HIDES or not _reads_only_plain_floats(call):
            return source_here(Cause.UNSEEN, f"the result of {name}")
        if behind:
            is_scalers = any(each.is_scalers for each in behind)
        elif is_scalers := self.scales_loss and backward_graph.running_function() is not None:
            # Where elements can be told apart, an overflow gives no NaN and needs no zero.
            at_pole = (((each == 0).to(new.device) & new).any() for each in call.inputs())
            is_scalers = effect is not Effect.MAPS or (behind is None and not any(at_pole))
        source = source_here(Cause.MADE, name)
        return source._replace(infinities=behind or (), is_scalers=is_scalers)


def _has_floats(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _reads_only_plain_floats(call: _Call) -> bool:
    """If not, a NaN may have come in unseen: in a sparse tensor, say."""
    return all(map(operators.is_readable, filter(_has_floats, call.inputs())))


def _moved(call: _Call, labels: dict[int, torch.Tensor]) -> torch.Tensor:
    """Calls the operator with labels in place of the values."""

    def swapped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [swapped(each) for each in value]
        if isinstance(value, torch.Tensor) and _has_floats(value):
            return labels.get(id(value), torch.zeros_like(value, dtype=torch.int32))
        return value

    moved: torch.Tensor = call.function(*swapped(call.args), **call.kwargs)
    return moved.int()
