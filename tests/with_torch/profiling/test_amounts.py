"""The amounts of a profile, where threads, NumPy, sampling or our own pauses could falsify them."""

import json
import queue
import signal
import sys
import threading
import time

import numpy as np
import pytest
import torch

import fastframes.torch as fft
from fastframes.torch._profiling import flush, kineto_session
from fastframes.torch._profiling.torch_api import allocators, kineto
from profiled_lines import KIB, by_mark, ones, operators
from support import run_code

sees_the_allocator = pytest.mark.skipif(sys.platform != "linux", reason="its bytes are bounds")


def remarks(recording):
    return " ".join(recording._bare_report().profile.remarks)


def hand_over_tensors():
    handed, kept = queue.Queue(), []

    def consume():
        while handed.get() is not None:
            kept.append(bytearray(KIB))  # So that the next tensor gets another address.
            handed.task_done()

    thread = threading.Thread(target=consume)
    thread.start()
    with fft.profile() as recording:
        for _ in range(50):
            handed.put(torch.ones(256))  # handed
            handed.join()
        handed.put(None)
    thread.join()
    return recording


@sees_the_allocator
def test_a_tensor_that_another_thread_frees_is_gone():
    recording = hand_over_tensors()
    assert by_mark(recording, "peak_bytes") == {"handed": KIB}
    assert "upper bounds" not in remarks(recording)


def test_without_the_allocator_bytes_come_from_kineto_as_bounds(monkeypatch):
    monkeypatch.setattr(allocators, "_ALLOCATE", "not_exported")
    recording = hand_over_tensors()
    assert by_mark(recording, "allocated_bytes") == {"handed": 50 * KIB}
    assert by_mark(recording, "peak_bytes")["handed"] >= KIB
    assert "upper bounds" in remarks(recording)


