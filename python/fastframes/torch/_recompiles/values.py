"""Looks at the values that a cached version's guards were asked about."""

import ast
import re
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch

from .._internals import guards

_MISSING = object()
_MAX_SHOWN = 200


class Values:
    """Those of one call. The code that gives them is Dynamo's, which its guards run too."""

    def __init__(self) -> None:
        self._known: dict[str, object] = {}

    def of(self, code: str, scope: dict[str, Any]) -> object:
        if code not in self._known:
            try:
                self._known[code] = eval(code, scope)
            except Exception:  # That is one way for a guard to fail.
                self._known[code] = _MISSING
        return self._known[code]

    def misses_by_argument(self, root: Any, scope: dict[str, Any]) -> list[int]:
        """For each that has changed, how many of its values have. Torch stops at the first.

        The globals count as one argument, and so does each kind of global state.
        """
        counts = [int(not check(scope["L"])) for check in guards.plain_checks(root)]
        return list(filter(None, [*counts, *self._misses_under(root, scope)]))

    def _misses_under(self, manager: Any, scope: dict[str, Any]) -> Iterator[int]:
        for code, child in guards.children_of(manager):
            if (value := self.of(code, scope)) is _MISSING:
                continue
            if failed := [check for check in guards.plain_checks(child) if not check(value)]:
                yield 1 + sum(_differences(guards.expected_of_tensor(f), value) for f in failed)
            else:
                yield sum(self._misses_under(child, scope))

    def news(self, condition: str, scope: dict[str, Any]) -> str:
        """Such as " (now 0.5)", for a condition that has the old value."""
        subject = subject_of(condition)
        subjects = guards.sizes_in(condition) or ([subject] if subject else [])
        shown = {each: text for each in subjects if (text := _shown(self.of(each, scope)))}
        if not shown or re.search(r" is (?!None|not None)", condition):
            return ""
        if list(shown) == [subject] and " != " not in condition:
            return f" (now {shown[subject or '']})"
        pairs = (f"{guards.as_in_reason(each)} = {text}" for each, text in shown.items())
        return f" (now {', '.join(pairs)})"


def _shown(value: object) -> str:
    if value is _MISSING:
        return ""
    if _is_plain(value) and len(text := repr(value)) <= _MAX_SHOWN:
        return text
    if type(value) in (FunctionType, BuiltinFunctionType, type):
        return str(value.__name__)  # type: ignore[attr-defined]
    return f"of type {type(value).__name__}"


def _differences(expected: dict[str, str], value: object) -> int:
    """In how many ways a tensor differs from what its guard wants."""
    if not expected or not (found := guards.facts_of_tensor(value)):
        return 0

    def differs(key: str) -> bool:  # A dynamic size or stride is None.
        return not re.fullmatch(re.escape(expected[key]).replace("None", r"\d+"), found[key])

    return differs("dtype") + differs("requires_grad") + (differs("size") or differs("stride"))


def _is_plain(value: object) -> bool:
    """Whether `repr` runs no code of the user's."""
    if type(value) in (tuple, list, torch.Size):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    return value is None or type(value) in (bool, int, float, str, torch.dtype, torch.device)


def _parsed(condition: str) -> ast.expr | None:
    try:
        return ast.parse(condition, mode="eval").body
    except (SyntaxError, ValueError):  # Some reasons are sentences.
        return None


def subject_of(condition: str) -> str | None:
    """The `x` in `x == 1`, `2 <= x <= 4` or `___check_obj_id(x, 123)`."""
    expression = _parsed(guards.without_remark(condition))
    operands: list[ast.expr] = []
    if isinstance(expression, ast.Compare):
        operands = [expression.left, *expression.comparators]
    elif isinstance(expression, ast.Call) and guards.is_helper(ast.unparse(expression.func)):
        operands = expression.args
    variable = (each for each in operands if any(isinstance(n, ast.Name) for n in ast.walk(each)))
    return next(map(ast.unparse, variable), None)


def lower_bound_in(condition: str) -> str | None:
    """The `2 <= x` in `2 <= x <= 4`."""
    expression = _parsed(condition)
    if not isinstance(expression, ast.Compare) or len(expression.ops) != 2:
        return None
    return ast.unparse(ast.Compare(expression.left, expression.ops[:1], expression.comparators[:1]))
