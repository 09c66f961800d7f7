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


class Edit(NamedTuple):
    words: str  # They name the line.
    code: str


def edits_for(jobs: Sequence[Job]) -> dict[Job, Edit]:
    """The edit for each recompile that has a cure. All sizes share one, since it is one setting."""
    firsts = {job.start: job for job in reversed(jobs)}
    cured = [job for job in jobs if job.cure and firsts[job.start] is not job]
    edits = {job: edit for job in cured if (edit := _floats_as_tensors(job, jobs))}
    resized = [job for job in cured if job.cure and job.cure.dynamic]
    sources = [each for job in resized if job.cure for each in job.cure.dynamic]
    earliest = next((job for job in jobs if any(job.start == each.start for each in resized)), None)
    if earliest and (edit := _dynamic_from_the_start(sources, earliest)):
        edits |= dict.fromkeys(resized, edit)
    return edits


def _dynamic_from_the_start(sources: list[tuple[str, int | None]], first: Job) -> Edit | None:
    """Unlike `mark_dynamic`, this setting never raises, and it reaches a library's tensors."""
    own = [each for each in first.stack if _is_own(each)]
    frame = next((each for each in own if each.name == "<module>"), own[0] if own else None)
    statements = statements_of(frame.filename) if frame else []
    around = [s for s in statements if frame and (s.end_lineno or 0) >= (frame.lineno or 0)][:1]
    entries = list(_entries_for(sources))
    if frame is None or not around or not all(map(_can_be_listed, entries)):
        return None
    line = min(each.lineno for each in (around[0], *getattr(around[0], "decorator_list", ())))
    imports = (each for each in statements if isinstance(each, ast.Import) and each.lineno < line)
    names = {(alias.asname or alias.name).split(".")[0] for each in imports for alias in each.names}
    rows = ["import torch"] * ("torch" not in names)
    given = filter(None, torch.compiler.config.dynamic_sources.replace(" ", "").split(","))
    rows += _assignment(list(dict.fromkeys([*given, *entries])))
    words = f"Make what changes dynamic from the start. Above {_place(frame, line)}, add:"
    return Edit(words, "\n".join(rows))


def _entries_for(sources: Iterable[tuple[str, int | None]]) -> Iterator[str]:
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
    calls = {tuple(each.stack[-1:]) for each in jobs if each.start == job.start}
    if not (job.cure and job.cure.floats and job.stack and len(calls) == 1):
        return None
    frame = job.stack[-1]
    arguments = _arguments_at(frame, job.parameters) if _is_own(frame) else {}
    given = [arguments.get(source[3:-2]) for source in job.cure.floats]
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


def _arguments_at(frame: Frame, parameters: tuple[str, ...]) -> dict[str, ast.expr]:
    """The arguments of the call that a frame stands at, by name, if it takes only that line."""
    extent = frame.lineno, frame.lineno, frame.colno, frame.end_colno
    for node in itertools.chain(*map(ast.walk, statements_of(frame.filename))):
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


def _is_own(frame: Frame) -> bool:
    return not (UP_TO_INSTALLED.match(frame.filename) or frame.filename.startswith("<"))


def _place(frame: Frame, line: int | None) -> str:
    return f"{os.path.basename(frame.filename)}:{line}"
