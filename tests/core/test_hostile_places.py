"""Capture wherever Python code can run."""

import gc
import os
import signal
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastframes import Stack, _core, extract
from support import both, run_code


def test_threads_capture_format_and_clean_up_at_once():
    shared = [(extract(), None)] * 8
    start = threading.Barrier(6)

    def work(seed):
        start.wait()
        for step in range(400):
            code = compile("\n" * step + "extract(limit=2)", f"<{seed}>", "eval")
            shared[step % 8] = eval(code), f'  File "<{seed}>", line {step + 1}, in <module>\n'
            stack, expected = shared[(step + seed) % 8]
            if (step + seed) % 3 == 0:
                stack.cleanup()
            assert expected in (None, stack.format()[-1])
            assert hash(stack[:]) == hash(stack)
            assert (
                _core.stack_for_node_text(_core.node_text(Stack(stack.filter()))) == stack.filter()
            )
            assert extract()[-1].name == "work"  # The same entries on every thread.

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_the_gil_stays_off():
    assert run_code("import sys, fastframes; print(sys._is_gil_enabled())") == "False\n"


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_in_a_signal_handler():
    output = run_code("""
        import signal, traceback, fastframes
        results = []

        def handler(number, frame):
            results.append(fastframes.extract().format() == traceback.extract_stack().format())
            if len(results) < 200:
                signal.setitimer(signal.ITIMER_REAL, 0.0003)

        def generate(cell):
            yield (lambda: cell)()

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.0003)
        while len(results) < 200:
            next(generate(fastframes.extract())).cleanup()
        print(all(results))
    """)
    assert output == "True\n"


def test_in_finalizers_that_the_collector_runs_at_any_allocation():
    results = []

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            results.append(both())

    def with_cell(value):  # Making the cell can collect, before the frame is complete.
        return lambda: value

    threshold = gc.get_threshold()
    gc.set_threshold(1)
    try:
        for _ in range(30):
            Garbage()
            with_cell(extract())
    finally:
        gc.set_threshold(*threshold)
    gc.collect()
    assert len(results) == 30
    assert all(stack.format() == expected for stack, expected in results)


def test_in_a_greenlet():
    output = run_code("""
        import greenlet, traceback, fastframes

        def run():
            greenlet.getcurrent().parent.switch(fastframes.extract())
            return fastframes.extract().format() == traceback.extract_stack().format()

        child = greenlet.greenlet(run)
        print([frame.name for frame in child.switch()], child.switch())
        print(len(greenlet.greenlet(fastframes.extract).switch()))
    """)
    assert output == "['run'] True\n0\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_fork_beside_a_busy_thread():
    output = run_code("""
        import os, threading, traceback, fastframes
        done = threading.Event()

        def busy():
            while not done.is_set():
                fastframes.extract().format()

        threading.Thread(target=busy).start()
        statuses = []
        for _ in range(20):
            if (pid := os.fork()) == 0:
                os._exit(fastframes.extract().format() != traceback.extract_stack().format())
            statuses.append(os.waitpid(pid, 0)[1])
        done.set()
        print(set(statuses))
    """)
    assert output == "{0}\n"


def test_near_the_recursion_limit():
    stacks = []

    def dive():
        try:
            dive()
        except RecursionError:
            stacks.append(extract())
            stacks[-1].format()  # It may run out of room too, and must leave no trace of that.

    dive()
    assert len(stacks[0]) > sys.getrecursionlimit() - 100
    assert all(stack[-1].line == "stacks.append(extract())" for stack in stacks)


@pytest.mark.parametrize("install", [sys.settrace, sys.setprofile])
def test_under_and_inside_a_trace_function(install):
    results = []

    def tracer(frame, event, argument):
        if frame.f_code is traced.__code__:
            results.append(both())
        return tracer

    def traced():
        value = 1
        return value, both()

    previous = sys.gettrace() if install is sys.settrace else sys.getprofile()
    install(tracer)
    try:
        results.append(traced()[1])
    finally:
        install(previous)
    assert len(results) >= 3
    assert all(stack.format() == expected for stack, expected in results)


def test_under_coverage_and_the_debugger():
    output = run_code("""
        import io, pdb, traceback, coverage, fastframes

        def same():
            return fastframes.extract().format() == traceback.extract_stack().format()

        measure = coverage.Coverage(data_file=None, branch=True)
        measure.start()
        print(same())
        measure.stop()
        commands = io.StringIO("p same()\\ncontinue\\n")
        print(pdb.Pdb(stdin=commands, stdout=(log := io.StringIO()), nosigint=True).runcall(same))
        print("True" in log.getvalue())
    """)
    assert output.split() == ["True"] * 3


def test_at_interpreter_exit():
    output = run_code("""
        import atexit, os, fastframes

        class Late:
            def __del__(self, extract=fastframes.extract, write=os.write):
                stack = extract()
                stack.cleanup()
                write(1, stack[-1].name.encode())

        late, held = Late(), fastframes.extract()
        atexit.register(lambda: print(fastframes.extract().format()[-1].split()[5], flush=True))
    """)
    assert output == "<lambda>\n__del__"


def test_a_daemon_thread_may_be_formatting_at_exit():
    output = run_code("""
        import threading, time, fastframes

        def forever():
            while True:
                eval(compile("fastframes.extract()", "gone.py", "eval")).format()

        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """)
    assert output == "done\n"


def test_in_a_constructor_that_the_interpreter_has_inlined():
    class Made:
        def __init__(self):
            self.stacks = both()

    made = [Made() for _ in range(100)]
    assert all(each.stacks[0].format() == each.stacks[1] for each in made)
