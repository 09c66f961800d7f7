"""Turns a ledger into the records of a report."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator

from ..._core import Frame, Stack
from ..._filter import UP_TO_INSTALLED
from ..._findings import Operation
from ..._findings.costs import (
    GROWTH_BYTES,
    HOST,
    MEASURES,
    RUN_SECONDS,
    Cost,
    ModuleCost,
    place_of,
    shared_among,
)
from ..._findings.provenance import made_at
from ..._findings.steps import ACTIVITIES, SlowStep, Steps
from .accounts import Account, Stacks, Tally
from .ledger import Ledger

# A step is slow at twice the median, if that is more than a collection or the scheduler adds.
_SLOW_FACTOR, _LEAST_SLOW_SECONDS = 2, 0.005
_SHARE_TO_BLAME = 0.6


def costs(ledger: Ledger) -> tuple[list[Cost], tuple[ModuleCost, ...]]:
    """The costs by line, and by module. Layers share their lines, so neither has the other."""
    by_stacks: dict[tuple[str, str, str, Stacks], list[float]] = defaultdict(lambda: [0, 0])
    by_layer: dict[tuple[str, str, str, str, str], ModuleCost] = {}
    for measure, account, amount, steady in _amounts(ledger):
        phase = account.phase if MEASURES[measure].phases else ""
        sums = by_stacks[measure, phase, account.thread, account.stacks]
        sums[0] += amount
        sums[1] += steady
        for layer in (each.today() for each in account.layers):
            key, count = (
                (measure, phase, layer.root, layer.path, account.thread),
                len(account.layers),
            )
            known = by_layer.get(key) or ModuleCost(*key[:4], layer.kind, 0, thread=account.thread)
            by_layer[key] = known._replace(
                amount=known.amount + (amount / count if count > 1 else amount),
                steady=known.steady + steady / count,
                is_shared=known.is_shared or count > 1,
            )
    lines = []
    for (measure, phase, thread, stacks), (amount, steady) in by_stacks.items():
        shares = shared_among(made_at(*stacks).parts(), amount)
        is_shared = len(set(map(place_of, shares))) > 1
        for where, share in shares.items():
            own = steady if share == amount else steady * share / amount
            lines.append(Cost(measure, phase, where, share, Stack(), is_shared, thread, own))
    return lines, tuple(by_layer.values())


def _amounts(ledger: Ledger) -> Iterator[tuple[str, Account, float, float]]:
    """Yields each measure and account, with its amount in all and in a steady step."""
    for (measure, is_on_device), amounts in ledger.whole().items():
        unit = 1e9 if MEASURES[measure].unit == "seconds" else 1
        steady = dict(ledger.steady.get((measure, is_on_device), {}))
        name = _name_of(measure, is_on_device, ledger)
        for account in amounts | steady:
            amount, mean = (
                amounts.get(account, 0),
                steady.get(account, 0) / (ledger.steady_steps or 1),
            )
            if amount > 0 or mean > 0:
                yield (
                    name,
                    account,
                    max(0, amount if unit == 1 else round(amount) / unit),
                    max(0, mean / unit),
                )
    for is_on_device in (False, True):
        for account, amount in ledger.growth(is_on_device).items():
            yield _name_of(GROWTH_BYTES, is_on_device, ledger), account, amount, amount


def _name_of(measure: str, is_on_device: bool, ledger: Ledger) -> str:
    is_hosts = MEASURES[measure].unit == "bytes" and ledger.has_device_memory and not is_on_device
    return HOST + measure if is_hosts else measure


def operations(ledger: Ledger, has_all_operators: bool) -> tuple[Operation, ...]:
    sums: dict[tuple[str, str, Stacks, bool], Tally] = defaultdict(Tally)
    for account in ledger.accounts():
        for tallies, is_sampled in (
            (account.kernels, False),
            (account.operators, not has_all_operators),
        ):
            for name, tally in list(tallies.items()):
                _add(sums[name, account.phase, account.stacks, is_sampled], tally)
    return tuple(
        Operation(name, phase, made_at(*stacks), tally.calls, *_seconds_of(tally), is_sampled)
        for (name, phase, stacks, is_sampled), tally in sums.items()
        if tally.calls > 0
    )


def times_of_kernels(ledger: Ledger) -> dict[Hashable, tuple[int, float]]:
    """The calls and the seconds of each of Inductor's kernels: the device's, if it has any."""
    sums: dict[Hashable, Tally] = defaultdict(Tally)
    for account in ledger.accounts():
        for launch, tally in list(account.launches.items()):
            _add(sums[launch], tally)
    times = ((launch, tally.calls, *_seconds_of(tally)) for launch, tally in sums.items())
    return {launch: (calls, device or host) for launch, calls, host, device in times if calls > 0}


def _add(total: Tally, tally: Tally) -> None:
    total.calls += tally.calls
    total.nanoseconds += tally.nanoseconds
    total.device_nanoseconds += tally.device_nanoseconds


def _seconds_of(tally: Tally) -> tuple[float, float]:
    return max(0, tally.nanoseconds) / 1e9, tally.device_nanoseconds / 1e9


def steps(ledger: Ledger, ended_by: str) -> Steps:
    found = Steps(tuple(ledger.records()), ended_by)
    if not (steady := found.steady):
        return found
    totals = dict(ledger.steady.get((RUN_SECONDS, False), {}))
    split = dict.fromkeys(ACTIVITIES, 0.0)
    for account, nanoseconds in totals.items():
        is_forward = account.makes_nodes and account.activity in ("optimizer", "other")
        split["forward" if is_forward else account.activity] += nanoseconds / 1e9 / len(steady)
    median = statistics.median_low(each.seconds for each in steady)
    slow = (
        _slow_step(step.record.number, step.by_account(), totals, len(steady))
        for step in list(ledger.slowest)
        if step.record.seconds > max(_SLOW_FACTOR * median, median + _LEAST_SLOW_SECONDS)
    )
    return found._replace(split=tuple(max(0, each) for each in split.values()), slow=tuple(slow))


def _slow_step(
    number: int, own: dict[Account, float], totals: dict[Account, float], steps: int
) -> SlowStep:
    """Blames the innermost line that has most of the extra time, and the user's own if any has."""
    extras: dict[tuple[Frame, ...], float] = defaultdict(float)
    for account, nanoseconds in own.items():
        extra = (nanoseconds - (totals.get(account, 0) - nanoseconds) / max(1, steps - 1)) / 1e9
        frames = tuple(account.stacks[0]) if account.stacks else ()
        for depth in range(len(frames) + 1) if extra > 0 else ():
            extras[frames[:depth]] += extra
    enough = [path for path, extra in extras.items() if extra >= _SHARE_TO_BLAME * extras[()]]
    users = [path for path in enough if path and not UP_TO_INSTALLED.match(path[-1].filename)]
    path = max(users or enough, key=len, default=())
    return SlowStep(number, Stack(path), extras[path])
