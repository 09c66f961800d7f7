"""One call of an operator, and the tensors in it. Use all of this under `tensors.unobserved`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._reading import is_tensor
from .torch_api import tensors
from .torch_api.operators import Argument, Effect, Operator

Swap = Callable[[Any], Any]


class OperatorCall(NamedTuple):
    function: Any
    operator: Operator
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def written(self) -> list[torch.Tensor]:
        return tensors_in(map(self._value_of, self.operator.writes))

    def written_memory(self) -> set[int]:
        """Returns the `id` of each storage of floats that the call writes."""
        written = readable_in(self.written()) if self.operator.writes else ()
        return {id(each.untyped_storage()) for each in written}

    def inputs(self) -> list[torch.Tensor]:
        """Returns the tensors whose values the call reads."""
        ignored = {key for pair in self.operator.ignores for key in pair}
        arguments: Iterable[tuple[object, Any]] = [*enumerate(self.args), *self.kwargs.items()]
        return tensors_in(value for key, value in arguments if key not in ignored)

    def outputs(self, result: Any) -> list[torch.Tensor]:
        """Returns the plain tensors that hold what the call has returned or written."""
        whole = {id(each): each for each in (*self.written(), *tensors_in([result]))}
        return parts_in(whole.values())

    def shows_all_floats(self) -> bool:
        """Whether we can read all float inputs. A NaN may hide in others, such as 8-bit ones."""
        parts = [tensors.plain_parts(each) for each in self.inputs() if has_floats(each)]
        return all(parts) and all(tensors.is_readable(p) or not p.numel() for p in parts_in(parts))

    def is_dense(self) -> bool:
        """Whether all tensor arguments are plain and strided, so that others can replace them."""
        given = tensors_in([*self.args, *self.kwargs.values()])
        return all(tensors.has_memory(each) or not each.numel() for each in given)

    def can_repeat(self) -> bool:
        if self.operator.dropout and self._value_of(self.operator.dropout):
            return False
        return self.operator.can_repeat and self.is_dense()

    def is_elementwise(self) -> bool:
        return self.operator.effect is Effect.MAPS and self.is_dense()

    def split(self) -> list["OperatorCall"]:
        """Splits a `_foreach_` call into one for each list position. Other calls stay whole."""
        if not self.operator.is_for_each:
            return [self]
        count = next(len(each) for each in self.args if type(each) in (list, tuple))
        return [
            self._replace(
                args=[share_of(each, n) for each in self.args],
                kwargs={name: share_of(each, n) for name, each in self.kwargs.items()},
            )
            for n in range(count)
        ]

    def with_arguments(self, swap: Swap) -> "OperatorCall":
        """Returns the call with `swap(value)` for each argument, and for each item of a list."""

        def swapped(value: Any) -> Any:
            return [*map(swapped, value)] if type(value) in (list, tuple) else swap(value)

        kwargs = {name: swapped(value) for name, value in self.kwargs.items()}
        return self._replace(args=swapped(self.args), kwargs=kwargs)

    def repeat(self, swap: Swap) -> list[torch.Tensor]:
        """Runs the operator again with swapped arguments, unnoticed, and returns its outputs."""
        call = self._harmless_copy(swap)
        return call.outputs(call.function(*call.args, **call.kwargs))

    def repeated(self, swap: Swap) -> Any:
        """Like `repeat`, but returns the operator's result as it is."""
        call = self._harmless_copy(swap)
        return call.function(*call.args, **call.kwargs)

    def _harmless_copy(self, swap: Swap) -> "OperatorCall":
        call = self.with_arguments(swap)
        written = set(map(id, call.written()))
        call = call.with_arguments(lambda each: each.clone() if id(each) in written else each)
        args, kwargs = list(call.args), dict(call.kwargs)
        if self.operator.generator:
            position, name = self.operator.generator
            generator = torch.Generator(next(iter(tensors_in(args)), torch.empty(0)).device)
            if position < len(args):
                args[position] = generator
            else:
                kwargs[name] = generator
        return call._replace(args=args, kwargs=kwargs)

    def _value_of(self, argument: Argument) -> Any:
        position, name = argument
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)


def share_of(value: Any, position: int) -> Any:
    """Returns the part of a `_foreach_` argument or result that belongs to one list position."""
    if type(value) is tuple:
        return tuple(share_of(each, position) for each in value)
    return value[position : position + 1] if type(value) is list else value


def has_floats(value: Any) -> bool:
    return is_tensor(value) and (value.is_floating_point() or value.is_complex())


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if is_tensor(value):
            found.append(value)
        elif issubclass(type(value), list | tuple):
            found += tensors_in(value)
    return found


def parts_in(values: Iterable[Any]) -> list[torch.Tensor]:
    return [part for tensor in tensors_in(values) for part in tensors.plain_parts(tensor)]


def readable_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    return filter(tensors.is_readable, parts_in(values))
