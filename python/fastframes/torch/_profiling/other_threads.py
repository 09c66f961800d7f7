"""Times the lines of the threads that are neither the profile's owner nor autograd's guests."""

import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable

from ... import _timeline
from ..._core import Stack, Timeline
from ..._filter import UP_TO_INSTALLED
from ..._findings import ThreadGroup
from ..._findings.costs import Cost
from .._locks import fork_safe_lock
from .._reading import stored_attribute
from .._side_table import SideTable
from .call_paths import CallPath, ThreadContext

# Threads only wait if they use the processor for less than this share of their time in lines.
_LEAST_BUSY = 0.02
_MOST_GROUPS = 100
_ONLY_TIME = (
    "Other threads have their time alone. Torch shows no memory, operators or device time for "
    "them, and their derivatives go to the `backward()` call."
)
_lock = fork_safe_lock()


class OtherThreads:
    """Threads whose names differ only in their numbers, such as a pool's, form one group."""

    def __init__(
        self, timeline: Timeline, path_of: Callable[[Stack, ThreadContext | None], CallPath | None]
    ) -> None:
        self._timeline, self._path_of = timeline, path_of
        self._contexts: dict[str, ThreadContext] = {}  # By the name of a group.
        self._context_by_thread: SideTable[ThreadContext] = SideTable()
        self._sizes: Counter[str] = Counter()
        self._first_names: dict[str, str] = {}
        self._busy_nanoseconds: Counter[str] = Counter()

    def context_here(self) -> ThreadContext:
        """Returns the calling thread's context, when it comes to the user's code."""
        # Not `current_thread`, which would list a thread that Python has not started for good.
        thread = vars(threading)["_active"].get(threading.get_ident())
        if thread is None:
            return self._contexts.get("native") or self._join_group("native")
        name = str(stored_attribute(thread, "_name"))
        return self._context_by_thread.get_or_make(thread, lambda: self._join_group(name))

    def _join_group(self, name: str) -> ThreadContext:
        group = re.sub(r"\d+", "*", name) or "*"
        if group not in self._contexts and len(self._contexts) >= _MOST_GROUPS:
            group = "*"
        self._sizes[group] += 1
        self._first_names.setdefault(group, name or group)
        return self._contexts.setdefault(group, ThreadContext(thread=sys.intern(group)))

    def flush(self, overhead: _timeline.Overhead) -> None:
        """Charges their time so far. Any thread may do that, since the owner may only wait."""
        with _lock:
            sums, busy = _timeline.take_others(self._timeline)
            for each in sums:
                path = self._path_of(each.stack, each.context)
                if path and (each.stack or path.is_backward):
                    account, time = path.accounts().payer, overhead.taken_from(each)
                    account.nanoseconds_elsewhere += time
                    account.charge_kernel(path.kernel, path.launch, time, each.visits)
            for context, nanoseconds in busy:
                if context is not None:
                    self._busy_nanoseconds[context.thread] += nanoseconds

    def sort_out(self, costs: Iterable[Cost]) -> tuple[tuple[Cost, ...], tuple[ThreadGroup, ...]]:
        """Returns the costs that are worth keeping, and the groups of threads that have any.

        A library's own thread that only waits, such as a notebook's heartbeat, is left out.
        """
        by_group: dict[str, list[Cost]] = {}
        for cost in costs:
            by_group.setdefault(cost.thread, []).append(cost)
        kept, groups = by_group.pop("", []), []
        for group, own in by_group.items():
            busy_seconds = self._busy_nanoseconds[group] / 1e9
            only_waited = busy_seconds < _LEAST_BUSY * sum(cost.amount for cost in own)
            files = {frame.filename for cost in own for frame in cost.where.stack}
            if not (only_waited and all(map(UP_TO_INSTALLED.match, files))):
                name = self._first_names[group] if self._sizes[group] == 1 else group
                kept += [cost._replace(thread=name) for cost in own]
                groups.append(ThreadGroup(name, self._sizes[group], only_waited))
        return tuple(kept), tuple(groups)


def remarks_on(groups: Iterable[ThreadGroup]) -> list[str]:
    return [] if all(group.only_waited for group in groups) else [_ONLY_TIME]
