"""What has been charged to each stack so far, and the memory that each holds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ... import _costs
from ..._core import Stack
from ..._costs import Cost
from ..._findings import Operation
from ..._provenance import made_at

Stacks = tuple[Stack, ...]  # Several for a fused kernel, and none for no line.


@dataclass
class Tally:
    calls: int = 0
    nanoseconds: int = 0
    device_nanoseconds: int = 0


@dataclass(eq=False)
class Account:
    phase: str
    stacks: Stacks
    nanoseconds: int = 0
    device_nanoseconds: int = 0
    allocated: int = 0
    operations: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))


class Books:
    def __init__(self) -> None:
        self._accounts: dict[tuple[str, Stacks], Account] = {}
        self._blocks: dict[int, tuple[Account, int]] = {}  # Of memory, by address.
        self._held: dict[Account, int] = defaultdict(int)
        self._total = self._peak_total = self._saved_total = 0
        self._is_at_peak = False
        self._at_peak: dict[Account, int] = {}
        self._saved: dict[Account, int] = {}

    def account(self, phase: str, stacks: Stacks) -> Account:
        if (phase, stacks) not in self._accounts:
            self._accounts[phase, stacks] = Account(phase, stacks)
        return self._accounts[phase, stacks]

    def allocate(self, address: int, size: int, holder: Account) -> None:
        self.free(address)  # It may have been freed on a thread that the profiler does not see.
        self._blocks[address] = holder, size
        self._held[holder] += size
        self._total += size
        if self._total > self._peak_total:
            self._peak_total, self._is_at_peak = self._total, True

    def free(self, address: int) -> None:
        if address in self._blocks:
            if self._is_at_peak:
                self._at_peak, self._is_at_peak = dict(self._held), False
            holder, size = self._blocks.pop(address)
            self._held[holder] -= size
            self._total -= size

    def start_backward(self) -> None:
        if self._total > self._saved_total:
            self._saved_total, self._saved = self._total, dict(self._held)

    def costs(self) -> Iterator[Cost]:
        at_peak = self._held if self._is_at_peak else self._at_peak
        for account in list(self._accounts.values()):
            phase, parts = account.phase, made_at(*account.stacks).parts()
            for measure, its_phase, amount in (
                (_costs.RUN_SECONDS, phase, account.nanoseconds / 1e9),
                (_costs.DEVICE_SECONDS, phase, account.device_nanoseconds / 1e9),
                (_costs.ALLOCATED_BYTES, phase, account.allocated),
                (_costs.SAVED_BYTES, "", self._saved.get(account, 0)),
                (_costs.PEAK_BYTES, phase, at_peak.get(account, 0)),
            ):
                shares = _costs.shared_among(parts, amount) if amount > 0 else {}
                is_shared = len(set(map(_costs.place_of, shares))) > 1
                for where, share in shares.items():
                    yield Cost(measure, its_phase, where, share, is_shared=is_shared)

    def operations(self) -> Iterator[Operation]:
        for account in list(self._accounts.values()):
            where = made_at(*account.stacks)
            for name, tally in list(account.operations.items()):
                seconds = (tally.nanoseconds / 1e9, tally.device_nanoseconds / 1e9)
                yield Operation(name, account.phase, where, tally.calls, *seconds)
