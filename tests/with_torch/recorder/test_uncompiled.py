"""What runs eagerly or is compiled again without a word of Dynamo's."""

import inspect

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import fastframes.torch as fft
from support import lines

X = torch.ones(2)


def function(x, name):
    return x + len(name)


def found(recording, kind):
    findings = (each for each in recording._findings() if each.kind == kind)
    return [(each.name, each.where.stack[-1].line) for each in findings]


def test_a_call_that_misses_under_eager_on_recompile():
    compiled = torch.compile(function, backend="eager")
    compiled(X, "a")
    with fft.record() as recording, torch.compiler.set_stance("eager_on_recompile"):
        compiled(X, "a")
        recording.check(recompiles=0, eager=0, min_compiles=0)
        for _ in range(3):
            result = compiled(X, "bb")
    assert result.tolist() == [3, 3]
    for kind in ("recompile", "eager"):
        ((name, line),) = found(recording, kind)
        assert ("eager_on_recompile" in name, line) == (True, 'result = compiled(X, "bb")')
    assert torch.compiler.set_enable_guard_collectives(False) is False


def test_a_function_that_was_never_compiled_under_eager_on_recompile():
    with fft.record() as recording, torch.compiler.set_stance("eager_on_recompile"):
        torch.compile(function, backend="eager")(X, "a")
        torch.compiler.disable(function)(X, "a")
    ((name, line),) = found(recording, "eager")
    assert "never compiled" in name
    assert line.startswith("torch.compile(")
    assert recording.recompiles == []


def test_the_programs_own_listener_to_guards_still_decides():
    set_listener = torch._C._dynamo.eval_frame.set_guard_complete_hook
    compiled, heard = torch.compile(function, backend="eager"), []
    compiled(X, "a")
    set_listener(listener := lambda is_hit: heard.append(is_hit) or is_hit)
    try:
        with fft.record() as recording, torch.compiler.set_stance("eager_on_recompile"):
            compiled(X, "a"), compiled(X, "bb")
    finally:
        assert set_listener(None) is listener
    assert (heard, len(recording.recompiles)) == ([True, False], 1)


def test_a_frame_that_is_skipped_under_a_dispatch_mode():
    with fft.record() as recording, FlopCounterMode(display=False):
        torch.compile(function, backend="eager")(X, "a")
        torch.compile(torch.nn.ReLU(), backend="eager")(X)
    assert found(recording, "eager") == [
        ("It runs eagerly, because the dispatch mode _FlopCounterMode is on", line)
        for line in ("def function(x, name):", 'torch.compile(torch.nn.ReLU(), backend="eager")(X)')
    ]
    with pytest.raises(AssertionError, match=r"Nothing was compiled.*\n.*def function"):
        recording.check(graph_breaks=0)


@pytest.mark.skipif(
    "isolate_recompiles" not in inspect.signature(torch.compile).parameters,
    reason="this torch cannot isolate recompiles",
)
def test_a_recompile_under_isolate_recompiles():
    with fft.record() as recording:
        for _ in range(2):
            torch.compile(function, backend="eager", isolate_recompiles=True)(X, "a")
    (recompile,) = recording.recompiles
    assert "isolate_recompiles" in recompile.name
    assert "isolate_recompiles=True" in lines(recompile.stack)[-1]


def test_each_new_capture_of_compiled_autograd():
    compiler = torch.compile(backend="eager")
    with fft.record() as recording, torch._dynamo.compiled_autograd._enable(compiler):
        for operation in (torch.sin, torch.sin, torch.cos):
            operation(torch.ones(2, requires_grad=True)).sum().backward()
    ((name, line),) = found(recording, "recompile")
    assert (name.startswith("!1: compiled autograd"), line.endswith(".backward()")) == (True, True)
