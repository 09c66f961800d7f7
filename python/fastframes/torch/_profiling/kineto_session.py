"""Starts and stops Kineto, the engine of torch's profiler, which gives events only when it stops.

Stopping is safe outside a backward pass. Starting again is unsafe while a range (an event that has
begun) of the last run is open, since its end would write to freed memory. Gloo's threads inherit
the profiler with each collective, and may be inside an operator at any stop, so with gloo only the
runs of autograd nodes are recorded.
"""

import itertools
import time
from typing import Any, NamedTuple

from .._internals import autograd
from .device_waits import DeviceWaits
from .torch_api import accelerators, kineto
from .torch_api.kineto import KinetoEvents

# Flushes are rarer when a device is in use, since each waits for the device and takes longer.
_SECONDS_BETWEEN_FLUSHES, _SECONDS_ON_DEVICE = 0.1, 2.0
# A flush is put off while torch's native code is on the stack, but only this often, since a program
# may stay there for good. The user's lines run for about a millisecond between two tries.
_TRIES_UNTIL_OVERDUE = 200
_NANOSECONDS_UNTIL_RESTART = 1_000_000
MOST_RECORDS = 500_000  # The most spans and allocations to keep between two flushes.
# Operators are recorded while a budget of events lasts, and again once time has refilled it.
_EVENTS_IN_SAMPLE, _EVENTS_PER_SECOND = 6000, 3000
_EVENTS_PER_RECORD = 5  # Kineto gives no count while it runs, so the records stand in for one.

_NO_DERIVATIVES = (
    "A range of torch's profiler stayed open for long. Meanwhile, backward work went to its "
    "`backward()` call, and no device was timed."
)
_NO_DEVICE_TIME = (
    "The device was not timed, since its tracing library (CUPTI) gave no events. Another tool may "
    "hold it. Run with KINETO_LOG_LEVEL=2 to see why."
)
_LOST_KERNELS = "The device was still busy at the end, so its last kernels are not counted."
_GLOO = "No operators are listed once gloo is in use, since recording its threads is not safe."
_NEVER_STARTED = (
    "No operators are listed, since recording them would have started the GPU's driver."
)


class Due(NamedTuple):
    """The next flush is due after this much time, or this many spans and allocations."""

    nanoseconds: int
    records: int


