"""The samples in PyTorch's table of operators give the same under a watcher as without."""

import contextlib
import itertools
import math
import random
import warnings
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import fastframes.torch as fft
from support import marks

pytest.importorskip("expecttest")
# The import would forbid later tests to set the flags of backends.
with warnings.catch_warnings(), torch.backends.__allow_nonbracketed_mutation():
    warnings.simplefilter("ignore")
    from torch.testing._internal import common_methods_invocations as tables

DTYPES = [torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble]
# Each of these computes something else under a dispatch mode, or is hard to follow a NaN through.
QUICK = "linalg.eig linalg.svdvals cumprod index_add"
# Their results are uninitialized, wholly or in part.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")
# Two leave a NaN out and then divide by zero, one masks with NaNs of its own, and the last writes
# its result out of sight.
PASS_NONE_ON = ("histogram", "nanmean", "masked.median", "nn.functional.max_pool1d")
MOST_SAMPLES = 80  # For each dtype. A few operators have thousands.
OPERATORS = [
    pytest.param(
        op, id=op.full_name, marks=() if op.full_name in QUICK.split() else pytest.mark.slow
    )
    for op in tables.op_db
    if not op.name.startswith(UNDEFINED)
]
FOR_EACH = [
    pytest.param(op, id=op.name)
    for kind in ("unary", "binary", "pointwise", "reduce", "other")
    for op in getattr(tables, f"foreach_{kind}_op_db")
]


