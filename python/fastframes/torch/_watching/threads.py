"""Starts a watcher on each thread of the process, since torch keeps one by thread."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from ... import _core
from .. import _faults
from .shielding import HOOKS, safely
from .torch_api import dispatch
from .watcher import Watcher, active

_TAKEN = "another tool has the profile function, so some threads are not watched"
# Python drops a thread's own value on that thread, as the last thing that it does.
_of_thread = threading.local()


class _Watching:
    """Watches this thread for as long as it lives."""

    def __init__(self, watcher: Watcher) -> None:
        self._thread, self._restore = threading.get_ident(), dispatch.restorer()
        dispatch.start_watching(watcher, by_key=True)

    def __del__(self) -> None:
        # Torch would let go of the watcher later, and crash if Python had shut down by then.
        if threading.get_ident() == self._thread and not sys.is_finalizing():
            self._restore()


@contextlib.contextmanager
def all_threads_watched() -> Iterator[None]:
    """Watches the threads that run now or start in the block as this one is, until each ends."""
    outer, watcher = threading.getprofile(), active()
    if watcher is None:
        raise RuntimeError("this thread's operators cannot be watched")

    def start() -> None:
        _of_thread.watching = _Watching(watcher.for_another_thread())

    def on_first_call(*args: object) -> None:
        sys.setprofile(outer)
        safely(start)

    try:
        threading.setprofile(on_first_call)
        if threading.active_count() > 1 and not _core.call_on_other_threads(lambda: safely(start)):
            _faults.report(HOOKS, "the other threads", RuntimeError(_TAKEN))
        yield
    finally:
        if threading.getprofile() is on_first_call:
            threading.setprofile(outer)
        else:
            _faults.report(HOOKS, "new threads", RuntimeError(_TAKEN))
