"""`find_lost_gradients`: finds the parameters that never get a gradient, and what cuts it off."""

import contextlib
from collections.abc import Iterator

from .. import _watching
from .._hooks import Hook, Part
from .._recorder import record
from .._recorder.journal import journal
from .._recorder.recording import Recording
from .._watching import compiled_graphs
from . import compiled, ddp, finder

HOOK = Hook(
    "gradients",
    Part(_watching.PATCHES, finder.PATCHES),
    is_for_a_block=True,
    needs=_watching.NEEDS,
    adds_to={"autograd": ddp.PATCHES},
)
compiled_graphs.listeners.append(compiled.LISTENER)


@contextlib.contextmanager
def find_lost_gradients() -> Iterator[Recording]:
    """Warn at the end of the block of each parameter that should learn and has got no gradient.

    The warning names the line that cuts it off, as the recording's `lost_gradients` does. The
    block watches its own thread.
    """
    with record() as recording, _watching.watching(HOOK, "find_lost_gradients") as watcher:
        found = finder.GradientFinder(watcher)
        with journal.reading_from(found), finder.finding(watcher, found):
            yield recording
