"""A `nested_compile_region` is traced once, so its nodes have the callers of its first call."""

from collections.abc import Iterable

from ..._core import Stack


def as_called_from(call: Stack, all_calls: Iterable[Stack], inside: Stack) -> Stack:
    """The stack of something `inside` a body, with the callers of the `call` that really ran."""
    depth = max((len(each) for each in all_calls if inside[: len(each)] == each), default=0)
    return Stack([*call, *inside[depth:]]) if call and 0 < depth < len(inside) else inside
