"""Times the lines of a non-strict export. They really run, and one may be slow and make no node."""

import collections
import sys
import threading
from time import perf_counter
from types import FrameType

from ..._core import Stack, frame_at
from ..._exec_frames import EXEC, owner_of
from .. import _settings
from .._stacks import source_map
from .clock import UNSEEN, Account, Clock, Subject

# A line tracer would be exact, but is called for each of torch's frames too.
_SECONDS_BETWEEN_SAMPLES = 0.002


class Sampler:
    """Watches the calling thread, in the frames inside `root`."""

    def __init__(self, clock: Clock, root: FrameType) -> None:
        self._clock, self._root_id = clock, id(root)
        self._watched = threading.get_ident()
        self._seconds: dict[Account, float] = collections.defaultdict(float)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fastframes sampler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        for (phase, subject), seconds in self._seconds.items():
            self._clock.move(seconds, (phase, UNSEEN), (phase, subject))

    def _run(self) -> None:
        previous = perf_counter()
        while not self._stopped.wait(_SECONDS_BETWEEN_SAMPLES):
            (phase, subject), since, now = self._clock.account, self._clock.since, perf_counter()
            if subject == UNSEEN and since is not None:
                self._seconds[phase, self._running_line()] += now - max(previous, since)
            previous = now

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
        if frame is None or not users:
            return text
        return users[-1].filename, users[-1].lineno or 0, users[-1].name
