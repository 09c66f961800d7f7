"""Checks a report against limits on graph breaks, recompiles and the like."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from .._findings import Report, Watched
from .._findings.kinds import KINDS, limited_kinds
from ._words import at_most, counted, headline_of, listing, printable


class Limits(NamedTuple):
    most: dict[str, int]  # The most findings that are allowed, by kind.
    min_compiles: int = 0
    # How to lift `min_compiles`, if nobody has asked for it.
    way_to_allow_none: str = ""


def checked_limits(given: Mapping[str, object]) -> Limits:
    """Checks the arguments of `Recording.check`, which `given` has by name."""
    kinds = limited_kinds()
    names = [*kinds, "min_compiles"]
    numbers = {}
    for name, limit in given.items():
        if name not in names:
            raise TypeError(f"unknown limit {name!r}; the limits are {', '.join(names)}")
        if limit is None:
            continue
        if not isinstance(limit, int) or isinstance(limit, bool):
            raise TypeError(f"{name} must be an int or None, not {type(limit).__name__}")
        if limit < 0:
            raise ValueError(f"{name} is a count, so it cannot be {limit}")
        numbers[name] = limit
    most = {kind: numbers[name] for name, kind in kinds.items() if name in numbers}
    if "min_compiles" in numbers:
        return Limits(most, numbers["min_compiles"])
    # A loop that is warm compiles nothing, and that is just what a limit on recompiles tests.
    return Limits(most, int(_is_about_compiles(most.keys() - {"recompile"})), "min_compiles=0")


def limits_for_command(fail_on: list[str], min_compiles: int | None) -> Limits | None:
    """The limits of `--fail-on` and `--min-compiles`. None if neither is given."""
    most = dict.fromkeys(fail_on, 0)
    if min_compiles is not None:
        return Limits(most, min_compiles)
    return Limits(most, int(_is_about_compiles(most)), "--min-compiles 0") if most else None


def _is_about_compiles(kinds: Iterable[str]) -> bool:
    return any(not KINDS[kind].mode for kind in kinds)


def blindness(report: Report, kind: str) -> str:
    """Says why a run could not have shown a kind that must be searched for. Empty if it could."""
    mode, watched = KINDS[kind].mode, report.watched or Watched()
    if mode and mode not in watched.modes:
        return f"it was not watched for {KINDS[kind].noun}s"
    count, noun = watched.checked_for(mode)
    return f"no {noun} ran to be checked" if mode and not count else ""


def verdict(report: Report, limits: Limits) -> str:
    """Says why the command fails a run. Empty if it passes."""
    flag = "--fail-on" if limits.most else "--min-compiles"
    if found := breaches(report, limits):
        return f"{flag} fails this run.\n{found}"
    return f"{flag} cannot tell: {printable(why)}" if (why := doubt(report, limits)) else ""


def breaches(report: Report, limits: Limits) -> str:
    """Says what is past its limit, with lines and reasons. Empty if nothing is."""
    rows = [*_rows_of_excess(report, limits.most), *_rows_of_lack(report, limits)]
    return "\n".join(map(printable, rows))


def doubt(report: Report, limits: Limits) -> str:
    """Says why a report that shows no breach may hide one. Empty if it cannot."""
    if report.gap:
        return report.gap
    if why := next(filter(None, (blindness(report, kind) for kind in limits.most)), ""):
        return why
    unseen = [f"{KINDS[kind].noun}s" for kind in limits.most if kind in report.lacks]
    return f"{' and '.join(unseen)} cannot be recorded with this torch" if unseen else ""


def _rows_of_lack(report: Report, limits: Limits) -> Iterator[str]:
    others = [each for each in report.compiles if each.outcome != "compiled"]
    # With a gap, the compiles may be there and only their record missing.
    if (count := len(report.compiles) - len(others)) >= limits.min_compiles or report.gap:
        return
    if way := limits.way_to_allow_none:
        yield f"Nothing was compiled, so nothing was checked. If that is meant, give {way}."
    else:
        yield f"{counted(count, 'compile')} succeeded, and min_compiles is {limits.min_compiles:,}."
    whys = (f"  {each.id} {each.function}: {headline_of(each.why)}" for each in others)
    yield from at_most(list(whys))
    skipped = [each for each in report.findings if each.kind == "eager" and each.compile is None]
    if "eager" not in limits.most:
        yield from listing(skipped, report)
    if not report.compiles and not skipped:
        yield "  Compiling may be disabled or skipped, or the code was compiled before the block."


def _rows_of_excess(report: Report, limits: dict[str, int]) -> Iterator[str]:
    for kind, limit in limits.items():
        found = [finding for finding in report.findings if finding.kind == kind]
        if len(found) > limit:
            yield f"{counted(len(found), KINDS[kind].noun)}, and the limit is {limit:,}:"
            yield from listing(found, report)
