"""An interrupt, and then a fault, in each of our callbacks in turn.

Every callback in the tables is tried, so a new one needs a workload that reaches it.
"""

import _thread
import contextlib
import gc
import os
import random
import sys
import time
import warnings

import pytest
import torch

import fastframes.torch as fft
from fastframes import _core
from fastframes.torch._hooks import patching
from fastframes.torch._hooks.registry import HOOKS
from fastframes.torch._internals.dynamo import hide
from support import PACKAGE
from workloads_for_hooks import WORKLOADS

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.13", reason="some workloads need a newer torch"),
    pytest.mark.has_faults,
]
SEED = os.environ.get("FASTFRAMES_SEED", "0")


def name_of(callback):
    return f"{str(callback.__module__).rpartition('torch.')[2]}.{callback.__name__}"


# Native callbacks run no instruction at which an exception could arrive.
CALLBACKS = {
    name_of(callback)
    for hook in HOOKS.values()
    for patch in hook.patches
    for callback in patch.callbacks.values()
    if hasattr(callback, "__code__")
}


class Injected(Exception):
    pass


class Injector:
    """Raises `error` inside the first call of one callback: at its nth line, or as it returns."""

    def __init__(self, callback=None, error=None, lines=0):
        self.callback, self.error, self.lines = callback, error, lines
        self.reached, self.has_raised = {}, False
        self._outermost = None

    def around(self, callback):
        name = name_of(callback)

        def arm(*args, **kwargs):
            self.reached[name] = None
            if name == self.callback and not self.has_raised:
                sys.settrace(self.trace)
            return NotImplemented

        hide(arm.__code__)
        hide(callback.__code__)
        return _core.Wrapper(callback, print, instead=arm)

    def trace(self, frame, event, _):
        self._outermost = self._outermost or frame
        # A generator that is being closed, like any finalizer, could pass no exception on.
        if not frame.f_code.co_filename.startswith(PACKAGE) or frame.f_code.co_flags & 0x20:
            return None
        self.lines -= event == "line"
        if self.lines < 0 or (event == "return" and frame is self._outermost):
            self.has_raised, self._outermost = True, None
            raise self.error
        return self.trace

    @contextlib.contextmanager
    def in_place(self):
        shielded = patching.shielded

        def with_injector(*args, **callbacks):
            for role, callback in callbacks.items():
                if hasattr(callback, "__code__"):
                    callbacks[role] = self.around(callback)
            return shielded(*args, **callbacks)

        patching.shielded = with_injector
        torch.compiler.reset()
        try:
            with fft.enabled(), fft.record() as recording, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield recording
        finally:
            patching.shielded = shielded


hide(Injector.trace.__code__)


class Small(torch.nn.Module):
    def forward(self, x, flag):
        return x + 1 if flag else -x


def what_a_recording_sees():
    torch.compiler.reset()
    function = torch.compile(Small(), backend="eager")
    with fft.record() as recording:
        for flag in (True, False):
            function(torch.ones(2), flag)
        fft.symbolic_trace(lambda x: x + 1)
    recording.check(recompiles=1, min_compiles=2)
    assert all(each.seconds > 0 for each in recording.compiles)
    return [(o.kind, o.stack[-1].line) for o in (*recording.origins, *recording.recompiles)]


def assert_nothing_is_left(threads, expected):
    deadline = time.monotonic() + 60
    while _thread._count() > threads and time.monotonic() < deadline:
        time.sleep(0.001)
    assert _thread._count() <= threads
    assert _core.time_collection not in gc.callbacks
    assert sorted(what_a_recording_sees()) == sorted(expected)


def run(workload, injector):
    """What the workload returns or raises, and the recording."""
    with injector.in_place() as recording:
        try:
            return WORKLOADS[workload].run(), recording
        except BaseException as error:
            return type(error), recording


def callbacks_of(workload):
    """Each callback is tried in the workload that has the most of its name."""
    starts = {start: key for key, each in reversed(WORKLOADS.items()) for start in each.reaches}

    def workload_of(name):
        return starts.get(max(filter(name.startswith, starts), key=len, default=None))

    return sorted(name for name in CALLBACKS if workload_of(name) == workload)


@pytest.mark.holds_without_hooks
def test_every_callback_has_a_workload():
    assert callbacks_of(None) == []


@pytest.mark.parametrize(
    "workload",
    # Building one of AOTInductor's packages for each injection takes a minute in all.
    [
        pytest.param(name, marks=pytest.mark.slow(in_ci=n % 3 == 0 and "packag" not in name))
        for n, name in enumerate(WORKLOADS)
    ],
)
def test_in_each_callback(workload):
    outcome, recording = run(workload, probe := Injector())
    recording.check()
    assert set(callbacks_of(workload)) - set(probe.reached) == set()
    expected, threads = what_a_recording_sees(), _thread._count()

    for callback in callbacks_of(workload):
        chance = random.Random(f"{SEED} {callback}")
        interrupt = Injector(callback, KeyboardInterrupt, chance.choice([0, 2, 5, 20, 10**9]))
        assert run(workload, interrupt)[0] is KeyboardInterrupt, callback
        assert_nothing_is_left(threads, expected)

        fault = Injector(callback, Injected, chance.choice([0, 2, 5, 20, 10**9]))
        result, recording = run(workload, fault)
        assert (result, fault.has_raised) == (outcome, True), callback
        with pytest.raises(RuntimeError, match="had a fault: Injected"):
            recording.check(recompiles=100)
        assert_nothing_is_left(threads, expected)


@pytest.mark.slow(in_ci=True)
def test_an_interrupt_at_any_line_of_opening_and_closing_a_recording():
    def open_and_close(lines):
        def trace(frame, event, _):
            nonlocal lines
            code = frame.f_code
            if "_hooks" not in code.co_filename or code.co_name.startswith("<"):
                return None
            if (lines := lines - (event == "line")) < 0:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            with fft.record():
                pass
        finally:
            sys.settrace(None)
        return lines

    expected, threads = what_a_recording_sees(), _thread._count()
    original = torch.export._trace._export
    total = 10**9 - open_and_close(10**9)
    for lines in [*range(0, 12, 2), *random.Random(SEED).sample(range(total), 30), total - 1]:
        with contextlib.suppress(KeyboardInterrupt):
            open_and_close(lines)
        assert set(fft.status().values()) == {"not installed"}
        assert torch.export._trace._export is original
        assert_nothing_is_left(threads, expected)
