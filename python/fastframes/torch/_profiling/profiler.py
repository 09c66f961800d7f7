"""Runs one `profile` block: its timeline, its Kineto session, and the flushes that empty both."""

import contextlib
import functools
import gc
import os
import struct
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator

from ... import _core, _timeline
from ..._core import Stack, enter_scope
from ..._filter import FrameFilter, is_generated
from ..._findings import Profile
from ..._on_import import ImportWatcher
from .. import _faults
from .._inductor.torch_api import inductor
from .._internals import autograd
from .._side_table import SideTable
from .._stacks import source_map
from .._steps import SIGN_NAMES, Sign, StepCounter
from . import out_of_memory, results
from .call_paths import CallPath, StackReader, ThreadContext
from .data_waits import DataWaits
from .flush import Flush, Interval
from .forwards import ForwardAccounts
from .keepers import Keepers
from .kineto_session import MOST_RECORDS, KinetoSession
from .ledger import Ledger, StepEnd
from .marked_calls import MarkedCalls
from .other_threads import OtherThreads, remarks_on
from .torch_api import accelerators, allocators, kineto
from .torch_api.kineto import KinetoEvents
from .wrappers import WrapperCode

_MOST_PATHS = 20_000
_GRAPHS_ON_TRUST = 16

_NO_LINES = (
    "Some compiled code has no lines, so its cost goes to its call. Compile it with the hooks on: "
    "call `fastframes.torch.install()` first, or use `fastframes run`. If it comes from a cache, "
    f"run once with {inductor.WITHOUT_CACHE}."
)
_DISPLACED = "A debugger or coverage took over the trace function, so the profile ends there."
_OTHER_THREAD = "The profile began on another thread than it ended on, which alone has its memory."
_BOUNDS = (
    "With this build of torch, a tensor that another thread frees counts as alive, so saved and "
    "peak memory are upper bounds. Memory from NumPy is not counted."
)
_LONG_PASS = (
    "A backward pass was too long to follow. Some of its work goes to its `backward()` call."
)

_TOO_FEW_STEPS = "Nothing was measured: that was to begin at step {}, and only {} steps ended."

running: list["Profiler"] = []  # At most one, since Kineto serves the whole process.


