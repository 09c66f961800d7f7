"""Inductor's kernels, and the errors and guards that come from them.

With `-p interpreted_triton`, the kernels are Triton's.
"""

import linecache
import re

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import architectures
import fastframes.torch as fft
from support import notes

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.13", reason="the hook needs this release"),
    pytest.mark.on_triton,
    pytest.mark.usefixtures("generate_anew"),
]
only_for_cpp = pytest.mark.skipif(
    torch._inductor.config.cpu_backend != "cpp", reason="it is of C++"
)


def lines_by_kernel(recording):
    """The names are without their language."""
    return [
        (re.sub(r"^(cpp|triton_[a-z]+)_", "", name), [stack[-1].line for stack in stacks])
        for name, stacks, _ in recording.kernels
    ]


def around_a_product(x, weight):
    before = x.sin()
    doubled = before * 2
    product = doubled @ weight
    return product.relu()


def test_a_kernel_lists_the_lines_whose_work_it_does_and_no_others():
    with fft.record() as recording:
        compiled = torch.compile(around_a_product)
        _, (code,) = run_and_get_code(compiled, torch.ones(8, 8), torch.ones(8, 8))
    assert lines_by_kernel(recording) == [
        ("fused_mul_sin_0", ["before = x.sin()", "doubled = before * 2"]),
        ("extern_kernels.mm", ["product = doubled @ weight"]),
        ("fused_relu_1", ["return product.relu()"]),
    ]
    assert all(re.search(rf"{name}(\.run)?\(", code) for name, _, _ in recording.kernels)
    explained = fft.explain(recording, recording.kernels[0].name)
    assert re.findall(r"^    (.*)", explained, re.M) == ["before = x.sin()", "doubled = before * 2"]


@only_for_cpp
def test_backward_and_fallback_kernels():
    def function(x):
        wave = x.sin()
        return wave.cumsum(0)

    with fft.record() as recording:
        torch.compile(function)(torch.ones(8, requires_grad=True)).sum().backward()
    wave, total = "wave = x.sin()", "return wave.cumsum(0)"
    found = [(re.sub(r"_\d+$", "", name), set(made)) for name, made in lines_by_kernel(recording)]
    assert found == [
        ("fused_sin", {wave}),
        ("torch.ops.aten.cumsum.default", {total}),
        ("fused_flip", {total}),
        ("torch.ops.aten.cumsum.default", {total}),
        ("fused_cos_flip_mul", {wave, total}),
    ]


def test_a_kernel_in_a_branch_has_only_that_branchs_lines():
    def upward(t):
        return t.exp()

    def downward(t):
        return -t.exp()

    def function(x):
        wave = x.sin()
        return torch.cond(wave.sum() > 0, upward, downward, (wave,))

    with fft.record() as recording:
        torch.compile(function)(torch.ones(8))
    (_, first), *branches = lines_by_kernel(recording)
    assert first == [
        "wave = x.sin()",
        "return torch.cond(wave.sum() > 0, upward, downward, (wave,))",
    ]
    assert sorted(("neg" in name, made) for name, made in branches) == [
        (False, ["return t.exp()"]),
        (True, ["return -t.exp()"]),
    ]


class Embedded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.proj = torch.nn.Embedding(5, 32), torch.nn.Linear(32, 32)

    def forward(self, index):
        rows = self.table(index)
        mixed = self.proj(rows)
        return mixed.tanh() + rows


def test_a_kernel_that_adds_a_bias_has_no_line_from_before_the_product():
    with fft.record() as recording, torch.no_grad(), torch._inductor.config.patch(freezing=True):
        torch.compile(Embedded().eval())(torch.tensor([0, 1]))
    first, *_, last = (made for _, made in lines_by_kernel(recording))
    assert first == ["rows = self.table(index)"]
    assert set(last) - {"mixed = self.proj(rows)"} == {"return mixed.tanh() + rows"}


def test_fused_attention_and_the_seeds_of_dropout():
    def attend(q, k, v):
        scores = q @ k.transpose(-2, -1) / 4.0
        weights = scores.softmax(-1)
        mixed = weights @ v
        return torch.dropout(mixed, 0.5, True)

    inputs = [torch.ones(2, 2, 8, 16, requires_grad=True) for _ in "qkv"]
    with fft.record() as recording:
        torch.compile(attend)(*inputs).sum().backward()
    starts = [(name, {line[:5] for line in made}) for name, made in lines_by_kernel(recording)]
    attention = [made for name, made in starts if name.startswith("torch.ops.aten._scaled")]
    assert attention == [{"score", "weigh", "mixed"}] * 2
    assert [made for name, made in starts if "randint" in name] == [{"retur"}]


