"""`find_nans`. A comment marks each line that a note should end with."""

import contextlib
import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft
from fastframes.torch._notes import cause_of
from support import marks, notes

BACKENDS = [None, "eager", "aot_eager", "inductor"]


def compiled(function, backend):
    return torch.compile(function, backend=backend) if backend else function


def values():
    return torch.tensor([0.0, 1.0, 2.0, 3.0], requires_grad=True)


def escape_of(run):
    with pytest.raises(FloatingPointError) as caught, fft.find_nans():
        run()
    return caught.value


def in_forward(x):
    y = (x - 1.5).log()  # made
    y = y @ torch.ones(4, 4)
    return y.tanh().sum()


def from_an_infinity(x):
    big = (x * 100).exp()  # infinity
    small = x * 0
    return (big * small).tanh().sum()  # made


def in_backward(x):
    scale = (x.abs().mean() + 1).sqrt()
    root = torch.where(x > 0, x.sqrt(), 0.0)  # made
    return (root / scale).mean()


def beside_one_thrown_away(x):
    harmless = (x - 0.5).sqrt()
    harmful = (2.5 - x).log()  # made
    return torch.cat([torch.where(x > 0, harmless, 0.0)[:1], (harmless + harmful)[1:]]).sum()


def picked_from_two(x):
    harmless = (x - 9).sqrt()
    harmful = (x - 9).log()  # made
    return torch.where(x > 9, harmless, harmful).sum()


def a_row_masked_whole(x):
    scores = x.view(2, 2).masked_fill(torch.tensor([[True], [False]]), -math.inf)  # infinity
    weights = (scores * 2).softmax(-1)  # made
    return weights.sum()


def across_a_graph_break(x):
    y = (x - 1.5).sqrt()  # made
    torch._dynamo.graph_break()
    return y.cos().sum()


def in_place(x):
    y = x - 1.5
    y[:2].sqrt_()  # made
    return y.sum()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (in_forward, ["made"]),
        (from_an_infinity, ["infinity", "made"]),
        (in_backward, ["made"]),
        (beside_one_thrown_away, ["made"]),
        (picked_from_two, ["made"]),
        (a_row_masked_whole, ["made", "infinity"]),
        (across_a_graph_break, ["made"]),
        (in_place, ["made"]),
    ],
)
def test_the_line_that_made_it(loss, expected, backend):
    if backend == "inductor" and loss not in (in_forward, in_backward, a_row_masked_whole):
        backend = "aot_eager_decomp_partition"  # Quicker, and as opaque to us.
    error = escape_of(lambda: compiled(loss, backend)(values()).backward())
    assert marks(error) == expected
    into = "a gradient" if loss is in_backward else "the start of a backward pass"
    assert str(error).startswith(f"a NaN has reached {into}")
    assert ("in the derivative SqrtBackward0" in notes(error)) == (loss is in_backward)


@pytest.mark.parametrize("loss", [in_forward, in_backward])
def test_compiled_code_gets_the_same_notes_even_if_compiled_before(loss):
    told = []
    for function in (loss, torch.compile(loss, backend="aot_eager")):
        function(values()).backward()
        told.append(notes(escape_of(lambda f=function: f(values()).backward())))
    assert told[0] == told[1]
    assert "made by aten." in told[0]


@pytest.mark.parametrize("read", [float, torch.Tensor.item, lambda t: t.tolist()])
def test_into_a_python_number(read):
    error = escape_of(lambda: read(in_forward(values().detach())))
    assert "a Python number" in str(error)
    assert marks(error) == ["made"]


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda x: torch.autograd.grad(in_backward(x), x),
        lambda x: torch.func.grad(in_backward)(x.detach()),
        lambda x: checkpoint(in_backward, x, use_reentrant=True).backward(),
        lambda x: checkpoint(in_backward, x, use_reentrant=False).backward(),
        lambda x: checkpoint(compiled(in_backward, "aot_eager"), x, use_reentrant=False).backward(),
    ],
)
def test_into_a_gradient(differentiate):
    error = escape_of(lambda: differentiate(values()))
    assert "a gradient" in str(error)
    assert marks(error) == ["made"]


@pytest.mark.parametrize("how", ["single", "foreach", "data", "compiled"])
def test_into_a_parameter(how):
    weight = nn.Parameter(torch.ones(2))
    adam = torch.optim.Adam([weight], eps=0, foreach=how == "foreach")

    def update(target):
        target.sub_(weight.grad / weight.grad)  # made

    def run():
        (weight * 0).sum().backward()
        with torch.no_grad():
            if how in ("single", "foreach"):
                adam.step()  # made
            else:
                update(weight.data) if how == "data" else compiled(update, "aot_eager")(weight)

    error = escape_of(run)
    assert "a parameter" in str(error)
    assert marks(error) == ["made"]