class Profiler:
    def __init__(self, frame_filter: FrameFilter, steps: range | None = None) -> None:
        self._frame_filter, self._wanted_steps = frame_filter, steps
        self._reader = StackReader(frame_filter)
        self.timeline = _timeline.new_timeline(
            functools.partial(_verdict_on, frame_filter),
            kineto.next_node_number,
            kineto.is_on_for_this_thread,
        )
        self._allocations = _core.AllocationLog()
        self._ledger, self._data_waits = Ledger(), DataWaits()
        self._forwards: dict[int, ForwardAccounts] = defaultdict(ForwardAccounts)  # By thread.
        # By the stack's value, so code that is made anew adds none. Each keeps its context alive.
        self._paths: dict[tuple[Stack, int], CallPath] = {}
        self._calls, self._counter = MarkedCalls(), StepCounter()
        self._step_ends: list[StepEnd] = []
        self._keepers = Keepers(frame_filter)
        self._waiting_for_dynamo: ImportWatcher | None = None
        self._is_asleep = False
        self._others = OtherThreads(self.timeline, self._path_of)
        self._wrappers: SideTable[WrapperCode] = SideTable()
        self._backward_starts: list[int] = []
        self._has_run_backward = self._is_flushing = False
        self._has_ended = self._stops_after_pass = False
        self.compiles_elsewhere: list[Interval] = []  # On other threads than the owner.
        self._remarks: dict[str, None] = {}
        self._own_seconds, self._resumed_at = 0.0, 0
        self._graphs_created = 0  # By backward passes with `create_graph`.
        self._process = os.getpid()

    def result(self) -> Profile:
        self.flush_if_safe()
        self._others.flush(self._overhead)
        ledger = self._ledger
        operations = results.operations(ledger, self.session.has_all_operators)
        all_costs, modules = results.costs(ledger)
        costs, threads = self._others.sort_out(all_costs)
        steps = results.steps(ledger, SIGN_NAMES[self._counter.sign])
        remarks = [*self._remarks, *self.session.remarks(), *remarks_on(threads)]
        if self._wanted_steps and not steps.records:
            remarks = [_TOO_FEW_STEPS.format(self._wanted_steps[0], self._counter.running)]
        found = (threads, modules, steps, self._keepers.leaks_in(ledger))
        return Profile(costs, operations, self._own_seconds, tuple(remarks), *found)

    def times_of_kernels(self) -> dict[Hashable, tuple[int, float]]:
        return results.times_of_kernels(self._ledger)

    def note_holders(self, error: Exception) -> None:
        if out_of_memory.is_meant_by(error):
            out_of_memory.add_holders(error, self._ledger)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if running or kineto.is_in_use():
            other = "another `profile` block" if running else "torch's profiler"
            raise RuntimeError(f"cannot profile while {other} is running")
        self._overhead = _timeline.measure_overhead()
        self.session = KinetoSession(has_memory=False)
        end = _faults.shielded(lambda: None, ("profiler",), "a profile's end", before=self.end)
        with _timeline.line_events(self.timeline):
            try:
                try:
                    running.append(self)
                    self._start()
                    yield
                finally:
                    end()
            finally:  # An interrupt or a fault may have cut the first call short.
                end()

    def _start(self) -> None:
        if not allocators.watch(self._allocations):
            self.session = KinetoSession(has_memory=True)
            self._remarks[_BOUNDS] = None
        self.session.ranges.start()
        if starts_awake := self._wanted_steps is None or 0 in self._wanted_steps:
            self.session.start()
        if accelerators.has_driver_to_start():
            _start_with_the_device()
        self._waiting_for_dynamo = self._calls.mark_on(self.timeline)
        on_call = _faults.shielded(
            lambda *_: None, ("profiler",), "a module's call", instead=self._calls.context_for
        )
        on_return = _faults.shielded(
            lambda _: None, ("profiler",), "a step's end", before=self._after_outermost_call
        )
        self.timeline.follow_calls(on_call, on_return)
        on_due = _faults.shielded(lambda: None, ("profiler",), "a flush", before=self.flush_if_safe)
        on_thread = _faults.shielded(
            lambda: None, ("profiler",), "a thread's start", instead=self._others.context_here
        )
        self.timeline.start(ThreadContext(), on_due, on_thread)
        if not starts_awake:
            self._fall_asleep()
        self._resume()

    def end_step(self) -> None:
        if self in running and not self.timeline.is_owner() and not self._has_ended:
            raise RuntimeError("only the thread that began a profile can end its steps")
        _hear_unharmed(self, Sign.CALL)

    def _after_outermost_call(self, context: ThreadContext) -> None:
        if context.layer:
            self.hear(Sign.MODULE, context.layer.today())

    def hear(self, sign: Sign, actor: object = None) -> None:
        """Ends a step, if this is what ends them in this program."""
        context = self.timeline.owners_context()
        if context is None or self._is_flushing or self.stops_in_child():
            return
        if sign is Sign.OPTIMIZER and autograd.is_in_backward():  # One for each parameter.
            return
        earlier_sign, earlier = self._counter.sign, self._counter.running
        if not self._counter.hear(sign, actor):
            return
        ended, wanted = self._counter.running - 1, self._wanted_steps
        if not self._is_asleep:
            self._step_ends.append(StepEnd(ended, *self.timeline.cut()))
        # Until a better sign has had the chance to come, step 0 may not be over.
        is_early = ended == 0 and sign < Sign.OPTIMIZER
        is_wanted = wanted is None or ended + 1 in wanted or (is_early and 0 in wanted)
        # The steps that a worse sign has numbered were not those that were asked for.
        is_renumbered = (
            wanted is not None and ended < earlier and (self._is_asleep or 0 not in wanted)
        )
        if self._is_asleep and sign is not earlier_sign:
            self._fall_asleep()
        elif not self._is_asleep and (is_renumbered or not is_wanted):
            self._flush_and_fall_asleep()
        elif not self._is_asleep and self._keepers.is_due(self._ledger):
            self.flush_if_safe(finds_keepers=True)
        if is_renumbered:
            self._start_afresh()
        if is_wanted and self._is_asleep:
            self._wake()

    def _flush_and_fall_asleep(self) -> None:
        self.session.prepare_to_end()
        self._flush(not autograd.is_in_backward(), restarts=False, finds_keepers=True, sleeps=True)

    def _fall_asleep(self) -> None:
        self._is_asleep = True
        self.timeline.set_asleep(True, follows_calls=self._counter.sign <= Sign.MODULE)
        self._allocations.close()

    def _wake(self) -> None:
        self._is_asleep = False
        self._ledger.forget_blocks()
        if not self.session.has_memory:
            allocators.watch(self._allocations)
        self.session.start()
        _timeline.wake(self.timeline)
        self._resume()

    def _start_afresh(self) -> None:
        self._ledger, self._keepers = Ledger(), Keepers(self._frame_filter)
        self._paths.clear()
        self._forwards.clear()

    def end(self, why: str = "") -> None:
        """Ends the profile with a last flush. `why` is the remark to show if it ends early."""
        if self not in running or self.stops_in_child():
            return
        context = self.timeline.owners_context()
        if context and context.backward_call is not None and self.session.is_running:
            # A backward pass restores the profiler that it began with, so stop that after the pass.
            self.timeline.call_after_pass(kineto.stop_again if why else kineto.stop)
            self._stops_after_pass = True
        if not self.timeline.is_owner() and not self._has_ended:
            self._remarks[_OTHER_THREAD] = None
        self._has_ended = True
        stops_now = bool(why) or not self._stops_after_pass
        try:
            self.session.prepare_to_end()
            is_whole = self.timeline.stop()
            if why:
                self._remarks[why] = None
            if not is_whole:
                self._remarks[_DISPLACED] = None
            if not self._is_asleep:
                self._flush(stops_now, restarts=False, is_whole=is_whole, finds_keepers=True)
        finally:
            if stops_now and kineto.is_on_for_this_thread():
                kineto.stop()
            self._release()

    def _release(self) -> None:
        self.timeline.stop()
        self._allocations.close()
        self.session.ranges.stop()
        self._paths.clear()
        self._reader.forget()
        self._calls = MarkedCalls()
        self._forwards.clear()
        if self._waiting_for_dynamo:
            self._waiting_for_dynamo.wait_for(())
        running.clear()

    def stops_in_child(self) -> bool:
        """Whether this is a forked child, such as a loader's worker. If so, it stops profiling."""
        is_child = self._process != os.getpid()
        if is_child and self in running:
            self._release()
            if kineto.is_on_for_this_thread():
                kineto.ignore_operators()
        return is_child

    def flush_if_safe(self, restarts: bool = True, finds_keepers: bool = False) -> None:
        if self not in running or self.stops_in_child() or self._is_flushing or self._is_asleep:
            return
        if (context := self.timeline.owners_context()) is None:
            return
        is_in_pass = context.backward_call is not None
        started = time.perf_counter()
        is_ready = not is_in_pass and self.session.is_ready_to_stop()
        self._own_seconds += time.perf_counter() - started
        if is_ready or self.timeline.size() >= MOST_RECORDS:
            if is_in_pass:
                self._remarks[_LONG_PASS] = None
            self._flush(is_ready, restarts, finds_keepers=finds_keepers)

    def _flush(
        self,
        stops_session: bool,
        restarts: bool,
        is_whole: bool = True,
        finds_keepers: bool = False,
        sleeps: bool = False,
    ) -> None:
        started, collects = time.perf_counter(), gc.isenabled()
        tasks: deque[Callable[[], object]] = deque()
        try:
            self._is_flushing = True
            # A garbage collection here would be slow. It stays on if another thread could notice.
            collects = collects and threading.active_count() == 1
            if collects:
                gc.disable()
            self._plan_flush(tasks, stops_session, restarts, is_whole)
            try:
                _run_all(tasks)
            except BaseException:  # The program may catch an interrupt and go on.
                _finish(tasks)
                raise
            if finds_keepers:
                self._keepers.find(self._ledger)
        finally:
            if sleeps:
                self._fall_asleep()
            if collects:
                gc.enable()
            if not running and kineto.is_on_for_this_thread():
                kineto.stop()  # A signal's handler has ended the block in the middle of this.
            self._is_flushing = False
            self._resume()
            self._own_seconds += time.perf_counter() - started

    def _resume(self) -> None:
        self._resumed_at = time.perf_counter_ns() - time.thread_time_ns()
        self.timeline.resume(*self.session.due())

    def _plan_flush(
        self,
        tasks: deque[Callable[[], object]],
        stops_session: bool,
        restarts: bool,
        is_whole: bool,
    ) -> None:
        """Takes the spans and allocations so far, and adds the functions that charge them."""
        idle_nanoseconds = time.perf_counter_ns() - time.thread_time_ns() - self._resumed_at
        records, spans = self.timeline.size(), _timeline.take(self.timeline)
        logged = struct.iter_unpack("5q", self._allocations.take())
        backward_starts, self._backward_starts = self._backward_starts, []
        ends, self._step_ends = self._step_ends, []
        if spans and not is_whole:  # The timeline lost its events, so its last span is too long.
            sums, last = spans[0].sums, spans[0].keys[-1]
            sums[last] = sums[last]._replace(context=None, nanoseconds=0)

        def read_events() -> None:
            events = self.session.stop(records) if stops_session else KinetoEvents()
            if stops_session and restarts:
                tasks.append(self.session.start)
            if self._graphs_created:
                events.find_new_nodes()
            if spans:
                flush = Flush(self._ledger, self._forwards, self._path_of, self._overhead, ends)
                allocations = iter(events.allocations) if events.allocations else logged
                tasks.extend(flush.tasks(spans, events, allocations, backward_starts))
                tasks.extend((lambda: take_out_waits(flush), flush.close_steps))

        def take_out_waits(flush: Flush) -> None:
            compiles = list(self.compiles_elsewhere)
            for each in compiles:
                if each.end <= spans[0].starts[-1]:
                    self.compiles_elsewhere.remove(each)
            flush.take_out_waits(compiles, max(0, idle_nanoseconds))

        tasks += read_events, functools.partial(self._others.flush, self._overhead)

    def _path_of(self, stack: Stack, context: ThreadContext | None) -> CallPath | None:
        if context is None:
            return None
        if (path := self._paths.get(key := (stack, id(context)))) is None:
            if len(self._paths) >= _MOST_PATHS:
                self._paths.clear()
            path = self._paths[key] = CallPath(stack, context, self._ledger, self._reader)
        return path

    def start_session(self, may_start_driver: bool = False) -> None:
        """Starts Kineto if it is waiting for a moment at which that does no harm."""
        is_held_back = self._is_flushing or self._is_asleep
        if self.timeline.is_owner() and not (self.session.is_running or is_held_back):
            self.session.start(may_start_driver)

    def enter_pass(self, stack: Stack, context: ThreadContext, creates_graph: bool) -> None:
        """Follows a backward pass until the patched call ends."""
        if context.backward_call is None and context.thread:
            context = context._replace(backward_call=stack, layer=None, binding=None)
        elif context.backward_call is None:
            self.timeline.check_if_due()
            if creates_graph:
                self._prepare_for_second_derivatives()
            self.start_session(may_start_driver=True)
            if sys.version_info < (3, 12) and not self._has_run_backward:
                accelerators.start_autograd_threads()  # So that each can be given a trace function.
            self._has_run_backward = True
            self._backward_starts.append(self.timeline.now())
            context = context._replace(backward_call=stack, layer=None, binding=None)
        self.enter(context, is_pass=True)

    def _prepare_for_second_derivatives(self) -> None:
        """Records a pass's operators, which alone tell which derivative makes each new node.

        That is costly, so it stops if the program never runs those nodes. `torch.func.grad` makes
        them in any case.
        """
        self._graphs_created += 1
        is_worth_it = self._graphs_created <= _GRAPHS_ON_TRUST or self._ledger.runs_backward_nodes
        if is_worth_it and self.session.ask_for_operators():
            self.flush_if_safe()

    def enter(self, context: ThreadContext | None, is_pass: bool = False) -> None:
        """Sets this thread's context until the patched call ends. With None, no line is charged."""
        context = context and self._calls.interned(context)
        enter_scope(self, self.timeline.leaver())
        self.timeline.enter(context, is_pass)

    def wrapper_of(self, compiled: object) -> WrapperCode:
        wrapper = self._wrappers.get_or_make(compiled, lambda: WrapperCode(compiled))
        if not wrapper.has_lines:
            self._remarks[_NO_LINES] = None
        return wrapper

    def before_batch(self, iterator: object) -> None:
        if self._is_asleep:
            return
        seconds = self._data_waits.seconds_spared(iterator, self._own_seconds)
        self.timeline.credit(int(seconds * 1e9))


