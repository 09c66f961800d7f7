"""The totals of a profile: for the whole block, for its steady steps, and a few for each step."""

import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._findings.costs import ALLOCATED_BYTES, DEVICE_SECONDS, PEAK_BYTES, RUN_SECONDS, SAVED_BYTES
from ..._findings.steps import StepRecord
from .._layers.graphs import Binding
from .._layers.names import Layer
from .accounts import Account, Stacks
from .memory import Growth, Memory, MemoryInStep

_SLOWEST_KEPT = 3
_AT_ONE_MOMENT = (SAVED_BYTES, PEAK_BYTES)
# A measure, and for bytes whether they are a device's. Times are in nanoseconds.
Key = tuple[str, bool]
Sums = dict[Key, dict[Account, float]]


class StepEnd(NamedTuple):
    number: int
    time: int
    sums: int  # How many of the owner's sums in this flush come before it.


class PackedStep(NamedTuple):
    """A step's time by account. It is packed, since one that saves a model has thousands."""

    record: StepRecord
    accounts: tuple[Account, ...]
    nanoseconds: "array.array[float]"

    def by_account(self) -> dict[Account, float]:
        return dict(zip(self.accounts, self.nanoseconds, strict=True))


@dataclass
class OpenStep:
    """What has been charged to a step that the ledger has yet to add up."""

    nanoseconds: dict[Account, float] = field(default_factory=lambda: defaultdict(float))
    device_nanoseconds: dict[Account, int] = field(default_factory=lambda: defaultdict(int))
    compile_nanoseconds: int = 0
    memories: list[MemoryInStep] = field(default_factory=list)  # The host's and the devices'.

    def amounts(self) -> Iterator[tuple[Key, Mapping[Account, float]]]:
        yield (RUN_SECONDS, False), self.nanoseconds
        yield (DEVICE_SECONDS, False), self.device_nanoseconds
        for is_on_device, memory in zip((False, True), self.memories, strict=False):
            yield (ALLOCATED_BYTES, is_on_device), memory.allocated
            yield (SAVED_BYTES, is_on_device), memory.saved
            yield (PEAK_BYTES, is_on_device), memory.at_peak


class Ledger:
    def __init__(self) -> None:
        self._accounts: dict[tuple[object, ...], Account] = {}
        self.memories = Memory(), Memory()  # The host's and the devices'.
        self.runs_backward_nodes = False  # Whether a node that a backward pass made has run.
        self.open_step = OpenStep()
        self._whole: Sums = {}  # Its times and allocations are without those of steady steps.
        self._figures = array.array("d")  # The fields of each `StepRecord`, one after another.
        self._forget_steady_steps()

    def _forget_steady_steps(self) -> None:
        self.steady: Sums = {}
        self.steady_steps = 0
        self.slowest: list[PackedStep] = []
        self.growths = Growth(), Growth()

    def account(
        self,
        phase: str,
        stacks: Stacks,
        thread: str = "",
        layers: tuple[Layer, ...] = (),
        activity: str = "other",
        binding: Binding | None = None,
    ) -> Account:
        if (key := (phase, stacks, thread, layers, activity, binding)) not in self._accounts:
            self._accounts[key] = Account(*key)
        return self._accounts[key]

    def accounts(self) -> list[Account]:
        return list(self._accounts.values())

    def forget_blocks(self) -> None:
        """For after a time in which frees went unseen."""
        self.memories, self.growths = (Memory(), Memory()), (Growth(), Growth())

    @property
    def has_device_memory(self) -> bool:
        return bool(self._whole.get((PEAK_BYTES, True)) or self.memories[True].has_allocated)

    def close_step(self, step: OpenStep, end: StepEnd) -> None:
        memory = step.memories[self.has_device_memory or bool(step.memories[True].allocated)]
        seconds = (sum(step.nanoseconds.values()) + step.compile_nanoseconds) / 1e9
        sizes = sum(memory.at_peak.values()), sum(memory.held.values())
        record = StepRecord(end.number, max(0, seconds), *sizes, step.compile_nanoseconds / 1e9)
        _add_step(self._whole, step, adds_up=not record.is_steady)
        if record.number == 0 and self._figures:
            record = self._as_start_up(record)
        self._figures.extend(record)
        for growth, each in zip(self.growths, step.memories, strict=True):
            growth.end_step(each.held)
        if record.is_steady:
            self.steady_steps += 1
            for key, amounts in step.amounts():
                _add(self.steady.setdefault(key, {}), amounts)
            times = step.nanoseconds
            self.slowest.append(PackedStep(record, tuple(times), array.array("d", times.values())))
            self.slowest.sort(key=lambda each: -each.record.seconds)
            del self.slowest[_SLOWEST_KEPT:]

    def _as_start_up(self, last: StepRecord) -> StepRecord:
        """Joins all the steps so far into step 0, since a better sign now ends them."""
        records = [*self.records(), last]
        del self._figures[:]
        self._add_steady_steps(self._whole)
        self._forget_steady_steps()
        return last._replace(
            seconds=sum(each.seconds for each in records),
            peak_bytes=max(each.peak_bytes for each in records),
            compile_seconds=sum(each.compile_seconds for each in records),
        )

    def records(self) -> list[StepRecord]:
        fields = [iter(self._figures[:])] * len(StepRecord._fields)
        return [
            StepRecord(int(number), seconds, int(peak), int(held), compiling)
            for number, seconds, peak, held, compiling in zip(*fields, strict=False)
        ]

    def whole(self) -> Sums:
        """The totals, with the step that is running and the other threads."""
        sums = {key: dict(amounts) for key, amounts in list(self._whole.items())}
        step, memories = self.open_step, [memory.so_far() for memory in self.memories]
        _add_step(
            sums, OpenStep(dict(step.nanoseconds), dict(step.device_nanoseconds), 0, memories)
        )
        self._add_steady_steps(sums)
        elsewhere = {each: each.nanoseconds_elsewhere for each in self.accounts() if each.thread}
        _add(sums[RUN_SECONDS, False], elsewhere)
        return sums

    def _add_steady_steps(self, sums: Sums) -> None:
        for key, amounts in list(self.steady.items()):
            if key[0] not in _AT_ONE_MOMENT:
                _add(sums.setdefault(key, {}), dict(amounts))

    def growth(self, is_on_device: bool) -> dict[Account, float]:
        return self.growths[is_on_device].bytes_per_step(self.memories[is_on_device].blocks)


def _add_step(sums: Sums, step: OpenStep, adds_up: bool = True) -> None:
    """Of what is alive at one moment, the largest counts. All else is added, if it `adds_up`."""
    for key, amounts in step.amounts():
        total = sums.setdefault(key, {})
        if key[0] in _AT_ONE_MOMENT:
            if sum(amounts.values()) > sum(total.values()):
                sums[key] = dict(amounts)
        elif adds_up:
            _add(total, amounts)


def _add(total: dict[Account, float], amounts: Mapping[Account, float]) -> None:
    get = total.get
    for account, amount in amounts.items():
        total[account] = get(account, 0) + amount
