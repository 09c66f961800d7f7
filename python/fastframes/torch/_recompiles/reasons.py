"""Why each cached version of a function missed, for the compile that is under way."""

import threading
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from ..._core import Frame, Stack
from ..._findings import Origin, StartingLine
from .._internals import compiles, guards
from .._stacks import current, dynamo_frames
from .._stacks.node_text import stacks_in
from .._stacks.shape_env import stack_of_location
from .values import Values, lower_bound_in, subject_of
from .versions import Version, version_of


class Reason(NamedTuple):
    origin: Origin
    message: str  # All that torch says.


class _Miss(NamedTuple):
    message: str
    manager: Any
    f_locals: dict[str, Any]
    start: Frame


class _Compiling(threading.local):
    def __init__(self) -> None:
        self.misses: list[_Miss] = []


_compiling = _Compiling()


def note_miss(
    message: str,
    guard_manager: object,
    code: CodeType,
    f_locals: dict[str, Any],
    *args: object,
    **kwargs: object,
) -> None:
    # The stance "fail_on_recompile" asks for reasons too, and no compile would forget those.
    if compiles.compile_context() is not None:
        _compiling.misses.append(_Miss(message, guard_manager, f_locals, compiles.start_of(code)))


def forget_misses(*args: object, **kwargs: object) -> None:
    _compiling.misses.clear()


def closest_first() -> list[Reason]:
    """The closest version is the one that the fewest arguments have changed for, then values."""
    values, misses = Values(), _compiling.misses

    def distance(miss: _Miss) -> tuple[int, int]:
        if guards.is_other_backend(miss.message):
            return 0, 0
        scope = guards.scope_of(miss.manager, miss.f_locals)
        counts = values.misses_by_argument(guards.root_of(miss.manager), scope) or [1]
        return len(counts), sum(counts)

    ordered = sorted(misses, key=distance) if len(misses) > 1 else misses
    return [_reason(miss, values) for miss in ordered]


def _reason(miss: _Miss, values: Values) -> Reason:
    codes, frames = guards.failed_check(miss.manager, miss.f_locals)
    scope, version = guards.scope_of(miss.manager, miss.f_locals), version_of(miss.manager)
    # One guard checks all the conditions on sizes.
    code = next((each for each in codes if guards.as_in_reason(each) in miss.message), "")
    condition = guards.condition_in(code)

    call = compiles.callers_of(miss.start, current.calling_frames())
    # The guard on a dictionary's length comes without frames.
    subject = (subject_of(condition) or "").removeprefix("len(").removesuffix(")")
    frames = frames or version.first_reads.get(subject, [])

    if tensor := guards.changed_tensor_in(code):
        stack = _pinned_at(version, [guards.changed_size_in(code)]) or _first_use(version, tensor)
    elif code in version.shape_guards:
        stack = _stack_of_shape_guard(version, code, values, scope)
    elif frames:
        stack = current.simulated_frames(dynamo_frames.position_in(frames))
        stack = stack or StartingLine(call[-1:])
    else:
        stack = Stack()
    name = guards.condition_in(miss.message) + values.news(condition, scope)
    origin = Origin("recompile", name + guards.hint_in(miss.message), stack or call)
    return Reason(origin, miss.message)


def _pinned_at(version: Version, sizes: Iterable[str | None]) -> Stack:
    locations = (version.pinned_sizes[size] for size in sizes if size in version.pinned_sizes)
    stacks = map(stack_of_location, locations)
    return next((stack for stack in stacks if not isinstance(stack, StartingLine)), Stack())


def _first_use(version: Version, tensor: str) -> Stack:
    return next(iter(stacks_in(version.first_uses.get(tensor))), Stack())


def _stack_of_shape_guard(
    version: Version, code: str, values: Values, scope: dict[str, Any]
) -> Stack:
    condition, locations = guards.condition_in(code), version.shape_guards[code]
    lower_bound = lower_bound_in(condition)
    is_too_low = lower_bound is not None and values.of(lower_bound, scope) is False
    location = locations[0 if is_too_low else -1] if locations else None
    if location is not None and not guards.is_about_new_symbol(location):
        return stack_of_location(location)
    if location is None and (stack := _pinned_at(version, guards.sizes_in(condition))):
        return stack
    # No line asked for this. It is how torch treats a tensor's sizes, such as 1 or two equal ones.
    named = [tensor for tensor in version.first_uses if f"{tensor}." in condition]
    return _first_use(version, min(named, key=condition.index)) if named else Stack()
