"""The state of CUDA and XPU in this process, read without changing it."""

import contextlib
import ctypes
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from . import native_symbols

_FLUSH, _FORCED = "cuptiActivityFlushAll", 1  # Found through libtorch_cpu, which links to CUPTI.
_SECONDS_FOR_THREADS = 0.02


def _modules() -> list[Any]:
    return [module for module in (torch.cuda, torch.xpu) if module._is_compiled()]


def is_initialized() -> bool:
    return any(module.is_initialized() for module in _modules())


def is_parents() -> bool:
    """Whether this is a forked child of a process that had started a driver, which it can't use."""
    return any(module._is_in_bad_fork() for module in _modules())


def has_driver_to_start() -> bool:
    """Whether starting Kineto now would start a driver, which reads CUDA_VISIBLE_DEVICES once."""
    if not _modules() or is_initialized():
        return False
    if torch.version.cuda:
        try:  # Loading the driver does not start it.
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            return False
    return True


def is_capturing_here() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def synchronize() -> None:
    """Waits for each device that the program uses. Waiting for another would take memory on it."""
    if torch.cuda.is_initialized():
        native: Any = torch._C
        for index in filter(native._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
            # Not `synchronize(index)`, which goes back to device 0, and may start a context there.
            native._cuda_setDevice(index)
            native._cuda_synchronize()
    if torch.xpu.is_initialized():
        for index in range(torch.xpu.device_count()):
            torch.xpu.synchronize(index)


def flush_activities() -> None:
    """Has CUPTI hand over its buffers. It keeps one back while any thread is in a call to CUDA."""
    if flush := native_symbols.address_of("torch_cpu", _FLUSH):
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint32)(flush)(_FORCED)


def start_autograd_threads() -> None:
    """Starts autograd's thread for each device, by running an empty backward pass."""
    if torch._C._is_multithreading_enabled():  # Compiled autograd turns it off, and would compile.
        with contextlib.suppress(RuntimeError):  # It refuses inside a transform, such as `vmap`.
            engine = torch.autograd.Variable._execution_engine
            engine.run_backward((), (), False, False, (), True, True)
            if torch.accelerator.device_count():
                time.sleep(_SECONDS_FOR_THREADS)  # Python learns of each a moment later.


def call_at_initialization(callback: Callable[[], object]) -> None:
    """Has torch call back when the program first uses a device, before any work goes there."""
    for module in _modules():
        module._lazy_call(callback)
