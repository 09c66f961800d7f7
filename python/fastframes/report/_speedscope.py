"""Flame graphs in speedscope's format: one for each measure that a report has."""

import json
from collections import defaultdict
from typing import Any

from .._findings import Report
from .._findings.costs import MEASURES, Cost
from ._ranks import labels_of


def dumps(reports: list[Report]) -> str:
    frames: dict[tuple[str, str, int | None], int] = {}
    profiles = []
    for label, report in zip(labels_of(reports), reports, strict=True):
        weights: dict[str, dict[tuple[int, ...], float]] = defaultdict(lambda: defaultdict(float))
        for cost in report.costs():
            path = tuple(frames.setdefault(each, len(frames)) for each in _frames_of(cost))
            weights[cost.measure][path] += cost.amount
        suffix = f", {label}" if len(reports) > 1 else ""
        profiles += [_profile(name, suffix, weights[name]) for name in MEASURES if weights[name]]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": reports[0].title,
        "exporter": "fastframes",
        "shared": {"frames": [_frame_fields(*frame) for frame in frames]},
        "profiles": profiles,
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def _frames_of(cost: Cost) -> list[tuple[str, str, int | None]]:
    """A cost's path through the flame graph, as a label, a file and a line for each frame.

    The phase is the root, so that forward and backward stand side by side.
    A thread other than the main one has a root above that.
    """
    stack = [*cost.callers, *cost.where.stack] if cost.where.makers else list(cost.callers)
    path = [(f"{f.name}:{f.lineno}  {f.line}".rstrip(), f.filename, f.lineno) for f in stack]
    if cost.phase:
        path.insert(0, (cost.phase, "", None))
    if cost.thread:
        path.insert(0, (cost.thread, "", None))
    if not cost.where.makers:
        path.append(("no line", "", None))
    return path


def _frame_fields(name: str, filename: str, lineno: int | None) -> dict[str, Any]:
    fields = {"name": name, "file": filename, "line": lineno}
    return {key: value for key, value in fields.items() if value}


def _profile(measure: str, suffix: str, weights: dict[tuple[int, ...], float]) -> dict[str, Any]:
    paths = sorted(weights)
    return {
        "type": "sampled",
        "name": measure + suffix,
        "unit": MEASURES[measure].unit,
        "startValue": 0,
        "endValue": sum(weights.values()),
        "samples": paths,
        "weights": [weights[path] for path in paths],
    }
