"""`find_nans` names the line that made each element, or none, and misses no escape."""

import contextlib
import ctypes
import math
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastframes.torch as fft
from support import marks, notes

MODES = [contextlib.nullcontext, torch.inference_mode]


def escape_of(run):
    with pytest.raises(FloatingPointError) as caught, fft.find_nans():
        run()
    return caught.value


def innocent(*shape):
    return (-torch.ones(shape)).log()  # innocent


def guilty(*shape):
    return (-torch.ones(shape)).sqrt()  # guilty


@pytest.fixture
def memory_full_of_nans():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def by_numpy(buffer):
    buffer.numpy()[:] = np.nan


def by_dlpack(buffer):
    ctypes.memset(np.from_dlpack(buffer).ctypes.data, 0xFF, buffer.nbytes)


def by_address(buffer):
    ctypes.memset(buffer.data_ptr(), 0xFF, buffer.nbytes)


def by_bytes(buffer):
    buffer.view(torch.uint8).fill_(0xFF)


def by_another_thread(buffer):
    thread = threading.Thread(target=buffer.fill_, args=[math.nan])
    thread.start()
    thread.join()


@pytest.mark.usefixtures("memory_full_of_nans")
@pytest.mark.parametrize("write", [by_numpy, by_dlpack, by_address, by_bytes, by_another_thread])
@pytest.mark.parametrize("fill", [None, -math.inf, math.nan])
@pytest.mark.parametrize("into", ["a Python number", "a parameter"])
def test_what_is_written_unseen_is_not_blamed_on_its_allocation(write, fill, into):
    def run():
        weight = nn.Parameter(torch.ones(4), requires_grad=False)
        buffer = torch.empty(4) if fill is None else torch.full((4,), fill)
        write(buffer)
        weight.copy_(buffer) if into == "a parameter" else buffer.sum().item()  # met

    error = escape_of(run)
    assert into in str(error)
    assert "was not seen being made" in notes(error)
    assert marks(error) == ["met"]


