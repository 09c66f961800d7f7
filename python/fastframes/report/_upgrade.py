"""All that is special about the JSON reports of earlier releases.

`upgraded` fills in the fields that they left out. What version 1 never recorded cannot be filled
in, so the other functions here tell the page and `diff` how to make do without it.
"""

from typing import Any

from .._findings import Finding, Report
from .._findings.kinds import KINDS
from ._json_fields import pick

# The kinds that version 2 began with. A report names any others that its release could record.
FIRST_KINDS = frozenset(
    {"failed", "eager", "recompile", "graph_break", "specialization"}
    | {"symbol", "assert", "guard", "kernel", "node"}
)
# What `lacks` has for a run that was recorded as version 1. Saved reports hold these words.
_COMPILES, _CALL_SITES = "compiles", "call sites"
_VERSION_1_LACKS = (_COMPILES, _CALL_SITES, "eager")
_SUPPRESSED = "It runs eagerly, because an error was suppressed"


def later_kinds() -> set[str]:
    """The kinds that a report must name. For one with a mode, `watched` tells that instead."""
    return {name for name, kind in KINDS.items() if not kind.mode} - FIRST_KINDS


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """Fills in each field that a release may have left out. A damaged document raises."""
    findings = [_upgraded_finding(each) for each in document["findings"]]
    compiles = [_upgraded_compile(each) for each in document.get("compiles", [])]
    # Not by its number: an earlier release kept no mark when it saved version 1 as version 2.
    is_version_1 = not compiles and any(map(_is_dynamos, findings))
    defaults: dict[str, Any] = {
        "starting_lines": [],
        "gap": "",
        "missing": [],
        "lacks": list(_VERSION_1_LACKS) if is_version_1 else [],
        "more_kinds": [],
        "profile": None,
        "watched": None,
        "processes": [],
    }
    if document["version"] < 3 and document.get("profile") is not None:
        document = {
            **document,
            "profile": _upgraded_profile(document["profile"], document["stacks"]),
        }
    return {**defaults, **document, "findings": findings, "compiles": compiles}


def _upgraded_profile(profile: dict[str, Any], stacks: list[list[int]]) -> dict[str, Any]:
    """Version 2 had a record for each cost, with a stack from the report's own table."""
    calls: dict[tuple[int, int], int] = {}

    def call(number: int) -> int:
        caller = -1
        for frame in pick(stacks, number):
            caller = calls.setdefault((caller, frame), len(calls))
        return caller

    return {
        **{key: [] for key in ("threads", "modules", "steps", "split", "slow_steps", "leaks")},
        **dict.fromkeys(("steps_end_with", "whose"), ""),
        **profile,
        "costs": [
            {
                "thread": "",
                **each,
                "rows": [[call(each["stack"]), each["amount"], 0, each["shared"]]],
            }
            for each in profile["costs"]
        ],
        "operations": [
            {**each, "at": [*map(call, each["stacks"])]} for each in profile["operations"]
        ],
        "tree": list(map(list, calls)),
    }


def _upgraded_finding(finding: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "compile": None,
        "other_stacks": [],
        "phase": "",
        "other_names": [],
        "advice": "",
        "guard": _guard_in_name(finding) if finding["kind"] == "recompile" else "",
        "error_message": _error_message_in_detail(finding),
    }
    return {**defaults, **finding}


def _upgraded_compile(made: dict[str, Any]) -> dict[str, Any]:
    reasons = [{"guard": _guard_in_name(each), **each} for each in made["reasons"]]
    return {**made, "reasons": reasons}


def _guard_in_name(recompile: dict[str, Any]) -> str:
    """Earlier releases had the guard only in a name such as "0/0: n == 1 (now 2)"."""
    return str(recompile["name"]).partition(" (now ")[0]


def _error_message_in_detail(finding: dict[str, Any]) -> str:
    """Earlier releases had an error's message only in a detail such as "KeyError: 'scale'"."""
    kind = finding["kind"]
    is_suppressed = kind == "eager" and str(finding["name"]).startswith(_SUPPRESSED)
    if kind == "failed" or is_suppressed:
        return str(finding["detail"]).partition(": ")[2]
    return ""


def _is_dynamos(finding: dict[str, Any]) -> bool:
    is_of_a_compile = str(finding.get("graph")).startswith("dynamo ")
    return is_of_a_compile or finding["kind"] in ("graph_break", "recompile")


def notice_about(reports: list[Report]) -> str:
    """What the page tells its reader if a report is too old to fill it. Empty if none is."""
    if not any(_COMPILES in report.lacks for report in reports):
        return ""
    return (
        "This is a version 1 report. It has no compile times, and only its nodes belong to a "
        "graph. Run the script again to get the rest."
    )


def has_compiled(report: Report) -> bool:
    """Whether a compile or an export has succeeded. Version 1 shows that only by its findings."""
    is_version_1 = _COMPILES in report.lacks
    return is_version_1 or any(each.outcome == "compiled" for each in report.compiles)


def has_todays_reasons(report: Report) -> bool:
    """False for version 1, which worded some reasons differently, and put some at other lines."""
    return _CALL_SITES not in report.lacks


def comparable_findings(report: Report, kind: str, other: Report) -> list[Finding]:
    """Lists one kind's findings so that their number agrees with `other`'s for the same program."""
    found = [finding for finding in report.findings if finding.kind == kind]
    of_version_1 = [_CALL_SITES in each.lacks for each in (report, other)]
    if kind != "graph_break" or not any(of_version_1):
        return found
    # Version 1 lists a break again for each recompile,
    by_way = {(each.name, _lines_of(each)): each for each in found}
    if all(of_version_1):
        # and for each function on the way to it, with only the end of its stack.
        ends = {(name, lines[start:]) for name, lines in by_way for start in range(1, len(lines))}
        return [finding for way, finding in by_way.items() if way not in ends]
    # It also misses some ways to a break, and takes torch's recompile limit for a break.
    by_last_line = {
        (name, lines[-1:]): finding
        for (name, lines), finding in by_way.items()
        if "recompile limit" not in name
    }
    return list(by_last_line.values())


def _lines_of(finding: Finding) -> tuple[tuple[str, int | None], ...]:
    return tuple((frame.filename, frame.lineno) for frame in finding.where.stack)
