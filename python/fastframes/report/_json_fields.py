"""Checks the type of each field that is read from JSON. A wrong one raises, and names itself."""

from typing import Any, TypeVar

_MOST = {"seconds": 1e9, "bytes": 1e24, "seconds since 1970": 1e11}
_T = TypeVar("_T")


def describe_damage(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def expect(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def pick(table: list[_T], index: object) -> _T:
    if not 0 <= (number := expect(index, int)) < len(table):
        raise IndexError(f"there is no frame, stack or compile number {index}")
    return table[number]


def dicts(value: object) -> list[dict[str, Any]]:
    return [expect(item, dict) for item in expect(value, list)]


def lists(value: object) -> list[list[Any]]:
    return [expect(item, list) for item in expect(value, list)]


def strings(value: object) -> list[str]:
    return [expect(item, str) for item in expect(value, list)]


def texts(item: dict[str, Any], *keys: str) -> list[str]:
    return [expect(item[key], str) for key in keys]


def optional_int(value: object) -> int | None:
    return None if value is None else expect(value, int)


def amount(value: object, unit: str = "seconds") -> float:
    if not (isinstance(value, int | float) and 0 <= value < _MOST[unit]):
        raise ValueError(f"{value!r} is no number of {unit}")
    return float(value)


def without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
