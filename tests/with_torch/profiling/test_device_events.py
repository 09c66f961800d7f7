"""A profile on a device, with real events of the host's and made-up ones of the driver's."""

import threading
import time

import pytest
import torch
from torch.autograd import DeviceType

import fastframes.torch as fft
from fastframes.torch._profiling import device_waits, kineto_session
from fastframes.torch._profiling.torch_api import accelerators, kineto
from profiled_lines import by_mark, ones


class Event:
    def __init__(self, name, correlation, thread, start, duration):
        self.answers = {
            "device_type": DeviceType.CPU if name.startswith("cu") else DeviceType.CUDA,
            "correlation_id": correlation,
            "device_resource_id": thread,
            "start_ns": start,
            "duration_ns": duration,
            "name": name,
            "is_user_annotation": False,
        }

    def __getattr__(self, method):
        assert hasattr(torch._C._autograd._KinetoEvent, method)
        return lambda: self.answers[method]


class Device:
    """Adds the events of its launches to Kineto's."""

    def __init__(self, monkeypatch):
        self.is_initialized, self.has_cupti, self.starts, self.waits = True, True, 0, 0
        self._added, self._real = [], []
        start, stop = kineto.start, kineto.stop

        def start_on_host(device, *options, **named):
            self.starts += 1
            start(None, *options, **named)

        def stop_with_device():
            self._real = stop().events()
            return self

        monkeypatch.setattr(kineto, "available_device", lambda: "cuda")
        monkeypatch.setattr(kineto, "start", start_on_host)
        monkeypatch.setattr(kineto, "stop", stop_with_device)
        monkeypatch.setattr(accelerators, "is_initialized", lambda: self.is_initialized)
        monkeypatch.setattr(accelerators, "has_driver_to_start", lambda: not self.is_initialized)
        monkeypatch.setattr(accelerators, "synchronize", self._synchronize)
        monkeypatch.setattr(accelerators, "flush_activities", lambda: None)  # CUPTI needs a driver.

    def launch(self, microseconds, call="cuLaunchKernel", thread=None):
        """As CUPTI does, it names the thread by the low half of its pthread id."""
        now, id = time.time_ns(), len(self._added) + 1
        thread = thread or threading.get_ident() % 2**32
        time.sleep(0.001)  # launch
        self._added += [
            Event(call, id, thread, now, time.time_ns() - now),
            Event("kernel", id, 7, now + 10**9, microseconds * 1000),
        ]

    def _synchronize(self):
        self.waits += 1
        self._added.append(Event("cudaDeviceSynchronize", 0, 1, time.time_ns(), 1))

    def events(self):
        added, self._added = self._added, []
        return [*self._real, *added * self.has_cupti]


@pytest.fixture
def device(monkeypatch):
    return Device(monkeypatch)


def microseconds(recording, phase):
    lines = by_mark(recording, "device_seconds", phase=phase, callees=True)
    return {mark: round(seconds * 1e6) for mark, seconds in lines.items() if mark != "launch"}


def test_a_kernel_goes_to_the_line_that_launched_it(device):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            device.launch(5)  # backward
            return gradient

    with fft.profile() as recording:
        device.launch(1)  # bare
        device.launch(2, "cudaGraphLaunch")  # replay
        device.launch(30, "cudaStreamSynchronize")  # no work
        device.launch(40, thread=1)  # another thread's
        y = Custom.apply(ones(1))  # custom
        y.backward()
    assert microseconds(recording, "forward") == {"bare": 1, "replay": 2}
    assert microseconds(recording, "backward") == {"custom": 5, "backward": 5}
    assert not any("was not timed" in each for each in recording._bare_report().profile.remarks)


@pytest.mark.holds_without_hooks
def test_it_says_if_the_device_gives_no_events(device):
    device.has_cupti = False
    with fft.profile() as recording:
        device.launch(1)
    assert "was not timed" in recording._bare_report().profile.remarks[0]


def test_kineto_waits_until_the_program_has_started_the_driver(device):
    device.is_initialized = False
    with fft.profile() as recording:
        time.sleep(0.11)
        torch.ones(256)  # early
        assert device.starts == 0
        ones(1).sin().backward()
        assert device.starts > 0
    assert by_mark(recording, "allocated_bytes") == {"early": 1024}


@pytest.mark.holds_without_hooks
def test_lines_of_plain_python_do_not_make_it_flush_often(device, monkeypatch):
    monkeypatch.setattr(kineto_session, "_SECONDS_ON_DEVICE", 1000)
    monkeypatch.setattr(kineto_session, "_EVENTS_PER_SECOND", 0)
    with fft.profile():
        for _ in range(50_000):
            sorted(range(50))
    assert device.starts == 3  # To learn the thread's id, for a sample, and for the rest.


@pytest.mark.holds_without_hooks
def test_it_does_not_wait_for_the_device_during_a_capture_or_for_ever(device, monkeypatch):
    waits, graph = device_waits.DeviceWaits(), object()
    waits.begin_capture(graph)
    assert (waits.wait(), device.waits) == (False, 0)
    waits.end_capture(graph)
    assert (waits.wait(), device.waits) == (True, 1)

    stuck = threading.Event()
    monkeypatch.setattr(device_waits, "_MOST_SECONDS", 0.01)
    monkeypatch.setattr(accelerators, "synchronize", stuck.wait)
    assert not waits.wait()
    stuck.set()
