"""The timeline of lines, on a clock that moves only when the test says so."""

import contextlib
import functools
import sys
import threading

import pytest

import fastframes
from fastframes._timeline import Spans, line_events, new_timeline

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 12) and sys.gettrace() is not None, reason="coverage has the tracer"
)


class Clock:
    def __init__(self):
        ticks = []
        self.spend, self.read = ticks.append, functools.partial(sum, ticks)


@contextlib.contextmanager
def timing(clock, on_due=lambda: None, seconds_until_due=1e6):
    watched = {__file__, "watched.py"}.__contains__
    timeline = new_timeline(watched, len(fastframes.extract(2)), seconds_until_due, clock.read)
    with line_events(timeline):
        timeline.start("start", on_due)
        try:
            yield timeline
        finally:
            timeline.stop()


def by_line(timeline):
    totals = {}
    for stack, context, _, nanoseconds in Spans(timeline).sums:
        if nanoseconds:
            line = [frame.line for frame in stack if frame.filename == __file__][-1]
            key = line if context == "start" else (line, context)
            totals[key] = totals.get(key, 0) + nanoseconds
    return totals


def test_each_line_gets_its_own_time():
    clock = Clock()

    def inner():
        clock.spend(1)

    def numbers():
        yield clock.spend(10)

    def failing():
        raise ValueError(clock.spend(100))

    with timing(clock) as timeline:
        _ = inner(), clock.spend(2), inner()
        _ = [clock.spend(20) for _ in numbers()]
        with contextlib.suppress(ValueError):
            failing()
        clock.spend(200)
    assert by_line(timeline) == {
        "clock.spend(1)": 2,
        "_ = inner(), clock.spend(2), inner()": 2,
        "yield clock.spend(10)": 10,
        "_ = [clock.spend(20) for _ in numbers()]": 20,
        "raise ValueError(clock.spend(100))": 100,
        "clock.spend(200)": 200,
    }


def test_unwatched_code_imports_and_other_threads_count_as_their_call(tmp_path, monkeypatch):
    clock = Clock()
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("slow_to_import", None)
    monkeypatch.setattr(sys, "spending", lambda: clock.spend(7), raising=False)
    (tmp_path / "slow_to_import.py").write_text("import sys\nsys.spending()")
    unwatched = eval(compile("lambda: clock.spend(3)", "unwatched.py", "eval"), {"clock": clock})
    thread = threading.Thread(target=lambda: clock.spend(5))
    with timing(clock) as timeline:
        unwatched()
        __import__("slow_to_import")
        _ = thread.start(), thread.join()
    assert by_line(timeline) == {
        "unwatched()": 3,
        '__import__("slow_to_import")': 7,
        "_ = thread.start(), thread.join()": 5,
    }


def test_a_context_lasts_until_it_is_left_and_none_is_a_pause():
    clock = Clock()
    with timing(clock) as timeline:
        leave = timeline.leaver()
        timeline.enter("inner")
        clock.spend(1)
        timeline.enter(None)
        clock.spend(2)
        leave()
        clock.spend(4)
    assert by_line(timeline) == {
        ("clock.spend(1)", "inner"): 1,
        ("timeline.enter(None)", None): 2,
        "clock.spend(4)": 4,
    }


def test_it_follows_to_another_thread_and_back():
    clock = Clock()

    def elsewhere():
        leave = timeline.leaver()
        timeline.enter("there")
        clock.spend(1)
        leave()

    with timing(clock) as timeline:
        thread = threading.Thread(target=elsewhere)
        _ = thread.start(), thread.join()
        clock.spend(2)
    assert by_line(timeline) == {("clock.spend(1)", "there"): 1, "clock.spend(2)": 2}


def test_it_asks_to_be_emptied_and_that_time_belongs_to_no_line():
    clock, taken = Clock(), []

    def on_due():
        taken.append(sum(by_line(timeline).values()))
        clock.spend(10**6)
        timeline.resume()

    with timing(clock, on_due, seconds_until_due=100e-9) as timeline:
        for _ in range(1000):
            clock.spend(1)
    assert sum(taken) + sum(by_line(timeline).values()) == 1000
    assert 100 <= min(taken) <= max(taken) < 150


def test_another_tracer_is_refused_or_goes_on():
    clock, seen = Clock(), []

    def tracer(frame, event, arg):
        seen.append(frame.f_code.co_name)

    def work():
        clock.spend(1)

    sys.settrace(tracer)
    try:
        if sys.version_info < (3, 12):
            with pytest.raises(RuntimeError, match="debugger or coverage"), timing(clock):
                pass
            work()
        else:
            with timing(clock) as timeline:
                work()
            assert by_line(timeline) == {"clock.spend(1)": 1}
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(None)
    assert "work" in seen


def test_it_survives_being_saved_and_restored_as_a_trace_function():
    clock = Clock()

    def work():
        clock.spend(1)

    with timing(clock) as timeline:
        sys.settrace(sys.gettrace())
        work()
    assert by_line(timeline) == {"clock.spend(1)": 1}
    assert sys.gettrace() is None
