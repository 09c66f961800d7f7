"""One `profile` block: its timeline, torch's profiler, and when to fold what they have gathered."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from typing import Any

from ... import _core, _timeline
from ..._core import Stack, enter_scope
from ..._filter import FrameFilter, is_generated
from ..._findings import Profile
from .. import _faults
from .._internals import inductor, kineto
from .._side_table import SideTable
from .._stacks import source_map
from .accounts import Books
from .folding import Fold
from .forwards import Forwards
from .sites import Context, Reader, Site
from .wrappers import Wrapper

# A fold on a device waits for it, and takes longer.
_SECONDS_BETWEEN_FOLDS, _SECONDS_ON_DEVICE = 0.1, 2.0
_MOST_SITES = 20_000

_NO_LINES = (
    "Some compiled code has no lines, so its cost goes to its call. Compile it with the hooks on: "
    "call `fastframes.torch.install()` first, or use `fastframes run`. If it comes from a cache, "
    f"run once with {inductor.WITHOUT_CACHE}."
)
_GAVE_WAY = "Torch's profiler was started inside the block, so the profile ends there."
_DISPLACED = "A debugger or coverage took over the trace function, so the profile ends there."

_running: list["Profiler"] = []  # At most one, since Kineto serves the whole process.


class Profiler:
    def __init__(self, frame_filter: FrameFilter, outer_frames: int) -> None:
        self._reader, self._outer_frames = Reader(frame_filter), outer_frames
        self._device = kineto.available_device()
        period = _SECONDS_ON_DEVICE if self._device else _SECONDS_BETWEEN_FOLDS
        verdict_on = functools.partial(_verdict_on, frame_filter)
        self.timeline = _timeline.new_timeline(verdict_on, outer_frames, period)
        self._books, self._forwards = Books(), Forwards()
        # By the identity of a stack and a context, which each entry keeps alive.
        self._sites: dict[tuple[int, int], tuple[Site, Stack, Context]] = {}
        self._contexts: dict[tuple[int, int, str], Context] = {}
        self._wrappers: SideTable[Wrapper] = SideTable()
        self.backward_starts: list[int] = []
        self._remarks: dict[str, None] = {}
        self._own_seconds = 0.0
        self._process = os.getpid()

    def result(self) -> Profile:
        self.fold_if_safe()
        costs = tuple(self._books.costs())
        operations = tuple(each for each in self._books.operations() if each.calls > 0)
        return Profile(costs, operations, self._own_seconds, tuple(self._remarks))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if _running or kineto.is_in_use():
            other = "another `profile` block" if _running else "torch's profiler"
            raise RuntimeError(f"cannot profile while {other} is running")
        on_due = _faults.shielded(lambda: None, ("profiler",), "a fold", before=self.fold_if_safe)
        with _timeline.line_events(self.timeline):
            try:
                try:
                    _running.append(self)
                    kineto.start(self._device)
                    self.timeline.start(Context(), on_due)
                    yield
                finally:
                    self.end()
            except BaseException:  # It may be an interrupt that cut the end short.
                self.end()
                raise

    def end(self, why: str = "") -> None:
        if self not in _running or self._stops_in_child():
            return
        try:
            kineto.wait_for(self._device)
            is_whole = self.timeline.stop()
            self._remarks.update(dict.fromkeys(filter(None, [why, "" if is_whole else _DISPLACED])))
            self._fold(goes_on=False, is_whole=is_whole)
        except Exception as fault:
            _faults.report(("profiler",), "a profile's end", fault)
        finally:
            self.timeline.stop()
            if kineto.is_running():
                kineto.stop()
            self._sites.clear()
            self._contexts.clear()
            _running.clear()

    def _stops_in_child(self) -> bool:
        """Gives up in a forked child, such as a loader's worker, where Kineto cannot be stopped."""
        if is_child := self._process != os.getpid():
            self.timeline.stop()
            kineto.ignore_operators()
            _running.clear()
        return is_child

    def fold_if_safe(self) -> None:
        if self not in _running or self._stops_in_child():
            return
        if not self.timeline.is_here() or self.timeline.position()[1] != Context():
            return
        inside = _core.extract()[self._outer_frames :]
        is_in_range = any(kineto.may_have_open_range(f.filename, f.name) for f in inside)
        if not is_in_range and not kineto.is_capturing(self._device):
            self._fold(goes_on=True)

    def _fold(self, goes_on: bool, is_whole: bool = True) -> None:
        spans, started = _timeline.Spans(self.timeline), time.perf_counter()
        try:
            kineto.wait_for(self._device)
            result = kineto.stop() if kineto.is_running() else None
            backward_starts, self.backward_starts = self.backward_starts, []
            if goes_on:  # At once, so that it sees the tensors that a collection frees meanwhile.
                kineto.start(self._device)
            if spans.keys:
                sites = [self._site(each.stack, each.context) for each in spans.sums]
                if not is_whole:  # Its last span has no true end.
                    sites[spans.keys[-1]] = None
                fold = Fold(self._books, self._forwards, spans, sites)
                fold.charge_lines()
                if result is not None:
                    fold.charge_events(result, backward_starts, self._device is not None)
                self._forwards.forget_old()
            del result, spans
        finally:
            self._own_seconds += time.perf_counter() - started
            if goes_on:
                self.timeline.resume()

    def _site(self, stack: Stack, context: Context | None) -> Site | None:
        if context is None:
            return None
        if (key := (id(stack), id(context))) not in self._sites:
            if len(self._sites) >= _MOST_SITES:
                self._sites.clear()
            self._sites[key] = Site(stack, context, self._books, self._reader), stack, context
        return self._sites[key][0]

    def enter(self, **changes: Any) -> None:
        """Changes the context until the patched call ends. A pause goes on."""
        if (context := self.timeline.position()[1]) is not None:
            new = context._replace(**changes)
            key = (id(new.backward_call), id(new.wrapper), new.function)
            enter_scope(self, self.timeline.leaver())
            self.timeline.enter(self._contexts.setdefault(key, new))

    def wrapper_of(self, compiled: object) -> Wrapper:
        wrapper = self._wrappers.get_or_make(compiled, lambda: Wrapper(compiled))
        if not wrapper.has_lines:
            self._remarks[_NO_LINES] = None
        return wrapper


