"""Tells the running job's clock what torch is working on."""

from collections.abc import Callable
from typing import Any

from torch.fx import Node

from ..._provenance import traced_from
from .. import _settings
from .._internals import autograd, dynamo
from .._stacks import dynamo_frames, source_map
from .._stacks.node_text import (
    text_of,
)
from . import jobs
from .clock import Account, Clock, Subject

# A clock, and the account to go back to.
Paused = tuple[Clock, Account]


def charge(subject: Subject, phase: str | None = None) -> Paused | None:
    """Until `resume`. By default the phase stays."""
    scope = jobs.running()
    if scope is None or (clock := scope.job.clock).since is None:
        return None
    return clock, clock.switch((phase or clock.account[0], subject))


def resume(_: object, paused: Paused) -> None:
    clock, account = paused
    clock.switch(account)


def phase(name: str | None) -> Callable[..., Paused | None]:
    """A `before` for work that belongs to no line, except for what is charged inside it."""
    return lambda *args, **kwargs: charge(None, name)


def before_node(interpreter: object, n: Node) -> Paused | None:
    return charge(n.meta.get("stack_trace") or None)


def before_translating(translator: Any) -> Paused | None:
    """A callee's time stays with the caller's line, until it reaches a line of the user's."""
    if (scope := jobs.running()) is None:
        return None
    job = scope.job
    if dynamo.caller_of(translator) is not None or scope.depth > 1:
        return charge(job.clock.account[1] or None, "dynamo")
    is_users = _settings.frame_filter._verdicts[dynamo_frames.filename_of(translator)]
    return charge(None if is_users else text_of(traced_from(job.stack)), "dynamo")


def before_line(translator: Any, lineno: int) -> None:
    if lineno == dynamo.line_of(translator):
        return
    filename = dynamo_frames.filename_of(translator)
    if _settings.frame_filter._verdicts[filename]:
        charge((filename, lineno, dynamo.code_of(translator).co_name))
    elif source_map.is_generated(filename):
        source_map.learn(filename, dynamo.module_behind(translator))
        charge(source_map.text_at(filename, lineno))


def after_derivative_starts(*args: object, **kwargs: object) -> None:
    charge(autograd.handed_forward_text() or None)


def after_derivative_ends(_: None) -> None:
    charge(None)
