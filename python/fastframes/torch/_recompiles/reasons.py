"""Finds why each cached version of a function did not fit the call that is being compiled."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from traceback import FrameSummary
from types import CodeType
from typing import Any

from ..._core import Frame, Stack, enter_scope, innermost_scope
from ..._findings import Finding
from ..._findings.provenance import NO_KNOWN_LINE, Provenance, made_at, traced_from
from .._hooks import Part, Patch
from .._internals import dynamo
from .._shapes.shape_env import provenance_of_location
from .._stacks import current, dynamo_frames
from .._stacks.indirect import simulated_stack
from .._stacks.node_text import read
from . import advice, torch_api, values
from .guard_sources import GuardSourceReader
from .versions import Version, version_of

# Past this many versions (torch's default limit), only those that fail on something new get a
# reason. With a reason for each, a storm of recompiles would take quadratic time.
_MAX_ALIKE = 8
_MOST_TO_CURE = 2


@dataclass
class _Miss:
    """A cached version that does not fit the call, and what torch has found out about why."""

    manager: Any
    names: dict[str, Any]  # What `L` and `G` stand for in its guards.
    message: str = ""
    # The first failed guard's, kept from torch's check. Checking again would run the user's code.
    conditions: list[str] = field(default_factory=list)
    frames: list[FrameSummary] = field(default_factory=list)


@dataclass
class _Lookup:
    """The scope of one compile, which collects the cached versions that did not fit."""

    start: Frame
    misses: list[_Miss] = field(default_factory=list)
    earlier_calls: list[advice.EarlierCall] = field(default_factory=list)


def before_compile(code: CodeType, *args: object, **kwargs: object) -> None:
    enter_scope(_Lookup(dynamo.start_of(code)))


def before_asking(
    guard_manager: object, code: object, f_locals: dict[str, Any], *args: object, **kwargs: object
) -> _Miss | None:
    # The stance "fail_on_recompile" asks for reasons too, outside any compile.
    if (running := innermost_scope(_Lookup)) is None:
        return None
    running.misses.append(miss := _Miss(guard_manager, torch_api.names_of(guard_manager, f_locals)))
    return enter_scope(miss)


def after_checking(verdict: object, *args: object, **kwargs: object) -> None:
    if miss := innermost_scope(_Miss):
        miss.conditions, miss.frames = torch_api.failed_check(verdict)


def after_asking(message: str, miss: _Miss) -> None:
    miss.message = message


def messages() -> list[str]:
    """What torch says of each cached version that missed, the last used first."""
    running = innermost_scope(_Lookup)
    return [miss.message for miss in running.misses if miss.message] if running else []


def as_torch_gives(message: str, call: Stack) -> Finding:
    """A recompile with only torch's reason, placed at the call of the compiled function."""
    return Finding("recompile", torch_api.condition_in(message), made_at(call), message)


def closest_first() -> list[Finding]:
    """Returns the reasons of the closest versions, and of any other that fails on something new.

    Versions with the call's structure come first, then those with the fewest changed arguments, and
    then those with the fewest changes.
    """
    running, reader = innermost_scope(_Lookup), GuardSourceReader()
    if running is None:
        return []

    def distance(miss: _Miss) -> values.Distance:
        if torch_api.is_other_backend(miss.message):
            return values.Distance(False, 0, 0)
        found = values.distance(miss.manager.root, reader, miss.names)
        # A dictionary's own manager checks its length, with no guard that we could ask.
        if _subject_of(miss).startswith("len("):
            return found._replace(has_other_structure=True)
        return found

    misses = [miss for miss in running.misses if miss.message]
    ordered = sorted(misses, key=distance) if len(misses) > 1 else misses
    kept, subjects = [], set()
    for index, miss in enumerate(ordered):
        subject = _subject_of(miss)
        if index < _MAX_ALIKE or subject not in subjects:
            kept.append(miss)
            subjects.add(subject)
    calls = (advice.EarlierCall.of(each.manager, each.names) for each in kept[:_MOST_TO_CURE])
    running.earlier_calls = list(filter(None, calls))
    call = current.callers_of(running.start)
    return [_reason(miss, reader, call) for miss in kept]


