import gc
import pickle
import sys
import traceback
import weakref

import pytest
import torch
from torch._inductor.codecache import PyCodeCache
from torch.utils._traceback import CapturedTraceback

import nets
from fastframes import Stack

pytestmark = pytest.mark.usefixtures("hooks")


def test_we_stand_in_for_captured_traceback():
    def capture(**kwargs):
        return CapturedTraceback.extract(**kwargs), traceback.extract_stack()

    ours, expected = capture()
    assert isinstance(ours, Stack)
    assert ours.format() == ours.summary().format() == expected.format()
    assert capture(skip=1)[0][-1].name == "test_we_stand_in_for_captured_traceback"
    torchs = capture(script=True)[0]
    assert isinstance(torchs, CapturedTraceback)
    assert CapturedTraceback.format_all([ours, torchs]) == [ours.format(), torchs.format()]


def test_inductors_frames_are_spliced_in_as_torch_does(monkeypatch):
    model_frames = 'File "a.py", line 1, in f\n  x\nFile "b.py", line 2, in g\n  y\n'
    monkeypatch.setitem(PyCodeCache.linemaps, "kernel.py", [(1,), (model_frames,)])
    code = compile(
        "CapturedTraceback.extract(), CapturedTraceback.extract(script=True)", "kernel.py", "eval"
    )
    ours, torchs = eval(code)
    assert isinstance(ours, Stack)
    assert [frame.filename for frame in ours.summary()[-3:]] == ["a.py", "b.py", "kernel.py"]
    assert ours.format()[-3:] == torchs.format()[-4:-1]


def compiled_guards(function, *args):
    guards = []
    torch._dynamo.optimize("eager", guard_export_fn=guards.extend)(function)(*args)
    return guards


def test_every_guard_has_a_stack_that_holds_no_code():
    caller = eval("lambda: compiled_guards(nets.Helped(), torch.ones(2))")
    guards = caller()
    references = sys.getrefcount(caller.__code__)
    for guard in guards:
        guard.stack.cleanup()
    after_cleanup = sys.getrefcount(caller.__code__)
    assert after_cleanup == references
    assert len(guards) > 10
    assert all("_dynamo" in guard.stack[-1].filename for guard in guards)
    assert all(any(frame.name == "<lambda>" for frame in guard.stack) for guard in guards)
    assert b"fastframes" not in pickle.dumps(guards[0].stack)


def test_cleanup_frees_what_dynamos_code_keeps_alive():
    held = []

    def backend(gm, inputs):
        def run(*args, baked=tuple(inputs)):
            held.append(CapturedTraceback.extract())
            return gm(*args)

        return run

    model = torch.nn.Linear(2, 2)
    weight = weakref.ref(model.weight)
    torch.compile(lambda module, x: module(x), backend=backend)(model, torch.ones(2))
    del model
    torch.compiler.reset()
    held[0].cleanup()
    gc.collect()
    gc.collect()
    assert weight() is None
    assert held[0][-1].line == "held.append(CapturedTraceback.extract())"


@pytest.mark.holds_without_hooks
def test_compiled_autograd_reads_its_own_line_back():
    graphs = []
    x = torch.ones(2, requires_grad=True)
    with torch._dynamo.compiled_autograd._enable(lambda gm: graphs.append(gm) or gm):
        x.sin().sum().backward()
    assert "code: SinBackward0" in graphs[0].print_readable(print_output=False)
    assert torch.equal(x.grad, x.detach().cos())


def test_nodes_after_a_graph_break():
    def function(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return nets.inverse_root(x)

    graphs = []
    torch.compile(function, backend=lambda gm, _: graphs.append(gm) or gm)(torch.ones(2))
    assert [nets.stacks(graph) for graph in graphs] == [
        [("x = x.sin()",)],
        [("return nets.inverse_root(x)", "return x.rsqrt()")],
    ]
    assert all(map(nets.has_columns, graphs))


def test_a_guards_stack_compares_like_the_none_that_it_stands_for(hooks):
    guards = []
    torch._dynamo.optimize("eager", guard_export_fn=guards.extend)(lambda x: x + 1)(torch.ones(2))
    stack = next(guard.stack for guard in guards if guard.name == "L['x']")
    assert len(stack) > 0
    assert (stack == None, stack != None) == (True, False)  # noqa: E711
    assert (stack == stack[:], stack != stack[:], stack != stack[1:]) == (True, False, True)
