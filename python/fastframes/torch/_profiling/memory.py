"""Follows the blocks of memory on the host, or those on devices, from step to step."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from .accounts import Account

Amounts = dict[Account, int]
# One block whose size goes up this often in a row is being extended, and not just varying.
_RISES_OF_ONE_BLOCK = 6


class MemoryInStep(NamedTuple):
    allocated: Amounts
    saved: Amounts  # At the start of the backward pass that began with the most.
    at_peak: Amounts
    held: Amounts  # At its end.


class Memory:
    """Each account's bytes in the step that is running."""

    def __init__(self) -> None:
        self.blocks: dict[int, tuple[Account, int]] = {}  # The holder and size, by address.
        self._held: Amounts = defaultdict(int)
        self._total = 0
        self._start_step()

    def _start_step(self) -> None:
        self._allocated: Amounts = defaultdict(int)
        self._saved: Amounts = {}
        self._since_peak: Amounts = defaultdict(int)
        self._peak_total, self._saved_total = self._total, 0

    def allocate(self, address: int, size: int, payer: Account | None, holder: Account) -> None:
        if address in self.blocks:  # Kineto misses what another thread frees.
            self.free(address)
        self.blocks[address] = holder, size
        if payer:
            self._allocated[payer] += size
        self._held[holder] += size
        self._since_peak[holder] += size
        self._total += size
        if self._total > self._peak_total:
            self._peak_total = self._total
            self._since_peak.clear()

    def free(self, address: int) -> None:
        if address in self.blocks:
            holder, size = self.blocks.pop(address)
            self._held[holder] -= size
            self._since_peak[holder] -= size
            self._total -= size

    @property
    def has_allocated(self) -> bool:
        return bool(self._held)

    def start_backward(self) -> None:
        if self._total > self._saved_total:
            self._saved_total, self._saved = self._total, self._alive()

    def _alive(self) -> Amounts:
        return {holder: size for holder, size in list(self._held.items()) if size}

    def so_far(self) -> MemoryInStep:
        held = self._alive()
        at_peak = held.copy()
        for holder, change in list(self._since_peak.items()):
            if change:
                at_peak[holder] = at_peak.get(holder, 0) - change
        return MemoryInStep(dict(self._allocated), self._saved, at_peak, held)

    def end_step(self) -> MemoryInStep:
        step = self.so_far()
        self._held = defaultdict(int, step.held)
        self._start_step()
        return step


@dataclass
class _Climb:
    """The record highs of one holder's bytes since they last fell."""

    first_step: int
    first_bytes: int
    last_step: int
    last_bytes: int
    rises: int = 1
    longest_gap: int = 1


class Growth:
    """Finds the holders whose bytes at the end of a step keep reaching new highs."""

    def __init__(self) -> None:
        self._held: Amounts | None = None
        self._highs: Amounts = {}
        self._climbs: dict[Account, _Climb] = {}
        self._step = 0

    def end_step(self, held: Amounts) -> None:
        earlier, self._held = self._held, held
        self._step += 1
        if earlier is None:
            self._highs = held.copy()
            return
        for holder in {holder for holder, _ in held.items() ^ earlier.items()}:
            size = held.get(holder, 0)
            if size < earlier.get(holder, 0):
                self._climbs.pop(holder, None)
            elif size > self._highs.get(holder, 0):
                self._highs[holder] = size
                self._rise(holder, size)

    def _rise(self, holder: Account, size: int) -> None:
        if (climb := self._climbs.get(holder)) is None:
            self._climbs[holder] = _Climb(self._step, size, self._step, size)
            return
        climb.longest_gap = max(climb.longest_gap, self._step - climb.last_step)
        climb.last_step, climb.last_bytes, climb.rises = self._step, size, climb.rises + 1

    def forget(self, holder: Account) -> None:
        self._climbs.pop(holder, None)

    def candidates(self) -> list[Account]:
        """The holders that are still rising. A cache that has filled is not."""
        return [
            holder
            for holder, climb in list(self._climbs.items())
            if climb.rises > 1 and self._step - climb.last_step < climb.longest_gap
        ]

    def bytes_per_step(self, blocks: dict[int, tuple[Account, int]]) -> dict[Account, float]:
        """The growth of each holder. Its first rise is left out, since that may hold a one-off."""
        counts = dict.fromkeys(self.candidates(), 0)
        for holder, _ in list(blocks.values()) if counts else ():
            if holder in counts:
                counts[holder] += 1
        climbs = ((holder, self._climbs[holder]) for holder in counts)
        return {
            holder: (climb.last_bytes - climb.first_bytes) / (climb.last_step - climb.first_step)
            for holder, climb in climbs
            if counts[holder] >= climb.rises or climb.rises >= _RISES_OF_ONE_BLOCK
        }
