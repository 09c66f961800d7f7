"""Finds what keeps the memory that grows, and the line that stores it there."""

import re
from collections import defaultdict

from ..._core import Frame, Stack
from ..._filter import FrameFilter
from ..._findings.costs import RUN_SECONDS
from ..._findings.provenance import made_at
from ..._findings.steps import Leak
from . import references
from .accounts import Account
from .ledger import Ledger
from .references import Reference

_MOST_SEARCHES, _MOST_CANDIDATES, _MOST_LINES = 3, 3, 5
_STEPS_BETWEEN_LOOKS = 4
_STORES = (
    r"(\[.*\])*(\.(append|appendleft|extend|add|insert|update|setdefault|put)\(| *[-+*|]?=(?!=))"
)


class Keepers:
    """It searches once for a line that grows, as early as that shows, while all is still alive."""

    def __init__(self, frame_filter: FrameFilter) -> None:
        self._frame_filter = frame_filter
        self._by_holder: dict[Account, list[Reference]] = {}
        self._searches = 0

    def is_due(self, ledger: Ledger, ended_step: int) -> bool:
        """Whether to flush and search now. A short run might end before its first flush."""
        if ended_step % _STEPS_BETWEEN_LOOKS or not self._may_search():
            return False
        rising = (holder for growth in ledger.growths for holder in growth.candidates())
        is_new = any(holder not in self._by_holder for holder in rising)
        # What only seems to rise must not bring a flush each time.
        return ended_step == _STEPS_BETWEEN_LOOKS or (is_new and ended_step.bit_count() <= 2)

    def _may_search(self) -> bool:
        return self._searches < _MOST_SEARCHES

    def find(self, ledger: Ledger) -> None:
        growing = {*ledger.growth(False), *ledger.growth(True)} - self._by_holder.keys()
        if not growing or not self._may_search():
            return
        self._searches += 1
        blocks = (block for memory in ledger.memories for block in memory.blocks.items())
        holders = {address: holder for address, (holder, _) in blocks if holder in growing}
        ways: dict[Account, list[list[Reference]]] = defaultdict(list)
        for address, way in references.ways_to(holders.keys(), self._frame_filter):
            ways[holders[address]].append(way)
        self._by_holder |= {holder: _way_to_most(ways[holder]) for holder in growing}

    def leaks_in(self, ledger: Ledger) -> tuple[Leak, ...]:
        """One for each keeper, the fastest growing first."""
        leaks = []
        for is_on_device in (False, True):
            by_keeper: dict[object, dict[Account, float]] = defaultdict(dict)
            for holder, rate in ledger.growth(is_on_device).items():
                by_keeper[_text_of(self._by_holder.get(holder, [])) or holder.stacks][holder] = rate
            for rates in by_keeper.values():
                way = self._by_holder.get(next(iter(rates)), [])
                is_on_host = ledger.has_device_memory and not is_on_device
                found = _text_of(way), _storing_lines(way, ledger), is_on_host
                leaks.append(Leak(sum(rates.values()), made_at(*_busiest(rates)), *found))
        return tuple(sorted(leaks, key=lambda leak: -leak.bytes_per_step))


def _busiest(rates: dict[Account, float]) -> list[Stack]:
    """A stack for each of the lines that add the most."""
    by_line: dict[Frame, float] = defaultdict(float)
    stacks: dict[Frame, Stack] = {}
    for holder, rate in rates.items():
        for stack in holder.stacks:
            by_line[stack[-1]] += rate / len(holder.stacks)
            stacks.setdefault(stack[-1], stack)
    return [stacks[line] for line in sorted(by_line, key=lambda line: -by_line[line])[:_MOST_LINES]]


def _way_to_most(ways: list[list[Reference]]) -> list[Reference]:
    """Follows the references that lead to the most blocks, to where they fan out in a container.

    The latest block is mostly also in a variable of the loop's, which is not what keeps it.
    """
    depth = 0
    while len(ways) > 1:
        by_reference: dict[Reference | None, list[list[Reference]]] = defaultdict(list)
        for way in ways:
            by_reference[way[depth] if depth < len(way) else None].append(way)
        most = max(by_reference.values(), key=len)
        if depth == len(most[0]):
            break
        if depth > 0 and 2 * len(most) <= len(ways) and most[0][depth].for_any:
            return [*most[0][:depth], Reference(most[0][depth].for_any), *most[0][depth + 1 :]]
        ways, depth = most, depth + 1
    return ways[0] if ways else []


def _text_of(way: list[Reference]) -> str:
    return "".join(reference.text for reference in way)


def _storing_lines(way: list[Reference], ledger: Ledger) -> tuple[Stack, ...]:
    """The lines of steady steps that assign or add to the last name on the way to the container."""
    fans_out = (n for n, each in enumerate(way) if each.text in ("[-1]", "[...]", ".grad_fn"))
    named = [each for each in way[: next(fans_out, len(way))] if each.text[:1] not in "[<"]
    if not named:
        return ()
    name, frame = named[-1].text, named[-1].frame
    stores = re.compile((r"(?<![\w.])" if frame else "") + re.escape(name) + _STORES)
    found: dict[Frame, Stack] = {}
    for account in list(ledger.steady.get((RUN_SECONDS, False), ())):
        for stack in account.stacks:
            for depth, each in enumerate(stack, 1):
                is_in_scope = not frame or (
                    each.filename == frame[0] and frame[1] in ("", each.name)
                )
                if (
                    is_in_scope
                    and each not in found
                    and stores.search(each.line.partition(" #")[0])
                ):
                    found[each] = stack[:depth]
    return tuple(found.values()) if len(found) <= _MOST_CANDIDATES else ()
