"""A program computes the same under `find_nans`, and the block still watches afterwards."""

import contextlib
import math
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.ao.quantization import FusedMovingAvgObsFakeQuantize
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import fastframes.torch as fft
from support import marks, notes

needs_key = pytest.mark.skipif(torch.__version__ < "2.13", reason="a dispatch mode must serve")


def complex_matrix():
    return torch.randn(3, 3, dtype=torch.complex64)


def beside_compiled_code(program):
    """Runs it eagerly, but from a compiled function."""
    eager = torch.compiler.disable(program)
    return torch.compile(lambda x: (x + 1, eager())[1], backend="eager")(torch.ones(1))


def pinv():
    return torch.linalg.pinv(complex_matrix())


def lstsq():
    matrix = complex_matrix().requires_grad_()
    solution = torch.linalg.lstsq(matrix, complex_matrix(), driver="gels").solution
    return torch.autograd.grad(solution.abs().sum(), matrix)


def hfft_in_inference_mode():
    with torch.inference_mode():
        return torch.fft.hfft(complex_matrix())


def pinv_beside_compiled_code():
    return beside_compiled_code(pinv)


def error_of_eig():
    matrix = complex_matrix().requires_grad_()
    with pytest.raises(RuntimeError, match="ill-defined") as caught:
        torch.linalg.eig(matrix).eigenvectors.real.sum().backward()
    return type(caught.value)


def singular_values():
    return torch.linalg.svdvals(torch.randn(40, 40))


def error_after_a_write_to_each():
    weight, factor = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * factor).sum()
    torch._foreach_mul_([factor], 5.0)
    with pytest.raises(RuntimeError, match="inplace") as caught:
        loss.backward()
    return type(caught.value)


def autocast_inside_a_kernel():
    with torch.autocast("cpu"):
        return torch.linalg.pinv(torch.randn(3, 8)), torch.mm(torch.randn(2, 3), torch.randn(3, 2))


def uncounted_writes_beside_compiled_code():
    def gradient():
        x, quantize = torch.randn(4, requires_grad=True), FusedMovingAvgObsFakeQuantize()
        return torch.autograd.grad((quantize(x) * quantize.scale + quantize(x)).sum(), x)

    return beside_compiled_code(gradient)


@torch.library.custom_op("unchanged::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return x @ x


@torch.library.custom_op("unchanged::exact_square", mutates_args=())
def exact_square(x: torch.Tensor) -> torch.Tensor:
    return x @ x


exact_square.register_autocast("cpu", torch.float32)


def autocast_inside_custom_operators():
    x = torch.randn(3, 3)
    with torch.autocast("cpu"):
        with FlopCounterMode(display=False):
            counted = square(x)
        uncast = torch.autocast("cpu", enabled=False)(square)(x)
        return square(x), exact_square(x), counted, uncast, square(TwoTensor(x, x)).a


def autocast_beside_compiled_code():
    return beside_compiled_code(autocast_inside_custom_operators)


def graph_of_a_gradient():
    def gradient(x):
        return torch.autograd.grad((x * x + x.sin()).sum(), x)

    return make_fx(gradient, pre_dispatch=True)(torch.randn(3, requires_grad=True)).code


def tangent():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.randn(4, 4), torch.randn(4, 4))
        return forward_ad.unpack_dual(dual.prod(1) + dual.det()).tangent


def exact_after_a_compiled_call():
    torch.compile(torch.sin, backend="eager")(torch.ones(2))
    return singular_values()


class Tagged(torch.Tensor):
    pass


def subclasses():
    made = [Tagged(torch.ones(2)), Tagged([1, 2]), Tagged(2, 3).zero_(), Tagged(np.ones(2, "f"))]
    return [(type(each), each.tolist()) for each in (*made, torch.ones(2).as_subclass(Tagged))]


def subclass_beside_compiled_code():
    return beside_compiled_code(subclasses)


def jit_trace():
    traced = torch.jit.trace(lambda x: (x * 2 + 1) / 2, torch.ones(2))
    return [traced(torch.zeros(2)) for _ in range(3)], str(traced.graph).count("aten::")


def operators_with_special_names():
    bits = torch.tensor([1, 2])
    bits <<= 1
    return bits.__and__(bits >> 1) | 4


