"""The layers that cost the most. Repeated ones share a row, unless one stands out."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .._findings.costs import (
    PEAK_BYTES,
    SAVED_BYTES,
    LineCost,
    ModuleCost,
    by_module,
    name_of_module,
)

_MOST_BY_TIME, _MOST_BY_MEMORY, _MOST_OUTLIERS = 6, 2, 2
# A layer stands out at this many times its like, if the excess is this share of the whole.
_FACTOR, _LEAST_EXCESS = 1.5, 0.03

_Group = tuple[str, tuple[object, ...]]  # A name with `*` for each number, and their classes.


class LayerRow(NamedTuple):
    name: str  # Such as "layers.*.mlp".
    size: int  # How many layers it stands for.
    costs: dict[str, LineCost]  # By measure, with their children's.
    kind: str  # Their class, if they have costs of their own.
    stands_out: bool = False


def rows_of(costs: Sequence[ModuleCost], time: str) -> list[LayerRow]:
    measures = (time, SAVED_BYTES, PEAK_BYTES)
    by_measure = {each: by_module(costs, each, callees=True) for each in measures}
    names = list(dict.fromkeys(name for modules in by_measure.values() for name in modules))
    has_several = len({cost.root for cost in costs}) > 1
    kinds = {name_of_module(cost.root, cost.path, has_several): cost.kind for cost in costs}
    groups = _groups(names, kinds)

    def row(pattern: str, members: list[str], stands_out: bool = False) -> LayerRow:
        sums = {m: _sum([by_measure[m].get(n, LineCost()) for n in members]) for m in measures}
        name = pattern if len(members) > 1 else members[0]
        return LayerRow(name, len(members), sums, kinds.get(members[0], ""), stands_out)

    rows = {key: row(key[0], members) for key, members in groups.items()}
    key_of = {name: key for key, members in groups.items() for name in members}
    children: dict[_Group | None, list[LayerRow]] = defaultdict(list)
    for key, members in groups.items():
        children[key_of.get(members[0].rpartition(".")[0])].append(rows[key])
    chosen: dict[tuple[str, str], LayerRow] = {}
    for measure in measures:
        most = _MOST_BY_TIME if measure == time else _MOST_BY_MEMORY
        telling = [
            each
            for key, each in rows.items()
            if each.costs[measure].amount and not _only_passes_on(each, children[key], measure)
        ]
        telling.sort(key=lambda each: -each.costs[measure].amount)
        outliers = _outliers(groups, by_measure[measure])[:_MOST_OUTLIERS]
        for each in (*telling[:most], *(row(name, [name], stands_out=True) for name in outliers)):
            chosen[each.name, each.kind] = each
    return sorted(chosen.values(), key=lambda each: -each.costs[time].amount)


def _groups(names: list[str], kinds: dict[str, str]) -> dict[_Group, list[str]]:
    """Numbered layers are repeats if they have the same class, or else the same children."""
    children: dict[str, set[str]] = defaultdict(set)
    for name in names:
        parent, _, child = name.rpartition(".")
        children[parent].add(child)
    keys: dict[str, _Group] = {}
    groups: dict[_Group, list[str]] = defaultdict(list)
    for name in sorted(names, key=lambda each: each.count(".")):
        parent, _, child = name.rpartition(".")
        pattern, shape = keys.get(parent, (parent, ()))
        if child.isdecimal():
            child, shape = "*", (*shape, kinds.get(name) or frozenset(children.get(name, ())))
        keys[name] = f"{pattern}.{child}".removeprefix("."), shape
        groups[keys[name]].append(name)
    return groups


def _sum(parts: list[LineCost]) -> LineCost:
    total = LineCost(is_shared=any(part.is_shared for part in parts))
    for part in parts:
        for phase, amount in part.by_phase.items():
            total.by_phase[phase] += amount
    return total


def _only_passes_on(row: LayerRow, children: list[LayerRow], measure: str) -> bool:
    """Whether one child has nearly all of its cost, as under a wrapper or a list of layers."""
    return any(each.costs[measure].amount >= 0.9 * row.costs[measure].amount for each in children)


def _outliers(groups: dict[_Group, list[str]], modules: dict[str, LineCost]) -> list[str]:
    """The layers that cost much more than their like, unless a child of theirs explains that."""
    whole = max((each.amount for each in modules.values()), default=0)
    excess = {}
    for members in (each for each in groups.values() if len(each) > 2):
        amounts = {name: modules.get(name, LineCost()).amount for name in members}
        usual = statistics.median_low(amounts.values())
        for name, amount in amounts.items():
            if amount > _FACTOR * usual and amount - usual > _LEAST_EXCESS * whole:
                excess[name] = amount - usual

    def is_explained(name: str) -> bool:
        return any(
            n.startswith(f"{name}.") and more > 0.7 * excess[name] for n, more in excess.items()
        )

    kept = [name for name in excess if not is_explained(name)]
    outermost = (name for name in kept if not name.startswith(tuple(f"{each}." for each in kept)))
    return sorted(outermost, key=lambda name: -excess[name])
