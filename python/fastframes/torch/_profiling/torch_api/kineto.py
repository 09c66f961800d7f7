"""Drives Kineto directly, since `torch.profiler` sets a flag that makes compiled code do more."""

import ctypes
import gc
import itertools
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch._C import _autograd, _profiler

from .... import _core
from ..._internals.target import Target
from . import native_symbols

# Each of torch's profilers makes one of these just before it starts.
NEW_CONFIG = Target("torch._C._profiler:ProfilerConfig.__init__")
PROFILER = (
    Target("torch.autograd.profiler:profile._prepare_trace", "_prepare_profiler(", "self.config("),
    Target("torch.autograd.profiler:_run_on_profiler_stop"),
    Target("torch.autograd.profiler:KinetoStepTracker", "_step_dict"),
    Target("torch.profiler._memory_profiler:OpTree", "experimental_event_tree"),
    Target("torch.profiler._memory_profiler:SizeMap", "alloc_size"),
)

# These are builtins. A profiler is on for the thread that starts it, and for autograd's threads
# while they work on a pass that it has started.
is_on_for_this_thread = _autograd._profiler_enabled
stop: Callable[[], Any] = _autograd._disable_profiler
next_node_number = _autograd._get_sequence_nr

_Event: Any = _autograd._KinetoEvent
_CPU = _autograd.DeviceType.CPU
_DERIVATIVE_SCOPE = int(_profiler.RecordScope.BACKWARD_FUNCTION.value)
_AROUND_DERIVATIVE = "autograd::engine::evaluate_function"
_OWN_RANGE = "fastframes"
# Driver calls go by name, since torch 2.9's events do not give their kind. No operator matches.
_DRIVER_CALL = re.compile(r"_*(?:cu|cuda|hip|ur|ze)[A-Z]\w*")
_LAUNCH = re.compile("Launch|Memcpy|Memset|Enqueue|Append")

# Threads go by `threading.get_native_id`. These are plain tuples, since there are so many.
NodeId = tuple[int, int]  # An autograd node: the thread that made it (or 0), and its sequence_nr.
Derivative = tuple[int, int, NodeId]  # One run of an autograd node: its start, end and node.
HostEvent = tuple[int, Any]  # Any other event on the host: its start, and Kineto's object.
# Time, address, size (negative for a free), thread, and whether it is on a device.
Allocation = tuple[int, int, int, int, int]


class DeviceWork(NamedTuple):
    """One kernel or copy on a device."""

    name: str
    nanoseconds: int
    launched_at: int
    thread: int  # The one that launched it.


@dataclass
class KinetoEvents:
    """What Kineto has seen between a start and a stop. Each thread's lists are sorted by start."""

    derivatives: dict[int, list[Derivative]] = field(default_factory=lambda: defaultdict(list))
    operators: dict[int, list[HostEvent]] = field(default_factory=lambda: defaultdict(list))
    device_work: list[DeviceWork] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    has_operators: bool = False
    has_driver_calls: bool = False
    has_open_range: bool = False
    count: int = 0
    # By thread and sequence number, when an operator has made that autograd node.
    new_nodes: dict[tuple[int, int], int] = field(default_factory=dict)

    def find_new_nodes(self) -> None:
        """Each operator has the number that the next node will get, so the last one has made it."""
        for thread, events in self.operators.items():
            for start, event in events:
                if (number := event.sequence_nr()) >= 0 and as_operator(event):
                    self.new_nodes[thread, number] = start


def is_in_use() -> bool:
    """Whether any profiler is on, or is in its schedule's warm-up, which only its object shows."""
    module = torch.autograd.profiler
    if is_on_for_this_thread() or module._is_profiler_enabled:
        return True
    has_schedule = "ProfilerStep" in module.KinetoStepTracker._step_dict
    others = gc.get_referrers(module.profile) if has_schedule else ()
    return any(
        type(each) is module.profile and each.entered and each.kineto_results is None
        for each in others
    )


def forget_other_profiler() -> None:
    """Clears the flag that `emit_itt` and `emit_nvtx` set just before we refuse them."""
    torch.autograd.profiler._run_on_profiler_stop()


