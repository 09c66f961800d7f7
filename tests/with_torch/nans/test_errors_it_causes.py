"""An error gets the notes on a NaN if that has caused it, and only then."""

import contextlib
import io
import math
import re
import sys

import numpy as np
import pytest
import torch

import fastframes.torch as fft
from support import marks, notes

pytestmark = pytest.mark.filterwarnings("ignore:fastframes")


def asserted(x):
    assert not x.isnan().any()


def raised_for_a_test(x):
    if not torch.isfinite(x).all():
        count = (~x.isfinite()).sum()
        raise ValueError(f"{count} bad values")


def through_variables(x):
    is_bad = (x != x).sum().item() > 0
    is_fine = not is_bad
    torch.ones(2).sum().item()
    if not is_fine:
        raise KeyError("no")


def is_usable(x):
    return bool(((x >= 0) & (x < 9)).all())


def through_a_helper(x):
    torch._check(is_usable(x))


def after_an_early_return(x):
    if torch.equal(x, x.clone()):
        return
    raise LookupError


def judged_in_python(x):
    loss = x.sum().item()
    if math.isnan(loss):
        raise RuntimeError("diverged")


def clipped(x):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = x
    torch.nn.utils.clip_grad_norm_(weight, 1.0, error_if_nonfinite=True)


CAUSED = [
    *(asserted, raised_for_a_test, through_variables, through_a_helper, after_an_early_return),
    *(judged_in_python, clipped),
    lambda x: torch.testing.assert_close(x, torch.tensor([1.0, 2.0])),
    lambda x: torch._assert_async(x.isfinite().all()),
    lambda x: torch.distributions.Gamma(x, 1.0, validate_args=True),
    lambda x: np.asarray_chkfinite(x.numpy()),
    lambda x: int(x[0].item()),
    lambda x: torch.nn.functional.embedding(x.long(), torch.ones(3, 3)),
]


def after_mending(x):
    if x.isnan().any():
        x = x.nan_to_num()
    raise ValueError("something else")


def after_mending_in_one_line(x):
    if x.isnan().any(): x = x.nan_to_num()  # fmt: skip  # noqa: E701
    assert x.shape == (3,)


def for_another_index(x):
    torch.nn.functional.embedding(x.long(), torch.ones(2, 3))


def for_another_element(x):
    assert (x > 5).all()


def for_a_shape(x):
    has_nans = x.isnan().any().item()
    assert x.dim() == 2
    return has_nans


def in_the_branch_by_accident(x):
    if x.isnan().any():
        return {}["missing"]
    return None


def beside_a_print(x):
    print(x, {}["missing"] if x.tolist() else 0)


def by_what_it_is_given_to(x):
    np.testing.assert_equal(len(x.numpy()), 3)


def at_a_later_call(x):
    for values, is_allowed in ((x, True), (torch.ones(2), False)):
        assert values.isnan().any() or is_allowed


UNRELATED = [
    *(after_mending, for_another_element, for_a_shape, in_the_branch_by_accident),
    *(beside_a_print, by_what_it_is_given_to, at_a_later_call, for_another_index),
    *([after_mending_in_one_line] if sys.version_info >= (3, 11) else []),
]


def error_of(function, mode=contextlib.nullcontext):
    with pytest.raises(Exception) as caught, fft.find_nans(stop=False), mode():  # noqa: PT011
        function(torch.tensor([-1.0, 4.0]).sqrt())  # made
    return caught.value


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("function", CAUSED)
def test_an_error_that_it_has_caused(function, mode):
    error = error_of(function, mode)
    assert notes(error), repr(error)
    assert marks(error) == ["made"]


@pytest.mark.parametrize("function", UNRELATED)
def test_an_error_that_has_nothing_to_do_with_it(function):
    assert notes(error_of(function)) == ""
    assert marks(error_of(asserted)) == ["made"]


def test_what_torch_puts_into_words_only_warns():
    with fft.find_nans() as recording:
        x = torch.tensor(-1.0).sqrt()
        assert f"{x:.2f}" == "nan"
        with pytest.raises(AssertionError, match="not close"):
            torch.testing.assert_close(x, torch.tensor(1.0))
    assert len(recording.nans) == 1


def test_the_summary_tells_the_errors_line_from_the_nans():
    with pytest.raises(AssertionError), fft.find_nans() as recording:
        asserted(torch.tensor([-1.0]).sqrt())  # made
    recording.print_summary(summary := io.StringIO())
    words = " ".join(summary.getvalue().split())
    assert re.search(rf"AssertionError at \S+:{asserted.__code__.co_firstlineno + 1}\b", words)
    assert re.search(r"Its cause is at \S+ asserted", words)
