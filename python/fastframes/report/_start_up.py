"""Makes a profile small enough to keep: start-up passes through far more lines than a step does."""

from collections import defaultdict

from .._core import Stack
from .._findings import Operation, Profile
from .._findings.costs import Cost
from .._findings.provenance import Provenance, made_at
from ._lines import is_in_library

_LEAST_SHARE = 0.01
_LEAST_SHARE_OF_A_FILE = 0.002


def with_coarse_start_up(profile: Profile) -> Profile:
    """Moves each small cost that no steady step has from a library's line to the user's own."""
    stepping = {cost.thread for cost in profile.costs if cost.steady}
    if not stepping:
        return profile
    totals = _totals(profile.costs)
    costs: dict[object, Cost] = {}
    kept = {cost.where.stack for cost in profile.costs if cost.steady}
    for cost in profile.costs:
        is_small = cost.amount < _LEAST_SHARE * totals[cost.measure]
        if is_small and cost.thread in stepping and cost.where.stack not in kept:
            cost = cost._replace(where=_up_to_own_line(cost.where))
        if known := costs.get(key := cost._replace(amount=0, steady=0)):
            cost = cost._replace(
                amount=known.amount + cost.amount, steady=known.steady + cost.steady
            )
        costs[key] = cost
    kept = {cost.where.stack for cost in costs.values()}
    operations: dict[object, Operation] = {}
    for each in profile.operations:
        if each.where.stack not in kept:
            each = each._replace(where=_up_to_own_line(each.where))
        if same := operations.get(name := each._replace(calls=0, seconds=0, device_seconds=0)):
            each = each._replace(
                calls=same.calls + each.calls,
                seconds=same.seconds + each.seconds,
                device_seconds=same.device_seconds + each.device_seconds,
            )
        operations[name] = each
    return profile._replace(costs=tuple(costs.values()), operations=tuple(operations.values()))


def files_at_work(profile: Profile) -> list[str]:
    """The files whose own lines have a noticeable cost, the busiest first.

    That is in a steady step, if there is any.
    """
    costs = profile.in_a_steady_step().costs or profile.costs
    totals, by_file = _totals(costs), defaultdict[tuple[str, str], float](float)
    for cost in costs:
        if cost.where:
            by_file[cost.measure, cost.where.stack[-1].filename] += cost.amount
    shares = {key: amount / (totals[key[0]] or 1) for key, amount in by_file.items()}
    busiest = sorted(shares, key=shares.__getitem__, reverse=True)
    return list(dict.fromkeys(key[1] for key in busiest if shares[key] >= _LEAST_SHARE_OF_A_FILE))


def _totals(costs: tuple[Cost, ...]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for cost in costs:
        totals[cost.measure] += cost.amount
    return totals


def _up_to_own_line(where: Provenance) -> Provenance:
    def cut(stack: Stack) -> Stack:
        own = (n for n in range(len(stack), 0, -1) if not is_in_library(stack[n - 1].filename))
        return stack[: next(own, 1)]

    return made_at(*dict.fromkeys(map(cut, where.stacks)))
