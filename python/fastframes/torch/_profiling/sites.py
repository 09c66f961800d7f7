"""Turns a position on the timeline into the user's stacks, and those into accounts."""

from typing import NamedTuple

from ..._core import Frame, Stack, code_in
from ..._filter import FrameFilter
from .._internals import autograd, dynamo
from .._stacks import source_map
from .._stacks.node_text import read
from .accounts import Account, Books, Stacks
from .wrappers import Step, Wrapper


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


class Site:
    """One stack in one context."""

    def __init__(
        self, raw: Stack, context: Context, books: Books, frame_filter: FrameFilter
    ) -> None:
        self._books, self._function = books, context.function
        self._is_backward = context.backward_call is not None
        self._callers: Stacks = ()
        start = 0
        if context.backward_call is not None:
            self._callers = _read(context.backward_call, 0, context, frame_filter).stacks
            engine = autograd.engine_code()
            ends = (n for n, code in enumerate(code_in(raw), 1) if code is engine)
            start = max(ends, default=len(raw) if raw is context.backward_call else 0)
        self._step = _read(raw, start, context, frame_filter)
        self.kernel = self._step.kernel
        self._accounts: dict[Derivative | None, tuple[Account, Account]] = {}

    def accounts(self, derivative: Derivative | None) -> tuple[Account, Account]:
        """Who pays for what happens here, and who goes on to hold the memory."""
        if derivative not in self._accounts:
            phase = "backward" if self._is_backward or derivative else "forward"
            own = self._step if self._is_running(derivative) else Step()
            callers = derivative.forward.stacks if derivative and derivative.forward else ()
            payer, holder = (
                self._books.account(phase, _joined(callers or self._callers, stacks))
                for stacks in (own.stacks, own.holders or own.stacks)
            )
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


def _read(raw: Stack, start: int, context: Context, frame_filter: FrameFilter) -> Step:
    """The user's frames from `start` on, with those that generated code stands for."""
    frames, codes = list(raw)[start:], code_in(raw)[start:]
    users = set(map(id, raw.filter(frame_filter)))
    outer: list[Frame] = []
    step = Step()  # Of the innermost generated code since the last of the user's frames.
    for index, (frame, code) in enumerate(zip(frames, codes, strict=True)):
        if id(frame) in users:
            if not dynamo.has_no_true_line(code, frame, frames[index + 1 : index + 2]):
                outer += [*(step.stacks[0] if len(step.stacks) == 1 else ()), frame]
                step = Step()
        elif inner := _step_at(frame, context):
            step = inner if inner.stacks else inner._replace(stacks=step.stacks)

    def under_callers(stacks: Stacks) -> Stacks:
        return tuple(_without_columns([*outer, *stack]) for stack in stacks)

    stacks = under_callers(step.stacks or ((Stack(),) if outer else ()))
    return Step(stacks, step.kernel, under_callers(step.holders))


def _step_at(frame: Frame, context: Context) -> Step | None:
    if source_map.is_generated(frame.filename):
        return Step(read(source_map.text_at(frame.filename, frame.lineno)).makers)
    return context.wrapper.step_at(frame) if context.wrapper else None


def _without_columns(frames: list[Frame]) -> Stack:
    """Time is known for a whole line. The function's name is that of before any graph break."""
    return Stack(
        Frame(each.filename, each.lineno, dynamo.original_name(each.name), line=each.line)
        for each in frames
    )
