"""The scopes that a wrapper ends, and the clock for garbage collections."""

import gc
import threading
import time
import weakref

import pytest

from fastframes import _core
from fastframes._core import Wrapper, enter_scope, innermost_scope, open_scopes


class Scope:
    pass


def scoped(function, **callbacks):
    return Wrapper(function, print, before=lambda: enter_scope(Scope()), **callbacks)


def test_scopes_nest_and_last_through_the_callbacks():
    def after(result, scope):
        return result, scope is innermost_scope(Scope)

    inner = scoped(lambda: (open_scopes(Scope), innermost_scope(Scope), innermost_scope(int)))
    ((outer, newest), innermost, other), was_open = scoped(inner, after=after)()
    assert (newest, other, was_open) == (innermost, None, True)
    assert outer is not newest
    assert open_scopes(Scope) == []


@pytest.mark.parametrize("error", [KeyboardInterrupt, KeyError])
@pytest.mark.parametrize("place", ["before", "function", "after", "failed"])
def test_a_scope_ends_whatever_raises(place, error):
    lock, references = threading.Lock(), []
    lock.acquire()

    def step(name):
        def run(*args):
            if name == "before":
                references.append(weakref.ref(enter_scope(Scope(), lock.release)))
            if name == place or (name, place) == ("function", "failed"):
                raise error
            return True

        return run

    callbacks = {name: step(name) for name in ("before", "after", "failed")}
    try:
        Wrapper(step("function"), id, **callbacks)()
    except error:
        assert error is KeyboardInterrupt or place in ("function", "failed")
    assert (open_scopes(Scope), references[0](), lock.locked()) == ([], None, False)


def test_each_thread_has_its_own():
    seen = []

    def look_from_another_thread():
        thread = threading.Thread(target=lambda: seen.append(innermost_scope(Scope)))
        thread.start()
        thread.join()

    scoped(look_from_another_thread)()
    assert seen == [None]


def test_a_scope_that_nothing_would_end_for_sure_is_refused():
    with pytest.raises(RuntimeError, match="no wrapped call"):
        enter_scope(Scope())
    faults = []
    Wrapper(int, faults.append, before=lambda: enter_scope(Scope(), lambda: None))()
    assert [type(fault) for fault in faults] == [TypeError]


def test_only_full_collections_are_timed():
    class Slow:
        def __del__(self):
            time.sleep(0.05)

    def timed(generation):
        garbage = Slow()
        garbage.cycle = garbage
        del garbage
        before = _core.collection_seconds()
        gc.collect(generation)
        return _core.collection_seconds() - before

    gc.collect()
    gc.callbacks.append(_core.time_collection)
    try:
        assert timed(0) == 0
        assert timed(2) >= 0.05
    finally:
        gc.callbacks.remove(_core.time_collection)
