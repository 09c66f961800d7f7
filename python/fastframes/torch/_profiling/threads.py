"""What each thread was doing at each moment between two flushes.

As in the timeline, the owner is the thread that entered the `profile` block, and a guest is one of
autograd's threads that works on the owner's backward pass. A span is a stretch of time in which a
thread's stack and context stay the same. A derivative is one run of an autograd node.
"""

import bisect
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .accounts import Account
from .call_paths import Accounts, CallPath
from .torch_api.kineto import Derivative, NodeId

_NEVER = sys.maxsize


class BackwardWork(NamedTuple):
    """Time that a thread has spent on a backward pass, during one span of the owner's."""

    owners_span: int
    account: Account | None  # None if the thread was compiling, which no line is charged for.
    nanoseconds: int
    share: float  # The fraction of that time that is the program's, and not our overhead.
    path: CallPath | None
    calls: int


class ThreadSpans(NamedTuple):
    """A thread's spans: span `n` lasts from `starts[n]` to `starts[n + 1]`, and has `keys[n]`."""

    starts: Sequence[int]
    keys: Sequence[int]
    paths: list[CallPath | None]  # By key. None where the thread was compiling.
    shares: list[float]  # By key, the fraction of the time that is not our overhead.

    def index_at(self, time: int) -> int:
        """Returns the index of the span that covers `time`, or else of the nearest span."""
        return bisect.bisect_right(self.starts, time, 1, len(self.keys)) - 1

    def end_of_span_at(self, time: int) -> int:
        return self.starts[self.index_at(time) + 1]

    def within(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Cuts an interval where spans change. Yields each part's start, end and span index."""
        starts, index = self.starts, self.index_at(start)
        while index < len(self.keys) and starts[index] < end:
            first, last = max(start, starts[index]), min(end, starts[index + 1])
            if first < last:
                yield first, last, index
            index += 1


class ThreadHistory:
    """One thread's spans and derivatives between two flushes. `owner` is None for the owner."""

    def __init__(self, spans: ThreadSpans, owner: "ThreadHistory | None") -> None:
        self.spans, self._owner = spans, owner
        # From each time on: the autograd node that runs, and its forward operation's account.
        self._times: list[int] = [0]
        self._nodes: list[NodeId | None] = [None]
        self._forwards: list[Account | None] = [None]

    def set_derivatives(self, derivatives: list[Derivative], backward_starts: list[int]) -> None:
        """Works out from Kineto's events which autograd node was running at each moment.

        Kineto's range leaves out what autograd then does with the gradients, such as summing those
        of a bias. So each derivative is extended until the next one of its pass, or until a line of
        the user's. The last one is not, since the pass's own callbacks follow it.
        """
        times, nodes, passes = self._times, self._nodes, [*backward_starts, _NEVER]
        # The open derivatives, each with its end. They nest, since a checkpoint's runs others.
        running: list[tuple[int, NodeId | None]] = []
        next_line = next_pass = 0
        for start, end, node in (*derivatives, (_NEVER, _NEVER, None)):
            while running and running[-1][0] <= start:
                until = running.pop()[0]
                if not running or running[-1][0] > start:
                    if until >= next_line:
                        next_line = self._next_line_after(until)
                    if until >= next_pass:
                        next_pass = passes[bisect.bisect(passes, until)]
                    if start < next_pass:
                        until = max(until, next_line)
                if until < start:
                    times.append(until)
                    nodes.append(running[-1][1] if running else None)
            running.append((end, node))
            times.append(start)
            nodes.append(node)

    def node_at(self, time: int) -> NodeId | None:
        return self._nodes[bisect.bisect(self._times, time) - 1]

    def find_forwards(self, forward_of: Callable[[NodeId], Account]) -> None:
        """Looks up the account of each node's forward operation. Call it before those below."""
        self._forwards = [forward_of(node) if node else None for node in self._nodes]

    def path_at(self, time: int) -> CallPath | None:
        return self.spans.paths[self.spans.keys[self.spans.index_at(time)]]

    def accounts_at(self, time: int) -> Accounts | None:
        return self.accounts_from(time)[0]

    def accounts_from(self, time: int) -> tuple[Accounts | None, int]:
        """Returns the accounts charged at `time`, and a time before which they do not change."""
        spans, index = self.spans, bisect.bisect(self._times, time)
        span = spans.index_at(time)
        path = spans.paths[spans.keys[span]]
        until = min(spans.starts[span + 1], self._times[index])
        if self._owner:
            until = min(until, self._owner.spans.end_of_span_at(time))
        return self._accounts(path, self._forwards[index - 1], time), until

    def work(self) -> Iterator[BackwardWork]:
        """Yields the time in derivatives, and a guest's in other lines too, such as a hook's."""
        spans = self.spans
        for start, end, span, owners_span in self._parts_with_work():
            path, share = spans.paths[spans.keys[span]], spans.shares[spans.keys[span]]
            calls = 1 if start == spans.starts[span] else 0
            for forward, time in self._time_by_forward(start, end).items():
                accounts = self._accounts(path, forward, start)
                payer = accounts.payer if accounts else None
                yield BackwardWork(owners_span, payer, time, share, path, calls)

    def _parts_with_work(self) -> Iterator[tuple[int, int, int, int]]:
        """Yields the start, end, span and owner's span of each interval that `work` counts."""
        spans, times, owners_spans = self.spans, self._times, (self._owner or self).spans
        gaps = [index for index, node in enumerate(self._nodes) if node is None]
        parts: list[tuple[int, int, int]] = []
        for gap, next_gap in itertools.pairwise(gaps):
            parts += spans.within(times[gap + 1], times[next_gap])
            if self._owner:
                in_gap = spans.within(times[gap], times[gap + 1])
                parts += (part for part in in_gap if not self._is_idle(part[2]))
        for first, last, span in parts:
            for start, end, owners_span in owners_spans.within(first, last):
                yield start, end, span, owners_span

    def _is_idle(self, span: int) -> bool:
        path = self.spans.paths[self.spans.keys[span]]
        return path is not None and path.is_idle

    def _time_by_forward(self, start: int, end: int) -> dict[Account | None, int]:
        first, last = bisect.bisect(self._times, start), bisect.bisect_left(self._times, end)
        totals: dict[Account | None, int] = defaultdict(int)
        ends = (*self._times[first:last], end)
        for forward, until in zip(self._forwards[first - 1 : last], ends, strict=True):
            totals[forward] += until - start
            start = until
        return totals

    def _accounts(
        self, path: CallPath | None, forward: Account | None, time: int
    ) -> Accounts | None:
        if path and path.is_idle and self._owner:
            # Only the owner's context says which `backward()` call an idle guest works for.
            path = self._owner.path_at(time)
            return path.accounts(forward, has_lines=False) if path else None
        return path.accounts(forward) if path else None

    def _next_line_after(self, time: int) -> int:
        end = self.spans.end_of_span_at(time)
        return min(end, self._owner.spans.end_of_span_at(time)) if self._owner else end
