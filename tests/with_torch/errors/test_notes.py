import re

import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch._higher_order_ops.wrap import wrap
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft
import nets
from support import notes

pytestmark = pytest.mark.usefixtures("hooks")


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


RUNNERS = {
    "export": lambda f, x: torch.export.export(Calls(f), (x,)),
    "strict": lambda f, x: torch.export.export(Calls(f), (x,), strict=True),
    "compile": lambda f, x: torch.compile(Calls(f), backend="eager", fullgraph=True)(x),
}
every_runner = pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)


def error_of(function, *args, **kwargs):
    torch.compiler.reset()
    with pytest.raises(Exception) as caught:  # noqa: PT011
        function(*args, **kwargs)
    return caught.value


def blamed(error):
    """The innermost line of each stack in the notes."""
    return re.findall(r"^    (.*)$(?!\n  File)", notes(error), re.MULTILINE)


def population(mask):
    return mask.sum().item()


def branch(mask):
    n = population(mask)
    m = mask.max().item()
    return mask + 1 if n > m else mask


@pytest.mark.parametrize(
    "run", [*RUNNERS.values(), lambda f, x: make_fx(f, tracing_mode="symbolic")(x)]
)
@torch._dynamo.config.patch(capture_scalar_outputs=True)
def test_a_data_dependent_error_says_where_each_symbol_was_made(run):
    error = error_of(run, branch, torch.ones(4, dtype=torch.long))
    made = ["return mask.sum().item()", "m = mask.max().item()"]
    assert blamed(error) == [*made, "return mask + 1 if n > m else mask"]
    assert "fastframes" not in str(error)


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_data_dependent_error_in_a_derivative_names_the_forward_line():
    def function(x):
        kept = x[x > 0]
        y = kept.cumprod(0)
        return y.sum()

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    try:
        compiled(torch.ones(4, requires_grad=True))
    except Exception as error:
        lines = blamed(error)
    else:
        pytest.skip("this torch's derivative needs no guard")
    assert lines == ["kept = x[x > 0]", "y = kept.cumprod(0)"]


@every_runner
@torch._dynamo.config.patch(capture_scalar_outputs=True)
def test_type_and_text_stay(run):
    def attempt():
        return error_of(run, branch, torch.ones(4, dtype=torch.long))

    ours = attempt()
    fft.uninstall()
    plain = attempt()
    assert notes(ours)
    assert (type(ours), str(ours).replace("\n" + notes(ours), "")) == (type(plain), str(plain))


def test_an_error_that_was_being_handled_lends_no_notes():
    try:
        RUNNERS["export"](branch, torch.ones(4, dtype=torch.long))
    except Exception:
        error = error_of(RUNNERS["export"], lambda x: x.view(7), torch.ones(2))
    assert blamed(error.__context__)
    assert blamed(error) == []


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        ((Dim("rows"), Dim("cols")), ["if x.shape[0] > 3:", "return self.proj(z)"]),
        ((Dim("rows"), None), ["if x.shape[0] > 3:"]),
        ((Dim("rows", min=4), Dim("cols")), ["return self.proj(z)"]),
        ((Dim.DYNAMIC, Dim.DYNAMIC), ["z = x + y", "return self.proj(z)"]),
    ],
)
def test_a_constraint_violation_names_its_causes_and_no_others(strict, dims, expected):
    assert blamed(error_of(nets.export_guarded, strict, dims)) == expected


@pytest.mark.parametrize("strict", [False, True])
def test_a_violation_through_a_derived_dim(strict):
    class Net(nn.Module):
        def forward(self, x, y):
            return x + 1 if y.shape[0] > 5 else x

    rows = Dim("rows")
    args, shapes = (torch.ones(6), torch.ones(7)), ((rows,), (rows + 1,))
    error = error_of(torch.export.export, Net(), args, dynamic_shapes=shapes, strict=strict)
    assert blamed(error) == ["return x + 1 if y.shape[0] > 5 else x"]


def test_dims_that_must_be_equal():
    shapes = ((Dim("a", min=4), None), (Dim("b", min=4), None))
    args = (torch.ones(5, 4), torch.ones(5, 4))
    error = error_of(torch.export.export, nets.Guarded(), args, dynamic_shapes=shapes)
    assert blamed(error) == ["z = x + y"]


def test_an_unwanted_specialization_under_compile():
    def function(x):
        y = x + 1 if x.shape[0] > 2 else x
        return y.view(5)

    x = torch.ones(5)
    torch._dynamo.mark_dynamic(x, 0)
    assert blamed(error_of(torch.compile(function, backend="eager"), x)) == ["return y.view(5)"]


