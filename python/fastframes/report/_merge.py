"""Puts the reports of a job's processes together into one."""

import dataclasses

from .._findings import Profile, Report, ThreadGroup, Watched
from .._findings.processes import EXITED
from ._words import at_most

_WAITS = "A collective's time includes its wait for the other ranks, and so for their pauses."


def has_content(report: Report) -> bool:
    """Whether a child process has anything to report."""
    has_lines = report.profile and any(cost.where for cost in report.profile.costs)
    has_error = report.failure and report.failure.type != "SystemExit"
    found = report.findings or report.compiles or report.gap
    return bool(found or has_lines or report.was_searched or has_error or report.rank is not None)


def merged(own: Report, parts: list[Report]) -> Report:
    """The report of a process, with those of the processes below it.

    A child that has nothing else to report is kept only to show where it stood in a hang.
    """
    was_stopped = any(each.ending != EXITED or each.threads for each in own.processes)
    parts = [each for each in parts if was_stopped or has_content(each)]
    if not parts:
        return own
    reports = [own, *parts]
    has_ranks = any(each.rank not in (None, own.rank) for each in parts)
    whole = dataclasses.replace(
        own,
        findings=[],
        compiles=[],
        rank=None if has_ranks else own.rank,
        gap="; ".join(at_most([*dict.fromkeys(each.gap for each in reports if each.gap)])),
        missing=[*dict.fromkeys(part for each in reports for part in each.missing)],
        lacks=frozenset().union(*(each.lacks for each in reports)),
        profile=_merged_profile(own, parts),
        watched=Watched.together([each.watched for each in reports if each.watched]),
        processes=[process for each in reports for process in each.processes],
    )
    for each in reports:
        prefix = "" if each is own and not has_ranks else f"{each.processes[0].label}: "
        _add_findings(whole, each, prefix, each.rank if has_ranks else None)
    return whole


def _add_findings(whole: Report, part: Report, prefix: str, rank: int | None) -> None:
    first = len(whole.compiles)
    first_call = 1 + max((each.call_number or 0 for each in whole.compiles), default=-1)
    whole.compiles += [
        each
        if each.call_number is None
        else each._replace(call_number=first_call + each.call_number)
        for each in part.compiles
    ]
    whole.findings += [
        each._replace(
            graph=each.graph and prefix + each.graph,
            compile=None if each.compile is None else first + each.compile,
            rank=each.rank if rank is None else rank,
        )
        for each in part.findings
    ]


def _merged_profile(own: Report, parts: list[Report]) -> Profile | None:
    """Keeps each rank's costs apart, as a thread's are. Other children share one group.

    A launcher has no steps, so the first process that has any takes the place of the main thread.
    """
    profiled = [(r, r.profile) for r in (own, *parts) if r.profile and (r is own or has_content(r))]
    if [report for report, _ in profiled] in ([], [own]):
        return own.profile
    by_rank = sorted(
        profiled, key=lambda pair: (pair[0] is not own, pair[0].rank is None, pair[0].rank or 0)
    )
    main = next((pair for pair in by_rank if pair[1].steps.steady), None)
    whole = main[1] if main else own.profile or Profile((), (), 0, ())
    if main and main[0] is not own:
        whole = whole._replace(whose=main[0].processes[0].label)
    costs, groups = list(whole.costs), {each.name: each for each in whole.threads}
    for report, profile in (pair for pair in profiled if pair[0] is not (main[0] if main else own)):
        process = "child processes" if report.rank is None else f"rank {report.rank}"
        process = "the parent" if report is own else process
        names = {"": process} | {each.name: f"{each.name} of {process}" for each in profile.threads}
        costs += [cost._replace(thread=names.get(cost.thread, process)) for cost in profile.costs]
        # A parent whose child takes the steps has mostly waited for it.
        for group in (ThreadGroup("", only_waited=report is own), *profile.threads):
            name = names[group.name]
            known = groups.get(name, ThreadGroup(name, 0, only_waited=True))
            only_waited = known.only_waited and group.only_waited
            groups[name] = ThreadGroup(name, known.size + group.size, only_waited)
    profiles = [profile for _, profile in profiled]
    leaks = {(each.keeper, each.made): each for each in whole.leaks}
    for report, profile in by_rank:
        for each in profile.leaks:
            leaks.setdefault(
                (each.keeper, each.made), each._replace(whose=report.processes[0].label)
            )
    remarks = (r for each in profiles if each.steps.records or not main for r in each.remarks)
    waits = [_WAITS] * (sum(report.rank is not None for report, _ in profiled) > 1)
    return whole._replace(
        costs=tuple(costs),
        operations=tuple(operation for each in profiles for operation in each.operations),
        own_seconds=max(each.own_seconds for each in profiles),
        remarks=tuple(dict.fromkeys([*remarks, *waits])),
        leaks=tuple(leaks.values()),
        threads=tuple(groups.values()),
    )