def is_called_from_torch() -> bool:
    """Whether torch's native code is on this thread's stack, and so may have a range open."""
    return _core.is_called_from(("libtorch", "libc10", "torch_", "c10"))


def has_gloo_group() -> bool:
    module = sys.modules.get("torch.distributed.distributed_c10d")
    return bool(module and any("gloo" in each for each in module._world.pg_backend_config.values()))


def new_range_closer() -> _core.BlockCloser:
    """Makes what closes the open `_RecordFunctionFast` blocks before Kineto stops.

    They are the only ranges that Python code opens and that we record. Such a block raises an error
    unless a profiler is on both at its start and at its end, or at neither.
    """
    return _core.BlockCloser(_profiler._RecordFunctionFast, is_on_for_this_thread)


def available_device() -> str | None:
    """Returns the kind of device that Kineto can time, if any. Asking starts its driver."""
    supported = {each.name.lower() for each in torch.profiler.supported_activities()}
    return next((kind for kind in ("cuda", "xpu") if kind in supported), None)


def _config(has_memory: bool) -> _profiler.ProfilerConfig:
    shapes = stacks = flops = modules = False
    return _profiler.ProfilerConfig(
        _profiler.ProfilerState.KINETO,
        shapes,
        has_memory,
        stacks,
        flops,
        modules,
        _profiler._ExperimentalConfig(),
    )


def start(device: str | None, has_operators: bool, has_memory: bool) -> None:
    """Starts Kineto. It always records autograd nodes, never `record_function`'s long ranges."""
    names = ("cpu", device) if device else ("cpu",)
    activities = {getattr(_profiler.ProfilerActivity, name.upper()) for name in names}
    scopes = {_profiler.RecordScope.BACKWARD_FUNCTION}
    if has_operators:
        scopes.add(_profiler.RecordScope.FUNCTION)
    config = _config(has_memory)
    # Kineto reads this at its first start. Without it, each start and stop prints a line.
    is_set = "KINETO_LOG_LEVEL" in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        _autograd._prepare_profiler(config, activities)
    finally:
        if not is_set:
            del os.environ["KINETO_LOG_LEVEL"]
    _autograd._enable_profiler(config, activities, scopes)  # type: ignore[call-arg]


def stop_polling() -> None:
    """Ends the thread that Kineto starts to poll for on-demand tracing requests.

    At its exit, a forked child would wait for that thread, which it does not have.
    """
    loader = native_symbols.address_of("torch_cpu", "_ZN9libkineto12ConfigLoader8instanceEv")
    stop_thread = native_symbols.address_of(
        "torch_cpu", "_ZN9libkineto12ConfigLoader10stopThreadEv"
    )
    if loader and stop_thread and "KINETO_USE_DAEMON" not in os.environ:
        instance = ctypes.CFUNCTYPE(ctypes.c_void_p)(loader)()
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(stop_thread)(instance)


def stop_again() -> None:
    """Stops a stopped profiler that a backward pass has restored. It needs a new trace to end."""
    _autograd._prepare_profiler(_config(has_memory=False), {_profiler.ProfilerActivity.CPU})
    stop()


def survive_end_of_thread() -> None:
    """Leaks this thread's profiler state when it ends. Destroying it while on would crash."""
    _core.leak_at_thread_end(
        native_symbols.address_of("c10", "_ZN3c1020ThreadLocalDebugInfo7currentEv")
    )


def ignore_operators() -> None:
    """Stops recording operators, for a forked child, in which Kineto cannot be stopped safely."""
    _autograd._enable_record_function(False)


def as_operator(event: Any) -> tuple[str, int] | None:
    """Returns an operator's name and nanoseconds. None for others, such as a compiled region."""
    name = event.name()
    is_operator = "::" in name and not name.startswith(_AROUND_DERIVATIVE)
    return (name, event.duration_ns()) if is_operator else None