@sees_the_allocator
def test_memory_from_numpy_counts_once_and_outlives_the_block():
    with fft.profile() as recording:
        array = np.zeros(KIB)  # array
        batch = torch.from_numpy(array)
        np.empty(KIB // 2).resize(KIB // 4)  # gone
        batch.numpy()
    assert by_mark(recording, "peak_bytes") == {"array": 8 * KIB, "gone": 4 * KIB}
    del batch
    array.resize(4 * KIB, refcheck=False)
    assert array.sum() == 0


@pytest.mark.holds_without_hooks
def test_another_threads_allocations_go_to_no_line_of_this_one():
    thread = threading.Thread(target=torch.ones, args=[KIB])
    with fft.profile() as recording:
        _ = thread.start(), thread.join()
    assert recording.by_line("allocated_bytes") == {}


def test_host_and_device_have_a_peak_each(monkeypatch):
    charge = flush.Flush._charge_memory

    def with_large_blocks_on_a_device(self, records, starts):
        records = list(records)
        large = {address for _, address, size, *_ in records if size >= 8 * KIB}
        charge(self, ((*each[:4], each[1] in large) for each in records), starts)

    monkeypatch.setattr(flush.Flush, "_charge_memory", with_large_blocks_on_a_device)
    monkeypatch.setattr(kineto_session, "_SECONDS_BETWEEN_FLUSHES", 1000)
    with fft.profile() as recording:
        host = torch.ones(KIB)  # host
        device = torch.ones(16 * KIB)  # device
        del host, device
    assert by_mark(recording, "peak_bytes") == {"device": 64 * KIB}
    assert by_mark(recording, "host_peak_bytes") == {"host": 4 * KIB}


def test_a_graph_keeps_its_lines_however_long_it_waits():
    small = ones(1)
    with fft.profile() as recording:
        loss = ones(KIB).sin().sum()  # old
        for _ in range(6000):
            small.exp().cos().backward()
        loss.backward()
    assert by_mark(recording, "allocated_bytes", phase="backward") == {"old": 8 * KIB}


def test_what_autograd_does_with_a_gradient_goes_to_its_line_with_no_operator_recorded(monkeypatch):
    monkeypatch.setattr(kineto_session, "_EVENTS_IN_SAMPLE", 1)
    monkeypatch.setattr(kineto_session, "_EVENTS_PER_SECOND", 0)
    x, bias = torch.ones(8, 256), ones(256)
    with fft.profile() as recording:
        y = x + bias  # broadcast
        y.sum().backward()
    assert by_mark(recording, "allocated_bytes", phase="backward") == {"broadcast": KIB}


def test_a_pass_that_is_started_on_the_engine_itself_has_its_lines():
    with fft.profile() as recording:
        y = ones(256).sin()  # sine
        torch.autograd.Variable._execution_engine.run_backward(
            (y,), (y,), False, False, (), True, True
        )
    assert by_mark(recording, "allocated_bytes", phase="backward") == {"sine": 2 * KIB}


def test_operators_of_a_long_run_are_a_sample_and_its_bytes_are_not(tmp_path):
    def profiled(steps):
        with fft.profile() as recording:
            for _ in range(steps):
                torch.ones(256)  # step
        recording.save_json(path := tmp_path / "report.json")
        (only,) = json.loads(path.read_text())["profile"]["operations"]
        assert by_mark(recording, "allocated_bytes") == {"step": steps * KIB}
        return only.get("sampled", False), only["calls"] < steps

    assert (profiled(100), profiled(20_000)) == ((False, False), (True, True))


def test_a_redacted_profile_has_no_folder_in_an_operators_name(tmp_path):
    named = torch._C._profiler._RecordFunctionFast("data::/home/someone/shard.bin")
    with fft.profile() as recording:
        _ = named.__enter__(), named.__exit__(None, None, None)
    recording.save_json(path := tmp_path / "report.json", redact=True)
    assert "someone" not in path.read_text()
    assert "shard.bin" in path.read_text()


def test_a_compile_on_another_thread_counts_once():
    def slow_backend(gm, inputs):
        time.sleep(1)
        return gm

    thread = threading.Thread(
        target=torch.compile(lambda x: x.sin(), backend=slow_backend), args=[ones(1)]
    )
    torch.compile(lambda x: x + 1, backend="eager")(ones(1))  # Its imports are no compile.
    with fft.profile() as recording:
        start = time.perf_counter()
        _ = thread.start(), thread.join()
        inside = time.perf_counter() - start
    assert recording.compiles[0].seconds >= 1
    assert sum(recording.by_line("run_seconds").values()) < inside - 0.9


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_our_pauses_do_not_hide_a_wait_for_data(monkeypatch):
    def slowly(batch):
        time.sleep(0.1)
        return batch

    steps = flush.Flush.tasks
    monkeypatch.setattr(flush.Flush, "tasks", lambda *args: time.sleep(0.1) or steps(*args))
    loader = torch.utils.data.DataLoader(
        range(15), num_workers=1, collate_fn=slowly, multiprocessing_context="fork"
    )
    with fft.profile() as recording:
        for _ in loader:  # loading
            pass
    assert recording._bare_report().profile.own_seconds > 0.4
    assert by_mark(recording, "run_seconds")["loading"] > 1.25


@pytest.mark.skipif(torch.__version__ < "2.10", reason="it has no device that Python can define")
def test_a_devices_thread_has_the_lines_of_hooks_and_checkpoints():
    printed = run_code("""
        import os, time, torch, fastframes.torch as fft
        from torch.utils.checkpoint import checkpoint
        torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu")
        torch.npu.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
        fft._profiling.torch_api.accelerators._SECONDS_FOR_THREADS = 0.5  # For a busy machine.
        def layer(x):
            time.sleep(0.2)
            return x.sin()

        def hook(gradient):
            time.sleep(0.3)

        with torch._subclasses.FakeTensorMode():
            x = torch.empty(4, device="npu:0", requires_grad=True)
            with fft.profile() as recording:
                for reentrant in (False, True):
                    y = checkpoint(layer, x, use_reentrant=reentrant, preserve_rng_state=False)
                    y.register_hook(hook)
                    y.sum().backward()
        for (_, line), seconds in recording.by_line("run_seconds", phase="backward").items():
            print(line, seconds, flush=True)
        os._exit(0)  # The device's thread may still be dropping the pass, and abort a normal exit.
    """)
    seconds = {int(line): float(time) for line, time in map(str.split, printed.splitlines())}
    assert (seconds[8] >= 0.39, seconds[12] >= 0.59) == (True, True), seconds


def test_lines_in_a_pass_too_long_to_hold_are_all_counted(monkeypatch):
    def hook(gradient):
        for _ in range(2000):
            torch.ones(256)  # in the hook

    monkeypatch.setattr("fastframes.torch._profiling.profiler.MOST_RECORDS", 100)
    with fft.profile() as recording:
        (y := ones(1).sin()).register_hook(hook)
        y.backward()
    assert by_mark(recording, "allocated_bytes")["in the hook"] == 2000 * KIB
    assert "too long to follow" in remarks(recording)
    assert "sin" not in operators(recording, "backward").get("in the hook", ())


def test_a_flush_at_the_limit_of_recursion_changes_nothing(monkeypatch):
    def deepest(depth=0):
        try:
            return deepest(depth + 1)
        except RecursionError:
            return depth

    plain, limit = deepest(), sys.getrecursionlimit()
    monkeypatch.setattr(kineto_session, "_SECONDS_BETWEEN_FLUSHES", 0)
    sys.setrecursionlimit(limit - plain + 150)
    try:
        plain = deepest()
        with fft.profile() as recording:
            profiled = deepest()
            torch.ones(256)  # after
    finally:
        sys.setrecursionlimit(limit)
    assert (profiled, by_mark(recording, "allocated_bytes")) == (plain, {"after": KIB})


@sees_the_allocator
def test_shared_memory_counts():
    with fft.profile() as recording:
        tensor = torch.ones(KIB)
        tensor.share_memory_()  # shared
    assert by_mark(recording, "allocated_bytes")["shared"] >= 4 * KIB


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (kineto.EventReader, "_read_derivatives"),
        (flush.Flush, "_forward_of"),
        (flush.Flush, "_charge_memory"),
    ],
)
def test_a_signal_in_a_flush_reaches_the_program_and_loses_nothing(error, owner, name, monkeypatch):
    def handler(*_):
        raise error

    def interrupted(*args):
        monkeypatch.setattr(owner, name, method)
        signal.raise_signal(signal.SIGINT)

    method, outer = getattr(owner, name), signal.signal(signal.SIGINT, handler)
    try:
        with fft.profile() as recording:
            for step in range(2):
                x = ones(256).sin()  # sine
                x.backward(x)
                if step == 0:
                    with pytest.raises(error):
                        monkeypatch.setattr(owner, name, interrupted) or flush_at_a_line()
    finally:
        signal.signal(signal.SIGINT, outer)
    assert by_mark(recording, "allocated_bytes", phase="backward") == {"sine": 2 * 2 * KIB}