def test_every_kernel_of_a_llama_has_lines():
    model, inputs = architectures.build("llama")
    with fft.record() as recording, torch.no_grad():
        _, codes = run_and_get_code(torch.compile(model), **inputs)
    called = re.findall(
        r"^ +(?:\w+ = )?(\w+_fused\w+|extern_kernels\.\w+)[.(]", "".join(codes), re.M
    )
    names = [kernel.name for kernel in recording.kernels]
    assert [name for name in names if not name.startswith("torch.ops.")] == called
    for name, stacks, _ in recording.kernels:
        assert stacks
        assert all("transformers" in stack[-1].filename for stack in stacks)
        if name == "extern_kernels.mm":
            (stack,) = stacks
            assert "_proj(" in stack[-1].line


@torch.library.custom_op("test_inductor::refuse", mutates_args=())
def refuse(x: torch.Tensor) -> torch.Tensor:
    raise ValueError("no")


@torch.library.custom_op("test_inductor::transposed", mutates_args=())
def transposed(x: torch.Tensor) -> torch.Tensor:
    return x.t().contiguous().t()


refuse.register_fake(torch.empty_like)
transposed.register_fake(torch.empty_like)


def bad_index(x, index):
    wave = x.sin()
    picked = wave[index]
    return picked + 1


def failed_check(x, index):
    found = x.nonzero()
    torch._check(found.shape[0] <= 2)
    return found


def raising_op(x, index):
    refused = refuse(x.sin())
    return refused + 1


def wrong_strides(x, index):
    turned = transposed(x.sin())
    return turned + 1


def pick(x, index):
    return x[index]


def after_a_branch(x, index):
    chosen = torch.cond(x.sum() > 0, pick, lambda x, i: x[i] * 2, (x, index - 9))
    return refuse(chosen)


def note_of(function, *inputs, **options):
    with pytest.raises((AssertionError, IndexError, RuntimeError, ValueError)) as caught:
        torch.compile(function, fullgraph=True, **options)(*inputs)
    note = notes(caught.value)
    return note, re.findall(r"^    (.*)", note, re.M)


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (bad_index, "picked = wave[index]"),
        (failed_check, "torch._check(found.shape[0] <= 2)"),
        (raising_op, "refused = refuse(x.sin())"),
        (after_a_branch, "return refuse(chosen)"),
        (wrong_strides, "turned = transposed(x.sin())"),
    ],
)
def test_a_run_time_error_names_its_line(hooks, function, line):
    note, named = note_of(function, torch.ones(4, 3), torch.tensor([9]))
    assert named == [line]
    assert "singled out" not in note


@only_for_cpp
def test_a_bad_index_behind_a_cpp_wrapper(hooks):
    inputs = torch.ones(4, 3), torch.tensor([9])
    _, named = note_of(bad_index, *inputs, options={"cpp_wrapper": True})
    assert named == ["picked = wave[index]"]


def refuse_one(x, index):
    return refuse(x) + 1


@pytest.mark.parametrize(
    ("body", "line"), [(pick, "return x[index]"), (refuse_one, "return refuse(x) + 1")]
)
def test_a_run_time_error_in_a_branch(hooks, body, line):
    def function(x, index):
        first = x[index - 9]
        return torch.cond(first.sum() > 0, body, lambda x, i: x * 2, (x, index))

    _, (call, failed) = note_of(function, torch.ones(1, 3), torch.tensor([9]))
    assert (call[:18], failed) == ("return torch.cond(", line)


def test_the_kernel_of_a_region_has_the_callers_of_all_its_calls():
    region = torch.compiler.nested_compile_region(lambda x: x.sin())

    def function(x):
        first = region(x)
        return region(first)

    with fft.record() as recording:
        torch.compile(function)(torch.ones(4))
    (kernel,) = recording.kernels
    callers = [stack[0].line for stack in kernel.stacks]
    assert callers == ["first = region(x)", "return region(first)"]


