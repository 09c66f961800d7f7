"""Times the lines of a non-strict export by sampling, since a slow line may make no node."""

import _thread
import sys
from time import perf_counter
from types import FrameType

from ..._core import Stack, enter_scope, frame_at
from ..._exec_frames import EXEC, owner_of
from .. import _faults, _settings
from .._stacks import source_map
from .clock import UNSEEN, Clock, Subject

# A line tracer would be exact, but is called for each of torch's frames too.
_SECONDS_BETWEEN_SAMPLES = 0.002


class Sampler:
    """Watches the calling thread, in the frames inside `root`, until the patched call ends."""

    def __init__(self, clock: Clock, root: FrameType) -> None:
        self._clock, self._root_id = clock, id(root)
        self._watched = _thread.get_ident()
        self._under_way = _thread.allocate_lock()
        self._under_way.acquire()
        enter_scope(self, self._under_way.release)
        # An interrupt inside `threading.Thread.start` can leave a thread listed for ever.
        _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        clock, previous = self._clock, perf_counter()
        try:
            while not self._under_way.acquire(timeout=_SECONDS_BETWEEN_SAMPLES):
                (phase, subject), since, now = clock.account, clock.since, perf_counter()
                if subject == UNSEEN and since is not None:
                    clock.add_sample((phase, self._running_line()), now - max(previous, since))
                previous = now
        except Exception as error:
            _faults.report(("recorder",), "an export's sampling", error)

    def _running_line(self) -> Subject:
        frame: FrameType | None = sys._current_frames().get(self._watched)
        frames, text = [], None
        while frame is not None and id(frame) != self._root_id:
            place = frame_at(frame.f_code, frame.f_lasti)
            if source_map.is_generated(place.filename):
                text = source_map.text_at(place.filename, place.lineno)
                break
            owner = owner_of(frame.f_code, frame.f_globals) if place.filename == EXEC else None
            if owner is None or _settings.frame_filter._verdicts[owner]:
                frames.append(place)
            frame = frame.f_back
        users = Stack(reversed(frames)).filter(_settings.frame_filter)
        return text if frame is None or not users else users
