"""Starts a finder on each thread of the process, since torch keeps a watcher by thread."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from ... import _core
from .. import _faults
from .finder import Finder
from .shielding import safely
from .torch_api import dispatch

_TAKEN = "another tool has the profile function, so some threads are not watched for NaNs"
# Python drops a thread's own value on that thread, as the last thing that it does.
_of_thread = threading.local()


class _Watching:
    """Watches this thread for as long as it lives."""

    def __init__(self, finder: Finder) -> None:
        self._thread, self._restore = threading.get_ident(), dispatch.restorer()
        dispatch.start_watching(finder, by_key=True)

    def __del__(self) -> None:
        # Torch would let go of the finder later, and crash if Python had shut down by then.
        if threading.get_ident() == self._thread and not sys.is_finalizing():
            self._restore()


@contextlib.contextmanager
def watched_by(finder: Finder) -> Iterator[None]:
    """Watches the threads that run now, and those that start in the block."""
    outer = threading.getprofile()

    def start() -> None:
        _of_thread.watching = _Watching(finder.for_another_thread())

    def on_first_call(*args: object) -> None:
        sys.setprofile(outer)
        safely(start)

    try:
        threading.setprofile(on_first_call)
        if threading.active_count() > 1 and not _core.call_on_other_threads(lambda: safely(start)):
            _faults.report(("nans",), "the other threads", RuntimeError(_TAKEN))
        yield
    finally:
        if threading.getprofile() is on_first_call:
            threading.setprofile(outer)
        else:
            _faults.report(("nans",), "new threads", RuntimeError(_TAKEN))
