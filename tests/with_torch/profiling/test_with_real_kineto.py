"""A CUDA build's own Kineto, with stand-ins for the driver and for CUPTI."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import python, run_code

TRITON = importlib.util.find_spec("triton")
pytestmark = pytest.mark.skipif(
    not (torch.version.cuda and TRITON and sys.platform == "linux") or torch.cuda.is_available(),
    reason="it needs a CUDA build with Triton's headers, and no GPU",
)

DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int cuDriverGetVersion(int* version) { *version = 99000; return 0; }
int cuInit(unsigned flags) { printf("GPU %s\\n", getenv("CUDA_VISIBLE_DEVICES")); return 100; }
"""


@pytest.fixture
def driver(tmp_path):
    """The environment in which the stand-in is found."""
    (tmp_path / "driver.c").write_text(DRIVER)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"], cwd=tmp_path, check=True
    )
    return {"LD_LIBRARY_PATH": str(tmp_path)}


def test_kineto_starts_when_the_program_first_uses_the_device(driver):
    code = """
        import torch, fastframes.torch as fft
        with fft.profile():
            print(torch.autograd._profiler_enabled())
            call_at_initialization, _ = torch.cuda._queued_calls[-1]  # No real device can start.
            call_at_initialization()
            print(torch.autograd._profiler_enabled())
    """
    printed = run_code(code, env=driver).split()
    assert [word for word in printed if word in ("False", "True")] == ["False", "True"]


def test_the_driver_starts_after_the_script_has_chosen_its_gpu(tmp_path, driver):
    (tmp_path / "train.py").write_text(
        "import os, torch\n"
        "x = torch.ones((), requires_grad=True).sin()\n"
        "os.environ['CUDA_VISIBLE_DEVICES'] = '3'\n"
        "x.backward()\n"
    )
    command = "-m", "fastframes", "run", "--profile", "train.py"
    result = python(*command, cwd=tmp_path, env=driver)
    assert set(result.stdout.splitlines()) == {"GPU 3"}


@pytest.fixture(scope="module")
def cupti(tmp_path_factory):
    library = tmp_path_factory.mktemp("cupti") / "stand_in.so"
    headers = Path(TRITON.origin).parent / "backends" / "nvidia" / "include"
    source = Path(__file__).with_name("stand_in_cupti.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", "-I", headers, "-o", library, source], check=True)
    return library


@pytest.mark.skipif(torch.__version__ < "2.13", reason="its Kineto does not take the stand-in")
@pytest.mark.parametrize("events_in_sample", [1, 10**6])
@pytest.mark.parametrize("is_busy", [False, True])
def test_each_launch_has_its_line(cupti, events_in_sample, is_busy):
    printed = run_code(
        f"""
        import ctypes, threading, torch, fastframes.torch as fft
        from fastframes.torch._profiling.torch_api import accelerators
        from fastframes.torch._profiling import kineto_session

        cupti = ctypes.CDLL({str(cupti)!r})
        ctypes.c_int.in_dll(cupti, "is_another_thread_in_a_call").value = {is_busy}
        kineto_session._EVENTS_IN_SAMPLE = {events_in_sample}
        kineto_session._SECONDS_ON_DEVICE = 0.02
        accelerators.is_initialized = lambda: True

        class Custom(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.clone())

            @staticmethod
            def backward(ctx, gradient):
                cupti.launch(2000, False)
                return gradient

        with fft.profile() as recording:
            for _ in range(20):
                cupti.launch(2000, False)
                cupti.launch(2000, True)
                other = threading.Thread(target=cupti.launch, args=[2000, False])
                _ = other.start(), other.join()
            for _ in range(20):
                Custom.apply(torch.ones(1, requires_grad=True)).backward()
        assert not (remarks := recording._bare_report().profile.remarks), remarks
        lines = recording.by_line("device_seconds").items()
        print(sorted((line, time >= 0.04) for (_, line), time in lines))
        """,
        env={"LD_PRELOAD": str(cupti)},
    )
    assert printed.strip() == str([(17, True), (22, True), (23, True)])


def test_it_says_if_cupti_does_not_start(cupti):
    printed = run_code(
        f"""
        import ctypes, torch, fastframes.torch as fft
        from fastframes.torch._profiling.torch_api import accelerators

        cupti = ctypes.CDLL({str(cupti)!r})
        ctypes.c_int.in_dll(cupti, "is_taken").value = True
        accelerators.is_initialized = lambda: True
        with fft.profile() as recording:
            cupti.launch(1, False)
        print(recording._bare_report().profile.remarks)
        """,
        env={"LD_PRELOAD": str(cupti)},
    )
    assert "The device was not timed" in printed