def cure_by(guard_manager: object) -> advice.Cure | None:
    """What would have spared the running compile, now that it has made a version."""
    running, version = innermost_scope(_Lookup), version_of(guard_manager)
    cures = (each.cure_by(version) for each in running.earlier_calls) if running else ()
    return next(filter(None, cures), None)


def _failed_code(miss: _Miss) -> str:
    """Picks the condition that failed, since one guard checks all the conditions on sizes."""
    failed = (each for each in miss.conditions if torch_api.as_in_reason(each) in miss.message)
    return next(failed, "")


def _subject_of(miss: _Miss) -> str:
    """What a version's failed guard is about, such as `L['x']`, whichever value it wanted."""
    code = _failed_code(miss)
    subject = torch_api.changed_tensor_in(code) or values.subject_of(torch_api.condition_in(code))
    return subject or re.sub(r"\d+|'[^']*'", "", torch_api.condition_in(miss.message))


def _reason(miss: _Miss, reader: GuardSourceReader, call: Stack) -> Finding:
    version, code = version_of(miss.manager), _failed_code(miss)
    condition = torch_api.condition_in(code)
    # The guard on a dictionary's length comes without frames.
    subject = (values.subject_of(condition) or "").removeprefix("len(").removesuffix(")")
    frames = miss.frames or version.first_reads.get(subject, [])

    name = torch_api.condition_in(miss.message)
    if dtensor := torch_api.dtensor_checked_by(code, miss.manager.root):
        where = _first_use(version, dtensor)
        what = f"the DTensor {torch_api.as_in_reason(dtensor)} has other placements or another mesh"
        name = name.replace(condition, what)
    elif tensor := torch_api.changed_tensor_in(code):
        size = torch_api.changed_size_in(code)
        where = _pinned_at(version, [size]) or _first_use(version, tensor)
    elif code in version.shape_guards:
        is_too_low = values.is_below_range(condition, reader, miss.names)
        where = _place_of_shape_guard(version, code, is_too_low)
    elif frames:
        traced = simulated_stack(dynamo_frames.position_in(frames))
        where = made_at(traced) or traced_from(call)
    else:
        where = NO_KNOWN_LINE
    new_values = values.new_values(condition, reader, miss.names)
    guard = name if new_values else ""
    name += new_values
    if subject in version.keys:
        name += values.changed_keys(version.keys[subject], reader.read(subject, miss.names))
    name += torch_api.hint_in(miss.message)
    where = where or made_at(call)
    return Finding("recompile", name, where, miss.message, guard=guard)


def _pinned_at(version: Version, sizes: Iterable[str | None]) -> Provenance:
    """The line that fixed one of these dynamic sizes at a single value, if any did."""
    locations = (version.pinned_sizes[size] for size in sizes if size in version.pinned_sizes)
    places = map(provenance_of_location, locations)
    return next((where for where in places if not where.only_started), NO_KNOWN_LINE)


def _first_use(version: Version, tensor: str) -> Provenance:
    return read(version.first_uses.get(tensor)).first()


def _place_of_shape_guard(version: Version, code: str, is_too_low: bool) -> Provenance:
    condition, locations = torch_api.condition_in(code), version.shape_guards[code]
    location = locations[0 if is_too_low else -1] if locations else None
    if location is not None and not torch_api.is_about_new_symbol(location):
        return provenance_of_location(location)
    if location is None and (where := _pinned_at(version, torch_api.sizes_in(condition))):
        return where
    # No line asked for this. It is how torch treats a tensor's sizes, such as 1 or two equal ones.
    named = [tensor for tensor in version.first_uses if f"{tensor}." in condition]
    return _first_use(version, min(named, key=condition.index)) if named else NO_KNOWN_LINE


PATCHES = Part(
    Patch(torch_api.FAIL_REASON, before=before_asking, after=after_asking),
    Patch(torch_api.CHECK_VERBOSE, after=after_checking),
    Patch(dynamo.COMPILE, before=before_compile, outermost=True),
    assumes=torch_api.FAILURES,
    gives="the reasons for recompiles",
)
