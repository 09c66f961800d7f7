"""Records the results of a graph's custom operators, so that a rerun need not call them again."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._reading import is_plain, is_tensor
from .._watching.calls import OperatorCall
from .._watching.torch_api import tensors

_TOLERANCE = 0.02  # Compiled code rounds differently.


class _Arguments(NamedTuple):
    """A summary of a call's arguments, since compiled code may reorder the graph's calls."""

    exact: list[object]
    sums: list[float]


class _Record(NamedTuple):
    arguments: _Arguments
    result: Any
    written: list[torch.Tensor]


class Records:
    """A scope for compiled code, in which each call of a custom operator is recorded."""

    def __init__(self) -> None:
        self.calls: list[_Record] = []

    @tensors.unobserved
    def keeper_for(self, call: OperatorCall) -> Callable[[Any], None]:
        """Reads the arguments, and returns what must be called with the result."""
        arguments = _arguments_of(call)

        @tensors.unobserved
        def keep(result: Any) -> None:
            self.calls.append(_Record(arguments, _copied(result), _copied(call.written())))

        return keep


class Replay(NamedTuple):
    """A scope for a graph's rerun, in which custom operators are answered from the records."""

    records: Records

    @tensors.unobserved
    def result_of(self, call: OperatorCall) -> Any:
        """Repeats a recorded call's writes and returns its result, or raises a LookupError."""
        arguments = _arguments_of(call)
        distance = functools.partial(_distance, arguments)
        alike = [each for each in self.records.calls if distance(each) < _TOLERANCE]
        if not alike:
            raise LookupError(call.operator.name)
        record = min(alike, key=distance)
        self.records.calls[:] = [each for each in self.records.calls if each is not record]
        for tensor, value in zip(call.written(), record.written, strict=True):
            tensor.copy_(value)
        return record.result


def _arguments_of(call: OperatorCall) -> _Arguments:
    arguments, written = _Arguments([call.function], []), set(map(id, call.written()))

    def note(value: Any) -> None:
        if is_tensor(value):
            arguments.exact.append((value.shape, value.dtype))
            if id(value) in written:  # A tensor that the call only fills may hold anything.
                return
            for part in filter(tensors.has_memory, tensors.plain_parts(value)):
                finite = (part.abs() if part.is_complex() else part).float().nan_to_num(0, 0, 0)
                arguments.sums.extend((finite.abs().sum().item(), finite.relu().sum().item()))
        elif is_plain(value):
            arguments.exact.append(value)

    call.with_arguments(note)
    return arguments


def _distance(arguments: _Arguments, record: _Record) -> float:
    if arguments.exact != record.arguments.exact:
        return math.inf
    pairs = zip(arguments.sums, record.arguments.sums, strict=True)
    return max((abs(a - b) / (a + b) for a, b in pairs if a != b), default=0)


def _copied(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    return value.clone() if is_tensor(value) else value
