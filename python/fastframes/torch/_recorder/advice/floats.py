"""Advice for a float that changes: pass a tensor in its place."""

import ast
import itertools
import linecache
from collections.abc import Sequence

from ...._core import Frame
from ..jobs import Job
from .editing import Edit, first_line_of, imports_torch, is_own, nodes_of, place_of


def edit_for_floats(job: Job, jobs: Sequence[Job]) -> Edit | None:
    """For floats that one line of the user's passes straight to the compiled function."""
    first, *later = (each for each in jobs if each.start == job.start)
    # Another cause, such as None in place of the float, would meet the same edit.
    is_alone = all(x.stack[-1:] == first.stack[-1:] and x.cure and x.cure.floats for x in later)
    if not (is_alone and job.cure and job.stack and job.start):
        return None
    frame, uses = job.stack[-1], {source[3:-2]: lines for source, lines in job.cure.floats}
    if not (is_own(frame) and imports_torch(frame.filename, frame.lineno or 0)):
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
    words = f"Pass a tensor in place of the float. Change {place_of(frame, frame.lineno)} to:"
    return Edit(words, line.decode().strip())


def _has_only_these_uses(start: Frame, name: str, lines: int) -> bool:
    """Whether a function only computes with a parameter, and its graph has each time it does."""
    functions = [
        node
        for node in nodes_of(start.filename)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and first_line_of(node) == start.lineno
    ]
    nodes = [*ast.walk(functions[0])] if len(functions) == 1 else []
    operands = [x for node in nodes if isinstance(node, ast.BinOp) for x in (node.left, node.right)]
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    return len(uses) == lines and all(each in operands for each in uses)


def _arguments_at(frame: Frame, parameters: tuple[str, ...]) -> dict[str, ast.expr]:
    """The arguments of the call that a frame stands at, by name, if it takes only that line."""
    extent = frame.lineno, frame.lineno, frame.colno, frame.end_colno
    for node in nodes_of(frame.filename):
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
