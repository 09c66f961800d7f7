"""Finds what keeps the memory that grows, and the line that stores it there."""

import os
import re
import time
from collections import defaultdict
from typing import NamedTuple

from ..._core import Frame, Stack
from ..._filter import FrameFilter
from ..._findings.costs import RUN_SECONDS
from ..._findings.provenance import made_at
from ..._findings.steps import Leak
from . import references
from .accounts import Account
from .ledger import Ledger
from .references import Reference

_MOST_CANDIDATES, _MOST_LINES, _MOST_BLOCKS = 3, 5, 1000
_FIRST_LOOK = 4  # After this many steps.
_MOST_SECONDS = 2.0  # For all searches together.
_STORES = (
    r"(\[.*\])?(\.(append|appendleft|extend|add|insert|update|setdefault|put)\(| *[-+*|]?=(?!=))"
)
_KEY = re.compile(r"""\[["']([^"']*)["']\]""")


class _Found(NamedTuple):
    way: list[Reference]
    bytes: int  # What the holder had then.


class Keepers:
    """It searches as soon as a line grows, while all is still alive, and ever more rarely after.

    At first, a cache that is filling cannot be told from the list that will go on growing.
    """

    def __init__(self, frame_filter: FrameFilter) -> None:
        self._frame_filter = frame_filter
        self._by_holder: dict[Account, _Found] = {}
        self._steps, self._seconds_left = 0, _MOST_SECONDS

    def is_due(self, ledger: Ledger) -> bool:
        """Hears of a step's end, and says whether to flush and search now."""
        self._steps += 1
        if self._steps % _FIRST_LOOK or self._seconds_left <= 0:
            return False
        rising = [holder for growth in ledger.growths for holder in growth.candidates()]
        # What only seems to rise must not bring a flush each time.
        most_bits = 2 if any(holder not in self._by_holder for holder in rising) else bool(rising)
        # A short run might end before its first flush.
        return self._steps == _FIRST_LOOK or self._steps.bit_count() <= most_bits

    def find(self, ledger: Ledger) -> None:
        growing = {*ledger.growth(False), *ledger.growth(True)}
        if not growing or self._seconds_left <= 0:
            return
        blocks: dict[Account, dict[int, int]] = {holder: {} for holder in growing}
        for address, (holder, size) in (x for each in ledger.memories for x in each.blocks.items()):
            if holder in growing:
                blocks[holder][address] = size
        holders = {at: holder for holder, own in blocks.items() for at in [*own][-_MOST_BLOCKS:]}
        ways: dict[Account, list[list[Reference]]] = defaultdict(list)
        started = time.perf_counter()
        for address, way in references.ways_to(holders, self._frame_filter, self._seconds_left):
            ways[holders[address]].append(way)
        self._seconds_left -= time.perf_counter() - started
        for holder in growing:
            # A loop's variable has the latest block, and is all that a search cut short finds.
            has_most = 2 * len(ways[holder]) > min(len(blocks[holder]), _MOST_BLOCKS)
            way = _way_to_most(ways[holder]) if has_most else []
            now = _Found(way, sum(blocks[holder].values()))
            before = self._by_holder.setdefault(holder, now)
            if now.bytes > before.bytes and _is_level(before.way, now.way):
                for growth in ledger.growths:
                    growth.forget(holder)
            elif has_most:
                self._by_holder[holder] = now  # Or else its variable has gone with its function.

    def _way_of(self, holder: Account) -> list[Reference]:
        return found.way if (found := self._by_holder.get(holder)) else []

    def leaks_in(self, ledger: Ledger) -> tuple[Leak, ...]:
        """One for each keeper, the fastest growing first."""
        leaks = []
        for is_on_device in (False, True):
            by_keeper: dict[object, dict[Account, float]] = defaultdict(dict)
            for holder, rate in ledger.growth(is_on_device).items():
                by_keeper[_text_of(self._way_of(holder)) or holder.stacks][holder] = rate
            for rates in by_keeper.values():
                way = self._way_of(next(iter(rates)))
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
            return [*most[0][:depth], most[0][depth].as_any_item(), *most[0][depth + 1 :]]
        ways, depth = most, depth + 1
    return ways[0] if ways else []


def _is_level(earlier: list[Reference], later: list[Reference]) -> bool:
    """Whether a container is no longer than it was, and so drops an item for each that it gets.

    We miss that if those items are older than the profile.
    """
    is_in_container = any(each.text == each.for_any != "" for each in later)
    return is_in_container and [x.among for x in earlier] == [x.among for x in later]


def _text_of(way: list[Reference]) -> str:
    return "".join(reference.text for reference in way)


def _storing_lines(way: list[Reference], ledger: Ledger) -> tuple[Stack, ...]:
    """The lines of steady steps that assign or add to the last name on the way to the container."""
    fans_out = (n for n, each in enumerate(way) if each.text in ("[-1]", "[...]", ".grad_fn"))
    path = way[: next(fans_out, len(way))]
    if (start := max((n for n, each in enumerate(path) if each.name), default=None)) is None:
        return ()
    name, frame = path[start].name, path[start].frame
    # A key that is spelt out in the line must be the right one.
    keys = {each.text[2:-2] for each in path[start:] if each.text.startswith("['")}
    stores = re.compile(r"(?<![\w.])" * (name[0] != ".") + re.escape(name) + _STORES)
    module = os.path.basename(frame[0]).removesuffix(".py") if frame and not frame[1] else ""
    stores_from_outside = re.compile(r"\b" + re.escape(f"{module}.{name}") + _STORES)

    def does_store(place: Frame) -> bool:
        scopes = ("", *place.qualname.split("."))  # A nested function sees its variables.
        is_in_scope = not frame or (place.filename == frame[0] and frame[1] in scopes)
        if not (is_in_scope or module):
            return False
        line = place.line.partition(" #")[0]
        match = (stores if is_in_scope else stores_from_outside).search(line)
        if match is None or line[: match.start()].rstrip().endswith("="):  # That takes an item out.
            return False
        return not keys or keys >= set(_KEY.findall(match[1] or ""))

    found: dict[Frame, Stack] = {}
    for account in list(ledger.steady.get((RUN_SECONDS, False), ())):
        for stack in account.stacks:
            for depth, each in enumerate(stack, 1):
                if each not in found and does_store(each):
                    found[each] = stack[:depth]
    return tuple(found.values()) if len(found) <= _MOST_CANDIDATES else ()
