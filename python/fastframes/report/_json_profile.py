"""A profile in the JSON report. Its stacks share most of their frames, so they form a tree."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .._core import Frame, Stack
from .._findings import Operation, Profile, ThreadGroup
from .._findings.costs import MEASURES, Cost, ModuleCost
from .._findings.provenance import made_at
from .._findings.steps import Leak, SlowStep, StepRecord, Steps
from ._json_fields import amount, dicts, expect, lists, pick, strings, texts, without_empty

_NO_CALL = -1
_MOST_FRAMES = (
    20_000_000  # In all the stacks that are read, since a small tree can spell long ones.
)


def fields_of_profile(profile: Profile, number_of_frame: Callable[[Frame], int]) -> dict[str, Any]:
    calls: dict[tuple[int, int], int] = {}
    known: dict[int, tuple[Stack, int]] = {}  # By a stack's id, which it keeps from being reused.

    def call(stack: Stack) -> int:
        if id(stack) not in known:
            number = _NO_CALL
            for frame in stack:
                number = calls.setdefault((number, number_of_frame(frame)), len(calls))
            known[id(stack)] = stack, number
        return known[id(stack)][1]

    def grouped(costs: tuple[Any, ...], key_of: Callable[[Any], tuple[Any, ...]]) -> list[Any]:
        groups = defaultdict(list)
        for each in costs:
            figures = _short(each.amount), _short(each.steady), int(each.is_shared)
            groups[each.measure, each.phase, each.thread].append((*key_of(each), *figures))
        names = ("measure", "phase", "thread", "rows")
        return [dict(zip(names, (*key, rows), strict=True)) for key, rows in groups.items()]

    steps = profile.steps
    return {
        "costs": grouped(profile.costs, lambda cost: (call(cost.where.stack),)),
        "modules": grouped(profile.modules, lambda cost: (cost.root, cost.path, cost.kind)),
        "operations": [
            {
                "name": each.name,
                "phase": each.phase,
                "calls": each.calls,
                "seconds": _short(each.seconds),
                "device_seconds": _short(each.device_seconds),
                "at": list(map(call, each.where.stacks)),
                **without_empty({"sampled": each.is_sampled}),
            }
            for each in profile.operations
        ],
        "steps": [tuple(map(_short, each)) for each in steps.records],
        "steps_end_with": steps.ended_by,
        "split": list(map(_short, steps.split)),
        "slow_steps": [(each.number, call(each.stack), each.extra_seconds) for each in steps.slow],
        "leaks": [
            {
                "bytes": each.bytes_per_step,
                "made_at": list(map(call, each.made.stacks)),
                "keeper": each.keeper,
                "stored_at": list(map(call, each.stored)),
                "on_host": each.is_on_host,
                **without_empty({"whose": each.whose}),
            }
            for each in profile.leaks
        ],
        "own_seconds": profile.own_seconds,
        "remarks": profile.remarks,
        "threads": [each._asdict() for each in profile.threads],
        "whose": profile.whose,
        "tree": list(calls),
    }


def _short(number: float) -> float:
    """Nine decimals are a nanosecond. A whole number is written without any."""
    return int(number) if number == int(number) else round(number, 9)


class _Tree:
    def __init__(self, calls: object, frames: list[Frame]) -> None:
        self._calls = [(expect(caller, int), pick(frames, n)) for caller, n in lists(calls)]
        if not all(_NO_CALL <= caller < n for n, (caller, _) in enumerate(self._calls)):
            raise ValueError("a call comes before its caller")
        self._stacks, self._room = {_NO_CALL: Stack()}, _MOST_FRAMES

    def stack(self, call: object) -> Stack:
        if (number := expect(call, int)) not in self._stacks:
            frames, at = [], number
            while at != _NO_CALL:
                at, frame = pick(self._calls, at)
                frames.append(frame)
            self._room -= len(frames)
            if self._room < 0:
                raise ValueError(f"its stacks have more than {_MOST_FRAMES:,} frames")
            self._stacks[number] = Stack(reversed(frames))
        return self._stacks[number]

    def stacks(self, calls: object) -> tuple[Stack, ...]:
        return tuple(map(self.stack, expect(calls, list)))


def profile_in(fields: dict[str, Any], frames: list[Frame]) -> Profile:
    tree = _Tree(fields["tree"], frames)
    costs, modules = [], []
    for key in ("costs", "modules"):
        # A later release may add measures.
        for group in (
            each for each in dicts(fields[key]) if expect(each["measure"], str) in MEASURES
        ):
            measure, phase, thread = texts(group, "measure", "phase", "thread")
            for *at, whole, steady, shared in lists(group["rows"]):
                whole, steady = (amount(each, MEASURES[measure].unit) for each in (whole, steady))
                rest = (bool(expect(shared, int)), thread, steady)
                if key == "costs":
                    (call,) = at
                    costs.append(
                        Cost(measure, phase, made_at(tree.stack(call)), whole, Stack(), *rest)
                    )
                else:
                    root, path, kind = strings(at)
                    modules.append(ModuleCost(measure, phase, root, path, kind, whole, *rest))
    operations = (
        Operation(
            expect(item["name"], str),
            expect(item["phase"], str),
            made_at(*tree.stacks(item["at"])),
            expect(item["calls"], int),
            amount(item["seconds"]),
            amount(item["device_seconds"]),
            expect(item.get("sampled", False), bool),
        )
        for item in dicts(fields["operations"])
    )
    threads = (
        ThreadGroup(
            expect(item["name"], str), expect(item["size"], int), expect(item["only_waited"], bool)
        )
        for item in dicts(fields["threads"])
    )
    leaks = (
        Leak(
            amount(item["bytes"], "bytes"),
            made_at(*tree.stacks(item["made_at"])),
            expect(item["keeper"], str),
            tree.stacks(item["stored_at"]),
            expect(item["on_host"], bool),
            expect(item.get("whose", ""), str),
        )
        for item in dicts(fields["leaks"])
    )
    return Profile(
        tuple(costs),
        tuple(operations),
        amount(fields["own_seconds"]),
        tuple(strings(fields["remarks"])),
        tuple(threads),
        tuple(modules),
        _steps_in(fields, tree),
        tuple(leaks),
        expect(fields["whose"], str),
    )


def _steps_in(fields: dict[str, Any], tree: _Tree) -> Steps:
    records = (
        StepRecord(
            expect(number, int),
            amount(seconds),
            int(amount(peak, "bytes")),
            int(amount(held, "bytes")),
            amount(compiling),
        )
        for number, seconds, peak, held, compiling in lists(fields["steps"])
    )
    slow = (
        SlowStep(expect(number, int), tree.stack(call), amount(extra))
        for number, call, extra in lists(fields["slow_steps"])
    )
    split = tuple(map(amount, expect(fields["split"], list)))
    return Steps(tuple(records), expect(fields["steps_end_with"], str), split, tuple(slow))
