"""A flush may be tried at any line. Each program has its own process, which spoils freed memory."""

import sys

import pytest

from support import run_code

PRELUDE = """
import contextlib, os, sys, threading, time, torch
import fastframes.torch as fft
from fastframes.torch._profiling import kineto_session
from torch._C._profiler import _RecordFunctionFast
"""
EVERYWHERE = """
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

def lines(x):
    x = x.sin()
    x = x * 2
    return x.cos()

class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return lines(x)

    @staticmethod
    def backward(ctx, gradient):
        return lines(gradient)

class Mode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args, kwargs=None):
        result = func(*args, **kwargs or {})
        return result

@torch.library.custom_op("flushing::lines", mutates_args=())
def operator(x: torch.Tensor) -> torch.Tensor:
    return lines(x)

def pack(tensor):
    lines(tensor.detach())
    return tensor

def in_hooks(x):
    with torch.autograd.graph.saved_tensors_hooks(pack, pack):
        y = (x @ x).sin()
    y.register_hook(lines)
    return y

def in_mode(x):
    with Mode():
        return lines(x)

def in_future(x):
    future = torch.futures.Future()
    result = future.then(lambda done: lines(done.value()))
    future.set_result(x)
    return result.wait()

def in_named_range(x):
    with torch.profiler.record_function("named"):
        return lines(x)

kept_range = _RecordFunctionFast("kept")

def in_fast_ranges(x):
    with kept_range:
        x = lines(x)
    with _RecordFunctionFast("fast::range"):
        return lines(x)

def with_break(x):
    x = lines(x)
    torch._dynamo.graph_break()
    return lines(x)

PLACES = [
    Custom.apply, in_hooks, in_mode, in_future, in_named_range, torch.vmap(lines),
    lambda x: x + operator(x.detach()),
    lambda x: checkpoint(lines, x, use_reentrant=True),
    lambda x: checkpoint(lines, x, use_reentrant=False),
    torch.compile(with_break, backend="aot_eager"),
    in_fast_ranges,
]

def train():
    x = torch.ones(4, 4, requires_grad=True)
    for place in PLACES:
        for _ in range(2):
            place(x).sum().backward()
    return x.grad

def enter(stack, depth):
    return enter(stack, depth - 1) if depth else stack.enter_context(fft.profile())

fft.install()
plain, stops, stop = train(), [], kineto_session.kineto.stop
kineto_session.kineto.stop = lambda: stops.append(1) or stop()
kineto_session._SECONDS_BETWEEN_FLUSHES = kineto_session._NANOSECONDS_UNTIL_RESTART = 0
budgets = (10**9, 0), (1, 0), (20, 10**4)
for kineto_session._TRIES_UNTIL_OVERDUE in (0, 10**9):
    for kineto_session._EVENTS_IN_SAMPLE, kineto_session._EVENTS_PER_SECOND in budgets:
        stops.clear()
        with contextlib.ExitStack() as stack:
            recording = enter(stack, 12)  # Deeper than what it measures, as from a fixture.
            assert torch.equal(train(), plain)
        print(len(stops), len(recording.by_line("run_seconds", phase="backward")))
"""


def run(code):
    return run_code(code, PRELUDE, env={"MALLOC_PERTURB_": "165"})


@pytest.mark.holds_without_hooks
def test_a_flush_is_tried_at_every_line():
    counts = [tuple(map(int, row.split())) for row in run(EVERYWHERE).splitlines()]
    assert len(counts) == 6
    assert all(stops > 100 and lines > 5 for stops, lines in counts), counts


