"""Tells which error ends a process, out of those that its program has raised and handled."""

import ast
import functools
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
    An error that is raised `from` a collective's only words that anew.
    """
    for later, earlier in itertools.pairwise(chain_of(error, None)):
        is_answer = isinstance(later, SystemExit) or is_from_collective(later)
        if is_from_collective(earlier):
            follows = is_answer or later.__cause__ is earlier
        else:
            follows = is_answer and isinstance(earlier, Exception) and is_on_its_way(earlier, later)
        if not follows:
            break
        error = earlier
    return error


def errors_being_handled() -> Iterator[BaseException]:
    """Yields the errors in whose `finally` or `except` blocks the main thread is, latest first."""
    found: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    return chain_of(found[1] if type(found) is tuple else found, None)


def is_on_its_way(error: BaseException, later: BaseException | None = None) -> bool:
    """Whether an error that is being handled would still end the program.

    An `except` block may get over it, as one does that trains from scratch for want of a
    checkpoint. `later` has been raised inside the block.
    """
    if (caught := error.__traceback__) is None:
        return True
    frame, raised = caught.tb_frame, caught.tb_lineno or 0
    lines = dict(traceback.walk_tb(None if later is None else later.__traceback__))
    line = lines.get(frame) or frame.f_lineno or 0
    nodes = ast.walk(ast.Module(statements_of(frame.f_code.co_filename), []))
    tries = (each for each in nodes if isinstance(each, ast.Try) and _has_line(each.body, raised))
    blocks = [block for each in tries for block in each.handlers if _has_line([block], line)]
    return not blocks or _gives_up(blocks[-1])


def _has_line(nodes: Sequence[ast.stmt | ast.ExceptHandler], line: int) -> bool:
    return nodes[0].lineno <= line <= (nodes[-1].end_lineno or 0)


def _gives_up(block: ast.ExceptHandler) -> bool:
    """Whether a block ends by raising, by an exit with a failure, or by handing its error on."""
    match block.body[-1]:
        case ast.Raise():
            return True
        case ast.Expr(ast.Call(function, [status])) if ast.unparse(function).endswith("exit"):
            return ast.unparse(status) not in ("0", "None")
        case ast.Expr(ast.Call() as call):
            return any(isinstance(x, ast.Name) and x.id == block.name for x in ast.walk(call))
    return False


def interrupted_in(stack: Stack) -> tuple[str, Stack] | None:
    """If the program's handler of a request to stop is in a stack: that signal, and what it met."""
    for number in reversed(REQUESTS_TO_STOP):  # One handler often serves both.
        handler: Any = signal.getsignal(number)
        while type(handler) is MethodType or type(handler) is functools.partial:
            handler = handler.__func__ if type(handler) is MethodType else handler.func
        if type(handler) is not FunctionType:
            continue
        code = handler.__code__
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
