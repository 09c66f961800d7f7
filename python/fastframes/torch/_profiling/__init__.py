"""`profile`: measures the time and the memory of each of the user's lines as the program runs."""

import contextlib
from collections.abc import Iterator

from ..._filter import FrameFilter
from .. import _settings
from .._hooks import Hook, registry
from .._recorder import record
from .._recorder.recording import Recording
from . import callbacks
from .profiler import Profiler

HOOK = Hook(
    "profiler",
    callbacks.PATCHES,
    extras=(callbacks.KERNELS, callbacks.DATA_WAITS),
    is_for_a_block=True,
)


@contextlib.contextmanager
def profile(*, frame_filter: FrameFilter | None = None) -> Iterator[Recording]:
    """Like `record`, and also measure what each line costs to run: see `Recording.by_line`.

    It times the lines of every thread. All else is measured for its own thread, and the backward
    passes that this starts. It raises a RuntimeError if another profiler is in the way.
    """
    with record(frame_filter=frame_filter) as recording, registry.holding(registry.claim_for(HOOK)):
        loaded = registry.loaded_hook(HOOK.name)
        if loaded and loaded.why_unavailable:
            raise RuntimeError(f"cannot profile: {loaded.why_unavailable}")
        profiler = Profiler(_settings.frame_filter)
        recording._profile = profiler.result
        with profiler.running():
            yield recording
