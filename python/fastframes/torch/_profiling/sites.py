"""Turns a position on the timeline into the user's stacks, and those into accounts."""

import functools
from typing import NamedTuple

from ..._core import Frame, Stack, code_in
from ..._filter import FrameFilter
from .._internals import autograd, dynamo
from .._stacks import source_map
from .._stacks.node_text import read
from .accounts import Account, Books, Stacks
from .wrappers import Step, Wrapper

_MOST_FRAMES = 20_000


class Context(NamedTuple):
    """What the timeline's thread is at, besides its stack."""

    backward_call: Stack | None = None  # The raw stack that has started the running pass.
    wrapper: Wrapper | None = None
    # Only on a device's thread: the name of the function whose Python code runs there.
    function: str = ""


class Derivative(NamedTuple):
    """One run of a function of autograd's."""

    name: str
    forward: Account | None
    is_on_own_thread: bool  # As opposed to the thread that ran its forward operation.


class Reader:
    """Finds the user's lines in raw stacks. Most of their frames are the same, and read once."""

    def __init__(self, frame_filter: FrameFilter) -> None:
        self._frame_filter = frame_filter
        self._whole_line = functools.lru_cache(_MOST_FRAMES)(_whole_line)

    def read(self, raw: Stack, start: int, wrapper: Wrapper | None) -> Step:
        """The user's frames from `start` on, with those that generated code stands for."""
        users = set(map(id, raw.filter(self._frame_filter))) - dynamo.without_true_line(raw)
        outer: list[Frame] = []
        step = None  # Of the innermost generated code since the last of the user's frames.
        for frame in list(raw)[start:]:
            if id(frame) in users:
                if step and len(step.stacks) == 1:
                    outer += step.stacks[0]
                outer.append(frame)
                step = None
            elif inner := _step_at(frame, wrapper):
                step = inner if inner.stacks or not step else inner._replace(stacks=step.stacks)
        step = step or Step()
        stacks = self._under(outer, step.stacks or ((Stack(),) if outer else ()))
        return Step(stacks, step.kernel, self._under(outer, step.holders))

    def _under(self, callers: list[Frame], stacks: Stacks) -> Stacks:
        return tuple([Stack(map(self._whole_line, [*callers, *stack])) for stack in stacks])


class Site:
    """One stack in one context."""

    def __init__(self, raw: Stack, context: Context, books: Books, reader: Reader) -> None:
        self._books, self._function = books, context.function
        self._is_backward = context.backward_call is not None
        self._callers: Stacks = ()
        start = 0
        if context.backward_call is not None:
            self._callers = reader.read(context.backward_call, 0, context.wrapper).stacks
            engine = autograd.engine_code()
            ends = (n for n, code in enumerate(code_in(raw), 1) if code is engine)
            start = max(ends, default=len(raw) if raw is context.backward_call else 0)
        self._step = reader.read(raw, start, context.wrapper)
        self.kernel = self._step.kernel
        self._accounts: dict[Derivative | None, tuple[Account, Account]] = {}

    def accounts(self, derivative: Derivative | None) -> tuple[Account, Account]:
        """Who pays for what happens here, and who goes on to hold the memory."""
        if derivative not in self._accounts:
            phase = "backward" if self._is_backward or derivative else "forward"
            own = self._step if self._is_running(derivative) else Step()
            forward = derivative.forward.stacks if derivative and derivative.forward else ()
            callers = forward or self._callers
            payer = holder = self._books.account(phase, _joined(callers, own.stacks))
            if own.holders:
                holder = self._books.account(phase, _joined(callers, own.holders))
            self._accounts[derivative] = payer, holder
        return self._accounts[derivative]

    def _is_running(self, derivative: Derivative | None) -> bool:
        """Whether the lines here are that derivative's, and not another thread's."""
        if derivative is None or not self._is_backward:
            return derivative is None or not derivative.forward
        return derivative.name == self._function or not (
            self._function or derivative.is_on_own_thread
        )


def _joined(callers: Stacks, own: Stacks) -> Stacks:
    """Puts the lines that a backward pass runs under the forward call that they belong to.

    For a checkpoint's second run, that call's stack goes on into the very function.
    """
    if not own or not callers:
        return own or callers
    outer, first = callers[0], own[0][0]
    is_same = (
        n for n, f in enumerate(outer) if (f.filename, f.name) == (first.filename, first.name)
    )
    ends = [n for n in is_same if n] or [len(outer)]
    return tuple(Stack([*outer[: ends[-1]], *stack]) for stack in own)


def _step_at(frame: Frame, wrapper: Wrapper | None) -> Step | None:
    if source_map.is_generated(frame.filename):
        return Step(read(source_map.text_at(frame.filename, frame.lineno)).makers)
    return wrapper.step_at(frame) if wrapper else None


def _whole_line(frame: Frame) -> Frame:
    """Time is known for a whole line. The function's name is that of before any graph break."""
    return Frame(frame.filename, frame.lineno, dynamo.original_name(frame.name), line=frame.line)
