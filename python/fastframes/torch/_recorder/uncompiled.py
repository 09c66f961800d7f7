"""Records the calls of compiled functions that run eagerly without Dynamo's trying to compile."""

import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

import torch

from ..._core import Stack
from ..._exec_frames import EXEC, owner_of
from ..._findings import Finding
from ..._findings.provenance import made_at
from .. import _faults, _settings
from .._hooks import Part, Patch, Target
from .._internals import dynamo, files
from .._stacks import current
from .._stacks.callers import called_from
from . import describe, jobs, torch_api
from .journal import WayToBreak, journal

_native: Any = torch._C._dynamo.eval_frame
_EVAL_FRAME = "torch._dynamo.eval_frame"
_STANCE = "the stance is eager_on_recompile"
_NO_VERSION_FITS = f"no compiled version fits this call, and {_STANCE}"
_SECONDS_FOR_GUARDS = 1


@dataclass
class _CallUnderStance:
    """A call of a compiled function under the stance `eager_on_recompile`."""

    stack: Stack
    started: float
    has_versions: bool = False  # Whether Dynamo has checked the guards of any frame in it.
    has_missed: bool = False


_last_call_by_thread: dict[int, _CallUnderStance] = {}
# While we listen to guards: the one listener that torch had before, or None.
_displaced: list[Any] = []


def after_converting_frame(
    result: Any, self: object, frame: Any, *args: object, **kwargs: object
) -> None:
    """Records a function of the user's that Dynamo skips because a dispatch mode is active."""
    if not (mode := torch_api.mode_behind_skip(result)) or jobs.running():
        return
    start = dynamo.start_of(frame.f_code)
    owner = owner_of(frame.f_code, frame.f_globals) if start.filename == EXEC else start.filename
    if _settings.frame_filter._verdicts[owner]:
        where = called_from(describe.compiled_callers(), made_at(Stack([start])))
    elif sys._getframe(1).f_code.co_filename == files.COMPILED_CALL:  # A module of torch's.
        where = current.call_site().where
    else:
        return
    _add_once(Finding("eager", f"It runs eagerly, because the dispatch mode {mode} is on", where))


def after_reading_stance(chosen: object, callback: object) -> None:
    """Follows a call that may use compiled code, but not make any. Dynamo logs nothing of those."""
    if callback is None or callback is False:
        return
    if _last_call_by_thread:
        _end_call(threading.get_ident())
    if chosen is False:
        call = _CallUnderStance(Stack._capture_without_code(0), time.monotonic())
        _last_call_by_thread[threading.get_ident()] = call
        before = _native.set_guard_complete_hook(_LISTENER)
        if before is not _LISTENER:
            _displaced[:] = [before]
    elif _displaced:
        stop_listening()


def note_verdict(is_hit: bool) -> None:
    if (call := _last_call_by_thread.get(threading.get_ident())) is None:
        return
    call.has_versions = True
    if not is_hit and not call.has_missed:
        call.has_missed, where = True, current.call_site(call.stack).where
        _add_once(Finding("recompile", _NO_VERSION_FITS, where))
        _add_once(Finding("eager", f"It runs eagerly, because {_NO_VERSION_FITS}", where))


def _pass_verdict_on(is_hit: bool) -> bool:
    return bool(_displaced[0](is_hit)) if _displaced and _displaced[0] else is_hit


def stop_listening() -> None:
    if _displaced:
        set_listener = _native.set_guard_complete_hook
        present = set_listener(_displaced.pop())
        if present is not _LISTENER:  # The program has set its own since.
            set_listener(present)


def settle() -> None:
    """Records each call so far that had no compiled code at all. Nothing tells when one ends."""
    for thread, call in list(_last_call_by_thread.items()):
        is_past_guards = time.monotonic() - call.started > _SECONDS_FOR_GUARDS
        if not call.has_versions and (is_past_guards or thread == threading.get_ident()):
            _end_call(thread)


def _end_call(thread: int) -> None:
    call = _last_call_by_thread.pop(thread, None)
    if call and not call.has_versions:
        name = f"It runs eagerly, because it was never compiled, and {_STANCE}"
        _add_once(Finding("eager", name, current.call_site(call.stack).where))


def _add_once(finding: Finding) -> None:
    journal.add_once(WayToBreak((finding.name, finding.where), ()), finding)


_LISTENER = _faults.shielded(
    _pass_verdict_on, ("recorder",), "a guard's verdict", before=note_verdict
)

PATCHES = Part(
    Patch(torch_api.CONVERT_FRAME, after=after_converting_frame),
    Patch(
        Target(f"{_EVAL_FRAME}:_callback_from_stance", '"eager_on_recompile"', "return False"),
        after=after_reading_stance,
    ),
    assumes=(Target("torch.compiler:set_enable_guard_collectives", "set_guard_complete_hook("),),
    called_natively=(_pass_verdict_on,),
)
