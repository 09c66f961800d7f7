"""Says how far a call is from what a cached version's guards want, and what it has instead."""

import ast
import re
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from .._reading import UNKNOWN, is_exactly, is_plain, is_tensor, length_of, name_of, name_of_type
from . import torch_api
from .guard_sources import GuardSourceReader, parsed

_MAX_SHOWN = 200
_MAX_KEYS = 64
_Names = Mapping[str, object]


class _Mismatch(NamedTuple):
    """One way in which a call differs from what a cached version's guards want."""

    is_structural: bool
    what: object  # Equal for tensors that have changed alike, such as a KV cache's, to count once.


class Distance(NamedTuple):
    """How far a call is from a cached version. It sorts the closest first."""

    has_other_structure: bool  # Another type, length or set of keys, as opposed to sizes or values.
    arguments: int  # The globals count as one, and so does each kind of global state.
    changes: int


def distance(root: Any, reader: GuardSourceReader, names: _Names) -> Distance:
    """Counts all the guards of a cached version that a call fails. Torch stops at the first."""
    failed = (check for check in torch_api.checks_of_state(root) if not check(names["L"]))
    by_argument = [[_Mismatch(False, check)] for check in failed]
    by_argument += [each for each in _changes_under(root, reader, names) if each]
    changes = {change for each in by_argument for change in each}
    is_structural = any(change.is_structural for change in changes)
    return Distance(is_structural, len(by_argument) or 1, len(changes) or 1)


def _changes_under(
    manager: Any, reader: GuardSourceReader, names: _Names
) -> Iterator[list[_Mismatch]]:
    """For each child of a guard manager, yields the changes that its guards and theirs find."""
    for source, child in torch_api.children_of(manager):
        if (value := reader.read(source, names)) is UNKNOWN:
            continue
        checks = (check for reads, check in torch_api.checks_of(child) if _can_read(reads, value))
        # Stop at the first failed check, since later ones and children assume that it has passed.
        if (failed := next((check for check in checks if not check(value)), None)) is None:
            yield [change for each in _changes_under(child, reader, names) for change in each]
        elif differences := _differences(torch_api.expected_of_tensor(failed), value):
            yield [_Mismatch(False, each) for each in differences]
        else:
            is_no_tensor = torch_api.expected_of_tensor(failed) and not is_tensor(value)
            yield [_Mismatch(torch_api.checks_structure(failed) or bool(is_no_tensor), source)]


def earlier_numbers(
    root: Any, reader: GuardSourceReader, names: _Names
) -> dict[str, object] | None:
    """The sizes, strides and numbers that a version wants and this call lacks, by their sources.

    A dynamic stride of such a tensor is None. The result is None if anything else differs too.
    """
    if not all(check(names["L"]) for check in torch_api.checks_of_state(root)):
        return None
    numbers: dict[str, object] = {}
    managers = list(torch_api.children_of(root))
    for source, manager in managers:  # It grows as we go.
        if (value := reader.read(source, names)) is UNKNOWN:
            continue
        checks = (each for reads, each in torch_api.checks_of(manager) if _can_read(reads, value))
        if (failed := next((check for check in checks if not check(value)), None)) is None:
            managers += torch_api.children_of(manager)
        elif own := _wanted_numbers(source, failed, value):
            numbers |= own
        else:
            return None
    return numbers


def _wanted_numbers(source: str, check: Any, value: object) -> dict[str, object]:
    if is_exactly(value, int, float):
        wanted = torch_api.number_wanted_by(check)
        return {source: wanted} if type(wanted) is type(value) else {}
    expected, found = torch_api.expected_of_tensor(check), torch_api.facts_of_tensor(value)
    if not (expected and found) or any(expected[k] != found[k] for k in ("dtype", "requires_grad")):
        return {}
    if expected["size"].count(",") != found["size"].count(",") or not expected["size"]:
        return {}
    return {
        f"{source}.{key}()[{dimension}]": None if text == "None" else int(text)
        for key in ("size", "stride")
        for dimension, text in enumerate(expected[key].split(", "))
        if text != "None" or key == "stride"
    }


def keys_of(value: Any) -> list[object] | None:
    """Returns the keys of a small dictionary if they are all strings or ints, and else None."""
    if not issubclass(type(value), dict) or dict.__len__(value) > _MAX_KEYS:
        return None
    keys = list(dict.keys(value))
    return keys if all(is_exactly(key, str, int) for key in keys) else None


