"""Keeps facts about torch's objects beside them, since an attribute would be copied and saved."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


def dropped_with(owner: object, table: dict[Any, Any], key: object) -> "weakref.ref[Any]":
    """A reference that removes `key` from `table` when `owner` dies. Keep it in that entry.

    Its callback is native. CPython drops what a Python one raises, and with that a Ctrl-C.
    """
    return weakref.ref(owner, functools.partial(table.pop, key))


class SideTable(Generic[_Value]):
    """A value for each object, by identity, until that object dies.

    The value must not refer to its object, or neither would ever be freed.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[_Value, weakref.ref[Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __setitem__(self, owner: object, value: _Value) -> None:
        self._entries[id(owner)] = value, dropped_with(owner, self._entries, id(owner))

    def get(self, owner: object) -> _Value | None:
        entry = self._entries.get(id(owner))
        return entry[0] if entry else None

    def get_or_make(self, owner: object, make: Callable[[], _Value]) -> _Value:
        if entry := self._entries.get(id(owner)):
            return entry[0]
        value = self[owner] = make()
        return value

    def pop(self, owner: object) -> _Value | None:
        entry = self._entries.pop(id(owner), None)
        return entry[0] if entry else None
