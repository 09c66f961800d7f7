"""Says whether a Python value that was read out of a tensor reaches a later line.

No watcher can follow a Python number or a NumPy array. The source shows which variables take it,
and which statements use those.
"""

import ast
import functools
import os
from collections.abc import Hashable, Iterable, Iterator
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple

from ..._core import frame_at
from ..._syntax import statements_of
from .._stacks.source_map import running_frames

OURS = os.path.dirname(os.path.dirname(__file__))
_STORING_METHODS = ("append", "appendleft", "extend", "insert", "add", "update")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Instruction(NamedTuple):
    """Where one running call stands. It does not keep the frame alive."""

    frame: int  # Its `id`.
    code: CodeType
    offset: int

    @property
    def lineno(self) -> int:
        return frame_at(self.code, self.offset).lineno or 0


Instructions = tuple[Instruction, ...]  # The outermost first.


class Reach(NamedTuple):
    """The lines of one function that depend on the value that one of its lines has."""

    using: frozenset[int]  # Those of the statements that compute with it.
    decided: frozenset[int]  # Those that run, or do not, because of it.
    is_returned: bool


class Meeting(NamedTuple):
    """The innermost call that was running at two moments, and how the first bears on the second."""

    later: Instruction
    is_used: bool
    is_decided: bool


def running() -> Instructions:
    return _instructions((frame, frame.f_lasti) for frame in running_frames())[::-1]


def of_traceback(entry: TracebackType | None) -> Instructions:
    entries = []
    while entry is not None:
        entries.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return _instructions(entries)


def _instructions(frames: Iterable[tuple[FrameType, int]]) -> Instructions:
    theirs = (each for each in frames if not each[0].f_code.co_filename.startswith(OURS))
    return tuple(Instruction(id(frame), frame.f_code, offset) for frame, offset in theirs)


def place_of(at: Instructions) -> Hashable:
    """What is the same each time that a line is reached by the same calls."""
    return *(each[1:] for each in at[:-1]), *((each.code, each.lineno) for each in at[-1:])


def lines_using(read_at: Instructions) -> Iterator[tuple[int, frozenset[int]]]:
    """For each call that a value gets back to: its frame's `id`, and the lines that use it."""
    for each in reversed(read_at):
        reach = _reach_of(*each[1:])
        yield each.frame, reach.using
        if not reach.is_returned:
            return


def meeting_of(earlier: Instructions, later: Instructions) -> Meeting | None:
    """None unless the value that was read at `earlier` got back to a call that `later` shares."""
    depths = {each[:2]: depth for depth, each in enumerate(earlier)}
    found = None
    for each in later:
        if (depth := depths.get(each[:2])) is not None:
            found = depth, each
            if each.offset != earlier[depth].offset:
                break  # A deeper frame with the same id is another call.
    if found is None:
        return None
    depth, second = found
    if not all(_reach_of(*each[1:]).is_returned for each in earlier[depth + 1 :]):
        return None
    reach, line = _reach_of(*earlier[depth][1:]), second.lineno
    return Meeting(second, line in reach.using, line in reach.decided)


@functools.lru_cache(maxsize=256)
def _reach_in(filename: str, name: str, lineno: int, colno: int | None) -> Reach:
    if name.startswith("<") and name != "<module>":  # A lambda or a comprehension.
        return Reach(frozenset([lineno]), frozenset(), is_returned=True)
    follower = _Follower(lineno, colno)
    follower.visit(_body_around(statements_of(filename), lineno), is_decided=False)
    using, decided = frozenset([lineno, *follower.using]), frozenset(follower.decided)
    return Reach(using, decided, follower.is_returned)


def _reach_of(code: CodeType, offset: int) -> Reach:
    frame = frame_at(code, offset)
    return _reach_in(code.co_filename, code.co_name, frame.lineno or 0, frame.colno)


class _Follower:
    """Goes through a function's statements once, in order, with the names that hold the value."""

    def __init__(self, lineno: int, colno: int | None) -> None:
        self._lineno, self._colno = lineno, colno
        self._names: set[str] = set()
        self.using: set[int] = set()
        self.decided: set[int] = set()
        self.is_returned = False

    def visit(self, body: list[ast.stmt], is_decided: bool) -> None:
        may_have_left = False
        for statement in (each for each in body if not isinstance(each, _SCOPES)):
            head, lines = _head_of(statement), _lines_of_head(statement)
            is_source = self._lineno in lines and self._stands_in(statement)
            uses = is_source or not self._names.isdisjoint(_names_in(head, ast.Load))
            if uses:
                self.using.update(lines)
                self._names.update(_names_set_by(head))
            elif isinstance(statement, ast.Assign):
                self._names.difference_update(_names_in(head, ast.Store))
            if is_decided or (may_have_left and isinstance(statement, ast.Raise)):
                self.decided.update(lines)
            if uses or is_decided or may_have_left:
                self.is_returned |= (
                    isinstance(statement, ast.Return) and statement.value is not None
                )
            branches = uses and isinstance(statement, ast.If | ast.While)
            for block in _blocks_of(statement):
                self.visit(block, is_decided or branches)
                may_have_left |= branches and isinstance(block[-1], ast.Return | ast.Continue)

    def _stands_in(self, statement: ast.stmt) -> bool:
        """Tells apart the statements of one line, as in `if test: mend()`."""
        start = statement.lineno, statement.col_offset
        end = statement.end_lineno or 0, statement.end_col_offset or 0
        return self._colno is None or start <= (self._lineno, self._colno) < end


def contexts_around(filename: str, lineno: int) -> Iterator[str]:
    """Yields the source of each context that a `with` in the same function has open at a line."""
    body = _body_around(statements_of(filename), lineno)
    while statement := next((each for each in body if _spans(each, lineno)), None):
        body = [each for block in _blocks_of(statement) for each in block]
        if isinstance(statement, ast.With) and lineno >= body[0].lineno:
            yield from map(ast.unparse, statement.items)


def _body_around(body: list[ast.stmt], lineno: int) -> list[ast.stmt]:
    """The statements of the innermost function or class that has this line."""
    inner = body
    while statement := next((each for each in inner if _spans(each, lineno)), None):
        inner = [each for block in _blocks_of(statement) for each in block]
        if isinstance(statement, _SCOPES):
            body = inner
    return body


def _spans(statement: ast.stmt, lineno: int) -> bool:
    return statement.lineno <= lineno <= (statement.end_lineno or 0)


def _blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    owners = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = (
        getattr(each, name, []) for each in owners for name in ("body", "orelse", "finalbody")
    )
    return [block for block in blocks if block]


def _head_of(statement: ast.stmt) -> list[ast.AST]:
    """A statement's own nodes, without the statements inside it."""
    inner = (ast.stmt, ast.ExceptHandler, ast.match_case)
    parts = (each for each in ast.iter_child_nodes(statement) if not isinstance(each, inner))
    return [node for part in parts for node in ast.walk(part)]


def _lines_of_head(statement: ast.stmt) -> range:
    ends = (getattr(node, "end_lineno", None) or 0 for node in _head_of(statement))
    return range(statement.lineno, max(statement.lineno, *ends, 0) + 1)


def _names_in(nodes: list[ast.AST], use: type[ast.expr_context]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, use):
            yield ast.unparse(node)


def _names_set_by(nodes: list[ast.AST]) -> Iterator[str]:
    yield from _names_in(nodes, ast.Store)
    for node in nodes:
        match node:
            case ast.Subscript(container, ctx=ast.Store()):
                yield ast.unparse(container)
            case ast.Call(ast.Attribute(container, method)) if method in _STORING_METHODS:
                yield ast.unparse(container)