def mutates(x):
    y = x.sin()
    y.add_(1)
    x[0].mul_(2)
    return y


def aliases(x):
    y = x.view(2)
    return y


def returns_input(x):
    return x


def other_dtype(x):
    y = x.long()
    return y


def other_structure(x):
    return x.sin(), x.cos()


def plain(x):
    return x.cos()


@every_runner
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (mutates, ["x[0].mul_(2)"]),
        (aliases, ["y = x.view(2)", "return y"]),
        (returns_input, ["return x"]),
        (other_dtype, ["y = x.long()", "return y", "return x.cos()"]),
        (other_structure, ["return x.sin(), x.cos()", "return x.cos()"]),
    ],
)
def test_what_is_checked_after_a_body_is_traced(run, body, expected):
    def function(x):
        return torch.cond(x.sum() > 0, body, plain, (x,))

    error = error_of(run, function, torch.ones(2))
    assert blamed(error) == expected
    assert notes(error).count("return torch.cond(") == len(expected)


@every_runner
def test_a_loop_whose_carry_changes(run):
    def step(i, x):
        y = x.long()
        return i + 1, y

    def function(x):
        return while_loop(lambda i, x: i < 3, step, (torch.tensor(0), x))

    assert blamed(error_of(run, function, torch.ones(2))) == ["y = x.long()", "return i + 1, y"]


def untraceable(x):
    return x.sin() if x.sum() > 0 else x.cos()


