"""The mixin, with no hook installed. This file also runs on the oldest supported torch."""

import copy
import functools
import gc
import pickle
import sys
import weakref

import pytest
import torch
from torch import nn

import fastframes.torch as fft
from fastframes import FrameFilter
from support import hide, lines, run_code

pytestmark = pytest.mark.holds_without_hooks


def stacks(module):
    return [lines(fft.stack_of(n)) for n in module.graph.nodes if n.op.startswith("call_")]


def traced_by(tracer, root):
    graph = tracer.trace(root)
    return torch.fx.GraphModule(tracer.root, graph)


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return x + self.linear(x)


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.m1 = Inner()

    def forward(self, x):
        return x + self.m1(x)

    def encode(self, x):
        return squash(x)


def squash(x):
    return torch.nn.functional.gelu(x)


OUTER, INNER = "return x + self.m1(x)", "return x + self.linear(x)"
NESTED = [[OUTER, INNER], [OUTER, INNER], [OUTER]]
SQUASH = "return torch.nn.functional.gelu(x)"


def test_nested_modules_innermost_last():
    gm = fft.symbolic_trace(Outer())
    assert stacks(gm) == NESTED
    readable = gm.print_readable(print_output=False)
    assert readable.index(f"code: {INNER}") < readable.index(f"code: {OUTER}")
    assert {type(n.stack_trace) for n in gm.graph.nodes if n.op.startswith("call_")} == {str}
    assert [n.stack_trace for n in gm.graph.nodes if n.op in ("placeholder", "output")] == [
        None
    ] * 2
    assert gm.code == torch.fx.symbolic_trace(Outer()).code


def test_functions_lambdas_and_other_entry_methods():
    assert stacks(fft.symbolic_trace(squash)) == [[SQUASH]]
    gm = fft.symbolic_trace(lambda v: -v)
    assert stacks(gm) == [["gm = fft.symbolic_trace(lambda v: -v)"]]
    tracer = fft.Tracer()
    tracer.traced_func_name = "encode"
    assert stacks(traced_by(tracer, Outer())) == [["return squash(x)", SQUASH]]


def test_sequential_names_the_line_that_started_the_trace():
    def trace(root):
        return fft.symbolic_trace(root)

    gm = fft.symbolic_trace(nn.Sequential(nn.ReLU(), Inner()))
    assert stacks(gm)[:2] == [
        ["gm = fft.symbolic_trace(nn.Sequential(nn.ReLU(), Inner()))"],
        [INNER],
    ]
    gm = trace(nn.Sequential(nn.ReLU()))
    assert stacks(gm) == [["gm = trace(nn.Sequential(nn.ReLU()))"]]


def test_an_attribute_that_is_only_returned_gets_no_line_rather_than_the_tracers():
    assert stacks(fft.symbolic_trace(lambda x: x.shape)) == [[]]


def logged(method):
    @functools.wraps(method)
    def wrapper(*args, **kwargs):
        return method(*args, **kwargs)

    return wrapper


class TheirProxy(torch.fx.Proxy):
    def __add__(self, other):
        return super().__add__(other)


class TheirTracer(torch.fx.Tracer):
    def trace(self, root, concrete_args=None):
        return super().trace(root, concrete_args)

    def proxy(self, node):
        return TheirProxy(node, self)

    @logged
    def create_proxy(self, *args, **kwargs):
        return super().create_proxy(*args, **kwargs)

    def call_module(self, module, forward, args, kwargs):
        return super().call_module(module, lambda *a: forward(*a), args, kwargs)


@pytest.mark.parametrize("torch_records", [False, True])
def test_over_a_third_partys_tracer(torch_records):
    class Mine(fft.StackTraceMixin, TheirTracer):
        def create_node(self, *args, **kwargs):
            return super().create_node(*args, **kwargs)

    tracer = Mine()
    tracer.record_stack_traces = torch_records
    assert stacks(traced_by(tracer, Outer())) == NESTED
    assert tracer.record_stack_traces is torch_records
    gm = traced_by(tracer, nn.Sequential(nn.ReLU()))
    assert stacks(gm) == [["graph = tracer.trace(root)"]]