def changed_keys(old: list[object] | None, value: object) -> str:
    """Says which keys a dictionary has gained and lost, as in ", with 'mask', without 'ids'"."""
    if old is None or (new := keys_of(value)) is None:
        return ""
    changes = (
        ("with", [k for k in new if k not in old]),
        ("without", [k for k in old if k not in new]),
    )
    return "".join(f", {word} {', '.join(map(repr, keys))}" for word, keys in changes if keys)


def _can_read(reads: torch_api.Reads, value: object) -> bool:
    """Whether a check can look at this much of a value without running the user's code."""
    if reads == "length":
        return length_of(value) is not UNKNOWN
    if reads == "tensor":
        return bool(torch_api.layout_of(value)) or not is_tensor(value)
    if reads == "keys":
        return keys_of(value) is not None
    return reads == "identity" or is_plain(value)


def _differences(expected: dict[str, str], value: object) -> list[tuple[str, str]]:
    """What a tensor's guard wants and what it finds, wherever the two differ."""
    if not expected or not (found := torch_api.facts_of_tensor(value)):
        return []

    def differs(key: str) -> bool:  # A dynamic size or stride is None.
        return not re.fullmatch(re.escape(expected[key]).replace("None", r"\d+"), found[key])

    keys = ("dtype", "requires_grad", "size" if differs("size") else "stride")
    return [(expected[key], found[key]) for key in keys if differs(key)]


def new_values(condition: str, reader: GuardSourceReader, names: _Names) -> str:
    """Says what value a failed condition has met, as in " (now 0.5)". Empty if that is unknown."""
    subject = subject_of(condition)
    sources = _sources_in(parsed(torch_api.without_remark(condition)))
    numbers = [each for each in sources if is_exactly(reader.read(each, names), int, float)]
    subjects = numbers or ([subject] if subject else [])
    shown = {each: text for each in subjects if (text := _shown(reader.read(each, names)))}
    if not shown or re.search(r" is (?!None|not None)", condition):
        return ""
    if list(shown) == [subject] and " != " not in condition:
        return f" (now {shown[subject or '']})"
    pairs = (f"{torch_api.as_in_reason(each)} = {text}" for each, text in shown.items())
    return f" (now {', '.join(pairs)})"


def _sources_in(code: ast.AST | None) -> list[str]:
    """The values that a condition reads, such as the two in `2*L['x'].size()[0] > L['k']`."""
    if code is None:
        return []
    if _is_source(code):
        return [ast.unparse(code)]
    parts = ast.iter_child_nodes(code)
    return list(dict.fromkeys(source for part in parts for source in _sources_in(part)))


def _is_source(code: ast.AST) -> bool:
    match code:
        case ast.Call(ast.Name("len"), [inner]) | ast.Call(inner, []):
            return _is_source(inner)
        case ast.Attribute(inner) | ast.Subscript(inner):
            return _is_source(inner)
    return isinstance(code, ast.Name) and code.id in ("L", "G")


def _shown(value: Any) -> str:
    if value is UNKNOWN:
        return ""
    if is_plain(value) and len(text := repr(value)) <= _MAX_SHOWN:
        return text
    if is_exactly(value, FunctionType, BuiltinFunctionType, type):
        return name_of(value)
    return f"of type {name_of_type(type(value))}"


def subject_of(condition: str) -> str | None:
    """What a condition is about: `x` in `x == 1`, `2 <= x <= 4` or `___check_obj_id(x, 123)`."""
    expression = parsed(torch_api.without_remark(condition))
    operands: list[ast.expr] = []
    if isinstance(expression, ast.Compare):
        operands = [expression.left, *expression.comparators]
    elif isinstance(expression, ast.Call) and torch_api.is_helper(ast.unparse(expression.func)):
        operands = expression.args
    variable = (each for each in operands if any(isinstance(n, ast.Name) for n in ast.walk(each)))
    return next(map(ast.unparse, variable), None)


def is_below_range(condition: str, reader: GuardSourceReader, names: _Names) -> bool:
    """Whether `x` is too small for a condition such as `2 <= x <= 4`."""
    match parsed(condition):
        case ast.Compare(lower, [_, _], [subject, _]):
            bound, value = (_number(each, reader, names) for each in (lower, subject))
            return bound is not None and value is not None and value < bound
    return False


def _number(code: ast.expr, reader: GuardSourceReader, names: _Names) -> float | None:
    match code:
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    value: Any = reader.read(ast.unparse(code), names)
    return value if is_exactly(value, int, float) else None
