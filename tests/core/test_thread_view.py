"""One thread looks at another's stack."""

import gc
import sys
import sysconfig
import threading
import time

import pytest

from fastframes import _core
from support import run_code

pytestmark = pytest.mark.skipif(
    sysconfig.get_config_var("Py_GIL_DISABLED") and not _core.HAS_INTERPRETER_WALKER,
    reason="this Python cannot stop a thread",
)


def test_it_gives_the_frames_of_its_thread_until_it_is_closed():
    view, seen = _core.ThreadView(), []
    other = threading.Thread(target=lambda: seen.extend(view.frames()))
    _ = other.start(), other.join()
    ((offset, namespace),) = (each[1:] for each in seen if each[0].co_filename == __file__)
    line = _core.frame_at(sys._getframe().f_code, offset).line
    assert (line, namespace) == ("_ = other.start(), other.join()", globals())
    view.closer()()
    assert view.frames() == []


def test_each_stack_is_whole_while_the_thread_runs_and_collections_let_it_in():
    def even(depth):
        return odd(depth - 1) if depth else time.sleep(0)

    def odd(depth):
        return even(depth - 1)

    def look():
        while len(stacks) < 300:
            codes = [code for code, _, _ in view.frames() if code.co_name in ("even", "odd")]
            if codes:
                stacks.append([code.co_name for code in reversed(codes)])
            time.sleep(0)

    def let_others_run(*_):
        time.sleep(0)

    view, stacks, thresholds = _core.ThreadView(), [], gc.get_threshold()
    other = threading.Thread(target=look)
    gc.callbacks.append(let_others_run)
    gc.set_threshold(5, 10**6, 10**6)
    try:
        other.start()
        while other.is_alive():
            even(40)
    finally:
        gc.callbacks.remove(let_others_run)
        gc.set_threshold(*thresholds)
        view.closer()()
    assert len(stacks) == 300
    assert all(names == (["even", "odd"] * 21)[: len(names)] for names in stacks)


def test_the_stacks_of_all_threads_at_once():
    started, stop = threading.Event(), threading.Event()

    def wait():
        started.set() or stop.wait()

    (thread := threading.Thread(target=wait)).start()
    started.wait()
    stacks = _core.stacks_of_threads()
    stop.set()
    thread.join()
    assert "wait" in [frame.name for frame in stacks[thread.ident].filter()]
    assert stacks[threading.get_ident()][-1].line == "stacks = _core.stacks_of_threads()"


def test_threads_may_come_and_go_while_their_stacks_are_read():
    def churn():
        for _ in range(300):
            (
                short := threading.Thread(target=eval, args=["(lambda: sum(range(99)))()", {}])
            ).start()
            short.join()

    (thread := threading.Thread(target=churn)).start()
    names = set()
    while thread.is_alive():
        names |= {frame.name for stack in _core.stacks_of_threads().values() for frame in stack}
    assert "churn" in names


@pytest.mark.skipif(sys.platform != "linux", reason="it needs pthreads")
def test_a_native_thread_may_be_making_its_state_while_the_stacks_are_read():
    code = """
        import ctypes, os, threading
        from fastframes import _core

        native = ctypes.pythonapi  # Its calls keep the GIL, which the new threads do not need.
        native.PyInterpreterState_Get.restype = ctypes.c_void_p
        interpreter, thread = ctypes.c_void_p(native.PyInterpreterState_Get()), ctypes.c_ulong()
        misses = 0
        for _ in range(300):
            native.pthread_create(ctypes.byref(thread), None, native.PyThreadState_New, interpreter)
            misses += sum(threading.get_ident() not in _core.stacks_of_threads() for _ in range(50))
            ctypes.CDLL(None).pthread_join(thread, None)  # Detached, since it may stop the world.
        print(misses, flush=True)
        os._exit(0)
    """
    assert run_code(code) == "0\n"
