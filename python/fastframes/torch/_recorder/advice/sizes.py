"""Advice for sizes and ints that change: make them dynamic from the start."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch

from ...._core import Frame
from ...._syntax import statements_of
from ..jobs import Job
from .editing import Edit, first_line_of, imports_torch, is_own, nodes_of, place_of

_SETTING = "torch.compiler.config.dynamic_sources"
_FEWEST_FOR_A_PATTERN, _WIDTH = 3, 52
_Size = tuple[str, int | None]  # A tensor's source with a dimension, or that of an int.


def edits_for_sizes(cured: list[Job], jobs: Sequence[Job]) -> dict[Job, Edit]:
    """All sizes share one edit, since it is one setting."""
    fixed = _fixed_in_some_function({each for job in cured for each in _sizes_of(job)}, jobs)
    resized = [job for job in cured if _sizes_of(job) and fixed.isdisjoint(_sizes_of(job))]
    sources = [each for job in resized for each in _sizes_of(job)]
    earliest = next((job for job in jobs if any(job.start == each.start for each in resized)), None)
    edit = _dynamic_from_the_start(sources, earliest) if earliest else None
    return dict.fromkeys(resized, edit) if edit else {}


def _sizes_of(job: Job) -> tuple[_Size, ...]:
    return job.cure.dynamic if job.cure else ()


def _fixed_in_some_function(sizes: set[_Size], jobs: Sequence[Job]) -> set[_Size]:
    """The setting holds for every function, and one that has never had a size dynamic may fail."""
    untried: dict[Frame | None, set[_Size]] = defaultdict(set)
    for job in jobs:
        untried[job.start] |= {each for each in sizes if each[0] in job.inputs.sources}
    for job in jobs:
        untried[job.start] -= job.inputs.dynamic
    return set().union(*untried.values())


def _dynamic_from_the_start(sizes: list[_Size], first: Job) -> Edit | None:
    """Unlike `mark_dynamic`, this setting never raises, and it reaches a library's tensors."""
    own = [each for each in first.stack if is_own(each)]
    entries = list(_entries_for(sizes))
    if not own or not all(map(_can_be_listed, entries)):
        return None
    given = first.inputs.listed
    entries = list(dict.fromkeys([*filter(None, given.replace(" ", "").split(",")), *entries]))
    words, rows = "Make what changes dynamic from the start.", _assignment(entries)
    if given != os.environ.get("TORCH_COMPILE_DYNAMIC_SOURCES", ""):
        place = _where_it_is_set(own)
        return Edit(f"{words} Change {place} to:", "\n".join(rows)) if place else None
    frame = next((each for each in own if each.name == "<module>"), own[0])
    statements = statements_of(frame.filename)
    around = next((s for s in statements if (s.end_lineno or 0) >= (frame.lineno or 0)), None)
    if around is None:
        return None
    line = first_line_of(around)
    rows = ["import torch"] * (not imports_torch(frame.filename, line)) + rows
    return Edit(f"{words} Above {place_of(frame, line)}, add:", "\n".join(rows))


def _where_it_is_set(frames: list[Frame]) -> str | None:
    """The one line in these frames' files that assigns the setting, if it is all of that."""
    found = [
        (frame, node)
        for frame in {each.filename: each for each in frames}.values()
        for node in nodes_of(frame.filename)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == _SETTING
    ]
    if len(found) != 1 or found[0][1].lineno != found[0][1].end_lineno:
        return None
    return place_of(found[0][0], found[0][1].lineno)


def _entries_for(sources: Iterable[_Size]) -> Iterator[str]:
    """Those that differ only in an index, as a cache's layers do, become one pattern."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for source, dimension in dict.fromkeys(sources):
        pattern = re.sub(r"(?<=\[)\d+(?=\\\])", r"\\d+", re.escape(source))
        has_dimension = dimension is not None and torch.__version__ >= "2.13"
        alike[pattern, f":{dimension}" * has_dimension].append(source)
    for (pattern, suffix), own in alike.items():
        names = [f"{pattern}$"] if len(own) >= _FEWEST_FOR_A_PATTERN else own
        yield from (name + suffix for name in names)


def _can_be_listed(entry: str) -> bool:
    """Torch splits the list at commas, drops spaces, and also reads each entry as a pattern."""
    return re.search(r"""[\s,"-]|\[\[""", entry) is None


def _assignment(entries: list[str]) -> list[str]:
    def literal(text: str) -> str:
        return f'r"{text}"' if "\\" in text else f'"{text}"'

    if len(whole := f"{_SETTING} = {literal(','.join(entries))}") <= _WIDTH or len(entries) == 1:
        return [whole]
    return [f"{_SETTING} = (", *(f"    {literal(each + ',')}" for each in entries), ")"]
