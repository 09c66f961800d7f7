"""A report and its parts, as plain data that holds no object of torch's."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Stack
from .costs import Cost, ModuleCost
from .processes import RUNNING, Failure, Process
from .provenance import Provenance
from .steps import Leak, Steps


class Finding(NamedTuple):
    """One item of a report, such as a node, a guard or a graph break."""

    kind: str  # A key of `KINDS`.
    name: str
    where: Provenance
    detail: str = ""
    graph: str = ""  # The title of the compile, export or trace that it belongs to.
    compile: int | None = None  # The index of that compile or export in the report.
    phase: str = ""  # Of a kernel: "forward" or "backward".
    # Of a kernel: what a profiler may call it. Of a saved node: its outputs.
    # Of a lost gradient: each parameter.
    other_names: tuple[str, ...] = ()
    advice: str = ""  # Of a problem: what to do next. Without `code`, it is only a hint.
    code: str = ""  # What to paste at the line that `advice` names.
    # Of a recompile: `name` up to the values that the call had. Empty if `name` has none.
    guard: str = ""
    # Of a failed compile, and of a fallback for a suppressed error: what the error said.
    error_message: str = ""
    rank: int | None = None  # In a report of several ranks: the one that has it.
    calls: int = 0  # Of a kernel in a profile. Of a NaN: how many times it was made.
    seconds: float = 0  # Of such a kernel: the device's, if it has any.
    # Other stacks that explain it, each with the sentence that introduces it.
    places: tuple[tuple[str, Stack], ...] = ()

    @property
    def name_without_values(self) -> str:
        """The name without what a recompile's guard has met, which is the user's data."""
        return self.guard or self.name


class CompileRecord(NamedTuple):
    """One compile or export in a report. `Compile` is its public form."""

    id: str
    function: str
    call: Stack  # The user's call that set it off.
    reasons: tuple[Finding, ...] = ()  # Why each cached version missed, the closest one first.
    outcome: str = "compiled"
    why: str = ""
    costs: tuple[Cost, ...] = ()
    call_number: int | None = None  # Shared by the compiles that one call has set off.


class Operation(NamedTuple):
    """All the calls of one operator or kernel for the same lines."""

    name: str
    phase: str
    where: Provenance
    calls: int
    seconds: float
    device_seconds: float
    is_sampled: bool = False  # Whether the figures are those of only some parts of the block.


class ThreadGroup(NamedTuple):
    """Threads whose costs are kept apart from the main thread's: a pool's, or another process's."""

    name: str  # As `Cost.thread` has it.
    size: int = 1
    only_waited: bool = False


class Profile(NamedTuple):
    """The time and the memory that the code in a `profile()` block took."""

    costs: tuple[Cost, ...]
    operations: tuple[Operation, ...]
    own_seconds: float  # How long the profiler paused the program. No cost includes it.
    remarks: tuple[str, ...]
    threads: tuple[ThreadGroup, ...] = ()
    modules: tuple[ModuleCost, ...] = ()
    steps: Steps = Steps()
    leaks: tuple[Leak, ...] = ()
    whose: str = ""  # In a report of a job: the process that stands in for its main thread, if any.

    def in_a_steady_step(self) -> "Profile":
        """A copy whose amounts are those of one steady step."""
        return self._replace(
            costs=tuple(each._replace(amount=each.steady) for each in self.costs if each.steady),
            modules=tuple(each._replace(amount=each.steady) for each in self.modules),
        )


class Watched(NamedTuple):
    """What a run was watched for, so that "nothing is wrong" differs from "nothing was seen"."""

    # Of "compiles", "time", "memory", "NaNs", "gradients" and "backward errors".
    modes: tuple[str, ...] = ()
    operations: int = 0  # How many were checked for NaNs.
    passes: int = 0  # How many backward passes were checked for lost gradients.

    @classmethod
    def together(cls, parts: "list[Watched]") -> "Watched":
        modes = tuple(dict.fromkeys(mode for each in parts for mode in each.modes))
        return cls(modes, sum(x.operations for x in parts), sum(x.passes for x in parts))

    def checked_for(self, mode: str) -> tuple[int, str]:
        """How much was checked for the findings of a `Kind.mode`, and of what."""
        return (self.operations, "operation") if mode == "NaNs" else (self.passes, "backward pass")


@dataclass
class Report:
    """All that one run found."""

    title: str
    findings: list[Finding]
    # Each file's lines by number: all of them, or only those that some stack quotes.
    sources: dict[str, dict[int, str]] = field(default_factory=dict)
    failure: Failure | None = None
    rank: int | None = None
    compiles: list[CompileRecord] = field(default_factory=list)
    gap: str = ""  # Why some of what happened may be missing, so that no gate may pass.
    missing: list[str] = field(default_factory=list)  # What its torch could not tell, and why.
    # What its release, or its torch, could not record. Most entries are keys of `KINDS`.
    lacks: frozenset[str] = frozenset()
    profile: Profile | None = None
    watched: Watched | None = None  # None for a saved model, or a report of an earlier release.
    # Under `fastframes run`: its own process, and then each other one that it covers.
    processes: list[Process] = field(default_factory=list)

    @property
    def is_draft(self) -> bool:
        return bool(self.processes) and self.processes[0].ending == RUNNING

    @property
    def was_searched(self) -> bool:
        """Whether anything was checked for NaNs or lost gradients."""
        return bool(self.watched and (self.watched.operations or self.watched.passes))

    def costs(self) -> Iterator[Cost]:
        for each in self.compiles:
            yield from each.costs
        if self.profile:
            yield from self.profile.costs