class KinetoSession:
    def __init__(self, has_memory: bool) -> None:
        self.is_running = False
        self.has_all_operators = True
        self.has_gloo = kineto.has_gloo_group()
        self.device_waits = DeviceWaits()
        self.ranges = kineto.new_range_closer()
        self.has_memory, self._reader = has_memory, kineto.EventReader()
        self._device: str | None = None
        self._has_started = self._has_operators = False
        self._has_timed_device = self._has_driver_calls = False
        self._budget: float = _EVENTS_IN_SAMPLE
        self._refilled_at, self._tries = time.perf_counter(), 0
        self._waits_for_native_range = self._is_stopped_for_good = False
        self._needs_operators = self._is_beyond_budget = False
        # Kineto's last result, until it has been read. Only reading it shows if a range is open.
        self._unread: list[Any] = []
        self._remarks: dict[str, None] = {}

    def remarks(self) -> list[str]:
        remarks = list(self._remarks)
        if self._has_timed_device and not self._has_driver_calls:
            remarks.append(_NO_DEVICE_TIME)
        if self.has_gloo:
            remarks.append(_GLOO)
        if not self._has_started:
            remarks.append(_NEVER_STARTED)
        return remarks

    def due(self) -> Due:
        if self._waits_for_native_range or self._is_beyond_budget:
            return Due(_NANOSECONDS_UNTIL_RESTART, MOST_RECORDS)
        seconds = _SECONDS_ON_DEVICE if self._is_on_device() else _SECONDS_BETWEEN_FLUSHES
        nanoseconds = int(seconds * 1e9)
        if self.is_running and self._has_operators:
            return Due(nanoseconds, int(self._budget / _EVENTS_PER_RECORD) + 1)
        return Due(nanoseconds, MOST_RECORDS)

    def ask_for_operators(self) -> bool:
        """Has the next start record operators for a moment. Returns false if none is needed."""
        self._needs_operators = not (self._has_operators or self.has_gloo)
        return self._needs_operators

    def start(self, may_start_driver: bool = False) -> None:
        """Starts Kineto, unless it is running or cannot start safely here.

        Starting it starts the GPU's driver. `may_start_driver` allows that, for a backward pass or
        a device's first use, which start the driver anyway.
        """
        if self.is_running and kineto.is_on_for_this_thread():
            return
        if not self._can_start(may_start_driver):
            self.has_all_operators = False
            if self._has_started and (may_start_driver or self._is_on_device()):
                self._remarks[_NO_DERIVATIVES] = None
            return
        now = time.perf_counter()
        self._budget += (now - self._refilled_at) * _EVENTS_PER_SECOND
        self._budget, self._refilled_at = min(self._budget, _EVENTS_IN_SAMPLE), now
        is_cheap_to_stop = self._has_operators and not self._is_on_device()
        self._has_operators = self._budget >= _EVENTS_IN_SAMPLE / (8 if is_cheap_to_stop else 1)
        self._is_beyond_budget = self._needs_operators and not self._has_operators
        self._has_operators |= self._needs_operators
        self._needs_operators = False
        if self.has_gloo:
            self._has_operators = self.has_memory = False
        self.has_all_operators &= self._has_operators
        if not self._has_started:
            self._device = kineto.available_device()
            self._reader.learn_own_id(self._device)
        self.is_running, self._waits_for_native_range = True, False
        kineto.start(self._device, self._has_operators, self.has_memory)
        if not self._has_started:
            self._has_started = True
            kineto.stop_polling()
            kineto.survive_end_of_thread()

    def is_ready_to_stop(self) -> bool:
        """Whether Kineto should stop here. If so, this has waited for the devices to finish."""
        if autograd.is_in_backward():
            return False
        if not self.is_running and not self._waits_for_native_range:
            return True
        if kineto.is_called_from_torch():
            self._tries += 1
            if self._tries <= _TRIES_UNTIL_OVERDUE:
                return False
        self._tries = 0
        return not (self.is_running and self._device) or self.device_waits.wait()

    def prepare_to_end(self) -> None:
        if self.is_running and self._device and not self.device_waits.wait():
            self._remarks[_LOST_KERNELS] = None

    def stop(self, records: int) -> KinetoEvents:
        """Stops Kineto and returns its events. After an interrupt, it may be called again.

        `records` is the number of spans and allocations since Kineto started.
        """
        has_device = self._is_on_device()
        if self.is_running and kineto.is_on_for_this_thread():
            if has_device:
                accelerators.flush_activities()
            self.ranges.close_open_blocks()
            # `starmap` stops it and keeps the result natively, so no interrupt can come in between.
            self._unread.extend(itertools.starmap(kineto.stop, [()]))
        self.is_running = False
        if not self._unread:
            return KinetoEvents()
        events = self._reader.read(
            self._unread[0], self._has_operators, has_device, self.has_memory
        )
        self._has_timed_device |= has_device
        self._has_driver_calls |= events.has_driver_calls
        if self._has_operators and not self._is_beyond_budget:
            self._budget -= max(events.count, records)
        # Native code ends its range before it returns. We cannot see the end of any other range.
        self._waits_for_native_range = events.has_open_range and kineto.is_called_from_torch()
        self._is_stopped_for_good = events.has_open_range and not self._waits_for_native_range
        self._unread.clear()
        return events

    def _can_start(self, may_start_driver: bool) -> bool:
        if self._is_stopped_for_good or self._unread or autograd.is_in_backward():
            return False
        if accelerators.is_parents():
            return False
        if self._waits_for_native_range:
            return not kineto.is_called_from_torch()
        return self._has_started or may_start_driver or not accelerators.has_driver_to_start()

    def _is_on_device(self) -> bool:
        return bool(self._device) and accelerators.is_initialized()
