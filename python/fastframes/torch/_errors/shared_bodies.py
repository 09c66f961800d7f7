"""Corrects the callers of a `nested_compile_region`, whose nodes have those of its first call."""

from collections.abc import Sequence

from ..._core import Stack
from ..._provenance import Provenance


def as_called_from(call: Stack, all_calls: Sequence[Stack], inside: Provenance) -> Provenance:
    """The lines of something `inside` a body, with the callers of the `call` that really ran."""

    def moved(stack: Stack) -> Stack:
        depth = max((len(each) for each in all_calls if stack[: len(each)] == each), default=0)
        return Stack([*call, *stack[depth:]]) if call and 0 < depth < len(stack) else stack

    return inside._replace(stacks=tuple(map(moved, inside.stacks)))