def printing_a_nan():
    return repr(torch.zeros(2) / 0)


def fake_tensors():
    with FakeTensorMode():
        fake = torch.ones(2, 3).sin()
        with no_dispatch():
            real = torch.ones(2) + 1
    return fake.shape, real


def what_a_mode_sees():
    seen = []

    class Logging(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append((str(func), len(types)))
            return func(*args, **kwargs or {})

    pair = TwoTensor(torch.zeros(2), torch.zeros(2))
    with Logging():
        (pair - 1).log().nan_to_num()
    return seen


def what_a_torch_function_mode_sees():
    seen = []

    class Logging(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **kwargs or {})

    with Logging():
        weight = nn.Parameter(torch.ones(2))
        (weight - 2).log().nan_to_num()
        weight.data = torch.zeros(2)
        weight.data_ptr()
    return seen


def random_numbers_beside_a_nan():
    means = torch.stack([torch.zeros(()) / 0, -torch.zeros(()).log()])
    return torch.normal(means, 1.0), F.rrelu(means, training=True), torch.rand(2)


def freed_parameter():
    weight, freed = nn.Parameter(torch.ones(1000)), torch.ones(1000)
    freed.untyped_storage().resize_(0)
    weight.data = freed
    return weight.shape


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Error detected in")
@pytest.mark.parametrize(
    "program",
    [
        pinv,
        lstsq,
        hfft_in_inference_mode,
        pinv_beside_compiled_code,
        pytest.param(error_of_eig, marks=needs_key),
        pytest.param(singular_values, marks=needs_key),
        pytest.param(exact_after_a_compiled_call, marks=needs_key),
        pytest.param(error_after_a_write_to_each, marks=needs_key),
        uncounted_writes_beside_compiled_code,
        autocast_inside_custom_operators,
        autocast_beside_compiled_code,
        pytest.param(graph_of_a_gradient, marks=needs_key),
        pytest.param(autocast_inside_a_kernel, marks=needs_key),
        pytest.param(tangent, marks=needs_key),
        subclasses,
        subclass_beside_compiled_code,
        jit_trace,
        operators_with_special_names,
        printing_a_nan,
        fake_tensors,
        what_a_mode_sees,
        what_a_torch_function_mode_sees,
        random_numbers_beside_a_nan,
        freed_parameter,
    ],
)
@pytest.mark.slow_but_for(2)
def test_it_gives_the_same(program):
    def outcome():
        torch.manual_seed(0)
        result = program()
        with torch._tensor_str.printoptions(precision=12):
            return repr(result)

    plain = outcome()
    with fft.find_nans():
        watched = outcome()
        with pytest.raises(FloatingPointError) as caught:
            (torch.zeros(1) / 0).item()  # made
    assert watched == plain
    assert marks(caught.value) == ["made"]


@needs_key
def test_the_nan_in_the_gradient_of_a_product_stays():
    x = torch.tensor([2.0, math.inf, 3.0], requires_grad=True)
    with pytest.raises(FloatingPointError) as caught, fft.find_nans():
        x.prod().backward()  # made
    assert marks(caught.value)[0] == "made"
    assert x.grad.isnan().tolist() == [False, True, False]


calls = []


@torch.library.custom_op("unchanged::logged", mutates_args=())
def logged(x: torch.Tensor) -> torch.Tensor:
    calls.append(x)
    return x.log()


logged.register_fake(torch.empty_like)
logged.register_autograd(lambda ctx, grad: logged(-grad))


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("sign", [-1.0, 1.0])
def test_a_custom_operator_runs_once(backend, sign):
    def loss(x):
        return logged(x).sum()

    def run(context):
        calls.clear()
        with context(), contextlib.suppress(FloatingPointError):
            result = function(torch.full((2,), sign, requires_grad=True))
            result.backward() if sign > 0 else result.item()
        return len(calls)

    function = torch.compile(loss, backend=backend) if backend else loss
    plain = run(contextlib.nullcontext)
    assert run(fft.find_nans) == plain
    with pytest.raises(FloatingPointError), fft.find_nans():
        function(-torch.ones(2)).item()


@torch.library.custom_op("unchanged::doubled", mutates_args=["out"])
def double_into(x: torch.Tensor, out: torch.Tensor) -> None:
    calls.append(x)
    out.copy_(x * 2)


@needs_key
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("value", "line"), [(-3.0, "first"), (3.0, "second"), (1.5, "after")])
def test_a_graph_with_custom_operators_still_gives_the_line(backend, value, line):
    def function(x):
        low = logged(x)  # first
        high = logged(2 - x)  # second
        double_into(low + high, total := torch.empty_like(x))
        return total.sqrt().sum()  # after

    calls.clear()
    with pytest.raises(FloatingPointError) as caught, fft.find_nans():
        torch.compile(function, backend=backend)(torch.full((2,), value)).item()
    assert (marks(caught.value), len(calls)) == ([line], 3)


