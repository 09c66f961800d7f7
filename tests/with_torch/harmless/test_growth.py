"""Our work grows no faster than the job. These tests count our Python steps, not seconds."""

import linecache
import logging
import operator
import pickle
import sys

import pytest
import torch
from torch._dynamo.comptime import comptime
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.split_module import split_module

import fastframes.torch as fft
from support import PACKAGE

pytestmark = pytest.mark.usefixtures("hooks")


@pytest.fixture(autouse=True)
def _no_structured_logs(monkeypatch):
    """Pytest's log capture switches them on, and they format a whole stack for each symbol."""
    monkeypatch.setattr(torch._logging._internal, "trace_log", logging.Logger("unheard"))


def steps(work, containing=""):
    """The lines of fastframes that `work` runs."""
    count = 0

    def count_line(frame, event, arg):
        nonlocal count
        if event == "line":
            count += containing in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        return count_line

    def enter(frame, event, arg):
        return count_line if frame.f_code.co_filename.startswith(PACKAGE) else None

    sys.settrace(enter)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


def additions(size):
    def function(x):
        for _ in range(size):
            x = x + 1
        return x

    return fft.symbolic_trace(function)


def loading(size):
    data = pickle.dumps(additions(size))
    return lambda: pickle.loads(data)


def saving(size):
    gm = additions(size)
    return lambda: pickle.dumps(gm)


def tracing_again(size):
    gm = additions(size)
    return lambda: torch.fx.symbolic_trace(gm)


def tracing_code_without_a_graph(size):
    holder = type("Holder", (torch.nn.Module,), {"forward": type(additions(size)).forward})
    return lambda: torch.fx.symbolic_trace(holder())


def interpreting(size):
    gm = additions(size)
    return lambda: make_fx(lambda x: torch.fx.Interpreter(gm).run(x))(torch.ones(1))


def splitting(size):
    gm = additions(size)
    parts = {node: index // 5 for index, node in enumerate(gm.graph.nodes)}
    return lambda: split_module(gm, gm, parts.get)


def building_then_wiring(size, order=list):
    graph, new = additions(size).graph, {}
    for old in graph.find_nodes(op="call_function", target=operator.add):
        with graph.inserting_after(old):
            new[old] = graph.call_function(torch.add, (new.get(old.args[0], old.args[0]), 1))
    return lambda: [
        old.replace_all_uses_with(replacement) for old, replacement in order(new.items())
    ]


def wiring_from_the_end(size):
    return building_then_wiring(size, order=reversed)


def replacing_with_a_shared_input(size, chain_length=1):
    graph = additions(size).graph
    scale = placeholder = next(iter(graph.nodes))
    with graph.inserting_before(placeholder.next):
        scales = [scale := graph.call_method("abs", (scale,)) for _ in range(chain_length)]
    additions_found = graph.find_nodes(op="call_function", target=operator.add)
    for old in additions_found:
        old.args = (old.args[0], scale)

    def work():
        for old in additions_found:
            with graph.inserting_after(old):
                old.replace_all_uses_with(graph.call_function(max, (*old.args, scales[0])))

    return work


def replacing_beside_a_long_stackless_chain(size):
    return replacing_with_a_shared_input(size, chain_length=size)


class Checks(torch.nn.Module):
    def forward(self, counts):
        sizes = [count.item() for count in counts.unbind()]
        for n in sizes:
            torch._check(n % 2 == 0)
        return [torch.zeros(n) for n in sizes]


def exporting_checks(size):
    return lambda: torch.export.export(Checks(), (torch.zeros(size // 5, dtype=torch.long),))


def unflattening(size):
    model = torch.nn.Sequential(*(torch.nn.ReLU() for _ in range(size // 2)))
    program = torch.export.export(model, (torch.ones(1),))
    return lambda: torch.export.unflatten(program)


def compiling(size):
    gm = additions(size)
    return lambda: torch.compile(lambda x: gm(x), backend="aot_eager")(torch.ones(1))


def recording_guards_on_many_inputs(size):
    inputs = [torch.ones(n + 3) for n in range(size // 2)]

    def work():
        with fft.record() as recording:
            make_fx(lambda xs: [x for x in xs if len(x) > 2], tracing_mode="symbolic")(inputs)
        assert sum(origin.kind == "guard" for origin in recording) >= len(inputs)

    return work


@pytest.mark.parametrize(
    "prepare",
    [
        *(loading, saving, tracing_again, tracing_code_without_a_graph, interpreting, splitting),
        *(building_then_wiring, wiring_from_the_end, replacing_with_a_shared_input),
        *(replacing_beside_a_long_stackless_chain, exporting_checks, unflattening, compiling),
        recording_guards_on_many_inputs,
    ],
)
@pytest.mark.slow_but_for(7)
def test_each_further_node_takes_as_many_steps(prepare):
    prepare(10)()
    torch.compiler.reset()
    # Differences, since a large fixed cost would hide growth.
    small, usual, large = (steps(prepare(size)) for size in (20, 40, 400))
    assert 0 < small < usual
    assert (large - usual) / 360 <= 1.2 * max((usual - small) / 20, 1)


def under(depth, work):
    return under(depth - 1, work) if depth else work()


def make_symbol_and_assert(shape_env):
    torch._check(shape_env.create_unbacked_symint() % 2 == 0)


def test_a_symbol_takes_no_python_step_for_each_frame():
    shape_env = ShapeEnv()
    counts = [
        steps(lambda d=d: under(d, lambda: make_symbol_and_assert(shape_env))) for d in (5, 5, 200)
    ]
    assert 0 < counts[1] == counts[2]


def test_a_symbol_takes_as_many_steps_at_any_depth_of_inlining():
    counts = []

    def count_steps(context):
        shape_env = torch._guards.TracingContext.get().fake_mode.shape_env
        with shape_env.ignore_fresh_unbacked_symbols():
            shape_env.create_unbacked_symint()
            counts.append(steps(shape_env.create_unbacked_symint))

    def nested(depth, x):
        if depth:
            return nested(depth - 1, x)
        comptime(count_steps)
        return x + 1

    torch.compile(lambda x: nested(1, x) + nested(20, x), backend="eager")(torch.ones(1))
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize("prepare", [loading, tracing_again, tracing_code_without_a_graph])
def test_the_locals_of_generated_code_are_not_read_for_each_node(prepare):
    """That is one step, but it copies a variable for every node."""
    few, many = (steps(prepare(size), containing="f_locals") for size in (10, 100))
    assert steps(prepare(10)) > few == many


def test_capturing_reads_no_source(tmp_path):
    path = tmp_path / "model.py"
    path.write_text("shape_env.create_unbacked_symint()  # Read early.\n")
    namespace = {"shape_env": ShapeEnv()}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    assert str(path) not in linecache.cache
    path.write_text(path.read_text().replace("early", "late"))
    symbol = fft.origins(namespace["shape_env"])[0]
    assert symbol.stack[-1].line.endswith("# Read late.")


def test_a_plain_node_takes_no_python_step(tmp_path):
    def trace(size):
        tracer = torch.fx.Tracer()
        tracer.record_stack_traces = True
        namespace = {}
        path = tmp_path / f"model{size}.py"
        path.write_text("def function(x):\n" + "    x = x + 1\n" * size + "    return x\n")
        exec(compile(path.read_text(), str(path), "exec"), namespace)
        return steps(lambda: tracer.trace(namespace["function"]))

    trace(1)
    assert 0 < trace(50) == trace(2)
