"""Charges the spans, Kineto's events and the allocations since the last flush to the accounts.

`threads` explains the words owner, guest, span and derivative.
"""

import bisect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter

from ..._core import Stack
from ..._timeline import Overhead, Spans, Sum
from .accounts import Account, Tally
from .call_paths import CallPath, ThreadContext
from .forwards import ForwardAccounts
from .ledger import Ledger, OpenStep, StepEnd
from .threads import BackwardWork, ThreadHistory, ThreadSpans
from .torch_api.kineto import Allocation, DeviceWork, HostEvent, KinetoEvents, NodeId, as_operator

# Kineto's times are converted from another clock, so they may be this many nanoseconds off ours.
_SKEW = 1000
_IDLE = ThreadContext(backward_call=Stack())

# Autograd nodes that one span has made: the first number, the end, the time, its key and thread.
_Run = tuple[int, int, int, int, int]


@dataclass(order=True)
class Interval:
    start: int
    end: int = sys.maxsize  # It keeps this value until the interval has ended.


class Flush:
    def __init__(
        self,
        ledger: Ledger,
        forwards: dict[int, ForwardAccounts],
        path_of: Callable[[Stack, ThreadContext | None], CallPath | None],
        overhead: Overhead,
        ends: list[StepEnd],
    ) -> None:
        self._ledger, self._forwards = ledger, forwards
        self._path_of, self._overhead = path_of, overhead
        self._unknown = ledger.account("backward", (), activity="backward")
        # The steps that have ended since the last flush, and then the one that is running.
        self._ends, self._steps = ends, [ledger.open_step, *(OpenStep() for _ in ends)]
        self._end_times, self._end_keys = [end.time for end in ends], [end.sums for end in ends]
        self._ended_in_memory = 0
        self._threads: dict[int, ThreadHistory] = {}
        # By thread, the start, end and tally of each listed operator, to add its kernels' time to.
        self._operators: dict[int, list[tuple[int, int, Tally]]] = defaultdict(list)

    def tasks(
        self,
        spans: list[Spans],
        events: KinetoEvents,
        allocations: Iterator[Allocation],
        backward_starts: list[int],
    ) -> list[Callable[[], None]]:
        """Returns the functions that do the flush, to be called in order.

        The first of `spans` is the owner's. A function that an interrupt has cut short may be
        called again, and goes on with the next item.
        """
        derivative_work: list[tuple[int, list[BackwardWork]]] = []
        sums = enumerate(spans[0].sums)
        work = iter(derivative_work)
        device_work = iter(events.device_work)
        operators = {thread: iter(ranges) for thread, ranges in events.operators.items()}
        starts = backward_starts[::-1]

        def prepare() -> None:
            self._find_threads(spans, events, backward_starts)
            derivative_work[:] = self._work_by_span().items()

        return [
            prepare,
            lambda: self._charge_lines(sums),
            lambda: self._move_time_to_derivatives(work),
            lambda: self._charge_operators(operators),
            lambda: self._charge_device(device_work, events.has_operators),
            lambda: self._charge_memory(allocations, starts),
        ]

    def close_steps(self) -> None:
        """The last task. It hands the steps that have ended to the ledger."""
        while self._ends:
            end, step = self._ends.pop(0), self._steps.pop(0)
            self._ledger.open_step = self._steps[0]
            self._ledger.close_step(step, end)

    def _step_at(self, time: int) -> OpenStep:
        return self._steps[bisect.bisect(self._end_times, time)]

    def _step_of(self, key: int) -> OpenStep:
        return self._steps[bisect.bisect(self._end_keys, key)]

    def _find_threads(
        self, spans: list[Spans], events: KinetoEvents, backward_starts: list[int]
    ) -> None:
        self._owner = ThreadHistory(self._spans_of(spans[0]), None)
        self._threads[spans[0].thread] = self._owner
        guests = {each.thread: each for each in spans[1:]}
        for thread in {*guests, *events.derivatives} - {spans[0].thread}:
            self._threads[thread] = ThreadHistory(
                self._spans_of_guest(guests.get(thread)), self._owner
            )
        for native_id, each in self._threads.items():
            each.set_derivatives(events.derivatives.get(native_id, []), backward_starts)
        self._note_forwards(spans, events.new_nodes)
        for each in self._threads.values():
            each.find_forwards(self._forward_of)

    def take_out_waits(self, intervals: list[Interval], idle_nanoseconds: int) -> None:
        """Takes the time that the owner has waited for other threads' compiles off its lines.

        The owner's idle time is spread over the `intervals` in which those threads compiled.
        """
        spans = self._owner.spans
        parts: list[tuple[int, int, int]] = []
        until = 0
        for each in sorted(intervals):
            parts += spans.within(max(each.start, until), each.end)
            until = max(until, each.end)
        overlap = sum(end - start for start, end, _ in parts)
        for start, end, index in parts:
            if accounts := self._owner.accounts_at(start):
                share = min(1, idle_nanoseconds / overlap) * spans.shares[spans.keys[index]]
                _charge(self._step_at(start), accounts.payer, None, (start - end) * share, 0)

    def _spans_of(self, spans: Spans) -> ThreadSpans:
        paths = [self._path_of(each.stack, each.context) for each in spans.sums]
        shares = [
            min(1.0, self._overhead.taken_from(each) / max(1, each.listed_nanoseconds))
            for each in spans.sums
        ]
        return ThreadSpans(spans.starts, spans.keys, paths, shares)

    def _spans_of_guest(self, spans: Spans | None) -> ThreadSpans:
        """Returns a guest's spans, after an idle one that lasts from the owner's start to them."""
        first, last = self._owner.spans.starts[0], self._owner.spans.starts[-1]
        starts, keys, paths, shares = self._spans_of(spans) if spans else ([last], [], [], [])
        idle = self._path_of(Stack(), _IDLE)
        return ThreadSpans([first, *starts], [len(paths), *keys], [*paths, idle], [*shares, 1.0])

    def _forward_of(self, node: NodeId) -> Account:
        maker, number = node
        account = self._forwards[maker].find(number)
        if account and account.phase == "backward":
            self._ledger.runs_backward_nodes = True
        return account or self._unknown

    def _note_forwards(self, all_spans: list[Spans], new_nodes: dict[NodeId, int]) -> None:
        """Notes which account made each new autograd node.

        It goes in order of time, since a checkpoint's derivative makes nodes too.
        """
        runs = [(*run, spans.thread) for spans in all_spans for run in spans.numbers]
        if new_nodes:
            runs = self._split_by_derivative(runs, new_nodes)
        for first, end, time, key, native_id in sorted(runs, key=itemgetter(2)):
            thread = self._threads[native_id]
            path = thread.spans.paths[key]
            if path is None:
                continue
            # Without `new_nodes`, nothing tells which of an idle span's derivatives made a node.
            is_placed = path.is_backward and (new_nodes or not path.is_idle)
            node = thread.node_at(time) if is_placed else None
            if node or thread is self._owner or not path.is_idle:
                account = path.accounts(self._forward_of(node) if node else None).payer
                account.makes_nodes = True
                self._forwards[native_id].add(first, end, account)

    def _split_by_derivative(self, runs: list[_Run], new_nodes: dict[NodeId, int]) -> list[_Run]:
        """Gives each node that a derivative makes outside the user's code a run of its own."""

        def is_idle(native_id: int, key: int) -> bool:
            path = self._threads[native_id].spans.paths[key]
            return path is not None and path.is_idle

        split = [run for run in runs if not is_idle(run[4], run[3])]
        for (native_id, number), time in new_nodes.items():
            if thread := self._threads.get(native_id):
                key = thread.spans.keys[thread.spans.index_at(time)]
                if is_idle(native_id, key):
                    split.append((number, number + 1, time, key, native_id))
        return split

    def _charge_lines(self, sums: Iterator[tuple[int, Sum]]) -> None:
        for key, each in sums:
            if path := self._owner.spans.paths[key]:
                time = self._overhead.taken_from(each)
                _charge(self._step_of(key), path.accounts().payer, path, time, each.visits)
            elif each.context is None:
                self._step_of(key).compile_nanoseconds += each.nanoseconds

    def _work_by_span(self) -> dict[int, list[BackwardWork]]:
        by_span: dict[int, list[BackwardWork]] = defaultdict(list)
        for thread in self._threads.values():
            for work in thread.work():
                by_span[work.owners_span].append(work)
        return by_span

    def _move_time_to_derivatives(self, by_span: Iterator[tuple[int, list[BackwardWork]]]) -> None:
        """Moves time from the owner's spans to the accounts of the derivatives that ran in them.

        Threads that work at once share a span's time, since it passes only once.
        """
        spans = self._owner.spans
        for span, all_work in by_span:
            key, length = spans.keys[span], spans.starts[span + 1] - spans.starts[span]
            claimed = sum(work.nanoseconds for work in all_work)
            if (path := spans.paths[key]) is None:
                continue
            moved, step = min(length, claimed), self._step_of(key)
            _charge(step, path.accounts().payer, path, -moved * spans.shares[key], -1)
            for _, account, nanoseconds, share, own_path, calls in all_work:
                if account:
                    _charge(step, account, own_path, nanoseconds * share * moved / claimed, calls)

    def _charge_operators(self, operators: dict[int, Iterator[HostEvent]]) -> None:
        """Tallies the outermost operators, except those inside which the user's lines run."""
        for native_id, thread in self._threads.items():
            listed_until = self._owner.spans.starts[0]
            for start, event in operators.get(native_id, ()):
                if start < listed_until or not (operator := as_operator(event)):
                    continue
                name, duration = operator
                margin, end = min(_SKEW, duration // 2), start + duration
                if thread.spans.end_of_span_at(start + margin) < end - margin:
                    continue
                listed_until = end
                if accounts := thread.accounts_at(start + margin):
                    tally = accounts.payer.operators[name]
                    tally.calls += 1
                    tally.nanoseconds += duration
                    self._operators[native_id].append((start, end, tally))

    def _charge_device(self, all_work: Iterator[DeviceWork], has_operators: bool) -> None:
        for name, nanoseconds, time, native_id in all_work:
            if (thread := self._threads.get(native_id)) is None:
                continue
            if time < self._owner.spans.starts[0]:
                # An earlier flush, inside a backward pass, has taken the span of this launch.
                self._steps[0].device_nanoseconds[self._unknown] += nanoseconds
            elif (accounts := thread.accounts_at(time)) and (path := thread.path_at(time)):
                account, listed = accounts.payer, self._operators[native_id]
                self._step_at(time).device_nanoseconds[account] += nanoseconds
                if path.launch:
                    account.launches[path.launch].device_nanoseconds += nanoseconds
                index = bisect.bisect_right(listed, time, key=itemgetter(0))
                if index and time < listed[index - 1][1]:
                    listed[index - 1][2].device_nanoseconds += nanoseconds
                elif path.kernel:
                    account.kernels[path.kernel].device_nanoseconds += nanoseconds
                elif has_operators:  # A launch outside any operator, such as Triton's.
                    account.operators[name].calls += 1
                    account.operators[name].device_nanoseconds += nanoseconds

    def _charge_memory(self, allocations: Iterator[Allocation], starts: list[int]) -> None:
        """Charges allocations and frees. `starts` has the backward passes' starts, last first."""
        memories = self._ledger.memories
        accounts, last_thread, until, next_mark = None, 0, 0, 0
        for time, address, size, native_id, is_on_device in allocations:
            if time >= next_mark:
                next_mark = self._pass_marks(starts, time)
            if size < 0:
                memories[is_on_device].free(address)
            elif native_id in self._threads:
                if time >= until or native_id != last_thread:
                    accounts, until = self._threads[native_id].accounts_from(time)
                    last_thread = native_id
                if accounts:
                    memories[is_on_device].allocate(address, size, *accounts)
                else:  # A compile may make what lasts, such as an optimizer's state.
                    memories[is_on_device].allocate(address, size, None, self._unknown)
        self._pass_marks(starts, sys.maxsize - 1)

    def _pass_marks(self, starts: list[int], time: int) -> int:
        """Notes each start of a pass and end of a step up to `time`. Returns when the next is."""
        while True:
            start, ended = starts[-1] if starts else sys.maxsize, self._ended_in_memory
            end = self._end_times[ended] if ended < len(self._end_times) else sys.maxsize
            if min(start, end) > time:
                return min(start, end)
            if start < end:
                starts.pop()
                for memory in self._ledger.memories:
                    memory.start_backward()
            else:
                self._steps[ended].memories = [each.end_step() for each in self._ledger.memories]
                self._ended_in_memory += 1


def _charge(
    step: OpenStep, account: Account, path: CallPath | None, nanoseconds: float, calls: int
) -> None:
    step.nanoseconds[account] += nanoseconds
    if path and (path.kernel or path.launch):
        account.charge_kernel(path.kernel, path.launch, nanoseconds, calls)
