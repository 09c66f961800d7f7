"""`profile`: measures the time and the memory of each of the user's lines as the program runs."""

import contextlib
import functools
from collections.abc import Iterator

from ..._filter import FrameFilter
from .. import _faults, _settings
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
def profile(
    steps: range | None = None, *, frame_filter: FrameFilter | None = None
) -> Iterator[Recording]:
    """Like `record`, and also measure what each line costs to run: see `Recording.by_line`.

    It times the lines of every thread. All else is measured for its own thread, and the backward
    passes that this starts. It raises a RuntimeError if another profiler is in the way.

    With `steps`, such as `range(10, 20)`, only those are measured.
    """
    if steps is not None and not isinstance(steps, range):
        raise TypeError(f"steps must be a range or None, not {type(steps).__name__}")
    if steps is not None and not (steps and steps.start >= 0 and steps.step > 0):
        raise ValueError(f"steps are numbered upwards from 0, so {steps} has none to measure")
    with record(frame_filter=frame_filter) as recording, registry.holding(registry.claim_for(HOOK)):
        loaded = registry.loaded_hook(HOOK.name)
        if loaded and loaded.why_unavailable:
            raise RuntimeError(f"cannot profile: {loaded.why_unavailable}")
        recording._profiler = profiler = Profiler(_settings.frame_filter, steps)
        try:
            with profiler.running():
                yield recording
        except Exception as error:
            note = functools.partial(profiler.note_holders, error)
            _faults.shielded(lambda: None, ("profiler",), "an error's note", before=note)()
            raise
