"""One call of an operator, and the tensors in it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._internals import operators
from .._reading import is_tensor
from .shadows import has_nan, is_finite


class OperatorCall(NamedTuple):
    function: Any
    operator: operators.Operator
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def written(self) -> list[torch.Tensor]:
        given, which = len(self.args), self.operator.writes
        return tensors_in(self.args[n] if n < given else self.kwargs.get(name) for n, name in which)

    def inputs(self) -> list[torch.Tensor]:
        """The tensors whose values it reads."""
        ignored = {key for pair in self.operator.ignores for key in pair}
        arguments: Iterable[tuple[object, Any]] = [*enumerate(self.args), *self.kwargs.items()]
        return tensors_in(value for key, value in arguments if key not in ignored)

    def reads_only_plain_floats(self) -> bool:
        """If not, a NaN may have come in unseen: in a sparse tensor, say."""
        return all(map(operators.is_readable, filter(_has_floats, self.inputs())))

    def with_floats(self, swap: Callable[[torch.Tensor], torch.Tensor]) -> list[torch.Tensor]:
        """Calls the operator again, with another tensor in place of each that has floats."""

        def swapped(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [swapped(each) for each in value]
            return swap(value) if isinstance(value, torch.Tensor) and _has_floats(value) else value

        kwargs = {name: swapped(value) for name, value in self.kwargs.items()}
        return tensors_in([self.function(*swapped(self.args), **kwargs)])


def _has_floats(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if is_tensor(value):
            found.append(value)
        elif issubclass(type(value), list | tuple):
            found += tensors_in(value)
    return found


def non_finite(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    return (each for each in tensors if operators.is_readable(each) and not is_finite(each))


def first_with_nan(tensors: Iterable[torch.Tensor]) -> torch.Tensor | None:
    with operators.unobserved():
        parts = (part for tensor in tensors for part in operators.plain_parts(tensor))
        return next((each for each in parts if operators.is_readable(each) and has_nan(each)), None)
