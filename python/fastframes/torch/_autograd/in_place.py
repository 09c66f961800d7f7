"""Finds the in-place operations that changed a tensor after an autograd node had saved it."""

import ast
import linecache

import torch

from ..._core import Frame
from .._internals import autograd
from .._layers.variables import name_of_parameter
from .._stacks import current
from .._stacks.current import CallSite
from . import torch_api, writes
from .call_sites import forward_site_of
from .torch_api import GradFn, sequence_nr_of
from .tracebacks import Traceback, raw_frames

_UNKNOWN = (
    "The line that changed the tensor is not known. Autograd keeps no trace of a change under "
    "no_grad, through detach() or to a tensor without a gradient. find_lost_gradients() sees those."
)


def notes_about(failing: GradFn, graph: list[GradFn], error: Exception) -> list[str]:
    known: dict[CallSite, str] = {}
    for saved in torch_api.saved_by(failing):
        tensor = torch_api.stored_in(saved)
        verbs = {
            forward_site_of(write): "may have been" if _is_doubtful(write, failing) else "was"
            for write in _writes_to(saved, failing, graph)
        }
        if isinstance(tensor, torch.Tensor):
            verbs |= dict.fromkeys(_watched_writes_to(tensor, failing, error), "was")
            name = name_of_parameter(tensor) if verbs else ""
            subject = f"The parameter {name}" if name else "The tensor"
            known |= {
                s: s.blame(f"{subject} {verb} changed") for s, verb in verbs.items() if s.where
            }
    return list(known.values()) or [_UNKNOWN]


def _watched_writes_to(tensor: torch.Tensor, saver: GradFn, error: Exception) -> list[CallSite]:
    versions = autograd.versions_in(error)
    if versions is None or autograd.version_of(tensor) != versions.found:
        return []
    captures = writes.since(tensor, versions.expected, sequence_nr_of(saver))
    return list(map(current.call_site, captures))


def _writes_to(saved: object, saver: GradFn, graph: list[GradFn]) -> list[GradFn]:
    """Returns the autograd nodes of the writes to a tensor since `saver` saved it, oldest first.

    The order comes from the graph, since each thread has sequence numbers of its own.
    """
    tensor = torch_api.stored_in(saved)
    if autograd.was_changed(saved) and isinstance(tensor, torch.Tensor):
        return _history_since(saver, torch_api.last_write_to(tensor))
    if not torch_api.may_be_changed_result(saved):
        return []
    # An autograd node saves its own result without a `grad_fn`. Whatever uses the result after a
    # write goes through that write, so only the result's newest user can be a write.
    users = [each for each in graph if _first_input_of(each) is saver]
    in_place = list(filter(_is_written_in_place, users))
    if sure := [each for each in in_place if not _is_doubtful(each, saver)]:
        return [max(sure, key=sequence_nr_of)]
    return [each for each in in_place if each is max(users, key=sequence_nr_of)]


def _history_since(saver: GradFn, write: GradFn | None) -> list[GradFn]:
    """Follows a tensor's history back from its last write to when `saver` saved it.

    The nodes that `saver` can reach ran before it, so the search stops at them. A custom
    `autograd.Function` may also save a tensor that is not its input, and then sequence numbers
    decide.
    """
    earlier = set(torch_api.reachable_from([saver]))
    later = []
    while write is not None and write.next_functions and write not in earlier:
        later.append(write)
        write = _first_input_of(write)
    if torch_api.is_custom(saver) and write not in torch_api.next_of(saver):
        later = [each for each in later if sequence_nr_of(each) > sequence_nr_of(saver)]
        later = list(filter(_is_written_in_place, later))
    return later[::-1]


def _first_input_of(grad_fn: GradFn) -> GradFn | None:
    """Returns the first input's `grad_fn`. For a write, that is the tensor's previous one."""
    return next((each for each, _ in grad_fn.next_functions), None)


def _is_doubtful(write: GradFn, saver: GradFn) -> bool:
    """Whether an apparent write may have left the saved tensor alone.

    `total += result` makes the same autograd node as `result += number`, if `total` is a number.
    """
    has_one_input = torch_api.next_of(write) == [saver]
    match _syntax_of(write):
        case ast.AugAssign(op=ast.Add() | ast.Mult(), value=value) if has_one_input:
            return not isinstance(value, ast.Constant)
    return False


def _syntax_of(grad_fn: GradFn) -> ast.AST | None:
    """Returns the expression or statement that made an autograd node, if it can be read."""
    kept = torch_api.traceback_of(grad_fn)
    frames = raw_frames(kept.captured) if type(kept) is Traceback else None
    return _syntax_at(frames[-1]) if frames else None


def _is_written_in_place(grad_fn: GradFn) -> bool:
    """Whether an in-place operation made this node. Only the source tells `add_` from `add`."""
    match _syntax_of(grad_fn):
        case ast.AugAssign():
            return True
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name.endswith("_"):
            return not name.endswith("__")
        case ast.Subscript() if torch_api.assigns_items(grad_fn):
            return True
    return torch_api.only_writes(grad_fn)


def _syntax_at(frame: Frame) -> ast.AST | None:
    """Parses the expression or statement that a frame runs, or its line if it has no columns."""
    first = frame.lineno or 0
    lines = linecache.getlines(frame.filename)[first - 1 : frame.end_lineno or first]
    source = b"".join(line.encode() for line in lines)
    end = None
    if lines and frame.end_colno:
        end = len(source) - len(lines[-1].encode()) + frame.end_colno
    try:
        statement = ast.parse(source[frame.colno : end].strip()).body[0]
    except (SyntaxError, IndexError):
        return None
    return statement.value if isinstance(statement, ast.Expr | ast.Assign) else statement
