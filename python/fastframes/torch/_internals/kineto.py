"""Torch's profiler, without its Python side, whose flag makes compiled code do more."""

import gc
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch._C import _autograd, _profiler

from . import files
from .assumptions import assume

PROFILER = (
    assume("torch.autograd.profiler:profile._prepare_trace", "_prepare_profiler(", "_step_dict"),
    assume("torch.profiler._memory_profiler", "experimental_event_tree", "alloc_size"),
)

Event = Any  # A node of the tree of events. Its `extra_fields` depend on its kind.
ALLOCATION = "[memory]"
DERIVATIVE = "autograd::engine::evaluate_function: "
COMPILED_BACKWARD = "CompiledFunctionBackward"
_CPU = _autograd.DeviceType.CPU
# While a frame of any other file of torch's runs, a range of the profiler's may be open.
_OPEN_NO_RANGE = tuple(
    os.path.join(files.TORCH, *path.split("/"))
    for path in (
        *("nn/modules/", "nn/parallel/", "utils/_contextlib.py", "amp/", "optim/"),
        *("multiprocessing/", "distributed/elastic/"),
    )
)


class DeviceWork(NamedTuple):
    """One kernel or copy on a device."""

    name: str
    nanoseconds: int
    launched_at: int
    operator: int  # The id of the innermost operator around its launch, or 0 as for Triton's.


def is_running() -> bool:
    """Whether a profiler is on for this thread. Autograd's threads have that of the caller."""
    return bool(_autograd._profiler_enabled())


def is_in_use() -> bool:
    """Whether any profiler is on, or is warming up, which only its own object knows."""
    module = torch.autograd.profiler
    if is_running() or module._is_profiler_enabled:
        return True
    has_schedule = "ProfilerStep" in module.KinetoStepTracker._step_dict
    others = gc.get_referrers(module.profile) if has_schedule else ()
    return any(
        type(each) is module.profile and each.entered and each.kineto_results is None
        for each in others
    )


def may_have_open_range(filename: str, function: str) -> bool:
    """A range that ends after a restart writes to freed memory, so none may be open for one."""
    is_torchs = filename.startswith(files.TORCH) and not filename.startswith(_OPEN_NO_RANGE)
    return is_torchs or function == "__torch_dispatch__"


def available_device() -> str | None:
    supported = {each.name.lower() for each in torch.profiler.supported_activities()}
    return next((kind for kind in ("cuda", "xpu") if kind in supported), None)


def start(device: str | None) -> None:
    """Records operators and allocations. It leaves out `record_function`, whose ranges are long."""
    names = filter(None, ("cpu", device))
    activities = {getattr(_profiler.ProfilerActivity, name.upper()) for name in names}
    scopes = {_profiler.RecordScope.FUNCTION, _profiler.RecordScope.BACKWARD_FUNCTION}
    shapes = stacks = flops = modules = False
    config = _profiler.ProfilerConfig(
        _profiler.ProfilerState.KINETO,
        shapes,
        True,
        stacks,
        flops,
        modules,
        _profiler._ExperimentalConfig(),
    )
    # Kineto reads this at its first start. Without it, each start and stop prints a line.
    is_set = "KINETO_LOG_LEVEL" in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        _autograd._prepare_profiler(config, activities)
    finally:
        if not is_set:
            del os.environ["KINETO_LOG_LEVEL"]
    _autograd._enable_profiler(config, activities, scopes)  # type: ignore[call-arg]


def wait_for(device: str | None) -> None:
    if device and (module := getattr(torch, device)).is_initialized():
        module.synchronize()


def is_capturing(device: str | None) -> bool:
    """Whether a CUDA graph is being recorded, which no wait for the device may interrupt."""
    is_started = device == "cuda" and torch.cuda.is_initialized()
    return is_started and torch.cuda.is_current_stream_capturing()


def stop() -> Any:
    return _autograd._disable_profiler()


def ignore_operators() -> None:
    """For a forked child, in which Kineto cannot be stopped safely."""
    _autograd._enable_record_function(False)


def roots_of(result: Any) -> list[Event]:
    return sorted(result.experimental_event_tree(), key=lambda event: event.start_time_ns)


def is_hosts(event: Event) -> bool:
    """Whether it is an operator or another range, and no event of a device or its driver."""
    return bool(event.tag == _profiler._EventType.TorchOp)


def function_in(evaluation: Event, name: str) -> Event:
    """The event that has a derivative's number. The one around it lacks that after a hook."""
    if number_of(evaluation) >= 0:
        return evaluation
    return next((each for each in evaluation.children if each.name == name), evaluation)


def number_of(event: Event) -> int:
    """For an operator, autograd's next free number. For a derivative, its own. Else -1."""
    return int(getattr(event.extra_fields, "sequence_number", -1))


def forward_threads(events: Iterable[Any]) -> dict[int, int]:
    """By each derivative's id, the thread that gave it its number. The tree lacks this."""
    return {each.correlation_id(): thread for each in events if (thread := each.fwd_thread_id())}


def device_work(events: Iterable[Any]) -> Iterator[DeviceWork]:
    """Joins what a device has run to the calls that launched it, for the threads that we profile.

    A launch and its kernels share an id of the driver's. Operators have ids too, from another
    series. The driver reports the launches of all threads.
    """
    launches, on_device, threads = {}, [], set()
    for event in events:
        kind = event.activity_type()
        if kind.endswith(("_runtime", "_driver")):
            launches[event.correlation_id()] = event
        elif event.device_type() == _CPU:
            threads.add(event.device_resource_id())
        elif kind in ("kernel", "gpu_memcpy", "gpu_memset"):
            on_device.append(event)
    for event in on_device:
        launch = launches.get(event.correlation_id())
        if launch is not None and launch.device_resource_id() in threads:
            middle = launch.start_ns() + launch.duration_ns() // 2
            yield DeviceWork(
                event.name(), event.duration_ns(), middle, launch.linked_correlation_id()
            )