_hear_unharmed = _faults.shielded(
    lambda *_: None, ("profiler",), "a step's end", before=Profiler.hear
)


@functools.cache  # Torch keeps the callback until a device starts, so one serves all profiles.
def _start_with_the_device() -> None:
    def start_sessions() -> None:
        for profiler in running:
            profiler.start_session(may_start_driver=True)

    target = "the start of a device"
    accelerators.call_at_initialization(
        _faults.shielded(lambda: None, ("profiler",), target, before=start_sessions)
    )


def _run_all(tasks: deque[Callable[[], object]]) -> None:
    """Calls the tasks in order, and removes each only once it is done. A task may add others."""
    while tasks:
        tasks[0]()
        tasks.popleft()


def _finish(tasks: deque[Callable[[], object]]) -> None:
    """Runs the tasks that an interrupt has left, so that no fault of ours takes its place."""
    try:
        _run_all(tasks)
    except Exception as fault:
        _faults.report_unless_from_signal(("profiler",), "a flush", fault)


def _verdict_on(frame_filter: FrameFilter, filename: str) -> int:
    """Tells the timeline whether to watch a file. It runs once per file, while that file runs."""
    if source_map.is_generated(filename):
        own = (f for f in source_map.running_frames() if f.f_code.co_filename == filename)
        if frame := next(own, None):
            source_map.node_of_frame(frame, frame.f_lineno)  # This caches the file's FX nodes.
    return _core.USER if is_generated(filename) else frame_filter._verdicts[filename]
