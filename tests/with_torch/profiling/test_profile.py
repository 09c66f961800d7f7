"""`profile`, on models whose answers are known. A comment names each line that matters."""

import gc
import json
import linecache
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft
from fastframes.torch._profiling import kineto_session
from profiled_lines import KIB, by_mark, ones, operators

needs_compiled_lines = pytest.mark.skipif(torch.__version__ < "2.13", reason="they go to the call")


pytestmark = pytest.mark.usefixtures("all_operators")


def net(x, weight):
    hidden = x @ weight  # first
    hidden = hidden.sin()  # sine
    hidden = hidden * 2  # double
    hidden = hidden.exp()  # exp
    return hidden @ weight  # second


def train(function, steps=1):
    x, weight = ones(64, 16), ones(16, 16)
    function(x, weight).sum().backward()
    with fft.profile() as recording:
        for _ in range(steps):
            loss = function(x, weight).sum()  # call
            loss.backward()
    return recording


@pytest.mark.parametrize(
    "backend", [None, "eager", pytest.param("aot_eager", marks=needs_compiled_lines)]
)
def test_operators_are_counted_by_line(backend, hooks, monkeypatch):
    monkeypatch.setattr(
        kineto_session, "_SECONDS_BETWEEN_FLUSHES", 0
    )  # Also between the two passes.
    recording = train(torch.compile(net, backend=backend) if backend else net, steps=40)
    forward, backward = operators(recording, "forward"), operators(recording, "backward")
    product = "mm" if backend == "aot_eager" else "matmul"
    assert [forward[mark][product] for mark in ("first", "second")] == [40, 40]
    assert (forward["sine"]["sin"], forward["double"], forward["exp"]["exp"]) == (
        40,
        {"mul": 40},
        40,
    )
    assert [backward[mark]["mm"] for mark in ("first", "second")] == [80, 80]
    assert (backward["sine"], backward["double"]) == ({"cos": 40, "mul": 40}, {"mul": 40})
    assert not any("def " in linecache.getline(*at) for at in recording.by_line("run_seconds"))


