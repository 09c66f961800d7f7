"""The totals of a profile: the time and the memory charged to each of the user's stacks so far."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._core import Stack
from ..._findings import Operation
from ..._findings.costs import (
    ALLOCATED_BYTES,
    DEVICE_SECONDS,
    HOST,
    PEAK_BYTES,
    RUN_SECONDS,
    SAVED_BYTES,
    Cost,
    place_of,
    shared_among,
)
from ..._findings.provenance import made_at

Stacks = tuple[Stack, ...]  # Several for a fused kernel. Empty if no line of the user's is known.


@dataclass
class Tally:
    calls: int = 0
    nanoseconds: float = 0
    device_nanoseconds: int = 0


@dataclass(eq=False)
class Account:
    """The time charged to some stacks in one phase, which is "forward" or "backward"."""

    phase: str
    stacks: Stacks
    thread: str = ""
    nanoseconds: float = 0
    device_nanoseconds: int = 0
    # By name. The timeline counts each generated kernel, and Kineto a sample of the operators.
    kernels: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    operators: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))

    def charge(self, kernel: str, nanoseconds: float, calls: int) -> None:
        self.nanoseconds += nanoseconds
        if kernel:
            self.kernels[kernel].calls += calls
            self.kernels[kernel].nanoseconds += nanoseconds


class Memory:
    """Follows the blocks of memory on the host, or those on devices, and each account's bytes."""

    def __init__(self) -> None:
        self.allocated: dict[Account, int] = defaultdict(int)
        self.saved: dict[Account, int] = {}
        self._blocks: dict[int, tuple[Account, int]] = {}  # By address.
        self._held: dict[Account, int] = defaultdict(int)
        self._since_peak: dict[Account, int] = defaultdict(int)
        self._total = self._peak_total = self._saved_total = 0

    def allocate(self, address: int, size: int, payer: Account, holder: Account) -> None:
        if address in self._blocks:  # Kineto misses what another thread frees.
            self.free(address)
        self._blocks[address] = holder, size
        self.allocated[payer] += size
        self._held[holder] += size
        self._since_peak[holder] += size
        self._total += size
        if self._total > self._peak_total:
            self._peak_total = self._total
            self._since_peak.clear()

    def free(self, address: int) -> None:
        if address in self._blocks:
            holder, size = self._blocks.pop(address)
            self._held[holder] -= size
            self._since_peak[holder] -= size
            self._total -= size

    def start_backward(self) -> None:
        """Notes what each account holds, if no earlier backward pass began with as much alive."""
        if self._total > self._saved_total:
            self._saved_total, self.saved = self._total, dict(self._held)

    def at_peak(self, holder: Account) -> int:
        return self._held.get(holder, 0) - self._since_peak.get(holder, 0)


class Ledger:
    """All the accounts of one profile, and the memory that they hold."""

    def __init__(self) -> None:
        self._accounts: dict[tuple[str, Stacks, str], Account] = {}
        self.host, self.device = Memory(), Memory()
        self.runs_backward_nodes = False  # Whether a node that a backward pass made has run.

    def account(self, phase: str, stacks: Stacks, thread: str = "") -> Account:
        if (key := (phase, stacks, thread)) not in self._accounts:
            self._accounts[key] = Account(*key)
        return self._accounts[key]

    def costs(self) -> Iterator[Cost]:
        for account in list(self._accounts.values()):
            parts = made_at(*account.stacks).parts()
            for measure, phase, amount in self._amounts_of(account):
                shares = shared_among(parts, amount) if amount > 0 else {}
                is_shared = len(set(map(place_of, shares))) > 1
                for where, share in shares.items():
                    yield Cost(
                        measure, phase, where, share, is_shared=is_shared, thread=account.thread
                    )

    def _amounts_of(self, account: Account) -> Iterator[tuple[str, str, float]]:
        phase = account.phase
        yield RUN_SECONDS, phase, round(account.nanoseconds) / 1e9
        yield DEVICE_SECONDS, phase, account.device_nanoseconds / 1e9
        by_prefix = {"": self.device, HOST: self.host} if self.device.allocated else {"": self.host}
        for prefix, memory in by_prefix.items():
            yield prefix + ALLOCATED_BYTES, phase, memory.allocated.get(account, 0)
            yield prefix + SAVED_BYTES, "", memory.saved.get(account, 0)
            yield prefix + PEAK_BYTES, phase, memory.at_peak(account)

    def operations(self, has_all_operators: bool) -> Iterator[Operation]:
        for account in list(self._accounts.values()):
            where = made_at(*account.stacks)
            for tallies, is_sampled in (
                (account.kernels, False),
                (account.operators, not has_all_operators),
            ):
                for name, tally in list(tallies.items()):
                    if tally.calls > 0:
                        times = max(0, tally.nanoseconds) / 1e9, tally.device_nanoseconds / 1e9
                        yield Operation(name, account.phase, where, tally.calls, *times, is_sampled)
