"""Turns a raw stack from the timeline into the user's stacks, and those into accounts."""

import functools
import itertools
import re
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ..._core import Frame, Stack
from ..._filter import FrameFilter, is_generated
from ..._findings.provenance import Provenance, made_at
from .._internals import dynamo, fx
from .._layers.graphs import Binding
from .._layers.names import Layer
from .._stacks import current, source_map
from .._stacks.callers import called_from
from .accounts import Account, Stacks
from .ledger import Ledger
from .wrappers import Statement, WrapperCode

_MOST_FRAMES = 20_000
# Outside the model, a line that asks an iterator for its next item waits for data.
_ITERATES = re.compile(r"^(async )?for (?!.* in range\().*[:(\[,] *(#.*)?$|\bnext\(")


class ThreadContext(NamedTuple):
    """What the timeline keeps with each stack: the pass, module and graph that are running."""

    backward_call: Stack | None = None  # The raw stack that started the backward pass.
    wrapper: WrapperCode | None = None
    thread: str = ""  # The name of its group, unless it is the owner or a guest.
    layer: Layer | None = None  # The innermost module that has been called.
    binding: Binding | None = None  # In a graph of Dynamo's.
    activity: str = ""  # "data" inside a loader, and "optimizer" inside an optimizer's step.


class Accounts(NamedTuple):
    payer: Account  # It is charged for the time, and for the bytes that are allocated.
    holder: Account  # It counts those bytes as its own for as long as they are alive.


class UserLines(NamedTuple):
    """The user's stacks behind a raw stack."""

    stacks: Stacks = ()
    kernel: str = ""  # The generated kernel that is being launched.
    holders: "UserLines | None" = None  # What holds the memory that is allocated here, if another.
    modules: tuple[fx.ModulePath, ...] = ()  # In generated code, those of its nodes.
    launch: Hashable = None


class StackReader:
    """Finds the user's lines in raw stacks. Most frames recur, so it reads each only once."""

    def __init__(self, frame_filter: FrameFilter) -> None:
        self._frame_filter = frame_filter
        self._whole_line = functools.lru_cache(_MOST_FRAMES)(_whole_line)
        # The layers of a model share their stacks.
        self._known: dict[tuple[Stack, WrapperCode | None], UserLines] = {}

    def read(self, raw: Stack, wrapper: WrapperCode | None) -> UserLines:
        if (lines := self._known.get((raw, wrapper))) is None:
            if len(self._known) >= _MOST_FRAMES:
                self.forget()
            lines = self._known[raw, wrapper] = self._read(raw, wrapper)
        return lines

    def forget(self) -> None:
        self._known.clear()

    def _read(self, raw: Stack, wrapper: WrapperCode | None) -> UserLines:
        innermost = _innermost_statement(raw, wrapper) if wrapper else Statement()

        def lines_at(frame: Frame) -> Provenance:
            statement = wrapper.statement_at(frame) if wrapper else None
            return statement.where if statement else source_map.lines_at(frame)

        def holders_at(frame: Frame) -> Provenance:
            is_innermost = wrapper is not None and wrapper.statement_at(frame) is innermost
            return (
                innermost.holders.where if is_innermost and innermost.holders else lines_at(frame)
            )

        holders = None
        if innermost.holders and innermost.holders.where.makers:
            holders = UserLines(self._stacks_in(raw, holders_at), modules=innermost.holders.modules)
        stacks, modules = self._stacks_in(raw, lines_at), _modules_in(raw, wrapper)
        return UserLines(stacks, innermost.kernel, holders, modules, innermost.launch)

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


def _modules_in(raw: Stack, wrapper: WrapperCode | None) -> tuple[fx.ModulePath, ...]:
    """The modules that the innermost generated code of a stack does the work of."""
    for frame in raw[::-1]:
        if statement := wrapper.statement_at(frame) if wrapper else None:
            return statement.modules
        if node := source_map.node_at(frame.filename, frame.lineno):
            return (fx.module_path_of(node),)
    return ()


class CallPath:
    """One raw stack in one context. In a backward pass, it has only the frames inside the pass."""

    def __init__(
        self, raw: Stack, context: ThreadContext, ledger: Ledger, reader: StackReader
    ) -> None:
        self._ledger, self._context = ledger, context
        self.is_backward = context.backward_call is not None
        self.is_idle = self.is_backward and not raw  # The pass runs none of the user's code.
        self._callers: Stacks = ()
        if context.backward_call is not None:
            self._callers = reader.read(context.backward_call, context.wrapper).stacks
        self._lines = reader.read(raw, context.wrapper)
        self.kernel, self.launch = self._lines.kernel, self._lines.launch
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
            callers, activity = made_by or self._callers, self._activity(phase)
            context = self._context if is_own else ThreadContext(thread=self._context.thread)

            def account_of(lines: UserLines) -> Account:
                stacks = _under_forward_call(callers, lines.stacks)
                layers = _layers_of(lines.modules, context, forward)
                binding = None if lines.modules else context.binding
                return self._ledger.account(
                    phase, stacks, context.thread, layers, activity, binding
                )

            payer = account_of(own)
            holder = account_of(own.holders) if own.holders else payer
            self._accounts[forward, has_lines] = Accounts(payer, holder)
        return self._accounts[forward, has_lines]

    def _activity(self, phase: str) -> str:
        context, frames = self._context, [*itertools.chain(*self._lines.stacks[:1])]
        if phase == "backward":
            return "backward"
        if context.layer or (context.binding and context.binding.layers):
            return "forward"
        if context.activity and not any("closure" in frame.name for frame in frames):
            return context.activity
        if context.binding or any(frame.name == "forward" for frame in frames):
            return "forward"
        return "data" if any(_ITERATES.search(frame.line) for frame in frames) else "other"


def _layers_of(
    modules: tuple[fx.ModulePath, ...], context: ThreadContext, forward: Account | None
) -> tuple[Layer, ...]:
    """The layers at work: those of generated code, else the running one, else the forward's."""
    outer = (context.layer,) if context.layer else forward.layers if forward else ()
    binding = context.binding or (forward.binding if forward else None)
    if not modules or binding is None:
        return outer
    found = ((layer,) if (layer := binding.layers.get(each)) else outer for each in modules)
    return tuple(dict.fromkeys(itertools.chain(*found)))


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
    name = dynamo.original_name(frame.name)
    qualname = frame.qualname if name == frame.name else name
    return Frame(frame.filename, frame.lineno, name, qualname, line=frame.line)