@pytest.mark.parametrize(
    "around",
    [
        "torch.compiler.disable(train)()",
        "torch.compile(lambda: torch.compiler.disable(train)(), backend='eager')()",
        "with _RecordFunctionFast('epoch'): train()",
        "with torch.autograd.graph.saved_tensors_hooks(train, train): ones().sin()",
    ],
)
@pytest.mark.holds_without_hooks
@pytest.mark.slow_but_for(2)
def test_events_are_dropped_below_any_frame_of_torchs(around):
    printed = run(f"""
        kineto_session._SECONDS_BETWEEN_FLUSHES, kineto_session._TRIES_UNTIL_OVERDUE = 0.005, 5
        ones = lambda: torch.ones(2, requires_grad=True)
        reader = kineto_session.kineto.EventReader
        counts, read = [], reader.read
        reader.read = lambda *a: counts.append(len(a[1].events())) or read(*a)

        def train(*_):
            for _ in range(10_000):
                torch.ones(2).neg()

        kineto_session._EVENTS_IN_SAMPLE = 10**6
        with fft.profile() as recording:
            {around}
        print(max(counts), max(recording.by_line("allocated_bytes").values()))
    """)
    most_events, allocated = map(int, printed.split()[-2:])
    assert most_events < 20_000  # Of 40,000.
    assert allocated == 10_000 * 2 * 8


@pytest.mark.parametrize("group_is_older", [False, True])
@pytest.mark.holds_without_hooks
@pytest.mark.slow_but_for(1)
def test_a_flush_may_come_while_gloo_is_at_work(group_is_older):
    printed = run(f"""
        import torch.distributed as dist
        kineto_session._SECONDS_BETWEEN_FLUSHES, kineto_session._EVENTS_IN_SAMPLE = 0, 10**9
        x, block = torch.ones(2**22, requires_grad=True), contextlib.ExitStack()
        for is_group in ({group_is_older}, not {group_is_older}):
            if is_group:
                dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            else:
                recording = block.enter_context(fft.profile())
        for _ in range(50):
            work = dist.all_gather([torch.empty_like(x)], x.detach(), async_op=True)
            while not work.is_completed():
                torch.ones(2).sin()
        y = x.sin()
        y.backward(x)
        block.close()
        print(*[line for _, line in recording.by_line("allocated_bytes", phase="backward")])
    """)
    assert int(printed.splitlines()[-1]) == PRELUDE.count("\n") + 14  # Gloo may print too.


def test_a_block_may_end_inside_a_backward_pass():
    printed = run("""
        def use_torchs_profiler():
            with torch.profiler.profile():
                torch.ones(1)

        for in_hook in (lambda: block.close(), use_torchs_profiler, lambda: None):
            with contextlib.ExitStack() as block:
                block.enter_context(fft.profile())
                y = torch.ones(2, requires_grad=True).sin()
                y.register_hook(lambda gradient: in_hook())
                y.cos().sum().backward()
            print(torch.autograd._profiler_enabled())
    """)
    assert printed.split() == ["False"] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_is_not_profiled_and_exits_cleanly():
    printed = run("""
        import signal

        def fork():
            if not (child := os.fork()):
                signal.alarm(60)
                with torch.profiler.profile() as own:
                    torch.ones(2).sin()
                sys.exit(7 if sys.gettrace() is None and own.events() else 1)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

        x = torch.ones(256, requires_grad=True)
        with fft.profile() as recording:
            y = x.sin()
            fork()
            y.backward(x)
        fork()
        print(*[line for _, line in recording.by_line("allocated_bytes", phase="backward")])
    """)
    sine = PRELUDE.count("\n") + 14
    assert printed.split() == ["7", "7", str(sine)]


def test_code_that_is_made_again_and_again_is_not_kept():
    """As a template is, for each checkpoint that a trainer saves."""
    code = """
        import weakref
        kineto_session._SECONDS_BETWEEN_FLUSHES = 0.001
        codes = []
        with fft.profile() as recording:
            for _ in range(200):
                code = compile("time.sleep(0.002)\\ntorch.ones(1)", "template.py", "exec")
                exec(code)
                codes.append(weakref.ref(code))
            print(sum(each() is not None for each in codes))
        print(recording.by_line("run_seconds")["template.py", 1])
    """
    alive, seconds = run(code).split()
    assert int(alive) < 50
    assert float(seconds) >= 0.3
