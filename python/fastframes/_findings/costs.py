"""Amounts of time and memory, each with the line that spent it, and their sums by line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Frame, Stack
from .provenance import Provenance

COMPILE_SECONDS, RUN_SECONDS, DEVICE_SECONDS = "compile_seconds", "run_seconds", "device_seconds"
ALLOCATED_BYTES, SAVED_BYTES, PEAK_BYTES = "allocated_bytes", "saved_bytes", "peak_bytes"
GROWTH_BYTES = "growth_bytes"
# Where a device has memory, those four are the device's, and the host's have this prefix.
HOST = "host_"


class Measure(NamedTuple):
    """Something that is counted by line, such as compile time or allocated bytes."""

    title: str
    unit: str  # "seconds" or "bytes"
    phases: tuple[str, ...]


_OF_A_COMPILE = (
    "dynamo",
    "export",
    "aot_autograd",
    "inductor",
    "codegen",
    "kernel_compiler",
    "autotuning",
    "backend",
)
_OF_A_RUN = ("forward", "backward")
MEASURES = {
    COMPILE_SECONDS: Measure("compile time", "seconds", _OF_A_COMPILE),
    RUN_SECONDS: Measure("run time", "seconds", _OF_A_RUN),
    DEVICE_SECONDS: Measure("device time", "seconds", _OF_A_RUN),
    ALLOCATED_BYTES: Measure("allocated", "bytes", _OF_A_RUN),
    SAVED_BYTES: Measure("saved for backward", "bytes", ()),
    PEAK_BYTES: Measure("held at the peak", "bytes", _OF_A_RUN),
    GROWTH_BYTES: Measure("growth in a step", "bytes", _OF_A_RUN),
    HOST + ALLOCATED_BYTES: Measure("allocated on the host", "bytes", _OF_A_RUN),
    HOST + SAVED_BYTES: Measure("saved for backward on the host", "bytes", ()),
    HOST + PEAK_BYTES: Measure("held at the host's peak", "bytes", _OF_A_RUN),
    HOST + GROWTH_BYTES: Measure("growth in a step on the host", "bytes", _OF_A_RUN),
}


class Cost(NamedTuple):
    """An amount of one measure that one stack has spent in one phase."""

    measure: str  # A key of `MEASURES`.
    phase: str
    where: Provenance  # With at most one stack: the lines that share a cost have a record each.
    amount: float
    callers: Stack = Stack()  # The frames outside `where`, such as the call that set off a compile.
    # Whether it is a line's equal share of a fused kernel, and so an estimate.
    is_shared: bool = False
    thread: str = ""  # The name of its `ThreadGroup`. Empty for the thread that began the profile.
    steady: float = 0  # Its mean in a steady step.


class ModuleCost(NamedTuple):
    """An amount of one measure that one module has spent in one phase, without its children."""

    measure: str
    phase: str
    root: str  # The class of the outermost module.
    path: str  # As that module's `named_modules` has it.
    kind: str  # Its own class.
    amount: float
    is_shared: bool = False
    thread: str = ""
    steady: float = 0


class Place(NamedTuple):
    """A line of source, as the key under which a table lists costs or findings."""

    filename: str
    lineno: int | None
    only_started: bool  # The line started the trace, and made nothing of what is listed under it.


def place_of(where: Provenance) -> Place | None:
    """The line that something is listed under: the innermost of its first stack, if it has one."""
    if not where:
        return None
    return Place(where.stack[-1].filename, where.stack[-1].lineno, where.only_started)


def shared_among(parts: Iterable[Provenance], amount: float) -> dict[Provenance, float]:
    """Splits the cost of something fused among its parts, such as a kernel's among its nodes.

    Each line gets an equal share. The stacks that end at the same line split that line's share.
    """
    distinct = dict.fromkeys(parts)
    if len(distinct) == 1:  # Bytes stay whole numbers.
        return dict.fromkeys(distinct, amount)
    stacks_by_line = Counter(map(place_of, distinct))
    per_line = amount / len(stacks_by_line)
    return {where: per_line / stacks_by_line[place_of(where)] for where in distinct}


@dataclass
class LineCost:
    """The sum of one line's or one module's costs in one measure."""

    source: str = ""
    function: str = ""
    by_phase: dict[str, float] = field(default_factory=lambda: defaultdict(int))
    is_shared: bool = False  # Whether some of it is a share of a fused kernel.

    @property
    def amount(self) -> float:
        return sum(self.by_phase.values())


def by_line(
    costs: Iterable[Cost], measure: str, *, phase: str | None = None, callees: bool = False
) -> dict[Place | None, LineCost]:
    """Sums one measure by line, the largest first. The key None has the costs of no known line.

    With `callees`, a line also has the costs of all that it calls.
    """
    _check(measure, phase)
    lines: dict[Place | None, LineCost] = defaultdict(LineCost)
    for cost in costs:
        if cost.measure == measure and phase in (None, cost.phase):
            # A line that is on the stack twice, as in a recursion, counts once.
            for place, frame in dict(_lines_charged(cost, callees)).items():
                line = lines[place]
                line.by_phase[cost.phase] += cost.amount
                line.is_shared |= cost.is_shared and place == place_of(cost.where)
                if frame and not line.function:
                    line.source, line.function = frame.line, frame.qualname
    return dict(sorted(lines.items(), key=lambda item: -item[1].amount))


def by_module(
    costs: Sequence[ModuleCost], measure: str, *, phase: str | None = None, callees: bool = False
) -> dict[str, LineCost]:
    """Sums one measure by the name of a module, the largest first.

    With `callees`, a module also has the costs of its children.
    """
    _check(measure, phase)
    has_several = len({cost.root for cost in costs}) > 1
    modules: dict[str, LineCost] = defaultdict(LineCost)
    for cost in costs:
        if cost.measure == measure and phase in (None, cost.phase) and cost.amount:
            names = cost.path.split(".") if cost.path else []
            for depth in range(0 if callees else len(names), len(names) + 1):
                module = modules[name_of_module(cost.root, ".".join(names[:depth]), has_several)]
                module.by_phase[cost.phase] += cost.amount
                module.is_shared |= cost.is_shared and depth == len(names)
    return dict(sorted(modules.items(), key=lambda item: -item[1].amount))


def name_of_module(root: str, path: str, has_several_roots: bool) -> str:
    return f"{root}.{path}" if path and has_several_roots else path or root


def _check(measure: str, phase: str | None) -> None:
    if measure not in MEASURES:
        raise ValueError(f"unknown measure {measure!r}; the measures are {', '.join(MEASURES)}")
    if phase is not None and phase not in MEASURES[measure].phases:
        phases = ", ".join(MEASURES[measure].phases) or "none"
        raise ValueError(f"{measure} has no phase {phase!r}; it has {phases}")


def _lines_charged(cost: Cost, callees: bool) -> Iterator[tuple[Place | None, Frame | None]]:
    """Yields the line that has a cost, or with `callees` every line on its stack."""
    if callees and (cost.callers or cost.where):
        for frame in (*cost.callers, *cost.where.stack):
            yield Place(frame.filename, frame.lineno, only_started=False), frame
    else:
        yield place_of(cost.where), cost.where.stack[-1] if cost.where else None


def by_phase(costs: Iterable[Cost]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for cost in costs:
        totals[cost.phase] = totals.get(cost.phase, 0.0) + cost.amount
    return totals
