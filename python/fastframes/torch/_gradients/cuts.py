"""What cuts a gradient off, and which parameters a value depends on."""

import functools
import re
from collections.abc import Iterable, Mapping
from types import CodeType
from typing import NamedTuple

import torch

from ..._core import Frame, Stack
from ..._findings.provenance import Provenance
from .._internals import autograd, files
from .._stacks import current
from .._watching.dataflow import contexts_around

NO_GRAD, IN_FUNCTION = "no_grad", "an autograd.Function whose result needs no gradient"
IN_BACKWARD = "an autograd.Function whose backward returns None"
UNSEEN = ""
_TURNS_GRAD_OFF = re.compile("no_grad|inference_mode|set_grad_enabled")
_DECORATES = files.in_torch("utils/_contextlib.py")


class Cut(NamedTuple):
    by: str  # Such as "detach()". For `UNSEEN`, `where` first met a value without its gradient.
    where: Provenance


class Flow(NamedTuple):
    """The parameters that a value depends on. A set of them is an int, with a bit for each."""

    attached: int = 0  # Those that its gradient would reach.
    cuts: Mapping[Cut, int] = {}  # The others, by what first cuts each way to them.
    # Inside an `autograd.Function`, whose result is attached only once it returns: a capture.
    made_in_function: Stack | None = None

    @property
    def cut_off(self) -> int:
        return functools.reduce(int.__or__, self.cuts.values(), 0)

    def cut_by(self, by: str, captured: Stack) -> "Flow":
        return self.cut_at(cut_at(by, captured)) if self.attached else self

    def cut_at(self, cut: Cut) -> "Flow":
        return Flow(0, {**self.cuts, cut: self.cuts.get(cut, 0) | self.attached})


def united(flows: Iterable[Flow | None]) -> Flow | None:
    whole = None
    for flow in flows:
        if whole is None or flow is None or flow is whole:
            whole = whole or flow
        elif whole.cuts and flow.cuts and whole.cuts is not flow.cuts:
            both = {cut: each | whole.cuts.get(cut, 0) for cut, each in flow.cuts.items()}
            whole = Flow(whole.attached | flow.attached, {**whole.cuts, **both})
        else:
            whole = Flow(whole.attached | flow.attached, whole.cuts or flow.cuts)
    return whole


def without_floats(operator: str, dtype: torch.dtype) -> str:
    name = "a cast" if operator in ("aten._to_copy", "aten.to") else operator
    return f"{name}, which gives {str(dtype).removeprefix('torch.')}"


@functools.lru_cache(maxsize=1024)
def cut_at(by: str, captured: Stack) -> Cut:
    frames = Stack(captured)
    if by == NO_GRAD:
        frames = up_to_no_grad(frames)
    elif by == IN_FUNCTION:
        frames = _up_to_apply(frames)
    return Cut(by, current.call_site(frames).where)


def _up_to_apply(frames: Stack) -> Stack:
    """Leaves out the outermost `autograd.Function`'s forward. Its `apply` may have no frame."""
    forwards = list(autograd.codes_of_forwards())
    for index, frame in enumerate(frames):
        for *decorators, forward in forwards:
            if _is_in(forward, frame):
                outer = frames[:index]
                while outer and any(_is_in(each, outer[-1]) for each in decorators):
                    outer = outer[:-1]
                return outer
    return frames


def _is_in(code: CodeType, frame: Frame) -> bool:
    is_namesake = (code.co_filename, code.co_name) == (frame.filename, frame.name)
    return is_namesake and any(line == frame.lineno for _, _, line in code.co_lines())


def up_to_no_grad(frames: Stack) -> Stack:
    """Leaves out what the line under `no_grad` calls, since one cause should have one line."""
    for index in reversed(range(len(frames))):
        frame = frames[index]
        if frame.filename.startswith(files.TORCH):
            continue
        contexts = contexts_around(frame.filename, frame.lineno or 0)
        is_decorated = index and frames[index - 1].filename == _DECORATES
        if is_decorated or any(map(_TURNS_GRAD_OFF.search, contexts)):
            return frames[: index + 1]
    return frames
