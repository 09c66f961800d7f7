import copy
import functools
import inspect
import pickle
import traceback
import weakref

import pytest

from fastframes import extract
from fastframes._core import Wrapper, redirect


def divide(a, b=1):
    return a / b


def test_it_adds_no_frame():
    seen = []
    wrapper = Wrapper(lambda: extract(), print, before=lambda: seen.append(extract()))
    assert [frame.name for frame in wrapper()[-2:]] == ["test_it_adds_no_frame", "<lambda>"]
    assert seen[0][-2].name == "test_it_adds_no_frame"


def test_the_callbacks_and_their_arguments():
    seen = []

    def note(*args, **kwargs):
        seen.append((args, kwargs))

    assert Wrapper(divide, print, after=note)(6, b=2) == 3
    assert Wrapper(divide, print, before=lambda a: "state", after=note)(6) == 6
    assert Wrapper(divide, print, before=lambda a: None, after=note)(6) == 6
    assert seen == [((3, 6), {"b": 2}), ((6, "state"), {})]
    assert Wrapper(divide, print, after=lambda result, a: -result)(6) == -6
    assert Wrapper(divide, print, instead=lambda a: "mine")(6) == "mine"
    assert Wrapper(divide, print, instead=lambda a: NotImplemented)(6) == 6


@pytest.mark.parametrize("callback", ["instead", "before", "after"])
def test_a_callbacks_fault_is_reported_and_harmless(callback):
    faults = []
    assert Wrapper(divide, faults.append, **{callback: lambda *args: {}["key"]})(6) == 6
    assert [type(fault) for fault in faults] == [KeyError]


def test_the_functions_error_goes_on_unchanged():
    faults = []
    with pytest.raises(ZeroDivisionError) as caught:
        Wrapper(divide, faults.append, failed=lambda error, a, b: {}[type(error)])(1, 0)
    assert faults[0].args == (ZeroDivisionError,)
    assert caught.value.__context__ is None
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["divide"]


@pytest.mark.parametrize("callback", ["instead", "before", "failed"])
def test_a_call_with_wrong_arguments_is_no_fault(callback):
    faults = []
    with pytest.raises(TypeError, match="divide"):
        Wrapper(divide, faults.append, **{callback: lambda error_or_a, a: None})()
    assert faults == []


def test_a_callback_that_cannot_take_good_arguments_is_a_fault():
    faults = []
    assert Wrapper(divide, faults.append, before=lambda: None)(6) == 6
    assert [type(fault) for fault in faults] == [TypeError]


def test_an_interrupt_gets_through():
    def interrupt(*args):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Wrapper(divide, print, before=interrupt)(1)


def test_it_binds_forwards_attributes_and_is_redirected():
    class Number(int):
        halved = Wrapper(functools.cache(lambda self: self / 2), print)

    assert Number(4).halved() == 2
    assert Number.halved.cache_info().misses == 1
    redirect(Number.halved, lambda self: 0)
    assert Number(4).halved() == 0


def test_a_call_that_is_under_way_survives_a_redirect():
    outer = Wrapper(Wrapper(lambda: redirect(outer, int), print, after=lambda _: "first"), print)
    assert (outer(), outer()) == ("first", 0)


def test_it_passes_for_its_function(monkeypatch):
    original, plain_pickle = divide, pickle.dumps(divide)
    wrapper = Wrapper(Wrapper(original, print), print)
    monkeypatch.setitem(globals(), "divide", wrapper)
    for look in (repr, dir, vars, hash, inspect.signature, inspect.getsource, inspect.isfunction):
        assert look(wrapper) == look(original)
    assert {original: "found"}[wrapper] == "found"
    assert pickle.dumps(wrapper) == plain_pickle
    assert copy.deepcopy(wrapper) is weakref.ref(wrapper)() is wrapper
    wrapper.mark = 1
    assert original.mark == inspect.getattr_static(wrapper, "mark") == 1
    del wrapper.mark
    assert not hasattr(original, "mark")
