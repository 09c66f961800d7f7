"""Brings the JSON of an earlier release up to today's, so that nothing else knows of versions."""

from typing import Any

from .._findings import CALL_SITES, COMPILES

# Those that version 2 began with. A report names any others that its release could record.
FIRST_KINDS = frozenset(
    {"failed", "eager", "recompile", "graph_break", "specialization"}
    | {"symbol", "assert", "guard", "kernel", "node"}
)


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """Fills in each field that a release may have left out. A damaged document raises."""
    of_a_finding: dict[str, Any] = {
        "compile": None,
        "other_stacks": [],
        "phase": "",
        "other_names": [],
        "advice": "",
    }
    findings = [{**of_a_finding, **each} for each in document["findings"]]
    defaults = {"compiles": [], "starting_lines": [], "gap": "", "missing": [], "more_kinds": []}
    whole = {**defaults, "profile": None, **document, "findings": findings}
    # Not by its number: an earlier release kept no mark when it saved version 1 as version 2.
    is_version_1 = not whole["compiles"] and any(map(_is_dynamos, findings))
    return {"lacks": [COMPILES, CALL_SITES, "eager"] if is_version_1 else [], **whole}


def _is_dynamos(finding: dict[str, Any]) -> bool:
    is_of_a_compile = str(finding.get("graph")).startswith("dynamo ")
    return is_of_a_compile or finding["kind"] in ("graph_break", "recompile")