def test_all_that_made_it_are_named():
    def run():
        first = (values() - 9).log()  # first
        second = (values() - 9).sqrt()  # second
        torch.stack([first, second]).sum().item()

    error = escape_of(run)
    assert marks(error) == ["first", "second"]
    assert "candidate 2 of 2" in notes(error)


def test_no_operation_is_blamed_for_a_nan_that_was_there_before():
    data = torch.full((2,), math.nan)
    sparse = data.to_sparse()
    for run in (
        lambda: data.sin().sum().item(),
        lambda: data.clone().add_(1).sum().item(),
        lambda: sparse.to_dense().sum().item(),
    ):
        assert "was not seen being made" in notes(escape_of(run))


def test_a_nan_in_the_data():
    def run():
        data = torch.tensor([1.0, math.nan])  # loaded
        data.sum().item()

    assert marks(escape_of(run)) == ["loaded"]


@contextlib.contextmanager
def memory_full_of_nans():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def test_uninitialized_memory_is_a_fault_only_if_it_is_used():
    def run():
        nn.Linear(2, 2)(torch.ones(2)).sum().backward()
        buffer = torch.empty(4)  # allocated
        buffer[:2] = 1
        buffer.index_fill_(0, torch.tensor([2]), 1)
        done.append(buffer[:3].sum().item())
        buffer.sum().item()

    done = []
    with memory_full_of_nans():
        assert marks(escape_of(run)) == ["allocated"]
    assert done == [3]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_function_of_one_line(backend):
    loss = compiled(lambda x: (-x.exp()).log().sum(), backend)  # made
    error = escape_of(lambda: loss(values()).item())
    assert marks(error) == ["made"]
    assert error._origin_notes[0].startswith("The NaN was made by aten.log at ")
    loss = compiled(lambda x: (x * 0).sqrt().sum(), backend)  # derivative
    assert marks(escape_of(lambda: loss(values()).backward())) == ["derivative"] * 2


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_what_is_thrown_away_is_no_fault(backend):
    def loss(x):
        logs = (x.detach() - 1.5).log()
        scores = x.expand(4, 4).masked_fill(torch.ones(4, 4).triu(1).bool(), -math.inf)
        kept = torch.where(x > 1.5, logs, 0) + logs.nan_to_num() + logs.masked_fill(x < 1.5, 0)
        return (scores.softmax(-1) * kept).sum() + logs[2:].sum()

    with fft.find_nans():
        result = compiled(loss, backend)(values())
        result.backward()
        assert result.item() == pytest.approx(loss(values()).item())
    assert marks(escape_of(lambda: compiled(in_forward, backend)(values()).item())) == ["made"]


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_scalers_overflow_is_no_fault_but_a_true_nan_under_it_is(backend):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4))
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu", 2.0**24)
    forward, norms = compiled(model, backend), []

    def step(loss_of):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(forward(torch.randn(4)).float())
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1).item())
        scaler.step(optimizer)
        scaler.update()

    with fft.find_nans():
        for _ in range(14):
            step(lambda y: y.square().sum())
    assert math.isnan(norms[0])
    assert math.isfinite(norms[-1])
    assert marks(escape_of(lambda: step(lambda y: in_backward(y * 0)))) == ["made"]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="kernels need this release")
def test_a_nan_that_only_a_kernel_gives():
    def net(x):
        y = x.cos() @ x
        y = torch.relu(y)  # kernel
        return (y @ x).tanh()

    def spoil(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
            node.target = torch.ops.aten.acos.default

    with torch._inductor.config.patch(post_grad_custom_post_pass=spoil):
        error = escape_of(lambda: torch.compile(net)(torch.ones(4, 4)).sum().item())
    assert marks(error) == ["kernel"]
    assert "the unfused graph does not give it" in notes(error)
    assert "by the kernel cpp_fused" in notes(error)


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_results_and_random_state_are_as_without_it(backend):
    if backend == "inductor" and torch.__version__ < "2.13":
        pytest.skip("it recompiles under any dispatch mode")

    def loss(x, counts):
        counts += 1
        masked = nn.functional.dropout(x, 0.5).masked_fill(x == 0, -math.inf)
        return masked, (x.detach() - 1).log()  # Compiled, these make it run again.

    def outcome():
        torch.manual_seed(0)
        x, counts = values(), torch.zeros(1)
        masked, logs = function(x, counts)
        masked.softmax(0)[1].backward()
        return repr((masked, logs, x.grad, counts, torch.rand(2)))

    function = compiled(loss, backend)
    plain = outcome()
    with fft.find_nans(), torch.compiler.set_stance("fail_on_recompile"):
        assert outcome() == plain
        assert torch.is_anomaly_enabled()
    assert not torch.is_anomaly_enabled()
    assert "tolist" not in vars(torch.Tensor)
    assert marks(escape_of(lambda: in_forward(values()).item())) == ["made"]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="kernels need this release")