def samples_of(op, dtype, requires_grad):
    # `torch.manual_seed` and `op.sample_inputs` format the stack, which takes most of the time.
    torch.default_generator.manual_seed(0)
    random.seed(0)  # The scalars of the operators on lists come from here.
    samples = list(op.sample_inputs_func(op, "cpu", dtype, requires_grad))
    for sample in samples if op.name == "linalg.lstsq" else ():
        if sample.kwargs.get("driver") in (None, "gelsy"):  # In plain torch too, it varies by call.
            sample.kwargs["driver"] = "gelsd"
    return samples[:: 1 + len(samples) // MOST_SAMPLES]


def floats_in(values):
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    return [each for each in tensors if each.is_floating_point() or each.is_complex()]


def has_nan(values):
    dense = (each.detach().to_dense() for each in floats_in(values))
    return any(each.isnan().any() for each in dense if each.dtype is not torch.chalf)


def forward(op, sample):
    return op(sample.input, *sample.args, **sample.kwargs)


def in_inference_mode(op, sample):
    with torch.inference_mode():
        return forward(op, sample)


def backward(op, sample):
    outputs = [each for each in floats_in(forward(op, sample)) if each.requires_grad]
    inputs = [each for each in floats_in(arguments_of(sample)) if each.requires_grad]
    given = [torch.randn_like(each) for each in outputs]
    return outputs, torch.autograd.grad(outputs, inputs, given, allow_unused=True)


def arguments_of(sample):
    return [sample.input, sample.args, sample.kwargs]


def outcome(run, op, sample):
    """The result or the error, the arguments after the call, and the next random number."""
    torch.default_generator.manual_seed(0)
    try:
        result = run(op, sample)
    except Exception as error:
        result = error
    return result, [each.detach() for each in floats_in(arguments_of(sample))], torch.rand(1)


def assert_same(watched, plain):
    if isinstance(plain[0], Exception) or isinstance(watched[0], Exception):
        assert type(watched[0]) is type(plain[0]), (watched[0], plain[0])
        return
    for ours, theirs in zip(tree_leaves(watched), tree_leaves(plain), strict=True):
        if isinstance(theirs, torch.Tensor):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
        else:
            assert repr(ours) == repr(theirs)


def is_repeatable(run, op, make_sample, plain):
    """Some of LAPACK's results depend on how their memory happens to be aligned."""
    with contextlib.suppress(AssertionError):
        for _ in range(30):
            assert_same(outcome(run, op, make_sample()), plain)
        return True
    return False


def compare(op, cases):
    """Each case is a way to run the operator, and a function that makes the samples for that."""
    plain = [[outcome(run, op, each) for each in make_samples()] for run, make_samples in cases]
    samples = [make_samples() for _, make_samples in cases]
    with fft.find_nans(), fft.find_lost_gradients() as recording:
        for (run, _), own in zip(cases, samples, strict=True):
            own[:] = [outcome(run, op, each) for each in own]
    assert recording.lost_gradients == []
    for (run, make_samples), ours, theirs in zip(cases, samples, plain, strict=True):
        judge(op, run, make_samples, ours, theirs)


def judge(op, run, make_samples, watched, plain):
    for number, (ours, theirs) in enumerate(zip(watched, plain, strict=True)):
        if isinstance(ours[0], FloatingPointError):
            assert has_nan(theirs) or isinstance(theirs[0], Exception), f"a false alarm: {ours[0]}"
            continue
        try:
            assert_same(ours, theirs)
        except AssertionError:
            if is_repeatable(run, op, lambda n=number: make_samples()[n], theirs):
                raise
        assert not (run is backward and has_nan(theirs[0])), "a NaN has escaped"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.holds_without_hooks
@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.slow_but_for(2)
def test_it_gives_the_same(op):
    cases = []
    for dtype in filter(op.supported_dtypes("cpu").__contains__, DTYPES):
        cases += [
            (run, partial(samples_of, op, dtype, False)) for run in (forward, in_inference_mode)
        ]
        if op.supports_autograd and dtype in op.supported_backward_dtypes("cpu"):
            cases.append((backward, partial(samples_of, op, dtype, True)))
    compare(op, cases)


def spoilt(sample, value):
    """The sample with one element of its first tensor replaced."""

    def spoil(tensor):
        if tensor.layout is not torch.strided or not tensor.numel() or not floats_in(tensor):
            return tensor
        copy = tensor.detach().clone()
        copy[(0,) * tensor.dim()] = value  # planted
        return copy

    sample.input = tree_map_only(torch.Tensor, spoil, sample.input)
    return sample


@pytest.mark.filterwarnings("ignore")
@pytest.mark.holds_without_hooks  # Some operators give no floats.
@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.slow_but_for(2)
def test_it_passes_on_a_planted_nan(op):
    def planting(value, run=forward):
        return lambda op, sample: run(op, spoilt(sample, value))

    def few():
        return samples_of(op, torch.float, False)[:12]

    if torch.float not in op.supported_dtypes("cpu"):
        pytest.skip("it takes no floats")
    if op.name == "linalg.eigvals" or "_polynomial_" in op.name:
        pytest.skip("for a NaN, plain torch crashes or returns stray bytes")
    ways = itertools.product((-math.inf, math.nan), (forward, in_inference_mode))
    compare(op, [(planting(*way), few) for way in ways])
    clean = [not has_nan(outcome(forward, op, sample)[:2]) for sample in few()]
    with fft.find_nans():
        for sample in itertools.compress(few(), clean):
            result = outcome(planting(math.nan), op, sample)[0]
            if has_nan(result):
                with pytest.raises(FloatingPointError) as caught:
                    [each.to_dense().sum().item() for each in floats_in(result)]
                assert set(marks(caught.value)) == {"planted"} or op.name in PASS_NONE_ON


@pytest.mark.filterwarnings("ignore")
@pytest.mark.holds_without_hooks
@pytest.mark.parametrize("op", FOR_EACH)
@pytest.mark.slow_but_for(2)
def test_an_operator_on_lists_gives_the_same(op):
    def clean():
        samples = samples_of(op, torch.float, False)
        for sample in samples:  # They share their inputs, which an in-place variant writes.
            sample.input = tree_map_only(torch.Tensor, torch.clone, sample.input)
        return samples

    def planted():
        return [spoilt(each, math.nan) for each in clean()]

    def reversed_arguments(op, sample):
        return op(*sample.args, sample.input)  # As for a number to the power of each tensor.

    for variant in filter(None, (op.method_variant, op.inplace_variant)):
        ways = itertools.product((forward, reversed_arguments), (clean, planted))
        compare(variant, list(ways))
