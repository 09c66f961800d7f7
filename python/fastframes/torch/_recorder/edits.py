"""Turns the cures for recompiles into code to paste, at a line of the user's own."""

import ast
import itertools
import linecache
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from ..._core import Frame
from ..._filter import UP_TO_INSTALLED
from .._syntax import statements_of
from .jobs import Job

_SETTING = "torch.compiler.config.dynamic_sources"
_FEWEST_FOR_A_PATTERN, _WIDTH = 3, 52
_Size = tuple[str, int | None]  # A tensor's source with a dimension, or that of an int.


class Edit(NamedTuple):
    words: str  # They name the line.
    code: str


def edits_for(jobs: Sequence[Job]) -> dict[Job, Edit]:
    """The edit for each recompile that has a cure. All sizes share one, since it is one setting."""
    firsts = {job.start: job for job in reversed(jobs)}
    cured = [job for job in jobs if job.cure and firsts[job.start] is not job]
    edits = {job: edit for job in cured if (edit := _floats_as_tensors(job, jobs))}
    fixed = _fixed_in_some_function({each for job in cured for each in _sizes_of(job)}, jobs)
    resized = [job for job in cured if _sizes_of(job) and fixed.isdisjoint(_sizes_of(job))]
    sources = [each for job in resized for each in _sizes_of(job)]
    earliest = next((job for job in jobs if any(job.start == each.start for each in resized)), None)
    if earliest and (edit := _dynamic_from_the_start(sources, earliest)):
        edits |= dict.fromkeys(resized, edit)
    return edits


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
    own = [each for each in first.stack if _is_own(each)]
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
    line = min(each.lineno for each in (around, *getattr(around, "decorator_list", ())))
    rows = ["import torch"] * (not _imports_torch(frame.filename, line)) + rows
    return Edit(f"{words} Above {_place(frame, line)}, add:", "\n".join(rows))


def _where_it_is_set(frames: list[Frame]) -> str | None:
    """The one line in these frames' files that assigns the setting, if it is all of that."""
    found = [
        (frame, node)
        for frame in {each.filename: each for each in frames}.values()
        for node in _nodes_of(frame.filename)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == _SETTING
    ]
    if len(found) != 1 or found[0][1].lineno != found[0][1].end_lineno:
        return None
    return _place(found[0][0], found[0][1].lineno)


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


def _floats_as_tensors(job: Job, jobs: Sequence[Job]) -> Edit | None:
    """For floats that one line of the user's passes straight to the compiled function."""
    first, *later = (each for each in jobs if each.start == job.start)
    # Another cause, such as None in place of the float, would meet the same edit.
    is_alone = all(x.stack[-1:] == first.stack[-1:] and x.cure and x.cure.floats for x in later)
    if not (is_alone and job.cure and job.stack and job.start):
        return None
    frame, uses = job.stack[-1], {source[3:-2]: lines for source, lines in job.cure.floats}
    if not (_is_own(frame) and _imports_torch(frame.filename, frame.lineno or 0)):
        return None
    if not all(_has_only_these_uses(job.start, *each) for each in uses.items()):
        return None
    arguments = _arguments_at(frame, job.parameters)
    given = [arguments.get(name) for name in uses]
    found = sorted(filter(None, given), key=lambda each: -each.col_offset)
    if len(found) < len(given):
        return None
    line = linecache.getline(frame.filename, frame.lineno or 0).rstrip().encode()
    for each in found:
        start, end = each.col_offset, each.end_col_offset
        line = b"%storch.tensor(%s, dtype=torch.double)%s" % (
            line[:start],
            line[start:end],
            line[end:],
        )
    words = f"Pass a tensor in place of the float. Change {_place(frame, frame.lineno)} to:"
    return Edit(words, line.decode().strip())


def _has_only_these_uses(start: Frame, name: str, lines: int) -> bool:
    """Whether a function only computes with a parameter, and its graph has each time it does."""
    functions = [
        node
        for node in _nodes_of(start.filename)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and [*getattr(node, "decorator_list", ()), node][0].lineno == start.lineno
    ]
    nodes = [*ast.walk(functions[0])] if len(functions) == 1 else []
    operands = [x for node in nodes if isinstance(node, ast.BinOp) for x in (node.left, node.right)]
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    return len(uses) == lines and all(each in operands for each in uses)


def _arguments_at(frame: Frame, parameters: tuple[str, ...]) -> dict[str, ast.expr]:
    """The arguments of the call that a frame stands at, by name, if it takes only that line."""
    extent = frame.lineno, frame.lineno, frame.colno, frame.end_colno
    for node in _nodes_of(frame.filename):
        if isinstance(node, ast.Call) and extent == (
            node.lineno,
            node.end_lineno,
            node.col_offset,
            node.end_col_offset,
        ):
            plain = itertools.takewhile(lambda each: not isinstance(each, ast.Starred), node.args)
            names = parameters[parameters[:1] == ("self",) :]
            return dict(zip(names, plain, strict=False)) | {
                k.arg or "": k.value for k in node.keywords
            }
    return {}


def _nodes_of(filename: str) -> Iterator[ast.AST]:
    return itertools.chain(*map(ast.walk, statements_of(filename)))


def _imports_torch(filename: str, above: int) -> bool:
    imports = (s for s in statements_of(filename) if isinstance(s, ast.Import) and s.lineno < above)
    names = (alias.asname or alias.name for each in imports for alias in each.names)
    return any(name.partition(".")[0] == "torch" for name in names)


def _is_own(frame: Frame) -> bool:
    return not (UP_TO_INSTALLED.match(frame.filename) or frame.filename.startswith("<"))


def _place(frame: Frame, line: int | None) -> str:
    return f"{os.path.basename(frame.filename)}:{line}"