def test_inductors_own_check_blames_no_line(hooks):
    with torch._inductor.config.patch(nan_asserts=True), pytest.raises(AssertionError) as caught:
        torch.compile(in_forward)(values().detach())
    assert marks(caught.value) == [None]
    assert "find_nans()" in notes(caught.value)


def beside_a_padded_row(x):
    padded = torch.full((4,), -math.inf).softmax(0)
    huge = (x * 100).exp()  # infinity
    normed = nn.functional.layer_norm(torch.stack([padded, huge]), [4])  # made
    return normed[1].sum()


def from_two_infinities(x):
    high = (x * 100).exp()  # high
    low = (x * 0).log()  # low
    return (high + low).sum()  # made


def through_complex_numbers(x):
    pairs = torch.view_as_complex((x - 9).log().view(2, 2))  # made
    return torch.view_as_real(pairs * 1j).sum()


def through_a_copying_reshape(x):
    logs = (x - 9).log()  # made
    return logs.view(2, 2).T.reshape(4).double().sum()


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (beside_a_padded_row, ["infinity", "made"]),
        (from_two_infinities, ["high", "low", "made"]),
        (through_complex_numbers, ["made"]),
        (through_a_copying_reshape, ["made"]),
    ],
)
def test_each_element_keeps_its_own_sources(loss, expected, mode):
    with mode():
        assert marks(escape_of(lambda: loss(values().detach()).item())) == expected


def test_an_overwritten_nan_is_not_blamed_for_a_later_one():
    def run():
        x = (values().detach() - 9).log().zero_()
        x.numpy()[0] = math.nan
        x.sum().item()

    assert "was not seen being made" in notes(escape_of(run))


def test_an_operator_that_refuses_a_nan_names_its_line():
    with pytest.raises(RuntimeError, match="probability") as caught, fft.find_nans():
        torch.multinomial(in_forward(values()).expand(2), 1)
    assert marks(caught.value) == ["made"]


@pytest.mark.holds_without_hooks
def test_other_tools_of_torchs_work_inside_the_block():
    with fft.find_nans():
        program = torch.export.export(nn.Linear(4, 4), (torch.ones(4),)).run_decompositions()
        jacobian = torch.autograd.functional.jacobian(torch.sin, torch.zeros(2), vectorize=True)
    assert program.module()(torch.ones(4)).shape == (4,)
    assert jacobian.tolist() == [[1, 0], [0, 1]]


def test_a_graph_that_changes_its_buffers_is_run_again():
    norm = nn.BatchNorm1d(2)
    function = compiled(lambda x: in_forward(norm(x.view(2, 2)).flatten()), "aot_eager")
    for _ in range(2):
        assert marks(escape_of(lambda: function(values()).item())) == ["made"]
    assert norm.num_batches_tracked == 2


def test_a_compiled_write_to_a_list_of_parameters():
    @torch.compile(backend="aot_eager")
    def update(weights):
        torch._foreach_log_(weights)  # made

    with torch.no_grad():
        assert marks(escape_of(lambda: update([nn.Parameter(-torch.ones(2))]))) == ["made"]


def test_no_line_is_named_in_a_graph_that_writes_to_overlapping_inputs():
    def function(whole, part):
        roots = (part - 5).sqrt()
        whole.add_(9)
        return roots.nan_to_num() + (5 - part).log()

    x = values().detach()
    error = escape_of(lambda: compiled(function, "aot_eager")(x, x[:2]).tolist())
    assert "was made or passed on in the compiled function" in notes(error)


def test_with_other_random_numbers_the_line_is_a_candidate():
    function = torch.compile(lambda x: in_forward(nn.functional.dropout(x)))
    error = escape_of(lambda: function(values().detach()).item())
    assert "may have been made by aten.log" in notes(error)


def test_a_nan_is_followed_through_a_batch_norms_statistics():
    norm = nn.BatchNorm1d(1)

    def run():
        logs = (values() - 1.5).log()  # made
        norm(logs[:, None])
        norm.running_mean.item()

    assert marks(escape_of(run)) == ["made"]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="it needs nested graph breaks")
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_graph_break_in_a_callee_keeps_its_caller_and_adds_no_line(is_nested):
    def inner(x):
        x = x + 1
        torch._dynamo.graph_break()
        return (-x).log()

    def middle(x):
        return inner(x) * 3

    compiled = torch.compile(lambda x: middle(x) * 2, backend="aot_eager")
    with (
        torch._dynamo.config.patch(nested_graph_breaks=is_nested),
        pytest.raises(FloatingPointError) as caught,
        fft.find_nans(),
    ):
        compiled(torch.ones(2)).sum().item()
    lines = [frame.line for frame in cause_of(caught.value)]
    assert lines[-2:] == ["return inner(x) * 3", "return (-x).log()"]
