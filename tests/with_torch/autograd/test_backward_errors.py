"""Notes on the errors of a backward pass. A comment marks each line that a note should end with."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import CheckpointError, checkpoint

import fastframes.torch as fft
from support import last_lines, lines, marks, notes

pytestmark = [
    pytest.mark.usefixtures("hooks"),
    pytest.mark.filterwarnings("ignore:Error detected in", "ignore:\\s*Previous calculation"),
]


def leaf(value=1.0):
    return torch.full((3,), value, requires_grad=True)


def failure_of(run, *, anomaly=True, kind=RuntimeError):
    with torch.autograd.set_detect_anomaly(anomaly), pytest.raises(kind) as caught:
        run()
    return caught.value


def root_of_zero(x):
    y = x.sin()
    y = y.sqrt()  # forward
    return (y * 0).sum()


@pytest.mark.parametrize(
    "make",
    [
        lambda: root_of_zero,
        lambda: torch.compile(root_of_zero, backend="eager"),
        lambda: fft.symbolic_trace(root_of_zero),
        lambda: torch.fx.Interpreter(fft.symbolic_trace(root_of_zero)).run,
        lambda: lambda x: checkpoint(root_of_zero, x, use_reentrant=True),
        lambda: lambda x: checkpoint(root_of_zero, x, use_reentrant=False),
    ],
    ids=["eager", "dynamo", "fx", "interpreter", "reentrant", "checkpoint"],
)
def test_the_note_has_the_forward_line(make):
    error = failure_of(lambda: make()(leaf(0.0)).backward())
    assert marks(error) == ["forward"]
    assert "SqrtBackward0" in notes(error)
    assert "eval_with_key" not in notes(error)


def test_through_double_backward():
    def run():
        x = leaf(0.0)
        y = x.pow(1.5)  # forward
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (first * 0).sum().backward()

    assert marks(failure_of(run)) == ["forward"]


def test_a_custom_backwards_own_operation_has_its_own_line():
    class Odd(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return ctx.saved_tensors[0].sqrt()  # forward

    def run():
        x = leaf(0.0)
        (first,) = torch.autograd.grad(Odd.apply(x).sum(), x, create_graph=True)
        (first * 0).sum().backward()

    assert marks(failure_of(run)) == ["forward"]


def test_from_a_thread_of_the_engines():
    """Past a depth of 60, the engine hands a nested pass to a thread that has no Python frames."""
    threads = set()

    def nested(x, depth):
        threads.add(threading.get_ident())
        if depth == 0:
            return root_of_zero(x)
        return checkpoint(nested, x * 1, depth - 1, use_reentrant=True)

    with pytest.warns(UserWarning, match="None of the inputs"):
        error = failure_of(lambda: nested(leaf(0.0), 63).backward())
    assert len(threads) > 1
    assert marks(error) == ["forward"]


def test_each_failure_of_one_graph_names_its_own_line():
    def run(hooked):
        handle = hooked.grad_fn.register_prehook(lambda _: 1 / 0)
        error = failure_of(lambda: b.sum().backward(retain_graph=True), kind=ZeroDivisionError)
        handle.remove()
        return marks(error)

    with torch.autograd.set_detect_anomaly(True):
        a = leaf().sin()  # first
        b = a.cos()  # second
    "".join(b.grad_fn.metadata["traceback_"])
    assert [run(a), run(b), run(a)] == [["first"], ["second"], ["first"]]


def saved_input(x):
    hidden = x * 2
    out = hidden.sin()  # needed
    hidden += 1  # changed
    return out


def saved_input_changed_twice(x):
    hidden = x * 2
    out = hidden.sin()  # needed
    hidden.relu_()  # changed
    hidden[0] = 1  # changed again
    return out


def saved_view(x):
    hidden = x * 2
    out = hidden[1:].sin()  # needed
    hidden[:2].mul_(2)  # changed
    return out


def saved_result(x):
    out = x.exp()  # needed
    other = out * 2
    out += 1  # changed
    return out + other


def saved_result_in_a_module(x):
    out = x.sigmoid()  # needed
    return torch.nn.ReLU(inplace=True)(out)  # changed


def saved_result_with_items_set(x):
    out = x.softmax(0)  # needed
    out[torch.tensor([0])] = 0  # changed
    return out


def saved_result_set_by_a_mask(x):
    out = x.softmax(0)  # needed
    out[x > 0] = 0  # changed
    return out


def saved_result_filled(x):
    out = x.softmax(0)  # needed
    out[...] = 0  # changed
    return out


def saved_result_changed_unseen(x):
    out = x.exp()  # needed
    with torch.no_grad():
        out += 1  # unseen
    return out * 2


def on_another_thread(work, functions_before=0):
    """Each thread numbers autograd's functions from 0."""

    def run():
        for _ in range(functions_before):
            leaf().sin()
        return work()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def made_on_another_thread(x):
    hidden = on_another_thread(lambda: (x * 2).add_(1), functions_before=50)
    out = on_another_thread(lambda: hidden.sin())  # needed
    on_another_thread(lambda: hidden.mul_(2))  # changed
    return out