@pytest.mark.usefixtures("memory_full_of_nans")
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double, torch.cfloat])
def test_a_kernel_that_leaves_no_trace_is_not_taken_for_uninitialized_memory(dtype):
    def run():
        weight = nn.Parameter(torch.ones(4, dtype=dtype), requires_grad=False)
        buffer = torch.empty(4, dtype=dtype)
        weight.copy_(buffer)
        ctypes.memset(buffer.untyped_storage().data_ptr(), 0xFF, buffer.nbytes // 2)
        weight.copy_(buffer)  # met

    assert marks(escape_of(run)) == ["met"]


def test_a_computed_nan_keeps_its_line_when_numpy_only_reads_it():
    def run():
        roots = guilty(2)
        roots.numpy().sum()
        roots.unsqueeze_(0).mul_(2).sum().item()

    assert marks(escape_of(run)) == ["guilty"]


def test_an_infinity_from_numpy_is_not_blamed_on_a_mask():
    def run():
        scores = torch.zeros(2).masked_fill(torch.tensor([True, False]), -math.inf)
        scores.numpy()[1] = np.inf
        (scores[1] * 0).item()  # made

    error = escape_of(run)
    assert marks(error) == ["made", "made"]
    assert "The infinity behind it was not seen" in notes(error)


def second():
    return torch.tensor([1])


def mixed():
    return torch.cat([innocent(1), torch.ones(1)])


def both():
    return torch.cat([innocent(1), guilty(1)])


def fused_step():
    weights = [torch.ones(1), torch.ones(1)]
    weights[0].grad, weights[1].grad = innocent(1), guilty(1)
    torch.optim.AdamW(weights, fused=True).step()
    return weights


def written_out():
    return torch.cumsum(both()[:, None], 1, out=torch.empty(2, 1))


EACH_ELEMENT = {
    "foreach": lambda: torch._foreach_mul([innocent(1), guilty(1)], 2.0),
    "foreach of a number": lambda: torch._foreach_pow(2.0, [innocent(1), guilty(1)]),
    "foreach in place": lambda: torch._foreach_add_([both()], [torch.ones(2)])[0],
    "foreach lists": lambda: torch._foreach_lerp(
        [innocent(2), torch.ones(2)], [mixed(), both()], 0.5
    )[1],
    "foreach norm": lambda: torch._foreach_norm([innocent(3), guilty(2)]),
    "fused optimizer": fused_step,
    "index_add": lambda: mixed().index_add(0, second(), guilty(1)),
    "index_add_": lambda: mixed().index_add_(0, second(), guilty(1)),
    "index_put_": lambda: innocent(2).index_put_([second()], guilty(1)),
    "scatter_add_": lambda: mixed().scatter_add_(0, second(), guilty(1)),
    "addmm_": lambda: mixed()[:, None].addmm_(
        torch.cat([torch.ones(1), guilty(1)])[:, None], torch.ones(1, 1)
    ),
    "out": written_out,
    "rrelu": lambda: F.rrelu(both(), training=True),
    "rrelu_": lambda: F.rrelu(both(), training=True, inplace=True),
    "normal": lambda: torch.normal(both(), 1.0),
    "dropout": lambda: F.dropout(both(), 0.5),
    "batch_norm": lambda: nn.BatchNorm1d(2, affine=False)(both().expand(3, 2))[0],
    "pad": lambda: F.pad(both(), (0, 1), value=math.nan),
    "masked_fill": lambda: innocent(2).masked_fill(torch.tensor([False, True]), guilty()),
}


@pytest.mark.usefixtures("memory_full_of_nans")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", EACH_ELEMENT)
def test_each_element_keeps_its_own_line(name, mode):
    with mode():
        assert marks(escape_of(lambda: EACH_ELEMENT[name]()[1].item())) == ["guilty"]


@pytest.mark.parametrize("row", range(9))
def test_each_of_many_sources_keeps_its_own_row(row):
    names = ["log", "log2", "log10", "log1p", "sqrt", "rsqrt", "acos", "asin", "acosh"]

    def run():
        rows = torch.stack([getattr(torch.full((3,), -2.0), name)() for name in names])
        (rows @ torch.ones(3, 3)).softmax(1)[row, 0].item()

    error = escape_of(run)
    assert len(marks(error)) == 1
    assert f"made by aten.{names[row]} at" in notes(error)


@pytest.mark.parametrize("in_place", [False, True])
def test_an_overflow_beside_a_mask_is_not_blamed_on_the_mask(in_place):
    def run():
        scores = torch.tensor([[1.0, 1.0], [1.0, 1e30]])
        scores = scores.masked_fill(torch.tensor([True, False]), -math.inf)
        scores = scores.mul_(1e30) if in_place else scores * 1e30  # infinity
        scores.softmax(1)[1, 1].item()  # made

    assert marks(escape_of(run)) == ["infinity", "made"]


def test_two_masks_that_cover_a_row_are_both_named():
    def run():
        left = torch.zeros(2).masked_fill(torch.tensor([True, False]), -math.inf)  # left
        right = torch.zeros(2).masked_fill(torch.tensor([False, True]), -math.inf)  # right
        (left + right).softmax(0)[0].item()  # made

    assert marks(escape_of(run)) == ["made", "left", "right"]


@pytest.mark.parametrize("how", ["data", "set_", "to"])
def test_a_nan_that_is_assigned_to_a_parameter(how):
    def run():
        layer = nn.Linear(2, 2).requires_grad_(False)
        if how == "data":
            layer.bias.data = guilty(2)
        elif how == "set_":
            layer.bias.set_(guilty(2))
        else:
            layer._apply(lambda each: each + guilty(1))

    error = escape_of(run)
    assert "a parameter" in str(error)
    assert marks(error) == ["guilty"]


@pytest.mark.usefixtures("memory_full_of_nans")
def test_an_uninitialized_module_may_be_converted():
    before = nn.utils.skip_init(nn.Linear, 2, 2)
    with fft.find_nans():
        for layer in (before, nn.utils.skip_init(nn.Linear, 2, 2)):
            layer.weight.data_ptr()
            layer.double().reset_parameters()
        with pytest.raises(FloatingPointError):
            before.bias.data = guilty(2)


def test_a_sparse_gradient():
    table = nn.Embedding.from_pretrained(torch.zeros(3, 2), freeze=False, sparse=True)

    def run():
        rows = table(torch.tensor([1]))
        torch.where(rows > 0, rows.sqrt(), 0.0).sum().backward()  # made

    for _ in range(2):  # The second is added to the first.
        table.weight.grad = None if _ == 0 else torch.ones(3, 2).to_sparse(1)
        error = escape_of(run)
        assert "a gradient" in str(error)
        assert marks(error) == ["made"]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_nan_is_followed_through_a_sparse_tensor(layout):
    def run():
        (guilty(2, 2).to_sparse(layout=layout).mul_(2) @ torch.ones(2, 2)).sum().item()

    assert marks(escape_of(run)) == ["guilty"]


def turned_off_for_good():
    torch.autograd.set_detect_anomaly(False)
    return contextlib.nullcontext()


def turned_off_directly():
    torch.set_anomaly_enabled(False)
    return contextlib.nullcontext()


@pytest.mark.parametrize(
    "turn_off",
    [lambda: torch.autograd.set_detect_anomaly(False), turned_off_for_good, turned_off_directly],
)
def test_derivatives_keep_their_lines_if_anomaly_mode_is_turned_off(turn_off):
    def run():
        x = torch.zeros(2, requires_grad=True)
        with turn_off():
            roots = x.sqrt()  # made
        (roots * 0).sum().backward()

    assert marks(escape_of(run)) == ["made"]
    assert not torch.is_anomaly_enabled()


REFUSALS = {
    "binary_cross_entropy": lambda x: F.binary_cross_entropy(x, torch.ones(2, 2)),
    "bernoulli": torch.bernoulli,
    "bernoulli_": torch.ones(2, 2).bernoulli_,
    "poisson": torch.poisson,
    "normal": lambda x: torch.normal(torch.ones(2, 2), x),
    "multinomial": lambda x: torch.multinomial(x, 1),
    "histc": torch.histc,
    "histogram": lambda x: torch.histogram(x, 2),
    "cholesky": torch.linalg.cholesky,
    "eig": torch.linalg.eig,
    "svd": torch.linalg.svd,
    "pinv": torch.linalg.pinv,
    "matrix_rank": torch.linalg.matrix_rank,
    "lstsq": lambda x: torch.linalg.lstsq(x, torch.ones(2, 2), driver="gelsd"),
    "quantile": lambda x: torch.quantile(torch.ones(3), x[0]),
    "Categorical": lambda x: torch.distributions.Categorical(logits=x, validate_args=True),
    "Normal": lambda x: torch.distributions.Normal(x, 1.0, True),
    "log_prob": lambda x: torch.distributions.Normal(0.0, 1.0, True).log_prob(x),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", REFUSALS)
def test_whatever_refuses_a_nan_names_its_line(name, mode):
    with pytest.raises((RuntimeError, ValueError)) as plain, mode():
        REFUSALS[name](guilty(2, 2))
    with pytest.raises(plain.type) as watched, mode(), fft.find_nans():
        REFUSALS[name](guilty(2, 2))
    assert marks(watched.value) == ["guilty"]


@pytest.mark.holds_without_hooks
@pytest.mark.parametrize(
    "fail",
    [lambda x: x @ torch.ones(3, 3), lambda x: x[torch.tensor([5])], lambda x: x.add_(x[None])],
)
def test_an_error_that_is_not_about_the_nan_names_no_line(fail):
    with pytest.raises((RuntimeError, IndexError)) as caught, fft.find_nans():
        fail(innocent(2, 2))
    assert notes(caught.value) == ""


@pytest.mark.parametrize("on_leaf", [False, True])
def test_a_hook_with_no_line_of_its_own_is_named_as_a_candidate(on_leaf):
    def run():
        x = torch.ones(2, requires_grad=True)
        doubled = x * 2
        (x if on_leaf else doubled).register_hook(torch.log)  # registered
        (-doubled).sum().backward()

    error = escape_of(run)
    assert marks(error) == ["registered"]
    assert "may have been made by aten.log" in notes(error)
