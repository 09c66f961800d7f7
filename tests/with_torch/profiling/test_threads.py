"""Each thread's time goes to its own lines."""

import io
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fastframes.torch as fft
from profiled_lines import by_mark, mark_of, ones


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until: pass  # the work  # fmt: skip  # noqa: E701


def summary(recording):
    recording.print_summary(output := io.StringIO())
    return output.getvalue()


def seconds_by_thread(recording):
    """For each group of threads, the run time of each marked line."""
    found = {}
    for cost in recording._bare_report().profile.costs:
        frame = cost.where.stack[-1] if cost.where else None
        if (
            cost.measure == "run_seconds"
            and frame
            and (mark := mark_of(frame.filename, frame.lineno))
        ):
            lines, mark = found.setdefault(cost.thread, {}), mark.partition("  #")[0]
            lines[mark] = lines.get(mark, 0) + cost.amount
    return found


def test_threads_are_kept_apart_and_one_that_only_waits_fills_no_table():
    stop = threading.Event()

    def wait():
        stop.wait()  # the wait

    with ThreadPoolExecutor(1, "older") as older:
        older.submit(int).result()
        with fft.profile() as recording, ThreadPoolExecutor(2, "pool") as pool:
            (idle := threading.Thread(target=wait, name="idle")).start()
            list(pool.map(spin, [0.1, 0.1]))  # the join
            older.submit(spin, 0.05).result()
            stop.set()
            idle.join()
    seconds = seconds_by_thread(recording)
    assert {name: set(lines) for name, lines in seconds.items()} == {
        "": {"the join"},
        "pool_*": {"the work"},
        "older_0": {"the work"},
        "idle": {"the wait"},
    }
    assert seconds["pool_*"]["the work"] > 0.1
    text = summary(recording)
    main, *_, pool, older = text.split("Time and memory on ")[1:]
    assert (main.startswith("the main thread"), "# the work" in main) == (True, False)
    assert (pool.startswith("2 threads pool_*"), "# the work" in pool) == (True, True)
    assert "# the wait" not in text
    assert "Only waited: thread idle for " in older
    assert "Torch shows no memory" in older


def test_a_backward_pass_on_another_thread_goes_to_its_call():
    def train():
        loss = (ones(50, 50) @ ones(50, 50)).sum()  # the forward
        loss.backward()  # the call

    with fft.profile() as recording:
        (thread := threading.Thread(target=train)).start()
        thread.join()
    assert set(by_mark(recording, "run_seconds", phase="backward")) == {"the call"}
    assert "the forward" in by_mark(recording, "run_seconds", phase="forward")


def test_a_line_that_is_still_running_has_its_time_so_far_and_no_more():
    started, stop = threading.Event(), threading.Event()

    def wait():
        started.set() or stop.wait()  # the wait

    with fft.profile() as recording:
        (thread := threading.Thread(target=wait)).start()
        started.wait()
        time.sleep(0.05)
    at_the_end = by_mark(recording, "run_seconds")["the wait"]
    stop.set()
    thread.join()
    assert by_mark(recording, "run_seconds")["the wait"] == at_the_end > 0.04
    assert threading.gettrace() is None


def test_a_thread_for_each_request_takes_no_more_memory():
    def serve(count):
        for _ in range(count):
            (thread := threading.Thread(target=lambda: torch.ones(1))).start()
            thread.join()
        return len(recording._bare_report().profile.costs), sys.getallocatedblocks()

    with fft.profile() as recording:
        (_, _), (costs, blocks), (later_costs, later_blocks) = map(serve, [500] * 3)
    assert later_costs - costs < 10
    assert later_blocks - blocks < 500
    assert "1,500 threads Thread-* (<lambda>)" in summary(recording)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only then is there a trace function")
def test_a_thread_whose_trace_function_is_taken_is_charged_no_further():
    taken, stop = threading.Event(), threading.Event()

    def wait():
        spin(0.01)
        sys.settrace(None)  # taken
        taken.set() or stop.wait()

    with fft.profile() as recording:
        (thread := threading.Thread(target=wait)).start()
        taken.wait()
        time.sleep(0.05)
    stop.set()
    thread.join()
    marks = seconds_by_thread(recording)[thread.name]
    assert set(marks) == {"the work"}
