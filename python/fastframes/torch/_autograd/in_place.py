"""Finds the operations that changed a tensor after a derivative had saved it."""

import ast
import linecache
from collections.abc import Iterator

import torch

from ..._core import Frame
from .._internals import autograd, backward_graph
from .._internals.backward_graph import Function, number_of
from .places import place_of
from .tracebacks import Traceback, raw_frames

_UNKNOWN = (
    "The line that changed the tensor is not known. Autograd keeps no trace of an optimizer's "
    "step, nor of any change under no_grad, through detach() or to a tensor without a gradient."
)


def notes_about(failing: Function, graph: list[Function]) -> list[str]:
    saved = backward_graph.saved_by(failing)
    writes = {write for each in saved for write in _writes_to(each, failing, graph)}
    known: dict[str, None] = {}
    for write in sorted(writes, key=number_of):
        if (place := place_of(write)).where:
            verb = "may have been" if _is_doubtful(write, failing) else "was"
            known[place.told(f"The tensor {verb} changed")] = None
    return list(known) or [_UNKNOWN]


def _writes_to(saved: object, saver: Function, graph: list[Function]) -> Iterator[Function]:
    tensor, write = backward_graph.stored_in(saved), None
    if autograd.was_changed(saved) and isinstance(tensor, torch.Tensor):
        write = backward_graph.last_write_to(tensor)
    elif backward_graph.may_be_changed_result(saved):
        # A function's own result is saved without its history. All that uses the result after a
        # write goes through that write, so only its newest user can be one.
        users = (each for each in graph if _first_input_of(each) is saver)
        newest = max(users, key=number_of, default=None)
        if newest is not None and _is_written_in_place(newest):
            yield newest
    while write is not None and _is_newer(write, saver):
        yield write
        write = _first_input_of(write)


def _first_input_of(function: Function) -> Function | None:
    """For a write, this is the history of the tensor before it."""
    return next((each for each, _ in function.next_functions), None)


def _is_newer(function: Function, other: Function) -> bool:
    is_leaf = not function.next_functions  # These all have the highest number.
    return not is_leaf and number_of(function) > number_of(other)


def _is_doubtful(write: Function, saver: Function) -> bool:
    """`total += result` has the same function as `result += number`, if `total` is a number."""
    has_one_input = backward_graph.next_of(write) == [saver]
    match _syntax_of(write):
        case ast.AugAssign(op=ast.Add() | ast.Mult(), value=value) if has_one_input:
            return not isinstance(value, ast.Constant)
    return False


def _syntax_of(function: Function) -> ast.AST | None:
    kept = backward_graph.traceback_of(function)
    frames = raw_frames(kept.captured) if type(kept) is Traceback else None
    return _syntax_at(frames[-1]) if frames else None


def _is_written_in_place(function: Function) -> bool:
    """`add` and `add_` have the same derivative, so only the source can tell them apart."""
    match _syntax_of(function):
        case ast.AugAssign():
            return True
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name.endswith("_"):
            return not name.endswith("__")
        case ast.Subscript() if backward_graph.assigns_items(function):
            return True
    return backward_graph.only_writes(function)


def _syntax_at(frame: Frame) -> ast.AST | None:
    """The expression or statement that a frame runs. Without columns, that of its whole line."""
    first = frame.lineno or 0
    lines = linecache.getlines(frame.filename)[first - 1 : frame.end_lineno or first]
    source = b"".join(line.encode() for line in lines)
    end = (
        len(source) - len(lines[-1].encode()) + frame.end_colno
        if lines and frame.end_colno
        else None
    )
    try:
        statement = ast.parse(source[frame.colno : end].strip()).body[0]
    except (SyntaxError, IndexError):
        return None
    return statement.value if isinstance(statement, ast.Expr | ast.Assign) else statement