def test_an_operator_that_is_defined_inside_the_block_is_watched():
    with fft.find_nans():

        @torch.library.custom_op("unchanged::late", mutates_args=())
        def late(x: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(np.full(1, np.nan))

        with pytest.raises(FloatingPointError) as caught:
            late(torch.ones(1)).item()
    assert "made by unchanged.late" in notes(caught.value)


@pytest.mark.holds_without_hooks
def test_anomaly_mode_stays_on_until_the_last_threads_block_ends():
    has_begun, may_end = threading.Event(), threading.Event()

    def other():
        with fft.find_nans():
            has_begun.set()
            may_end.wait()

    thread = threading.Thread(target=other)
    thread.start()
    has_begun.wait()
    with fft.find_nans():
        may_end.set()
        thread.join()
        assert torch.is_anomaly_enabled()
    assert not torch.is_anomaly_enabled()


def test_a_compiled_optimizer_gives_the_same_step_and_its_nan_is_found():
    def train(block, eps):
        torch.compiler.reset()
        weight = torch.nn.Parameter(torch.ones(2))
        weight.grad = torch.tensor([0.0, 1.0])
        optimizer = torch.optim.Adam([weight], lr=0.25, eps=eps)
        with block():
            torch.compile(lambda: optimizer.step(), backend="aot_eager")()
        return weight.tolist()

    assert train(fft.find_nans, 1e-8) == train(contextlib.nullcontext, 1e-8)
    with pytest.raises(FloatingPointError, match="a parameter"):
        train(fft.find_nans, 0.0)


@pytest.mark.holds_without_hooks
@pytest.mark.skipif(torch.__version__ < "2.13", reason="it fails under any dispatch mode")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has none")
def test_jit_trace_does_not_see_our_reads():
    net = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1)).eval()
    with fft.find_nans(), warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        traced = torch.jit.trace(net, torch.ones(1, 1, 2, 2), check_trace=False)
    assert torch.equal(traced(torch.ones(1, 1, 2, 2)), net(torch.ones(1, 1, 2, 2)))


@pytest.mark.holds_without_hooks
@pytest.mark.skipif(torch.__version__ < "2.13", reason="it needs `aot_compile`")
@pytest.mark.parametrize("compiles_inside", [False, True])
def test_a_function_that_is_compiled_ahead_of_time_passes_its_guards(compiles_inside):
    x = torch.ones(2)
    with torch._dynamo.config.patch(enable_aot_compile=True):
        function = torch.compile(lambda x: x.sin(), backend="aot_eager", fullgraph=True)
        with fft.find_nans() if compiles_inside else contextlib.nullcontext():
            compiled = function.aot_compile(((x,), {}))
    with fft.find_nans():
        assert torch.equal(compiled(x), x.sin())
    assert torch.equal(compiled(x), x.sin())


@needs_key
def test_anomaly_mode_shows_only_the_programs_frames():
    with fft.find_nans():
        result = torch.ones(2, requires_grad=True).sin()  # made
    assert "# made" in result.grad_fn.metadata["traceback_"][-1]


@needs_key
def test_a_layer_that_takes_nested_tensors_whole_is_watched():
    layer = nn.Linear(2, 2)
    nn.init.zeros_(layer.weight)
    rows = torch.nested.nested_tensor([torch.full((3, 2), math.inf)], layout=torch.jagged)

    def train():
        result = F.linear(rows, layer.weight)  # made
        result.values().sum().backward()

    with pytest.raises(FloatingPointError) as caught, fft.find_nans():
        train()
    assert set(marks(caught.value)) == {"made"}