def made_on_another_thread_and_changed_unseen(x):
    hidden = on_another_thread(lambda: (x * 2).add_(1), functions_before=50)
    out = on_another_thread(lambda: hidden.sin())  # needed
    hidden.detach().zero_()
    return out


def result_used_on_another_thread(x):
    out = x.exp()  # needed
    other = on_another_thread(lambda: out * 2, functions_before=50)
    on_another_thread(lambda: out.mul_(2))  # changed
    return out + other


def saved_mask(x):
    mask = torch.ones(3)
    out = x * mask  # needed
    mask.zero_()  # unseen
    out += 1
    return out


def after_an_optimizers_step(x):
    out = x * x  # needed
    x.grad = torch.ones(3)
    torch.optim.SGD([x]).step()  # changed
    return out


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a saved tensor cannot be unpacked")
@pytest.mark.parametrize(
    ("forward", "changes"),
    [
        (saved_input, ["changed"]),
        (saved_input_changed_twice, ["changed", "changed again"]),
        (saved_view, ["changed"]),
        (saved_result, ["changed"]),
        (saved_result_in_a_module, ["changed"]),
        (saved_result_with_items_set, ["changed"]),
        (saved_result_set_by_a_mask, ["changed"]),
        (saved_result_filled, ["changed"]),
        (saved_result_changed_unseen, [None]),
        (made_on_another_thread, ["changed"]),
        (made_on_another_thread_and_changed_unseen, [None]),
        (result_used_on_another_thread, ["changed"]),
        (saved_mask, [None]),
        (after_an_optimizers_step, ["changed"]),
    ],
)
def test_the_line_that_changed_a_saved_tensor(forward, changes):
    error = failure_of(lambda: forward(leaf()).sum().backward())
    assert marks(error) == ["needed", *changes]
    assert ("is not known" in notes(error)) == (changes == [None])


def changed_through_detach(x):
    hidden = x * 2
    hidden.data.add_(1)
    out = hidden.sin()  # needed
    hidden.detach()[0] = 0  # unseen
    return out


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a saved tensor cannot be unpacked")
@pytest.mark.parametrize("block", [fft.find_nans, fft.find_lost_gradients])
@pytest.mark.parametrize(
    "forward", [saved_result_changed_unseen, saved_mask, changed_through_detach]
)
def test_a_watcher_sees_the_changes_that_autograd_does_not(forward, block):
    with pytest.raises(RuntimeError, match="inplace") as caught, block():
        forward(leaf()).sum().backward()
    assert marks(caught.value) == ["needed", "unseen"]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a saved tensor cannot be unpacked")
def test_a_parameter_that_an_optimizer_has_changed_has_its_name():
    generator, critic = torch.nn.Linear(2, 2), torch.nn.Sequential(torch.nn.Linear(2, 1))
    optimizers = [torch.optim.Adam(each.parameters()) for each in (critic, generator)]

    def run():
        critic(generator(torch.ones(4, 2))).mean().backward()
        optimizers[0].step()
        loss = critic(generator(torch.ones(4, 2))).mean()  # needed
        optimizers[0].step()  # changed
        optimizers[1].step()
        loss.backward()

    assert marks(error := failure_of(run)) == ["needed", "changed"]
    assert "The parameter critic.0.weight was changed" in notes(error)


def sine(x):
    return x.sin()  # inside


