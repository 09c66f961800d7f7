"""The first line of a summary: what came of a run, and what it was watched for."""

import os
from collections import Counter
from collections.abc import Iterator

from .._findings import Report, Watched
from .._findings.costs import COMPILE_SECONDS, RUN_SECONDS
from .._findings.kinds import KINDS
from .._findings.processes import EXITED
from . import _profiles
from ._endings import Ending
from ._words import counted, counts_text, listed, quantity, ranks_text


def headline(report: Report) -> str:
    name = os.path.basename(report.title) if os.path.isabs(report.title) else report.title
    if report.rank is not None:
        name += f", rank {report.rank}"
    watched, ending = report.watched, _ending(report)
    if watched and not watched.modes and not report.gap.startswith("fastframes"):
        so_far = " yet" * report.is_draft
        outcome = [*ending, f"nothing was watched, since torch was not imported{so_far}"]
        return f"fastframes: {name}: {'; '.join(outcome)}"
    outcome = [*ending, *_all_clear(report), _totals(report)]
    if watched and watched.modes:
        outcome.append(f"watched {listed(watched.modes)}{_in_whom(report)}")
    return f"fastframes: {name}: {'; '.join(outcome)}"


def _ending(report: Report) -> list[str]:
    parts = ["DRAFT"] * report.is_draft
    if verdict := Ending(report.processes).verdict():
        parts.append(verdict)
    elif report.failure and report.watched:
        parts.append(f"ended with {report.failure.type}")
    elif report.processes and report.processes[0].ending != EXITED and not report.is_draft:
        parts.append(f"ended by {report.processes[0].ending}")
    return parts


def _all_clear(report: Report) -> Iterator[str]:
    """Says how much was checked for each kind that was searched for and not found."""
    watched, found = report.watched or Watched(), {each.kind for each in report.findings}
    for name, kind in KINDS.items():
        if kind.mode in watched.modes and name not in found:
            count, noun = watched.checked_for(kind.mode)
            yield (
                f"no {kind.noun} in {counted(count, noun)}"
                if count
                else f"no {noun} ran to be checked"
            )


def _totals(report: Report) -> str:
    parts = []
    if report.profile and (seconds := _profiles.totals(_profiles.of_thread(report))[RUN_SECONDS]):
        besides = " besides compiling" if report.compiles else ""
        is_part = any(each.number > 0 for each in report.profile.steps.records[:1])
        parts.append(
            f"{'measured' if is_part else 'ran'} for {quantity(seconds, 'seconds')}{besides}"
        )
    if report.compiles:
        seconds = _profiles.totals(report)[COMPILE_SECONDS]
        parts.append(f"{counted(len(report.compiles), 'compile')} in {seconds:.2f} s")
    counts = Counter(finding.kind for finding in report.findings)
    if not report.compiles and (report.watched or not report.findings):
        parts.append("nothing was compiled")
    if found := counts_text(counts, (name for name in KINDS if KINDS[name].mode)):
        parts.insert(0, found)
    if found := counts_text(counts, (name for name in KINDS if not KINDS[name].mode)):
        parts.append(found)
    return ", ".join(parts)


def _in_whom(report: Report) -> str:
    if len(report.processes) < 2:
        return ""
    ranks = sorted({each.rank for each in report.processes if each.rank is not None})
    among = f", with {ranks_text(ranks)}" if len(ranks) > 1 else ""
    count = len({each.id for each in report.processes})
    return f" in {count:,} processes{among}" if count > 1 else ""
