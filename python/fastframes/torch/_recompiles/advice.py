"""Finds a cure for a recompile, and checks it against the guards of the version that came of it."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from .._reading import is_exactly
from . import torch_api, values
from .guard_sources import GuardSourceReader, parsed
from .versions import Version, version_of

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: operator.not_,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max}


class Cure(NamedTuple):
    """What would have let one version serve two calls."""

    dynamic: tuple[tuple[str, int | None], ...] = ()  # Sources with a dimension, or those of ints.
    floats: tuple[tuple[str, int], ...] = ()  # As in `Version.plain_floats`.


class VersionInputs(NamedTuple):
    """What a version reads, which a cure for another function could change by its name."""

    sources: frozenset[str] = frozenset()
    dynamic: frozenset[tuple[str, int | None]] = frozenset()
    listed: str = ""  # What the program had in `dynamic_sources`.

    @classmethod
    def of(cls, manager: object) -> "VersionInputs":
        version = version_of(manager)
        dynamic = frozenset(map(torch_api.tensor_and_dimension, version.dynamic))
        sources = frozenset([*version.first_uses, *version.first_reads])
        return cls(sources, dynamic, torch.compiler.config.dynamic_sources)


class EarlierCall:
    """A call that a cached version fits, and that differs from this one only in some numbers."""

    def __init__(self, earlier: dict[str, object], names: Mapping[str, object]) -> None:
        self._earlier, self._names, self._reader = earlier, names, GuardSourceReader()

    @classmethod
    def of(cls, manager: Any, names: Mapping[str, object]) -> "EarlierCall | None":
        numbers = values.earlier_numbers(manager.root, GuardSourceReader(), names)
        call = cls(numbers, names) if numbers else None
        return call if call and call._passes(version_of(manager)) else None

    def cure_by(self, version: Version) -> Cure | None:
        """None unless the new version could have been compiled at once, and would fit both."""
        read = self._reader.read
        changed = [s for s, old in self._earlier.items() if old not in (None, read(s, self._names))]
        floats = [each for each in changed if type(self._earlier[each]) is float]
        if floats:
            uses = tuple((each, version.plain_floats.get(each, 0)) for each in floats)
            is_whole = len(floats) == len(changed) and all(lines for _, lines in uses)
            return Cure(floats=uses) if is_whole else None
        sizes = [each for each in changed if ".stride()" not in each]
        if not (sizes and version.dynamic.issuperset(sizes) and self._passes(version)):
            return None
        return Cure(dynamic=tuple(map(torch_api.tensor_and_dimension, sizes)))

    def _passes(self, version: Version) -> bool:
        conditions = (parsed(torch_api.condition_in(code)) for code in version.shape_guards)
        return all(map(self._holds, conditions))

    def _holds(self, condition: ast.expr | None) -> bool:
        text = ast.unparse(condition) if condition else ""
        # A stride that was dynamic has followed the sizes, to a value that is not known.
        if any(self._earlier.get(each, 0) is None for each in torch_api.sizes_in(text)):
            return True
        try:
            return bool(self._value_of(condition))
        except (LookupError, ZeroDivisionError):  # It is more than we can be sure of.
            return False

    def _value_of(self, code: ast.expr | None) -> Any:
        match code:
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self._value_of(left), self._value_of(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._value_of(operand))
            case ast.BoolOp(op, operands):
                return (all if isinstance(op, ast.And) else any)(map(self._value_of, operands))
            case ast.Compare(left, ops, others):
                terms = list(map(self._value_of, [left, *others]))
                return all(_OPERATORS[type(op)](*terms[n : n + 2]) for n, op in enumerate(ops))
            case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(self._value_of, arguments))
        source = ast.unparse(code) if code else ""
        value = self._earlier.get(source, self._reader.read(source, self._names))
        if not is_exactly(value, int, float, bool):
            raise LookupError(source)
        return value
