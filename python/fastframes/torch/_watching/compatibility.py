"""Patches the parts of torch that would behave differently while operators are being watched."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ..._core import enter_scope
from .._hooks import Part, Patch, Target
from .._internals import dynamo
from .calls import tensors_in
from .torch_api import dispatch, spare_key, tensors


def step_aside(*args: object, **kwargs: object) -> None:
    """Turns the spare dispatch key off until the wrapped call ends."""
    enter_scope(spare_key.excluded()).__enter__()


def before_new_tensor(cls: type, /, *args: object, **kwargs: object) -> None:
    """Stops watching during `Subclass(data)`, which fails for a tensor that a watcher has seen."""
    if cls is torch.Tensor or not dispatch.active_watcher():
        return
    step_aside()
    if dispatch.has_other_mode():
        return
    if not any(map(tensors.dispatches_in_python, tensors_in(args))):
        enter_scope(dispatch.without_modes()).__enter__()


def after_finding_operator(_: None, packet: object, /, *args: object, **kwargs: object) -> None:
    dispatch.watch_new_operator(packet)


def after_computing_keys(keys: object, *args: object, **kwargs: object) -> object:
    """Hides the spare key from a higher-order operator, which has no kernel for it.

    The operators inside it are still watched.
    """
    return spare_key.removed_from(keys)


def after_disabling_modes(disabling: Any) -> object:
    """Pauses the watcher too when torch turns all dispatch modes off, as to print a tensor."""
    return _also_paused(disabling)


@contextlib.contextmanager
def _also_paused(disabling: Any) -> Iterator[object]:
    with dispatch.paused(), disabling as modes:
        yield modes


def after_switching_dynamo(_: object, *args: object) -> None:
    dispatch.follow_dynamo(sys._getframe(1))


PATCHES = Part(
    Patch(tensors.TENSOR.member("__new__"), before=before_new_tensor),
    Patch(Target("torch._ops:OpOverloadPacket.__init__"), after=after_finding_operator),
    Patch(Target("torch._ops:_compute_keyset"), after=after_computing_keys),
    Patch(dispatch.DISABLE_MODES, after=after_disabling_modes),
    Patch(Target("torch._dynamo.eval_frame:set_eval_frame"), after=after_switching_dynamo),
    # A function that is compiled ahead of time builds and checks its guards outside any wrapper.
    Patch(dynamo.BUILD_GUARDS, before=step_aside),
    Patch(
        Target("torch._dynamo.aot_compile:AOTCompiledFunction.guard_check", optional=True),
        before=step_aside,
    ),
    assumes=(dispatch.COMPILED_CALL,),
)
