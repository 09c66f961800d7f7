"""Connects the extension's `Timeline` to Python's line events, and reads what it has measured.

A timeline cuts each thread's time into spans. A span lasts while the user's stack stays the same.
"""

import contextlib
import importlib
import struct
import sys
import threading
import timeit
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._core import HIDDEN, USER, Selector, Stack, Timeline
from ._filter import Verdicts

# What a module runs while it is imported counts as the `import` statement.
_IMPORTING = vars(importlib)["_bootstrap"]._find_and_load.__code__
_TOOL_IDS = (3, 4)  # Debuggers, coverage, profilers and optimizers have the others.
_EVENTS_IN_SPIN, _ROUNDS = 1000, 5


class Sum(NamedTuple):
    """The totals over all the spans that have the same stack and the same context."""

    stack: Stack
    context: Any
    visits: int
    nanoseconds: int  # Without the time inside the timeline's callbacks.
    listed_nanoseconds: int  # What its spans cover in `Spans.starts`.
    events: int
    unwatched_events: int


class Spans:
    """What one thread has gathered: span `n` lasts from `starts[n]` to `starts[n + 1]`."""

    def __init__(
        self, thread: int, starts: bytes, keys: bytes, numbers: bytes, sums: list[tuple[Any, ...]]
    ) -> None:
        self.thread = thread  # As `threading.get_native_id` gives it.
        self.starts = memoryview(starts).cast("q")
        self.keys = memoryview(keys).cast("I")  # For each span, its index in `sums`.
        # The ranges by which the counter of `new_timeline` went up during a span. Each has its
        # first number, its end, the time, and the span's key.
        self.numbers: list[tuple[int, int, int, int]] = list(struct.iter_unpack("4q", numbers))
        self.sums = list(map(Sum._make, sums))


class Overhead(NamedTuple):
    """The nanoseconds that the interpreter spends on raising an event, outside our callback."""

    per_event: float
    per_unwatched_event: float
    least_share: float  # What the quickest lines truly take, of the time that is noted for them.

    def taken_from(self, total: Sum) -> float:
        """The nanoseconds that those spans would have lasted with no timeline."""
        own = total.events * self.per_event + total.unwatched_events * self.per_unwatched_event
        return max(total.nanoseconds - own, total.nanoseconds * self.least_share)


def new_timeline(
    verdict_on: Callable[[str], int],
    next_number: Callable[[], int] = int,
    is_guest: Callable[[], bool] = bool,
    clock: Callable[[], int] | None = None,
) -> Timeline:
    """Makes a timeline that watches the files that are not hidden.

    `next_number` reads a counter of the calling thread's, such as autograd's sequence number.
    `is_guest` says whether that thread works for the one that started the timeline, as autograd's
    threads do in a backward pass. Both must be builtins.
    """
    watched = Selector(Verdicts(verdict_on), (), ())
    return Timeline(watched, _IMPORTING, next_number, is_guest, clock)


def take(timeline: Timeline) -> list[Spans]:
    """Each thread's spans since the last call. The thread that started the timeline comes first."""
    return [Spans(*each) for each in timeline.take()]


def take_others(timeline: Timeline) -> tuple[list[Sum], list[tuple[Any, int]]]:
    """The sums of all other threads since the last call, and each context's processor time."""
    sums, busy_nanoseconds = timeline.take_others()
    return list(map(Sum._make, sums)), busy_nanoseconds


def wake(timeline: Timeline) -> None:
    timeline.set_asleep(False)
    if sys.version_info >= (3, 12):
        sys.monitoring.restart_events()  # While asleep, it has turned off each that it got.


def measure_overhead() -> Overhead:
    """Times a tight loop plain, watched and unwatched. It takes about two milliseconds."""
    plain = min(timeit.repeat(_spin, number=1, repeat=_ROUNDS)) * 1e9
    watched, unwatched = (_time_of_spin(verdict) for verdict in (USER, HIDDEN))
    per_event = max(0, watched - plain) / _EVENTS_IN_SPIN
    per_unwatched_event = max(0, unwatched - plain) / _EVENTS_IN_SPIN
    return Overhead(per_event, per_unwatched_event, min(1, plain / max(1, watched)))


def _spin() -> None:
    total = 0
    for index in range(_EVENTS_IN_SPIN // 2):
        total += index


def _time_of_spin(verdict: int) -> int:
    own_file = _spin.__code__.co_filename
    timeline, times = new_timeline(lambda filename: verdict if filename == own_file else HIDDEN), []
    with line_events(timeline):
        try:
            timeline.start((), int)
            for _ in range(_ROUNDS):
                timeline.resume(10**12, 10**6)
                _spin()
                times.append(sum(each.nanoseconds for each in take(timeline)[0].sums))
        finally:
            timeline.stop()
    return min(times)


@contextlib.contextmanager
def line_events(timeline: Timeline) -> Iterator[None]:
    """Sends Python's line events to a timeline. Before 3.12, it sets its own trace function.

    Raises a RuntimeError if another tool is in the way.
    """
    if sys.version_info < (3, 12):
        if (tracer := sys.gettrace()) is not None:
            raise RuntimeError(
                f"cannot profile while a debugger or coverage traces this thread, with a "
                f"{type(tracer).__name__}. From Python 3.12, they work side by side"
            )
        for_new_threads = threading.gettrace()
        try:
            threading.settrace(for_new_threads or timeline)
            yield
        finally:
            if threading.gettrace() is timeline:
                threading.settrace(None)
        return
    monitoring, events = sys.monitoring, sys.monitoring.events
    tool = next((each for each in _TOOL_IDS if monitoring.get_tool(each) is None), None)
    if tool is None:
        users = " and ".join(str(monitoring.get_tool(each)) for each in _TOOL_IDS)
        raise RuntimeError(f"cannot profile, since {users} use the free ids of sys.monitoring")
    callbacks = {
        events.LINE: timeline.callback("line", monitoring.DISABLE),
        events.PY_START: timeline.callback("entry", monitoring.DISABLE),
        events.PY_RESUME: timeline.callback("entry", monitoring.DISABLE),
        events.PY_RETURN: timeline.callback("return", monitoring.DISABLE),
        events.PY_YIELD: timeline.callback("return", monitoring.DISABLE),
        events.PY_UNWIND: timeline.callback("return", None),  # It cannot be disabled.
    }
    monitoring.use_tool_id(tool, "fastframes")
    try:
        for event, callback in callbacks.items():
            monitoring.register_callback(tool, event, callback)
        monitoring.set_events(tool, sum(callbacks))
        monitoring.restart_events()  # An earlier timeline may have watched other files.
        yield
    finally:
        monitoring.set_events(tool, 0)
        for event in callbacks:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)
