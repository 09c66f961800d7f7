"""The join of a device's kernels to their launches, on events in the form that Kineto gives."""

import pytest
import torch
from torch.autograd import DeviceType

import fastframes.torch as fft
from fastframes.torch._internals import kineto

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="events have no kind there")


class Event:
    def __init__(self, kind, correlation, thread, start=0, duration=0, name="", linked=0):
        on_host = kind.endswith(("_runtime", "_driver"))
        self.answers = {
            "activity_type": kind,
            "device_type": DeviceType.CPU if on_host else DeviceType.CUDA,
            "correlation_id": correlation,
            "linked_correlation_id": linked,
            "device_resource_id": thread,
            "start_ns": start,
            "duration_ns": duration,
            "name": name,
            "fwd_thread_id": 0,
        }

    def __getattr__(self, method):
        assert hasattr(torch._C._autograd._KinetoEvent, method)
        return lambda: self.answers[method]


class WithDevice:
    """A real result, in which each operator of a kind has launched a kernel."""

    def __init__(self, result):
        self.experimental_event_tree, self._real = result.experimental_event_tree, result.events()

    def events(self):
        added = []
        for event in self._real:
            if event.name() in ("aten::sin", "aten::cos", "aten::tan"):
                # The driver's ids are also some operators'. Triton's launches are in no operator.
                id, thread = len(added) + 1, event.device_resource_id()
                is_tritons = event.name() == "aten::tan"
                kind, linked = (
                    ("cuda_driver", 0) if is_tritons else ("cuda_runtime", event.correlation_id())
                )
                when = event.start_ns(), event.duration_ns()
                added += [
                    Event(kind, id, thread, *when, linked=linked),
                    Event("kernel", id, 7, when[0] + 10**9, 1000, "kernel", linked),
                    Event("cuda_sync", id, 7, when[0], 10**6),
                    Event(kind, id + 1, thread + 1, *when),  # Another thread's.
                    Event("kernel", id + 1, 8, when[0], 10**6),
                ]
        return [*self._real, *added]


def test_a_kernel_goes_to_the_line_that_launched_it(monkeypatch):
    start, stop = kineto.start, kineto.stop
    monkeypatch.setattr(kineto, "available_device", lambda: "cuda")
    monkeypatch.setattr(kineto, "start", lambda device: start(None))
    monkeypatch.setattr(kineto, "stop", lambda: WithDevice(stop()))
    x = torch.ones(2, requires_grad=True)
    with fft.profile() as recording:
        y = x.sin()
        x.tan()
        y.sum().backward()

    def microseconds(phase):
        lines = recording.by_line("device_seconds", phase=phase)
        return [round(lines[place] * 1e6) for place in sorted(lines)]

    assert (microseconds("forward"), microseconds("backward")) == ([1, 1], [1])
    assert min(recording.by_line("device_seconds", phase="forward")) in recording.by_line(
        "device_seconds", phase="backward"
    )
