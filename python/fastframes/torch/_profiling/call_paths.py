"""Turns a raw stack from the timeline into the user's stacks, and those into accounts."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from ..._core import Frame, Stack
from ..._filter import FrameFilter, is_generated
from ..._findings.provenance import Provenance, made_at
from .._internals import dynamo
from .._stacks import current, source_map
from .._stacks.callers import called_from
from .accounts import Account, Ledger, Stacks
from .wrappers import Statement, WrapperCode

_MOST_FRAMES = 20_000


class ThreadContext(NamedTuple):
    """What the timeline keeps with each stack: the backward pass and the graph that are running."""

    backward_call: Stack | None = None  # The raw stack that started the backward pass.
    wrapper: WrapperCode | None = None
    thread: str = ""  # The name of its group, unless it is the owner or a guest.


class Accounts(NamedTuple):
    payer: Account  # It is charged for the time, and for the bytes that are allocated.
    holder: Account  # It counts those bytes as its own for as long as they are alive.


class UserLines(NamedTuple):
    """The user's stacks behind a raw stack."""

    stacks: Stacks = ()
    kernel: str = ""  # The generated kernel that is being launched.
    holders: Stacks = ()  # The stacks that hold what is allocated here, if those are others.


class StackReader:
    """Finds the user's lines in raw stacks. Most frames recur, so it reads each only once."""

    def __init__(self, frame_filter: FrameFilter) -> None:
        self._frame_filter = frame_filter
        self._whole_line = functools.lru_cache(_MOST_FRAMES)(_whole_line)

    def read(self, raw: Stack, wrapper: WrapperCode | None) -> UserLines:
        innermost = _innermost_statement(raw, wrapper) if wrapper else Statement()

        def lines_at(frame: Frame) -> Provenance:
            statement = wrapper.statement_at(frame) if wrapper else None
            return statement.where if statement else source_map.lines_at(frame)

        def holders_at(frame: Frame) -> Provenance:
            is_innermost = wrapper is not None and wrapper.statement_at(frame) is innermost
            return innermost.holders if is_innermost else lines_at(frame)

        holders = self._stacks_in(raw, holders_at) if innermost.holders.makers else ()
        return UserLines(self._stacks_in(raw, lines_at), innermost.kernel, holders)

    def _stacks_in(self, raw: Stack, lines_at: Callable[[Frame], Provenance]) -> Stacks:
        site = current.call_site(raw, lines_at=lines_at, frame_filter=self._frame_filter)
        return tuple([Stack(map(self._whole_line, stack)) for stack in site.where.stacks])


def _innermost_statement(raw: Stack, wrapper: WrapperCode) -> Statement:
    """Returns the wrapper's running statement, or an empty one if that has called other code."""
    for frame in raw[::-1]:
        if not is_generated(frame.filename):
            break
        if statement := wrapper.statement_at(frame):
            return statement
    return Statement()


class CallPath:
    """One raw stack in one context. In a backward pass, it has only the frames inside the pass."""

    def __init__(
        self, raw: Stack, context: ThreadContext, ledger: Ledger, reader: StackReader
    ) -> None:
        self._account = functools.partial(ledger.account, thread=context.thread)
        self.is_backward = context.backward_call is not None
        self.is_idle = self.is_backward and not raw  # The pass runs none of the user's code.
        self._callers: Stacks = ()
        if context.backward_call is not None:
            self._callers = reader.read(context.backward_call, context.wrapper).stacks
        self._lines = reader.read(raw, context.wrapper)
        self.kernel = self._lines.kernel
        self._accounts: dict[tuple[Account | None, bool], Accounts] = {}

    def accounts(self, forward: Account | None = None, has_lines: bool = True) -> Accounts:
        """Returns the accounts that are charged for what happens here.

        While an autograd node runs, `forward` is the account of its forward operation. `has_lines`
        is false if the node runs on another thread, so that this stack's lines are not its own.
        """
        if (forward, has_lines) not in self._accounts:
            phase = "backward" if self.is_backward or forward else "forward"
            made_by = forward.stacks if forward else ()
            is_own = has_lines if self.is_backward else not made_by
            own = self._lines if is_own else UserLines()
            callers = made_by or self._callers
            payer = holder = self._account(phase, _under_forward_call(callers, own.stacks))
            if own.holders:
                holder = self._account(phase, _under_forward_call(callers, own.holders))
            self._accounts[forward, has_lines] = Accounts(payer, holder)
        return self._accounts[forward, has_lines]


def _under_forward_call(callers: Stacks, own: Stacks) -> Stacks:
    """Puts the lines that a backward pass runs under the forward call that they belong to.

    When a checkpoint recomputes a function, the forward stack is cut where it enters that function.
    """
    if not own or not callers:
        return own or callers
    outer, first = callers[0], own[0][0]
    end = len(outer)
    for index, frame in enumerate(outer):
        if index > 0 and frame.filename == first.filename and frame.name == first.name:
            end = index
    return called_from(outer[:end], made_at(*own)).stacks


def _whole_line(frame: Frame) -> Frame:
    """Drops a frame's columns, since time is per line, and undoes a graph break's renaming."""
    return Frame(frame.filename, frame.lineno, dynamo.original_name(frame.name), line=frame.line)
