"""A pytest plugin: Inductor writes and runs its real CUDA code for fake tensors, with no GPU.

It needs a CUDA build of torch. A launch only notes the kernel's name, and a CUDA graph calls the
function that it would capture.
"""

# ruff: noqa: E402

import contextlib
import os
from types import SimpleNamespace

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # It is read on import.

import torch
import torch.utils._triton
import triton
from triton.backends.compiler import GPUTarget

GPU = SimpleNamespace(
    name="NVIDIA A100",
    gcnArchName="A100",
    major=8,
    minor=0,
    warp_size=32,
    multi_processor_count=108,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    total_memory=40 << 30,
    L2_cache_size=40 << 20,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=166912,
    shared_memory_per_multiprocessor=167936,
)

launched = []
# What the device raises, by a part of the name of the launch, or at a CUDA graph's "replay".
errors = {}


def returning(value):
    return lambda *args, **kwargs: value


def raise_for(name):
    for part, error in errors.items():
        if part in name:
            raise RuntimeError(error)


class Kernel:
    def __init__(self, name, *args, **kwargs):
        self.inductor_meta = {"kernel_name": name}
        self.fn = SimpleNamespace(cache_key=name)
        self.size_hints, self.device_props = {}, SimpleNamespace(type="cuda")

    def clone_args(self, *args, **kwargs):
        return args, kwargs

    def run(self, *args, **kwargs):
        raise_for(self.inductor_meta["kernel_name"])
        launched.append(self.inductor_meta["kernel_name"])


def captured(function, *args, **kwargs):
    def replay(inputs):
        raise_for("replay")
        return function(inputs)

    return replay


class AnyDevice(contextlib.nullcontext):
    def __init__(self, index):
        super().__init__()


def allocating_on(device):
    return lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype, device=device)


target = GPUTarget("cuda", 80, 32)
triton.runtime.driver.set_active(SimpleNamespace(get_current_target=returning(target)))
vars(torch.utils._triton).update(
    has_triton=returning(True), triton_hash_with_backend=returning("simulated")
)
vars(torch.cuda).update(
    {
        name: returning(0)
        for name in ("current_device", "_exchange_device", "_maybe_exchange_device")
    },
    **{name: returning(None) for name in ("set_device", "synchronize", "_lazy_init")},
    get_device_properties=returning(GPU),
    get_device_capability=returning((GPU.major, GPU.minor)),
    get_device_name=returning(GPU.name),
    _DeviceGuard=AnyDevice,
)
torch._C._cuda_getCurrentRawStream = returning(0)
vars(torch._C._dynamo.guards).update(
    _empty_strided_cuda=allocating_on("cuda:0"),
    _empty_strided_cpu=allocating_on("cpu"),
    _empty_strided_cpu_pinned=allocating_on("cpu"),
    _reinterpret_tensor=lambda t, size, stride, offset=0: t.new_empty_strided(size, stride),
    copy_if_misaligned=lambda tensor: tensor,
    assert_alignment=returning(None),
)

# These bind some of the above when they are imported.
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, config
from torch._inductor.async_compile import AsyncCompile

CudaInterface.Worker.get_device_properties = staticmethod(returning(GPU))
AsyncCompile.triton = lambda self, *args, **kwargs: Kernel(*args, **kwargs)
AsyncCompile.cpp_pybinding = returning(returning(None))
compile_fx.cudagraphify = captured
# Each of these would run something for real.
config.shape_padding = config.joint_graph_constant_folding = config.cpp.vec_isa_ok = False
torch.autograd.set_multithreading_enabled(False)

mode = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