@pytest.mark.parametrize(
    "op",
    [
        lambda x: torch.cond(x.sum() > 0, plain, untraceable, (x,)),
        lambda x: wrap(untraceable, x),
        lambda x: checkpoint(untraceable, x, use_reentrant=False),
    ],
    ids=["cond", "wrap", "checkpoint"],
)
@pytest.mark.holds_without_hooks
def test_torch_itself_places_an_error_from_within_a_body(op):
    error = error_of(RUNNERS["compile"], op, torch.ones(2, requires_grad=True))
    frames = re.findall(r", in (\S+)\n", str(error).partition("from user code")[2])
    assert (frames[0], frames[-1]) == ("forward", "untraceable")
    assert blamed(error) == []


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_an_exception_in_an_autograd_function(where):
    def look_up(x):
        return x * {}["scale"]

    class Lookup(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return look_up(x) if where == "forward" else x * 2

        @staticmethod
        def backward(ctx, grad):
            with torch.no_grad():  # Dynamo reports the end of a `with` block, not the raise.
                return look_up(grad)

    error = error_of(
        RUNNERS["compile"], lambda x: Lookup.apply(x), torch.ones(2, requires_grad=True)
    )
    if 'return x * {}["scale"]' in str(error) and not notes(error):
        pytest.skip("this torch names the line itself")
    assert blamed(error) == ['return x * {}["scale"]']


class Lookup(nn.Module):
    def forward(self, table, rows):
        if table.shape[0] > 3:
            table = table * 2
        return table[rows]


TABLE, GOOD, BAD = torch.ones(5), torch.tensor([0]), torch.tensor([50])


def exported_lookup(strict=False):
    shapes = ({0: Dim.AUTO}, None)
    return torch.export.export(Lookup(), (TABLE, GOOD), dynamic_shapes=shapes, strict=strict)


@pytest.mark.parametrize(
    "build",
    [
        lambda: exported_lookup().module(),
        lambda: make_fx(Lookup())(TABLE, GOOD),
        lambda: torch.compile(Lookup(), backend="eager"),
        lambda: torch.compile(Lookup(), backend="aot_eager"),
    ],
    ids=["export", "make_fx", "eager", "aot_eager"],
)
def test_an_operator_that_fails_at_run_time(build):
    error = error_of(build(), TABLE, BAD)
    assert type(error) is IndexError
    assert blamed(error) == ["return table[rows]"]


def test_a_failure_inside_a_submodule_and_inside_a_body():
    gm = fft.symbolic_trace(nets.Helped())
    assert blamed(error_of(gm, torch.ones(3))) == ["return self.proj(y)"]

    def pick(x):
        return x[x.long()]

    program = RUNNERS["export"](lambda x: torch.cond(x.sum() > 0, pick, plain, (x,)), torch.ones(2))
    assert blamed(error_of(program.module(), torch.ones(2) * 9)) == ["return x[x.long()]"]


def test_a_graph_that_was_edited_but_not_recompiled():
    def function(x):
        y = x + 1
        return y.view(7)

    gm = fft.symbolic_trace(function)
    placeholder, add, *_ = gm.graph.nodes
    add.replace_all_uses_with(placeholder)
    gm.graph.erase_node(add)
    assert blamed(error_of(gm, torch.ones(2))) == ["return y.view(7)"]


def test_a_failure_in_a_compiled_backward():
    @torch.library.custom_op("fastframes_tests::fail", mutates_args=())
    def fail(x: torch.Tensor) -> torch.Tensor:
        raise ArithmeticError

    @torch.library.custom_op("fastframes_tests::fragile", mutates_args=())
    def fragile(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    fail.register_fake(torch.empty_like)
    fragile.register_fake(torch.empty_like)
    fragile.register_autograd(lambda ctx, grad: fail(grad))

    def function(x):
        y = fragile(x)
        return y.sum()

    result = torch.compile(function, backend="aot_eager")(torch.ones(2, requires_grad=True))
    assert blamed(error_of(result.backward)) == ["y = fragile(x)"]


@pytest.mark.parametrize(
    ("count", "line"), [(9, "torch._check(n % 2 == 0)"), (4, "return pad.reshape(3, n // 3)")]
)
def test_a_runtime_assert(count, line):
    assert blamed(error_of(nets.export_checked().module(), torch.tensor(count))) == [line]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("check_guards", [False, True])
def test_an_input_guard(strict, check_guards):
    module = exported_lookup(strict).module(check_guards=check_guards)
    assert blamed(error_of(module, TABLE[:2], GOOD)) == ["if table.shape[0] > 3:"]
    assert blamed(error_of(module, TABLE, GOOD.repeat(2))) == []  # No line made this size static.


@pytest.mark.parametrize("strict", [False, True])
def test_input_guards_on_equal_and_specialized_sizes(strict):
    module = nets.export_guarded(strict).module()
    assert blamed(error_of(module, torch.ones(5, 4), torch.ones(6, 4))) == ["z = x + y"]
    assert blamed(error_of(module, torch.ones(5, 3), torch.ones(5, 3))) == ["return self.proj(z)"]


def test_no_notes_after_uninstall():
    compiled = torch.compile(Lookup(), backend="eager")
    notes_by_state = []
    for switch in (fft.install, fft.uninstall):
        switch()
        with pytest.raises(IndexError) as caught:
            compiled(TABLE, BAD)
        notes_by_state.append(blamed(caught.value))
    assert notes_by_state == [["return table[rows]"], []]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a saved tensor cannot be unpacked")
def test_a_saved_tensor_that_changed_before_a_compiled_backward():
    def function(x, first, second):
        y = x * first
        z = y * second
        return z.sum()

    first, second = torch.ones(3), torch.ones(3)
    compiled = torch.compile(function, backend="aot_eager", dynamic=True)
    loss = compiled(torch.ones(3, requires_grad=True), first, second)
    second.zero_()
    assert blamed(error_of(loss.backward)) == ["z = y * second"]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch does not place tangents")
def test_a_gradient_of_the_wrong_type():
    from torch.testing._internal.two_tensor import TwoTensor

    def function(x):
        sine = x.sin()
        cosine = x.cos()
        return sine, cosine

    pairs = [TwoTensor(torch.ones(2), torch.ones(2)) for _ in range(2)]
    outputs = torch.compile(function, backend="aot_eager")(pairs[0].requires_grad_())
    error = error_of(torch.autograd.backward, outputs, [pairs[1], torch.ones(2)])
    assert blamed(error) == ["cosine = x.cos()"]
    assert "x.sin()" not in str(error)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch does not look for leaks")
def test_a_fake_tensor_that_an_earlier_export_left_behind():
    cache = []

    def function(x):
        if not cache:
            cache.append(x.exp())
        return x + cache[0]

    RUNNERS["export"](function, torch.ones(2))
    error = error_of(RUNNERS["export"], function, torch.ones(2))
    assert blamed(error) == ["cache.append(x.exp())"]


def test_a_failed_check_shows_its_message_and_only_then_asks_for_it():
    asked = []

    def function(x):
        for size, word in ((x[0].item(), "rows"), (x[1].item(), "columns")):
            torch._check(size < 5, lambda: asked.append(word) or f"too many {word}")  # noqa: B023
        return x + 1

    module = RUNNERS["export"](function, torch.tensor([1, 1])).run_decompositions().module()
    assert asked == []
    error = error_of(module, torch.tensor([9, 1]))
    assert notes(error).endswith("Its message: too many rows")
    assert asked == ["rows"]