class EventReader:
    """Turns Kineto's results into `KinetoEvents`, for the thread that starts and stops Kineto."""

    def __init__(self) -> None:
        self._native_ids: dict[int, int] = {}  # By torch's own id for a thread.
        # A launch's event has the pthread id, not the native one, unless its thread has others too.
        self._pthread_id, self._native_id = threading.get_ident(), threading.get_native_id()

    def learn_own_id(self, device: str | None) -> None:
        """Learns torch's id for this thread. Only an event has it, so this runs Kineto briefly."""
        start(device, has_operators=True, has_memory=False)
        with _profiler._RecordFunctionFast(_OWN_RANGE):
            pass
        own = (each for each in stop().events() if each.name() == _OWN_RANGE)
        self._native_ids = {each.start_thread_id(): self._native_id for each in own}

    def read(
        self, result: Any, has_operators: bool, has_device: bool, has_memory: bool
    ) -> KinetoEvents:
        events = result.events()
        found = KinetoEvents(has_operators=has_operators, count=len(events))
        if has_device:
            events = self._read_device(events, found)
        if has_operators:
            events = self._read_operators(events, found)
        self._read_derivatives(events, found)
        if has_memory:
            self._read_memory(result, found)
        return found

    def _read_operators(self, events: list[Any], found: KinetoEvents) -> list[Any]:
        """Adds the events that are not runs of autograd nodes to `found`, and returns the rest."""
        is_derivative = [scope == _DERIVATIVE_SCOPE for scope in map(_Event.scope, events)]
        ranges = [event for event, is_one in zip(events, is_derivative, strict=True) if not is_one]
        found.has_open_range = not all(map(_Event.end_thread_id, ranges))
        threads, starts = map(_Event.device_resource_id, ranges), map(_Event.start_ns, ranges)
        for thread, start, event in zip(threads, starts, ranges, strict=True):
            found.operators[thread].append((start, event))
        for each in found.operators.values():
            each.sort(key=itemgetter(0))
        return list(itertools.compress(events, is_derivative))

    def _read_derivatives(self, events: list[Any], found: KinetoEvents) -> None:
        threads = list(map(_Event.device_resource_id, events))
        for thread, event in dict(zip(threads, events, strict=True)).items():
            self._native_ids[event.start_thread_id()] = thread
        getters = _Event.start_ns, _Event.duration_ns, _Event.fwd_thread_id, _Event.sequence_nr
        columns = (map(getter, events) for getter in getters)
        for thread, start, duration, maker, number in zip(threads, *columns, strict=True):
            node = self._native_ids.get(maker, 0), number
            found.derivatives[thread].append((start, start + duration, node))
        for each in found.derivatives.values():
            each.sort()

    def _read_device(self, events: list[Any], found: KinetoEvents) -> list[Any]:
        """Adds the devices' work to `found`, with each launch's time. Returns the other events."""
        launches, on_device, others = {}, [], []
        for event in events:
            if event.device_type() != _CPU:
                on_device.append(event)
            elif not _DRIVER_CALL.fullmatch(name := event.name()):
                others.append(event)
            else:
                found.has_driver_calls = True
                if _LAUNCH.search(name):
                    launches[event.correlation_id()] = event
        for event in on_device:
            launch = launches.get(event.correlation_id())
            if launch is not None and not event.is_user_annotation():
                thread = launch.device_resource_id()
                if (thread - self._pthread_id) % 2**32 == 0:
                    thread = self._native_id
                time = launch.start_ns() + launch.duration_ns() // 2
                found.device_work.append(
                    DeviceWork(event.name(), event.duration_ns(), time, thread)
                )
        return others

    def _read_memory(self, result: Any, found: KinetoEvents) -> None:
        """Adds the allocations to `found`, from the event tree, which alone has their addresses."""
        events = result.experimental_event_tree()
        for event in events:  # The loop appends each event's children, and so visits them too.
            if event.tag != _profiler._EventType.Allocation:
                events += event.children
            elif address := (fields := event.extra_fields).ptr:
                thread = self._native_ids.get(event.start_tid, 0)
                is_on_device = fields.device.type != "cpu"
                found.allocations.append(
                    (event.start_time_ns, address, fields.alloc_size, thread, is_on_device)
                )
        found.allocations.sort(key=itemgetter(0))