@pytest.mark.parametrize("anomaly", [False, True])
def test_a_compiled_backward_names_its_function_and_call(anomaly):
    def run():
        x = leaf()
        y = torch.compile(sine, backend="aot_eager")(x).exp()  # call
        torch.vmap(lambda row: torch.autograd.grad(y, x, row))(torch.eye(3))

    error = failure_of(run, anomaly=anomaly)
    ((sentence, _),) = last_lines(error)
    assert "compiled function sine of" in sentence
    assert sentence.endswith("called at:" if anomaly else "compiled for the call at:")
    assert "# call" in notes(error)
    assert marks(error) == ["inside"]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torchs_nan_check_gets_the_line_in_a_compiled_backward(backend):
    def loss(x):
        scale = (x.abs().mean() + 1).sqrt()
        squares = x**2
        root = torch.where(squares > 0, squares.sqrt(), 0.0)  # forward
        return (root / scale).mean()

    error = failure_of(lambda: torch.compile(loss, backend=backend)(leaf(0.0)).backward())
    assert "CompiledFunctionBackward" in str(error)
    assert marks(error)[-1] == "forward"


def test_torchs_nan_check_runs_no_custom_operator_again():
    calls = []

    @torch.library.custom_op("backward_errors::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x.clone()

    counted.register_fake(torch.empty_like)
    counted.register_autograd(lambda ctx, gradient: gradient)
    compiled = torch.compile(lambda x: root_of_zero(counted(x)), backend="aot_eager")
    assert "compiled function" in notes(failure_of(lambda: compiled(leaf(0.0)).backward()))
    assert calls == [1]


@pytest.mark.parametrize(
    ("backend", "debug"), [(None, False), (None, True), ("eager", False), ("aot_eager", False)]
)
def test_a_checkpoint_names_each_tensor_that_differs(backend, debug):
    if backend == "aot_eager" and torch.__version__ < "2.13":
        pytest.skip("a saved tensor cannot be unpacked")

    def expert(tokens):
        return tokens.tan()  # inside

    expert = torch.compile(expert, backend=backend, dynamic=True) if backend else expert
    limit = [2.5]

    def block(x):
        same = x.sin()
        chosen = x[x > limit[0]]
        return same.sum() + expert(chosen).sum() + chosen.cos().sum()  # outside

    loss = checkpoint(
        block, torch.arange(8.0, requires_grad=True), use_reentrant=False, debug=debug
    )
    limit[0] += 1
    error = failure_of(loss.backward, anomaly=False, kind=CheckpointError)
    assert marks(error) == ["inside", "outside"]


def test_a_checkpoint_that_saves_fewer_tensors_says_where_the_runs_part():
    is_first = [True]

    def block(x):
        x = x.sin()
        if is_first[0]:
            x = x.repeat(2).cos()[:3]  # skipped
        return x.tan()

    loss = checkpoint(block, leaf(), use_reentrant=False).sum()
    is_first[0] = False
    assert marks(failure_of(loss.backward, anomaly=False, kind=CheckpointError)) == ["skipped"]


def two_branches(x, other):
    left = x.sin()
    right = x.sin()
    unused = other.sin()
    return (left * 2 + right.exp() + unused).sum()


@pytest.mark.parametrize("only_x", [False, True])
@pytest.mark.parametrize("anomaly", [False, True])
def test_compiled_autograd_has_lines(anomaly, only_x):
    graphs, x = [], leaf()

    def keep(gm, inputs):
        graphs.append(gm)
        return gm.forward

    with torch.autograd.set_detect_anomaly(anomaly, check_nan=False):
        loss = two_branches(x, leaf())
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=keep)):
        loss.backward(inputs=[x] if only_x else None)
    (graph,) = graphs
    found = [
        lines(fft.stack_of(node))[-1] for node in graph.graph.nodes if "SinBack" in str(node.target)
    ]
    forward = ["left = x.sin()", "right = x.sin()", *["unused = other.sin()"] * (not only_x)]
    call = "loss.backward(inputs=[x] if only_x else None)"
    assert sorted(found) == (forward if anomaly else [call] * len(forward))
    if anomaly:  # The derivative of `right` is the one that gets the result of `exp`'s.
        (node,) = (n for n in graph.graph.nodes if "ExpBack" in str(n.target))
        while "SinBack" not in str(node.target):
            node = next(iter(node.users))
        assert lines(fft.stack_of(node))[-1] == "right = x.sin()"


def test_adding_a_result_to_a_number_is_only_a_candidate_for_its_change():
    def run():
        total, result = 0, leaf().exp()
        total += result
        result /= 2
        total.sum().backward()

    assert "The tensor may have been changed" in notes(failure_of(run))