def test_bytes_are_exact():
    recording = train(net, steps=3)
    marks = ["first", "sine", "double", "exp", "second"]
    allocated = by_mark(recording, "allocated_bytes", phase="forward")
    assert [allocated[mark] // KIB for mark in marks] == [3 * 4] * 5
    assert by_mark(recording, "allocated_bytes", phase="backward")["sine"] == 3 * 8 * KIB
    saved = by_mark(recording, "saved_bytes")
    assert {mark: size // KIB for mark, size in saved.items()} == {
        "first": 4, "exp": 4, "double": 0, "call": 0
    }  # fmt: skip
    assert by_mark(recording, "saved_bytes", callees=True)["call"] == sum(saved.values())


def test_a_recording_saves_its_flame_graphs(tmp_path):
    with fft.profile() as recording:
        torch.ones(256)
    recording.save_speedscope(tmp_path / "flames.json")
    profiles = json.loads((tmp_path / "flames.json").read_text())["profiles"]
    assert {each["name"]: each["endValue"] for each in profiles}["allocated_bytes"] == 1024


def test_the_peak_has_only_what_was_alive_and_made_in_the_block():
    earlier = torch.ones(KIB, KIB)
    with fft.profile() as recording:
        kept = torch.ones(KIB)  # kept
        gone = torch.ones(4 * KIB)  # gone
        del gone, earlier
        large = torch.ones(8 * KIB)  # large
        del large
        kept = [kept, torch.ones(2 * KIB)]  # late
    assert by_mark(recording, "peak_bytes") == {"large": 32 * KIB, "kept": 4 * KIB}
    assert recording.by_line("saved_bytes") == recording.by_line("device_seconds") == {}


@needs_compiled_lines
def test_inductors_kernels_and_buffers_have_their_lines(hooks):
    recording = train(torch.compile(net), steps=5)
    forward, backward = operators(recording, "forward"), operators(recording, "backward")
    assert forward["first"] == forward["second"] == {"mm": 5}
    assert backward["first"]["mm"] + backward["first"]["addmm"] == 10
    ((kernel, calls),) = forward["sine"].items()
    assert (kernel.startswith("cpp_fused"), calls) == (True, 5)
    assert forward["double"] == forward["exp"] == forward["sine"]
    assert sum(backward["sine"].values()) == 5
    saved, seconds = by_mark(recording, "saved_bytes"), by_mark(recording, "run_seconds")
    assert saved["first"] == 4 * KIB
    assert saved["sine"] == saved["exp"] == pytest.approx(4 * KIB / 3)
    assert seconds["sine"] == seconds["exp"] > 0
    through = by_mark(recording, "run_seconds", phase="backward", callees=True)
    assert through["call"] >= through["first"] + through["second"] > 0


@needs_compiled_lines
def test_two_graphs_with_the_same_code_keep_their_lines(hooks):
    one = torch.compile(lambda x: x.cosh())  # one
    other = torch.compile(lambda x: x.cosh())  # other
    with fft.profile() as recording:
        for function in (one, other, other):
            function(torch.ones(3))
    calls = {mark: sum(each.values()) for mark, each in operators(recording, "forward").items()}
    assert calls == {"one": 1, "other": 2}


@needs_compiled_lines
def test_code_compiled_without_hooks_goes_to_its_call():
    recording = train(torch.compile(net))
    assert (
        operators(recording, "forward").keys()
        == operators(recording, "backward").keys()
        == {"call"}
    )
    assert "Compile it with the hooks on" in recording._bare_report().profile.remarks[0]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoints_second_run_counts_as_backward(reentrant):
    recording = train(lambda *inputs: checkpoint(net, *inputs, use_reentrant=reentrant))
    assert operators(recording, "forward")["sine"]["sin"] == 1
    backward = operators(recording, "backward")["sine"]
    assert (backward["sin"], backward["cos"]) == (1, 1)
    assert "first" not in by_mark(recording, "saved_bytes")
    through = by_mark(recording, "allocated_bytes", phase="backward", callees=True)
    assert through["call"] >= through["sine"] + through["exp"]


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(0.02)  # own backward
        return gradient.neg()  # negation


def test_the_totals_add_up_to_the_blocks_time_with_compiling_apart():
    def slow_backend(gm, inputs):
        time.sleep(0.3)
        return gm

    torch.compile(lambda x: x + 1, backend="eager")(ones(1))  # Its imports are no compile.
    with fft.profile() as recording:
        start = time.perf_counter()
        time.sleep(0.03)  # waiting
        result = torch.compile(lambda x: x.sin(), backend=slow_backend)(ones(1))  # compiled
        Slow.apply(result).backward()
        inside = time.perf_counter() - start
    profile, seconds = recording._bare_report().profile, by_mark(recording, "run_seconds")
    assert seconds["waiting"] >= 0.03
    assert by_mark(recording, "run_seconds", phase="backward")["own backward"] >= 0.02
    assert operators(recording, "backward")["negation"] == {"neg": 1}
    total = sum(recording.by_line("run_seconds").values())
    compiling = recording.compiles[0].seconds
    assert compiling >= 0.3
    assert total + compiling + profile.own_seconds == pytest.approx(inside, abs=0.25)
    assert total < inside - 0.25


def test_a_derivative_on_another_thread_goes_to_its_forward_line():
    """Past a depth of 60, the engine hands a nested pass to a thread of its own."""

    def nested(x, depth):
        if depth == 0:
            threads.add(threading.get_ident())
            return Slow.apply(x.sin())  # deepest
        return checkpoint(nested, x * 1, depth - 1, use_reentrant=True)

    threads = set()
    with pytest.warns(UserWarning, match="None of the inputs"), fft.profile() as recording:
        nested(ones(2), 63).sum().backward()
    assert len(threads) > 1
    assert operators(recording, "backward")["deepest"]["cos"] == 1
    assert operators(recording, "backward")["negation"] == {"neg": 1}


def test_a_graph_from_another_thread_gets_no_line_of_this_one():
    made = []
    thread = threading.Thread(target=lambda: made.append(ones(2).sin().sum()))
    thread.start()
    thread.join()
    with fft.profile() as recording:
        ones(2).exp().sum()  # innocent
        made[0].backward()  # pass
    assert operators(recording, "backward").keys() == {"pass"}


def test_memory_does_not_grow_with_the_steps(monkeypatch):
    monkeypatch.setattr(kineto_session, "_SECONDS_BETWEEN_FLUSHES", 0.002)
    # CPython's cache of attributes holds on to each name that was built for a lookup.
    clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
    x, weight, sizes = ones(1, 2), ones(2, 2), []
    with fft.profile() as recording:
        for steps in (100, 300, 300, 300):
            for _ in range(steps):
                net(x, weight).sum().backward()
            recording.by_line("run_seconds")
            clear_caches()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.start()
    tracemalloc.stop()
    # A leak shows in each stretch, and a table of Python's that doubles only in one.
    assert min(sizes[2] - sizes[1], sizes[3] - sizes[2]) < 8 * KIB + 300 * 48  # A step's figures.
    assert operators(recording, "backward")["sine"]["cos"] == 1000


@needs_compiled_lines
def test_it_changes_no_result_and_recompiles_nothing(hooks):
    def outcome():
        torch.manual_seed(0)
        x, weight = ones(2, 2), ones(2, 2)
        torch.nn.functional.dropout(function(x, weight)).sum().backward()
        return weight.grad.tolist(), torch.rand(1).item()

    function = torch.compile(net, backend="aot_eager")
    plain = outcome()
    with torch.compiler.set_stance("fail_on_recompile"), fft.profile() as recording:
        assert outcome() == plain
    assert "sine" in by_mark(recording, "run_seconds")
    assert sys.gettrace() is None
    assert not torch.autograd._profiler_enabled()


def test_it_refuses_to_start_under_another_profiler_and_gives_way_to_one():
    def names(theirs):
        return {event.name for event in theirs.events()}

    with torch.profiler.profile() as theirs:
        with pytest.raises(RuntimeError, match="torch's profiler is running"), fft.profile():
            pass
        ones(1).sin()
    assert "aten::sin" in names(theirs)

    with fft.profile() as recording:
        with pytest.raises(RuntimeError, match="another `profile` block"), fft.profile():
            pass
        ones(1).cos()  # before
        with torch.profiler.profile() as theirs:
            ones(1).tan()  # during
    assert "aten::tan" in names(theirs)
    assert operators(recording, "forward").keys() == {"before"}
    assert "the profile ends there" in recording._bare_report().profile.remarks[0]


def test_waiting_for_a_loaders_worker_is_that_lines_time():
    def slowly(batch):
        time.sleep(0.15)
        return torch.tensor(batch).sin()

    options = {"num_workers": 1, "collate_fn": slowly, "multiprocessing_context": "fork"}
    with fft.profile() as recording:
        batches = list(torch.utils.data.DataLoader([0.0] * 3, **options))  # loading
    assert [batch.item() for batch in batches] == [0] * 3
    assert by_mark(recording, "run_seconds")["loading"] > 0.4
    assert "sin" not in operators(recording, "forward")["loading"]


def test_a_tensors_hook_has_its_lines_and_leaves_the_derivative_its_own():
    def hook(gradient):
        return gradient.neg()  # hook

    with fft.profile() as recording:
        x = ones(2)
        y = x.sin()  # hooked
        for tensor in (x, y):
            tensor.register_hook(hook)
        y.sum().backward()
    backward = operators(recording, "backward")
    assert (backward["hook"], backward["hooked"]["cos"]) == ({"neg": 2}, 1)


def test_code_that_a_library_has_generated_goes_to_its_call():
    function = torch.compile(lambda x: x[2:].sin(), backend="eager", dynamic=True)
    with fft.profile() as recording:
        for size in (5, 6):
            function(torch.ones(size))
            torch.nn.utils.rnn.PackedSequence(torch.ones(1), torch.ones(1))
    assert {filename for filename, _ in recording.by_line("run_seconds")} == {__file__}


@pytest.mark.holds_without_hooks
def test_it_leaves_a_warming_profiler_whole():
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=1)
    with torch.profiler.profile(schedule=schedule) as theirs:
        with pytest.raises(RuntimeError, match="torch's profiler"), fft.profile():
            pass
        theirs.step()


@pytest.mark.skipif(not torch.profiler.itt.is_available(), reason="this torch has no ITT")
def test_it_gives_way_to_itt():
    for _ in range(2):
        with fft.profile() as recording, torch.autograd.profiler.emit_itt():
            ones(1).sin()
    assert "the profile ends there" in recording._bare_report().profile.remarks[0]


@pytest.mark.skipif(not torch.profiler.itt.is_available(), reason="this torch has no ITT")
def test_a_profiler_that_is_refused_on_another_thread_leaves_nothing():
    with fft.profile(), ThreadPoolExecutor(1) as pool:
        refused = pool.submit(torch.autograd.profiler.emit_itt().__enter__).exception()
    assert "profiling on another thread" in str(refused)
    with fft.profile() as recording:
        ones(KIB)
    assert recording.by_line("allocated_bytes")