def _verdict_on(frame_filter: FrameFilter, filename: str) -> int:
    """Runs once for each file, while a frame of it runs."""
    if source_map.is_generated(filename):
        own = (f for f in source_map.running_frames() if f.f_code.co_filename == filename)
        if frame := next(own, None):
            source_map.node_of_frame(frame, frame.f_lineno)  # It learns the file's nodes.
    return _core.USER if is_generated(filename) else frame_filter._verdicts[filename]


def after_recompiling(_: object, module: Any) -> None:
    """A file's first line may be the `def` of its `forward`, whose frame has no module."""
    if code := getattr(vars(type(module)).get("forward"), "__code__", None):
        source_map.learn(code.co_filename, module)


def _profiler_here() -> Profiler | None:
    return next((each for each in _running if each.timeline.is_here()), None)


def before_compiling(*args: object, **kwargs: object) -> None:
    if profiler := _profiler_here():
        enter_scope(profiler, profiler.timeline.leaver())
        profiler.timeline.enter(None)


def before_pass(*args: object, **kwargs: object) -> None:
    if profiler := _profiler_here():
        stack, context = profiler.timeline.position()
        if context is not None and context.backward_call is None:
            profiler.backward_starts.append(profiler.timeline.now())
            profiler.enter(backward_call=stack)


def before_function(ctx: Any, *args: object) -> None:
    """Follows a backward that is written in Python to a device's thread."""
    for profiler in _running:
        timeline = profiler.timeline
        context = timeline.position()[1]
        is_elsewhere = not timeline.is_here() or (context and context.function)
        if is_elsewhere and timeline.can_move_here() and kineto.is_running():
            profiler.enter(function=ctx.name())


def before_graph(compiled: object, *args: object, **kwargs: object) -> None:
    if profiler := _profiler_here():
        profiler.enter(wrapper=profiler.wrapper_of(compiled))


def before_other_profiler(*args: object, **kwargs: object) -> None:
    if profiler := _profiler_here():
        profiler.end(_GAVE_WAY)
    elif _running:
        raise _core.ForCaller(RuntimeError("fastframes is profiling on another thread"))
