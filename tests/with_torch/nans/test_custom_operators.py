"""A custom operator may read a tensor that it writes, or only fill it."""

import math

import pytest
import torch

import fastframes.torch as fft
from support import marks, notes

needs_key = pytest.mark.skipif(torch.__version__ < "2.13", reason="a dispatch mode must serve")
each_backend = pytest.mark.parametrize(
    "backend",
    [
        None,
        pytest.param("aot_eager", marks=needs_key),
        pytest.param("inductor", marks=[needs_key, pytest.mark.slow]),
    ],
)


@pytest.fixture(autouse=True)
def empty_tensors_hold_nans():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@torch.library.custom_op("writing::log_into", mutates_args=["out"])
def log_into(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x.log())


@torch.library.custom_op("writing::add_to", mutates_args=["out"])
def add_to(x: torch.Tensor, out: torch.Tensor) -> None:
    out.add_(x)


# Unlike `custom_op`, this does not count the write before the kernel runs.
library = torch.library.Library("writing", "FRAGMENT")
library.define("plain_log_into(Tensor x, Tensor(a!) out) -> ()")
library.impl("plain_log_into", lambda x, out: None, "Meta")


@torch.library.impl(library, "plain_log_into", "CPU")
def plain_log_into(x, out):
    out.copy_(x.log())


each_kind = pytest.mark.parametrize("fill", [log_into, torch.ops.writing.plain_log_into])


def error_of(function, backend=None):
    function = torch.compile(function, backend=backend) if backend else function
    with pytest.raises(FloatingPointError) as caught, fft.find_nans():
        function(-torch.ones(2)).sum().item()
    return caught.value


@each_backend
@each_kind
def test_what_an_empty_result_held_is_no_candidate(backend, fill):
    def function(x):
        roots = x.sqrt()  # the root
        fill(roots, out := torch.empty_like(x))
        return out

    assert marks(error_of(function, backend)) == ["the root"]


@each_backend
@each_kind
def test_an_operator_makes_a_nan_in_an_empty_result(backend, fill):
    def function(x):
        out = torch.empty_like(x)
        fill(x, out)  # the log
        return out

    error = error_of(function, backend)
    assert marks(error) == ["the log"]
    assert "was made by writing." in notes(error)


@each_backend
def test_a_nan_keeps_its_line_through_an_operator_that_works_in_place(backend):
    def function(x):
        roots = x.sqrt()  # the root
        add_to(x, roots)
        add_to(x, roots)
        return roots

    assert marks(error_of(function, backend)) == ["the root"]


def test_an_empty_tensor_that_is_read_is_blamed():
    def function(x):
        total = torch.empty_like(x)  # never cleared
        add_to(x, total)
        return total

    assert marks(error_of(function)) == ["never cleared"]


@each_kind
def test_a_fill_of_nans_and_the_operator_that_writes_it_are_both_candidates(fill):
    def function(x):
        out = torch.full_like(x, math.nan)  # the fill
        fill(x, out)  # the log
        return out

    assert marks(error_of(function)) == ["the fill", "the log"]