def flush_at_a_line():
    for _ in range(2):
        time.sleep(0.11)


@pytest.mark.parametrize("is_daemon", [False, True])
@pytest.mark.holds_without_hooks
def test_a_thread_may_end_inside_the_block(is_daemon):
    printed = run_code(f"""
        import threading, time, torch, fastframes.torch as fft
        block, has_started = fft.profile(), threading.Event()

        def serve():
            block.__enter__()
            has_started.set()
            while {is_daemon}:
                time.sleep(0.001)

        threading.Thread(target=serve, daemon={is_daemon}).start()
        print(has_started.wait())
    """)
    assert printed == "True\n"


def test_the_first_pass_may_run_inside_a_transform():
    def function(x):
        return x.sin()  # sine

    with fft.profile() as recording:
        torch.autograd.functional.jacobian(function, torch.ones(16), vectorize=True)
    assert by_mark(recording, "allocated_bytes", phase="backward")["sine"] >= KIB


def test_a_second_derivative_has_the_line_of_the_first(monkeypatch):
    monkeypatch.setattr(kineto_session, "_EVENTS_IN_SAMPLE", 1)
    monkeypatch.setattr(kineto_session, "_EVENTS_PER_SECOND", 0)
    monkeypatch.setattr(kineto_session, "_SECONDS_BETWEEN_FLUSHES", 0)

    def allocated(steps):
        x = ones(KIB)
        with fft.profile() as recording:
            for _ in range(steps):
                y = x.sin()  # sine
                z = y.tanh()  # tanh
                (slope,) = torch.autograd.grad(z, x, z, create_graph=True)  # grad
                slope.backward(z)
        return by_mark(recording, "allocated_bytes", phase="backward")

    few, many = allocated(2), allocated(40)
    assert set(few) == set(many) == {"sine", "tanh"}
    assert many["tanh"] == 20 * few["tanh"]
