"""A pytest plugin: Inductor writes Triton kernels for CPU tensors, and Triton interprets them.

The kernels and the code around them are the real ones. Only the launch differs from a GPU's.
"""

import math
import os
from types import SimpleNamespace

# Both are read on import.
os.environ["TRITON_INTERPRET"] = "1"
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

import numpy as np
import torch._inductor.config
import torch.utils._triton
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.language.extra import libdevice
from triton.runtime import interpreter

# The interpreter has none of these functions, so NumPy computes them.
LIBDEVICE = {
    **{
        name: getattr(np, name) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p")
    },
    **{name: getattr(np, name) for name in ("tan", "tanh", "sinh", "cosh", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("trunc", "isnan", "isinf", "signbit")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("atan", "asinh", "asin", "acos")},
    "rsqrt": lambda x: x**-0.5,
    "pow": np.power,
    "fmod": np.fmod,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}


class NoCompiler:
    """All that Inductor and Triton ask of a driver and a backend when nothing is compiled."""

    def __init__(self, target=None):
        pass

    @staticmethod
    def is_active():
        return False

    @staticmethod
    def supports_target(target):
        return target.backend == "cpu"

    def get_current_target(self):
        return GPUTarget("cpu", 0, 32)

    def parse_options(self, options):
        return SimpleNamespace(**options)

    def hash(self):
        return "interpreted"


def lifted(function):
    def on_blocks(*blocks):
        first = blocks[0]
        result = function(
            *(getattr(getattr(each, "handle", None), "data", each) for each in blocks)
        )
        dtype = tl.int1 if result.dtype == bool else first.dtype
        data = result if result.dtype == bool else result.astype(first.handle.data.dtype)
        kind = tl.block_type(dtype, list(data.shape)) if first.type.is_block() else dtype
        return tl.tensor(interpreter.TensorHandle(data, dtype), kind)

    return on_blocks


def check(condition, message):
    if not condition.data.all():
        raise RuntimeError(message)


triton.backends.backends["cpu"] = triton.backends.Backend(NoCompiler, NoCompiler)
triton.runtime.driver.set_active(NoCompiler())
vars(libdevice).update({name: lifted(function) for name, function in LIBDEVICE.items()})
builder = interpreter.interpreter_builder
builder.options = interpreter.InterpreterOptions(debug=True, sanitize_overflow=False)
builder.create_assert = check
interpreter.InterpreterError = RuntimeError  # As a GPU's launcher raises.
torch.utils._triton.triton_hash_with_backend = NoCompiler().hash
# As defaults, which every thread sees.
for setting, value in {"cpu_backend": "triton", "cpp.vec_isa_ok": False}.items():
    torch._inductor.config._config[setting].default = value
