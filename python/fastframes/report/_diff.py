"""Compares two reports for `fastframes diff`. Code that has only moved makes no difference."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from .._findings import Finding, Report
from .._findings.addresses import without_addresses
from .._findings.kinds import KINDS, limited_kinds
from .._findings.redaction import Redactor
from . import _profiles
from ._gate import blindness
from ._moves import Moves
from ._upgrade import FIRST_KINDS, comparable_findings, has_compiled, has_todays_reasons
from ._words import aligned, clipped, counted, listing, printable, where

# A compile's id and a symbol's number, which differ between any two runs.
_NUMBERING = re.compile(r"^\S+/\d+: |(?<=\b[su])\d+")
_VERDICTS = {0: "no worse", 1: "worse", 2: "cannot tell"}  # By exit status.


class Change(NamedTuple):
    """How the findings of one kind differ between two reports."""

    kind: str
    before: int  # How many the earlier report has.
    new: list[Finding]
    gone: list[Finding]

    @property
    def after(self) -> int:
        return self.before + len(self.new) - len(self.gone)


class Diff:
    def __init__(self, old: Report, new: Report) -> None:
        self.old, self.new = old, new
        self._without_folders = Redactor((), None, keep_source=True).without_folders
        self._place_today = Moves(old.sources, new.sources).place_today
        self._stopped_compiling = has_compiled(old) and not has_compiled(new)
        self._lacks = old.lacks | new.lacks
        searched = [name for name, kind in KINDS.items() if kind.mode and not blindness(old, name)]
        self._blind_to = {name: why for name in searched if (why := blindness(new, name))}
        # A kind that came later, and that most programs never have, is named only where it occurs.
        shown = FIRST_KINDS.union(searched) | {
            finding.kind for finding in (*old.findings, *new.findings)
        }
        self._kinds = [kind for kind in limited_kinds().values() if kind in shown]
        kinds = (kind for kind in self._kinds if kind not in (*self._lacks, *self._blind_to))
        self._changes = list(map(self._change_of, kinds))

    @property
    def is_worse(self) -> bool:
        return any(change.after > change.before for change in self._changes)

    @property
    def status(self) -> int:
        """The command's exit status. A later run that has a gap, or is blind, does not pass."""
        if self._stopped_compiling:
            return 2
        if self.is_worse:
            return 1
        return 2 if self.new.gap or self._blind_to else 0

    def __str__(self) -> str:
        return "".join(
            f"{printable(row)}\n" for row in (*self.rows_on_findings(), *self._rows_on_costs())
        )

    def compared_profiles(self) -> list[Report]:
        """The two reports with the costs that are compared. Empty unless both have a profile."""
        return (
            _profiles.comparable(self.old, self.new)
            if self.old.profile and self.new.profile
            else []
        )

    def changes_in_costs(self) -> list[tuple[str, list[_profiles.LineChange]]]:
        if not (reports := self.compared_profiles()):
            return []
        return list(_profiles.changes(reports[0], reports[1], self._place_today))

    def _rows_on_costs(self) -> Iterator[str]:
        for heading, changes in self.changes_in_costs():
            yield from ("", heading)
            yield from aligned(
                [
                    (
                        where(each.place or each.was_at),
                        each.difference,
                        f"{each.before} -> {each.after}",
                        clipped(
                            "(gone) " * (each.place is None and each.was_at is not None)
                            + each.source
                        ),
                    )
                    for each in changes
                ]
            )

    def rows_on_findings(self) -> Iterator[str]:
        counts = ", ".join(
            f"{KINDS[c.kind].noun}s {c.before:,} -> {c.after:,}" for c in self._changes
        )
        verdict = _VERDICTS[self.status]
        yield f"fastframes: {verdict}: {counts}"
        for kind in (kind for kind in self._kinds if kind in self._lacks):
            noun = KINDS[kind].noun[0].upper() + KINDS[kind].noun[1:]
            yield f"{noun}s are not compared, since a report is of a release that recorded none."
        for kind, why in self._blind_to.items():
            yield f"The later run shows nothing of {KINDS[kind].noun}s, since {why}."
        for which, report in (("earlier", self.old), ("later", self.new)):
            if report.gap:
                yield f"The {which} report may lack items: {report.gap}"
            if report.failure:
                yield f"The {which} run ended with {report.failure.type}, perhaps early."
            elif not (report.findings or report.profile or report.was_searched):
                yield f"The {which} run traced and compiled nothing."
        if self._stopped_compiling:
            yield "The earlier run compiled and the later one did not, so nothing was checked."
        for kind, _, new, gone in self._changes:
            for title, found, report in (("New", new, self.new), ("Gone", gone, self.old)):
                if found:
                    yield ""
                    yield f"{title}: {counted(len(found), KINDS[kind].noun)}"
                    yield from listing(found, report)
        with_steps = [
            each.profile.steps.steady != [] for each in (self.old, self.new) if each.profile
        ]
        if sorted(with_steps) == [False, True]:
            yield "Only one profile has steady steps, so their totals are compared."

    def _change_of(self, kind: str) -> Change:
        gone = comparable_findings(self.old, kind, self.new)
        new = comparable_findings(self.new, kind, self.old)
        before = len(gone)
        # Each finding's stack, as lines of the later run's source.
        ways = {id(f): tuple(map(self._place_today, f.where.stack)) for f in gone}
        ways |= {id(f): tuple((each.filename, each.lineno) for each in f.where.stack) for f in new}
        # From the surest pairs to the loosest, so that what remains is what has really changed.
        keys: list[Callable[[Finding], Hashable]] = [
            lambda f: (self._exact_reason(f), ways[id(f)]),
            lambda f: (self._reason(f), ways[id(f)]),
            lambda f: (self._exact_reason(f), *((each.name, each.line) for each in f.where.stack)),
            lambda f: (self._reason(f), *((each.name, each.line) for each in f.where.stack)),
            lambda f: (self._reason(f), _source(f)),
        ]
        if not (has_todays_reasons(self.old) and has_todays_reasons(self.new)):
            keys += [self._reason, _source]
        for key in keys:
            gone, new = _unpaired(gone, new, key)
        # Where a report is redacted or a line is unknown, only the reason is left to go by.
        gone, new = _unpaired(gone, new, self._reason, only=lambda f: not _source(f))
        new, gone = _unpaired(new, gone, self._reason, only=lambda f: not _source(f))
        return Change(kind, before, new, gone)

    def _exact_reason(self, finding: Finding) -> str:
        return self._same_in_any_run(finding.name)

    def _reason(self, finding: Finding) -> str:
        """A finding's reason without sizes, line numbers or the value that its guard met."""
        return re.sub(r"\d+", "", self._same_in_any_run(finding.name_without_values))

    def _same_in_any_run(self, name: str) -> str:
        """Takes out the folders, addresses and numbering, which differ between equal runs."""
        return _NUMBERING.sub("", without_addresses(self._without_folders(name)))


def _source(finding: Finding) -> str:
    """The text of the line that made a finding. Empty if that is unknown or redacted."""
    return finding.where.stack[-1].line if finding.where.makers else ""


def _unpaired(
    left: list[Finding],
    right: list[Finding],
    key: Callable[[Finding], Hashable],
    only: Callable[[Finding], bool] = lambda finding: True,
) -> tuple[list[Finding], list[Finding]]:
    """Pairs the findings that have equal keys, and returns those of each side that are left over.

    A finding on the left can pair only if `only` is true of it.
    """
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, finding in enumerate(right):
        waiting[key(finding)].append(index)
    remaining, paired = [], set()
    for finding in left:
        if only(finding) and (partners := waiting[key(finding)]):
            paired.add(partners.popleft())
        else:
            remaining.append(finding)
    return remaining, [finding for index, finding in enumerate(right) if index not in paired]
