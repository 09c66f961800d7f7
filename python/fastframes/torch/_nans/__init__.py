"""`find_nans`: follows each NaN from the operator that makes it to where it escapes."""

import contextlib
from collections.abc import Iterator

from .. import _watching
from .._hooks import Hook, Part
from .._recorder import record
from .._recorder.journal import journal
from .._recorder.recording import Recording
from .._watching import compiled_graphs
from . import compiled, finder, gradient_hooks
from .findings import NanLog

HOOK = Hook(
    "nans",
    Part(_watching.PATCHES, finder.PATCHES, gradient_hooks.PATCHES),
    is_for_a_block=True,
    needs=_watching.NEEDS,
    adds_to={"autograd": compiled.PATCHES},
)
compiled_graphs.listeners.append(compiled.LISTENER)


@contextlib.contextmanager
def find_nans(stop: bool = True) -> Iterator[Recording]:
    """Raise a FloatingPointError when a NaN escapes in the block, with the line that made it.

    It escapes into a Python number, the start of a backward pass, a gradient or a parameter. One
    that is printed or goes to NumPy only warns, as an infinite loss does, and as all of them do
    with `stop=False`. The recording's `nans` has each line once.

    The block watches its own thread and the backward passes that this starts.
    """
    with record() as recording, _watching.watching(HOOK, "find_nans") as watcher:
        log = NanLog(watcher, stop)
        with journal.reading_from(log), finder.finding(watcher, log):
            yield recording