def test_the_wrong_order_of_bases_is_refused():
    with pytest.raises(TypeError, match="before"):
        type("Backwards", (torch.fx.Tracer, fft.StackTraceMixin), {})


def test_a_trace_inside_a_trace_starts_at_its_own_root():
    inner = []

    def outer(x):
        inner.append(fft.symbolic_trace(squash))
        return x.neg()

    assert stacks(fft.symbolic_trace(outer)) == [["return x.neg()"]]
    assert stacks(inner[0]) == [[SQUASH]]


def test_frame_filter():
    tracer = fft.Tracer()
    tracer.frame_filter = FrameFilter(include=["torch.nn.modules.container"])
    graph = tracer.trace(nn.Sequential(nn.ReLU()))
    assert fft.stack_of(list(graph.nodes)[1])[-1].filename.endswith("container.py")
    tracer.frame_filter = "torch"
    with pytest.raises(TypeError, match="FrameFilter"):
        tracer.trace(squash)


def test_a_frame_without_source_is_still_the_one_that_is_quoted():
    helper = eval(compile("lambda x: x.cos()", "<typed>", "eval"))
    gm = fft.symbolic_trace(lambda x: helper(x))
    assert "<typed>:1 in <lambda>, code: <source unavailable>" in gm.print_readable(False)


def test_text_is_shared_and_columns_are_kept():
    def repeat(x):
        for _ in range(3):
            x = x.sin() + 1
        return x

    nodes = [n for n in copy.deepcopy(fft.symbolic_trace(repeat)).graph.nodes if n.stack_trace]
    assert len({id(node.stack_trace) for node in nodes}) == 2
    if sys.version_info >= (3, 11):
        frames = [fft.stack_of(node)[-1] for node in nodes[:2]]
        assert [(" " * 12 + f.line)[f.colno : f.end_colno] for f in frames] == [
            "x.sin()",
            "x.sin() + 1",
        ]


def test_stack_of_other_nodes():
    tracer = torch.fx.Tracer()
    tracer.record_stack_traces = True
    placeholder, linear, *_ = tracer.trace(Inner()).nodes
    assert fft.stack_of(linear)[-1].line == INNER
    placeholder.meta["stack_trace"] = "a remark"
    assert len(fft.stack_of(placeholder)) == 0
    with pytest.raises(TypeError, match="Node"):
        fft.stack_of("add")


def test_tracing_again_keeps_the_lines():
    assert stacks(fft.symbolic_trace(fft.symbolic_trace(fft.symbolic_trace(Outer())))) == NESTED


def test_the_model_is_not_kept_alive():
    model = Outer()
    alive = weakref.ref(model.m1.linear.weight)
    kept = [
        fft.stack_of(node) for node in fft.symbolic_trace(fft.symbolic_trace(model)).graph.nodes
    ]
    del model
    gc.collect()
    assert alive() is None
    assert any(kept)


class Overriding(fft.Tracer):
    def create_arg(self, a):
        return super().create_arg(a)


def test_a_tracer_that_must_be_saved_blames_nothing_on_the_line_that_loads():
    loaded = pickle.loads(pickle.dumps(traced_by(Overriding(), Outer())))
    assert loaded._tracer_cls is Overriding
    assert stacks(loaded) == [[], [], []]


def test_a_saved_module_loads_without_fastframes(tmp_path):
    (tmp_path / "gm.pkl").write_bytes(pickle.dumps(fft.symbolic_trace(lambda x: x + 1)))
    code = "import pickle; print(pickle.load(open('gm.pkl', 'rb'))(2))"
    assert run_code(code, hide("fastframes"), cwd=tmp_path) == "3\n"


def test_it_works_where_no_hook_can():
    """As on torch 2.4, which cannot be told to skip our code."""
    code = """
        import torch
        for name in ("set_code_exec_strategy", "_FrameAction"):
            vars(torch._C._dynamo.eval_frame).pop(name, None)
        import fastframes.torch as fft
        _, node, _ = fft.Tracer().trace(lambda x: -x).nodes
        print(node.stack_trace)
    """
    assert "in <lambda>" in run_code(code)
