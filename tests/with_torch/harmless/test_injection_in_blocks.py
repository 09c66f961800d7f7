"""An interrupt, and then a fault, while a block such as `profile` opens, runs and closes.

They come from a profile function, since before Python 3.12 a profile needs the trace function.
An interrupt arrives where CPython handles signals: as a function starts, or a native call returns.
A fault arrives only at the latter, since no function can catch one before it has started.
"""

import gc
import inspect
import os
import random
import sys
import warnings
from typing import NamedTuple

import pytest
import torch
from torch.utils import _python_dispatch

import fastframes.torch as fft
from fastframes.torch import _faults
from support import PACKAGE, notes

pytestmark = pytest.mark.has_faults
SEED = os.environ.get("FASTFRAMES_SEED", "0")
STAGES = ["opening", "running", "closing"]


class Injected(Exception):
    pass


class Place(NamedTuple):
    stage: str
    filename: str
    lineno: int
    event: str


class Injector:
    """Raises `error` when our code first gets to `place`, and lists the places that it passes."""

    def __init__(self, place=None, error=None):
        self.place, self.error = place, error
        self.stage, self.passed, self.has_raised = "opening", {}, False

    def __call__(self, frame, event, _):
        code = frame.f_code
        # A generator is also resumed to be closed, and could then pass no exception on.
        starts = event == "call" and not code.co_flags & inspect.CO_GENERATOR
        if (starts or event == "c_return") and code.co_filename.startswith(PACKAGE):
            place = Place(self.stage, code.co_filename, frame.f_lineno, event)
            self.passed[place] = None
            if place == self.place:
                self.has_raised = True
                raise self.error  # This also unsets the profile function.


def training_step():
    weight = torch.nn.Parameter(torch.arange(4.0))
    mask = torch.tensor([0, 0, 0, -torch.inf])
    loss = (weight.sin() + mask).softmax(0).square().sum()
    loss.backward()
    with torch.no_grad():
        weight -= weight.grad
    return loss.item(), weight.tolist()


def run(block, injector):
    """What the program returns or raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            sys.setprofile(injector)
            with block():
                injector.stage = "running"
                result = training_step()
                injector.stage = "closing"
        except (Injected, KeyboardInterrupt) as error:
            return type(error)
        finally:
            sys.setprofile(None)
    return result


def state_of_the_process():
    monitoring = getattr(sys, "monitoring", None)
    return {
        "hooks": {hook for hook, now in fft.status().items() if now.startswith("active")},
        "dispatch modes": _python_dispatch._get_current_dispatch_mode_stack(),
        "in a dispatch mode": _python_dispatch.is_in_torch_dispatch_mode(),
        "included keys": repr(torch._C._dispatch_tls_local_include_set()),
        "excluded keys": repr(torch._C._dispatch_tls_local_exclude_set()),
        "torch function": torch._C._is_torch_function_enabled(),
        "grad mode": torch.is_grad_enabled(),
        "anomaly mode": (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        "torch's profiler": torch.autograd._profiler_enabled(),
        "collector": gc.isenabled(),
        "trace function": sys.gettrace(),
        "monitoring": monitoring and list(map(monitoring.get_tool, range(6))),
    }


def assert_a_profile_measures():
    with fft.profile() as recording:
        torch.ones(256)
    assert list(recording.by_line("allocated_bytes").values()) == [1024]


def assert_find_nans_finds():
    with pytest.raises(FloatingPointError), fft.find_nans():
        (-torch.ones(())).log().item()


def assert_a_cut_is_found():
    with pytest.raises(RuntimeError, match="element 0") as caught, fft.find_lost_gradients():
        torch.nn.Parameter(torch.ones(())).detach().backward()
    assert "cut off by detach()" in notes(caught.value)


BLOCKS = {
    fft.profile: assert_a_profile_measures,
    fft.find_nans: assert_find_nans_finds,
    fft.find_lost_gradients: assert_a_cut_is_found,
}


def places_in(block, stage, most, events):
    BLOCKS[block]()
    run(block, Injector())  # The first run fills caches, and so passes more places.
    probe = Injector()
    assert run(block, probe) == training_step()
    places = [each for each in probe.passed if each.stage == stage and each.event in events]
    return random.Random(SEED).sample(places, min(most or len(places), len(places)))


def each_stage_of_each_block(test):
    sizes = [5, pytest.param(None, marks=pytest.mark.slow, id="all")]
    for name, values in {"block": BLOCKS, "stage": STAGES, "most": sizes}.items():
        test = pytest.mark.parametrize(name, values)(test)
    return test


@each_stage_of_each_block
@pytest.mark.slow_but_for(3)
def test_an_interrupt_gets_through_and_leaves_nothing(block, stage, most):
    before, raised = state_of_the_process(), 0
    for place in places_in(block, stage, most, ("call", "c_return")):
        outcome = run(block, interrupt := Injector(place, KeyboardInterrupt))
        assert (outcome is KeyboardInterrupt) == interrupt.has_raised, place
        assert state_of_the_process() == before, place
        BLOCKS[block]()
        raised += interrupt.has_raised
    assert raised


@each_stage_of_each_block
@pytest.mark.slow_but_for(3)
def test_a_fault_is_told_and_the_program_goes_on(block, stage, most):
    before, raised = state_of_the_process(), 0
    for place in places_in(block, stage, most, ("c_return",)):
        _faults.forget()
        told = len(_faults.history)
        outcome = run(block, fault := Injector(place, Injected))
        # A block may refuse to open. Once the program runs in it, nothing of ours may stop that.
        if not (stage == "opening" and outcome is Injected):
            assert outcome == training_step(), place
            assert (len(_faults.history) > told) == fault.has_raised, place
        assert state_of_the_process() == before, place
        BLOCKS[block]()
        raised += fault.has_raised
    assert raised