def test_equal_operations_that_are_merged_keep_all_their_lines():
    def function(x, weight):
        wave = x.sin()
        first = wave @ weight
        same_wave = x.sin()
        second = same_wave @ weight
        return first * second

    with fft.record() as recording:
        torch.compile(function)(torch.ones(4, 4), torch.ones(4, 4, requires_grad=True))
    assert lines_by_kernel(recording)[:2] == [
        ("fused_sin_0", ["wave = x.sin()", "same_wave = x.sin()"]),
        ("extern_kernels.mm", ["first = wave @ weight", "second = same_wave @ weight"]),
    ]


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_an_error_in_the_second_call_of_a_region(hooks, backend):
    region = torch.compiler.nested_compile_region(pick)

    def function(x, good, bad):
        first = region(x, good)
        second = region(x, bad)
        return first + second

    inputs = torch.ones(4), torch.tensor([1]), torch.tensor([9])
    _, named = note_of(function, *inputs, backend=backend)
    assert named == ["second = region(x, bad)", "return x[index]"]


@pytest.mark.parametrize(
    ("function", "ending"),
    [
        (bad_index, "picked = wave[index]"),
        pytest.param(raising_op, 'raise ValueError("no")', marks=pytest.mark.holds_without_hooks),
    ],
)
def test_a_failed_run_ends_at_the_users_line_and_not_in_generated_code(function, ending):
    with pytest.raises((RuntimeError, ValueError)), fft.record() as recording:
        torch.compile(function)(torch.ones(4, 3), torch.tensor([9]))
    assert {frame.filename for frame in recording._failure.stack} == {__file__}
    assert recording._failure.stack[-1].line == ending


def test_two_indexes_in_one_kernel_cannot_be_told_apart(hooks):
    def function(x, good, bad):
        first = x[good]
        second = x[bad]
        return first + second

    note, named = note_of(function, torch.ones(4), torch.tensor([1]), torch.tensor([9]))
    assert named == ["first = x[good]", "second = x[bad]"]
    assert "cannot be singled out" in note


def summed(x):
    wave = x.sin()
    return wave.sum()


@only_for_cpp
def test_a_guard_of_inductors_and_its_recompile_name_the_operation():
    with fft.record() as recording:
        for length in (100, 5000):
            torch.compile(summed, dynamic=True)(torch.ones(length))
    found = [o for o in recording.origins + recording.recompiles if "4096" in o.name]
    assert {o.kind for o in found} == {"guard", "recompile"}
    assert {o.stack[-1].line for o in found} == {"return wave.sum()"}


def test_generating_and_compiling_a_kernel_is_charged_to_its_lines():
    with fft.record() as recording:
        torch.compile(around_a_product)(torch.ones(8, 8), torch.ones(8, 8))

    def charged(phase):
        places = recording.by_line("compile_seconds", phase=phase)
        return {linecache.getline(*place).strip() for place in places}

    fused = {"before = x.sin()", "doubled = before * 2", "return product.relu()"}
    assert charged("codegen") >= fused
    is_interpreted = torch._inductor.config.cpu_backend == "triton"
    assert charged("kernel_compiler") == (set() if is_interpreted else fused)


class Limited(torch.nn.Module):
    def forward(self, x, count, index):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 2)
        wave = x.sin()
        picked = wave[index]
        return x[:n].sin(), picked + 1


@only_for_cpp
@pytest.mark.slow
def test_the_kernels_and_errors_of_an_aot_package(hooks, tmp_path):
    program = torch.export.export(Limited(), (torch.ones(3), torch.tensor(1), torch.tensor([0])))
    with fft.record() as recording:
        path = torch._inductor.aoti_compile_and_package(
            program,
            package_path=str(tmp_path / "limited.pt2"),
            inductor_configs={"aot_inductor.precompile_headers": False},
        )
    assert {line for _, lines in lines_by_kernel(recording) for line in lines} >= {
        "wave = x.sin()",
        "picked = wave[index]",
    }
    model = torch._inductor.aoti_load_package(path)
    for count, index, line in (
        (5, 0, "torch._check(n <= 2)"),
        (-1, 0, "torch._check(n >= 0)"),
        (1, 9, "picked = wave[index]"),
    ):
        with pytest.raises(RuntimeError) as caught:
            model(torch.ones(3), torch.tensor(count), torch.tensor([index]))
        assert re.findall(r"^    (.*)", notes(caught.value), re.M) == [line]
