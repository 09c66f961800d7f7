"""Feeds a `Timeline` with line events, in the way that this Python has, and reads what it gives."""

import bisect
import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._core import Selector, Stack, Timeline
from ._filter import Verdicts

# What a module runs while it is imported counts as the `import` statement.
_IMPORTING = vars(importlib)["_bootstrap"]._find_and_load.__code__
_TOOL_IDS = (3, 4)  # Debuggers, coverage, profilers and optimizers have the others.


class Sum(NamedTuple):
    """All the spans with one stack and one context."""

    stack: Stack
    context: Any
    visits: int
    nanoseconds: int


class Spans:
    """What a timeline has gathered: span `n` lasts from `starts[n]` to `starts[n + 1]`."""

    def __init__(self, timeline: Timeline) -> None:
        starts, keys, sums = timeline.take()
        self.starts = memoryview(starts).cast("q")
        self.keys = memoryview(keys).cast("I")  # For each span, its place in `sums`.
        self.sums = list(map(Sum._make, sums))

    def index_at(self, time: int) -> int:
        """The span at that time, or the nearest."""
        return bisect.bisect_right(self.starts, time, 1, len(self.keys)) - 1


def new_timeline(
    verdict_on: Callable[[str], int],
    outer_frames: int,
    seconds_until_due: float,
    clock: Callable[[], int] | None = None,
) -> Timeline:
    """It watches the files that are not hidden. `outer_frames` lie outside what is timed."""
    watched = Selector(Verdicts(verdict_on), (), ())
    return Timeline(watched, _IMPORTING, outer_frames, int(seconds_until_due * 1e9), clock)


@contextlib.contextmanager
def line_events(timeline: Timeline) -> Iterator[None]:
    """Claims what the timeline needs. Raises a RuntimeError if another tool has it."""
    if sys.version_info < (3, 12):
        if (tracer := sys.gettrace()) is not None:
            raise RuntimeError(
                f"cannot profile while a debugger or coverage traces this thread, with a "
                f"{type(tracer).__name__}. From Python 3.12, they work side by side"
            )
        yield
        return
    monitoring, events = sys.monitoring, sys.monitoring.events
    tool = next((each for each in _TOOL_IDS if monitoring.get_tool(each) is None), None)
    if tool is None:
        users = " and ".join(str(monitoring.get_tool(each)) for each in _TOOL_IDS)
        raise RuntimeError(f"cannot profile, since {users} use the free ids of sys.monitoring")
    callbacks = {
        events.LINE: timeline.callback(0, monitoring.DISABLE),
        events.PY_RETURN: timeline.callback(1, monitoring.DISABLE),
        events.PY_YIELD: timeline.callback(1, monitoring.DISABLE),
        events.PY_UNWIND: timeline.callback(1, None),  # It cannot be disabled.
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
