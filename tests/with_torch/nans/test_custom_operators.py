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


@torch.library.custom_op("writing::clear_and_add", mutates_args=["out"])
def clear_and_add(x: torch.Tensor, out: torch.Tensor) -> None:
    out.zero_().add_(x).add_(x)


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
        x.log()  # Thrown away, so that the root is not the first producer.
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


@each_kind
def test_the_rest_of_a_buffer_keeps_its_line(fill):
    def function(x):
        cache = torch.zeros(4, 2)
        cache[0] = x.sqrt()  # the root
        for row in (1, 2, 3):
            fill(-x, cache[row])
            clear_and_add(x, cache[row])
        return cache

    assert marks(error_of(function)) == ["the root"]


@each_kind
def test_an_operator_that_has_overwritten_an_old_nan_is_a_candidate(fill):
    def function(x):
        signs = torch.tensor([1.0, -1.0])
        scratch = signs.sqrt()  # the old one
        fill(-signs, scratch)  # the log
        return scratch

    assert marks(error_of(function)) == ["the old one", "the log"]


def test_an_operator_may_resize_its_result():
    library.define("resized_log(Tensor x, Tensor(a!) out) -> ()")

    @torch.library.impl(library, "resized_log", "CPU")
    def resized_log(x, out):
        out.resize_as_(x).copy_(x.log())

    def function(x):
        out = torch.empty(3)
        torch.ops.writing.resized_log(x, out)  # the log
        return out

    assert marks(error_of(function)) == ["the log"]


def test_an_operator_is_a_candidate_for_a_new_nan_beside_an_old_one():
    @torch.library.custom_op("writing::log_into_row", mutates_args=["out"])
    def log_into_row(x: torch.Tensor, out: torch.Tensor, row: int) -> None:
        out[row] = x.log()

    def function(x, row):
        cache = torch.zeros(2, 2)
        cache[0] = x.sqrt()  # the root
        log_into_row(x, cache, 1)  # the log
        return cache[row]

    assert marks(error_of(lambda x: function(x, 0))) == ["the root"]
    assert marks(error_of(lambda x: function(x, 1))) == ["the root", "the log"]
