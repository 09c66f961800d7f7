"""Lists or replaces all the stacks in a report, in whichever fields they stand."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._core import Frame, Stack
from .._stack import fields_of

_Data = TypeVar("_Data")


def with_stacks(data: _Data, change: Callable[[Stack], Stack]) -> _Data:
    """A copy of a report, or of a part of one, in which each stack has gone through `change`.

    It finds the stacks by their type, so that no new field can escape redaction.
    """

    def copy(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Stack):
            return change(value)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(copy, value))
        if isinstance(value, list | frozenset):
            return type(value)(map(copy, value))
        if isinstance(value, dict):
            return {key: copy(item) for key, item in value.items()}
        if dataclasses.is_dataclass(value):
            return dataclasses.replace(value, **copy(vars(value)))  # type: ignore[type-var]
        return value

    copied: _Data = copy(data)
    return copied


def stacks_in(data: object) -> list[Stack]:
    """Lists each stack object in a report once. Equal stacks may differ in their columns."""
    found: dict[int, Stack] = {}
    with_stacks(data, lambda stack: found.setdefault(id(stack), stack))
    return list(found.values())


def with_filenames(data: _Data, names: Mapping[str, str]) -> _Data:
    """A copy in whose stacks some files have other names."""

    def renamed(stack: Stack) -> Stack:
        if not any(frame.filename in names for frame in stack):
            return stack
        return Stack(Frame(names.get(f.filename, f.filename), *fields_of(f)[1:]) for f in stack)

    return with_stacks(data, renamed)
