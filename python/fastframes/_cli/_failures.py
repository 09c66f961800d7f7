"""Tells which error ends a process, out of those that its program has raised and handled."""

import ast
import itertools
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from .._core import Stack
from .._findings import Failure
from .._syntax import statements_of
from .._tracebacks import chain_of
from ._signals import REQUESTS_TO_STOP

Stacks = dict[int, Stack]  # By thread, as `_core.stacks_of_threads` gives them.


class BadEnd(NamedTuple):
    """How a process ends with a status other than 0. It keeps no frame alive."""

    time: float
    stacks: Stacks
    failure: Failure | None = None
    signal: str = ""  # In place of a failure: the signal whose handler has made it exit.


def is_success(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and (error.code is None or error.code == 0)


def error_behind(
    error: BaseException, is_from_collective: Callable[[BaseException], bool]
) -> BaseException:
    """Returns the earlier error that `error` has only followed from, or else `error` itself.

    An exit may follow from an error, and so may a collective's error in the cleanup after it.
    """
    for later, earlier in itertools.pairwise(chain_of(error, None)):
        may_follow = isinstance(later, SystemExit) or is_from_collective(later)
        follows = may_follow and isinstance(earlier, Exception) and is_on_its_way(earlier, later)
        if not (follows or (later.__cause__ is earlier and is_from_collective(earlier))):
            break
        error = earlier
    return error


def errors_being_handled() -> Iterator[BaseException]:
    """Yields the errors in whose `finally` or `except` blocks the main thread is, latest first."""
    found: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    return chain_of(found[1] if type(found) is tuple else found, None)


def is_on_its_way(error: BaseException, later: BaseException | None = None) -> bool:
    """Whether an error that is being handled would still end the program.

    It would not from an `except` block with no `raise` or exit ahead, such as one that trains from
    scratch for want of a checkpoint. `later` has been raised inside the block.
    """
    if (caught := error.__traceback__) is None:
        return True
    frame, raised = caught.tb_frame, caught.tb_lineno or 0
    lines = dict(traceback.walk_tb(None if later is None else later.__traceback__))
    line = lines.get(frame) or frame.f_lineno or 0
    nodes = ast.walk(ast.Module(statements_of(frame.f_code.co_filename), []))
    tries = (each for each in nodes if isinstance(each, ast.Try) and _has_line(each.body, raised))
    blocks = [block for each in tries for block in each.handlers if _has_line([block], line)]
    return not blocks or any(_leaves_from(line, each) for each in ast.walk(blocks[-1]))


def _has_line(nodes: Sequence[ast.stmt | ast.ExceptHandler], line: int) -> bool:
    return nodes[0].lineno <= line <= (nodes[-1].end_lineno or 0)


def _leaves_from(line: int, node: ast.AST) -> bool:
    """Whether a node is a `raise` or an exit, at that line or later."""
    if isinstance(node, ast.Call):
        return (node.end_lineno or 0) >= line and ast.unparse(node.func).endswith("exit")
    return isinstance(node, ast.Raise) and (node.end_lineno or 0) >= line


def interrupted_in(stack: Stack) -> tuple[str, Stack] | None:
    """If the program's handler of a request to stop is in a stack: that signal, and what it met."""
    for number in reversed(REQUESTS_TO_STOP):  # One handler often serves both.
        handler = signal.getsignal(number)
        function = handler.__func__ if type(handler) is MethodType else handler
        if type(function) is not FunctionType:
            continue
        code = function.__code__
        places = {(code.co_filename, line, code.co_name) for _, _, line in code.co_lines()}
        for depth, frame in enumerate(stack):
            if (frame.filename, frame.lineno, frame.name) in places:
                return number.name, stack[:depth]
    return None


def continued(stack: Stack, raised_at: Stack) -> Stack:
    """The callers of the function that is handling an error, and then the error's traceback."""
    handlers = [(frame.filename, frame.name) for frame in raised_at[:1]]
    callers = itertools.takewhile(lambda f: (f.filename, f.name) not in handlers, stack)
    return Stack([*callers, *raised_at])
