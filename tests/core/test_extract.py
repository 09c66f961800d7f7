import argparse
import asyncio
import copy
import inspect
import pickle
import sys
import threading
import traceback
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastframes
from fastframes import Frame, Stack, _core, extract
from support import FIXTURES, both, hide, lines, python, run_code


def call(function):
    return function()


def in_generator(function):
    def generate():
        yield
        yield function()

    return list(generate())[1]


def in_delegation(function):
    def inner():
        try:
            yield
        except KeyError:
            yield function()

    def outer():
        yield from inner()

    generator = outer()
    next(generator)
    return generator.throw(KeyError)


def in_coroutine(function):
    async def inner():
        return function()

    async def outer():
        return await inner()

    with pytest.raises(StopIteration) as stop:
        outer().send(None)
    return stop.value.value


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def in_class_body(function):
    class Body:
        result = function()

    return Body.result


def in_constructor(function):
    class Made:
        def __init__(self):
            self.result = function()

    return Made().result


def in_exec(function):
    namespace = {"function": function}
    exec("result = function()", namespace)
    return namespace["result"]


def in_comprehension(function):
    return {key: function() for key in "k"}["k"]


def over_several_lines(function):
    return call(
        function,
    )


def in_recursion(function, depth=5):
    return in_recursion(function, depth - 1) if depth else function()


PLACES = [
    call,
    in_generator,
    in_delegation,
    in_coroutine,
    in_thread,
    in_class_body,
    in_constructor,
    in_exec,
    in_comprehension,
    over_several_lines,
    in_recursion,
]


@pytest.mark.parametrize("place", PLACES)
def test_format_equals_the_standard_librarys(place):
    stack, expected = place(both)
    assert stack.format() == expected
    assert str(stack) == "".join(expected)
    assert stack.summary().format() == expected


@given(st.lists(st.sampled_from(PLACES), max_size=12))
def test_random_call_trees_match_and_round_trip(places):
    def descend(remaining):
        return remaining[0](lambda: descend(remaining[1:])) if remaining else both()

    stack, expected = descend(places)
    assert stack.format() == expected
    for copied in (Stack.parse(str(stack)), pickle.loads(pickle.dumps(stack))):
        assert (copied, hash(copied), copied.format()) == (stack, hash(stack), expected)


def test_in_an_event_loop():
    async def main():
        await asyncio.sleep(0)
        return both()

    stack, expected = asyncio.run(main())
    assert stack.format() == expected


def test_twenty_thousand_frames_are_all_kept():
    output = run_code("""
        import pickle, sys, threading, traceback, fastframes
        sys.setrecursionlimit(30_000)
        threading.stack_size(512 << 20)

        def down(n):
            return down(n - 1) if n else (fastframes.extract(), traceback.extract_stack())

        def main():
            ours, theirs = down(20_000)
            copies = pickle.loads(pickle.dumps(ours)), fastframes.Stack.parse(str(ours))
            print(len(ours) == len(theirs) > 20_000, ours.format() == theirs.format())
            print(copies == (ours, ours))
            print(len(traceback.extract_tb(ours.as_traceback())) == len(ours))

        threading.Thread(target=main).start()
    """)
    assert output.split() == ["True"] * 4


def test_skip_and_limit():
    def inner(**kwargs):
        return extract(**kwargs)

    options = ({}, {"skip": 1}, {"limit": 2}, {"skip": 1, "limit": 1})
    whole, skipped, limited, middle = (inner(**each) for each in options)
    assert whole[-1].name == "inner"
    assert (skipped, limited, middle) == (whole[:-1], whole[-2:], whole[-2:-1])
    assert len(extract(0, 0)) == len(extract(10**30)) == 0
    assert extract(limit=10**30) == extract(limit=None)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((-1,), {}, ValueError, "skip"),
        ((), {"limit": -(10**30)}, ValueError, "limit"),
        ((None,), {}, TypeError, "skip"),
        ((True,), {}, TypeError, "skip"),
        ((), {"limit": 1.0}, TypeError, "limit"),
        ((1,), {"skip": 1}, TypeError, "multiple"),
        ((), {"depth": 1}, TypeError, "depth"),
        ((1, 2, 3), {}, TypeError, "at most 2"),
    ],
)
def test_bad_arguments(args, kwargs, error, word):
    with pytest.raises(error, match=word):
        extract(*args, **kwargs)


def test_a_stack_is_a_sequence_of_frames():
    stack = extract()
    frames = list(stack)
    assert list(reversed(stack)) == frames[::-1]
    for piece in (slice(1, None), slice(None, None, -2), slice(5, 2), slice(-3, -1)):
        assert list(stack[piece]) == frames[piece]
    assert stack[-1] in stack
    assert stack != frames
    with pytest.raises(IndexError):
        stack[-len(stack) - 1]
    with pytest.raises(TypeError, match="str"):
        stack["0"]
    with pytest.raises(TypeError, match="Frames"):
        Stack([1])


def test_frame_fields():
    frame, lineno = extract()[-1], inspect.currentframe().f_lineno
    assert (frame.filename, frame.lineno, frame.name) == (__file__, lineno, "test_frame_fields")
    assert frame.line.startswith("frame, lineno = extract()")
    if sys.version_info >= (3, 11):
        assert ("    " + frame.line)[frame.colno : frame.end_colno] == "extract()"
        assert frame.end_lineno == lineno
        assert call(lambda: extract())[-1].qualname == "test_frame_fields.<locals>.<lambda>"
    else:
        assert (frame.colno, frame.end_colno, frame.end_lineno) == (None, None, None)


@pytest.mark.parametrize(
    ("args", "error"),
    [((1, 1, "f"), TypeError), (("a", "1", "f"), TypeError), (("a", -1, "f"), ValueError)],
)
def test_bad_frames(args, error):
    with pytest.raises(error):
        Frame(*args)


def test_every_position_in_a_large_module_matches_the_interpreters():
    pending = [compile(Path(argparse.__file__).read_text("utf-8"), "argparse.py", "exec")]
    checked = 0
    for code in pending:
        pending += filter(inspect.iscode, code.co_consts)
        if sys.version_info >= (3, 11):
            expected = {2 * index: place for index, place in enumerate(code.co_positions())}
        else:
            ranges = code.co_lines()
            expected = {o: (n, None, None, None) for a, b, n in ranges for o in range(a, b, 2)}
        for offset in sorted(expected, key=lambda offset: offset * 7919 % 1009):
            frame = _core.frame_at(code, offset)
            assert (frame.lineno, frame.end_lineno, frame.colno, frame.end_colno) == expected[
                offset
            ]
            checked += 1
    assert checked > 5000


def test_a_frame_without_a_line():
    def capture():
        return extract()

    units = len(capture.__code__.co_code) // 2
    nowhere = b"\xf8" * units if sys.version_info >= (3, 11) else b"\xfe\x80"
    capture.__code__ = capture.__code__.replace(co_linetable=nowhere)
    stack = capture()
    assert (stack[-1].lineno, stack[-1].line) == (None, "")
    assert stack.format()[-1] == f'  File "{__file__}", line None, in capture\n'
    assert Stack.parse(str(stack)) == pickle.loads(pickle.dumps(stack)) == stack


@pytest.mark.skipif(not _core.HAS_INTERPRETER_WALKER, reason="CPython then reads the table")
@given(st.binary(max_size=200), st.integers(-2, 2000))
def test_a_forged_line_table_is_read_within_its_bounds(table, offset):
    frame = _core.frame_at(call.__code__.replace(co_linetable=table), offset)
    assert frame.lineno is None or frame.lineno >= 0


def test_equal_code_in_two_files_stays_apart():
    stacks = [eval(compile("extract()", name, "eval")) for name in ("a.py", "b.py")]
    assert [stack[-1].filename for stack in stacks] == ["a.py", "b.py"]
    assert stacks[0] != stacks[1]


def test_a_reused_address_is_not_mistaken_for_the_old_code():
    for number in range(300):
        frame = eval(compile("\n" * number + "extract()", f"<{number}>", "eval"))[-1]
        assert (frame.filename, frame.lineno) == (f"<{number}>", number + 1)


def test_tracebacks_both_ways():
    with pytest.raises(ZeroDivisionError) as caught:
        call(lambda: 1 / 0)
    stack = Stack.from_traceback(caught.tb)
    assert lines(stack) == ["call(lambda: 1 / 0)", "return function()", "call(lambda: 1 / 0)"]
    rebuilt = stack.as_traceback()
    assert inspect.istraceback(rebuilt)
    assert rebuilt.tb_frame.f_back is None
    assert traceback.format_tb(rebuilt) == stack.format()
    assert Stack.from_traceback(rebuilt) == stack
    assert Stack().as_traceback() is None
    assert Stack.from_traceback(None) == Stack()
    with pytest.raises(TypeError, match="ZeroDivisionError"):
        Stack.from_traceback(caught.value)


def test_copies_keep_every_field():
    def fields(stack):
        return [(f.qualname, f.end_lineno, f.colno, f.end_colno, f.line) for f in stack]

    stack = extract()
    pickles = [pickle.loads(pickle.dumps(stack, protocol)) for protocol in range(6)]
    for copied in (copy.copy(stack), copy.deepcopy(stack), *pickles):
        assert (copied, fields(copied)) == (stack, fields(stack))


def test_the_released_pickle_opens():
    stack = pickle.loads((FIXTURES / "stack.pickle").read_bytes())
    assert [(f.filename, f.lineno, f.qualname, f.colno, f.line) for f in stack] == [
        ("train.py", 3, "<module>", None, "net(x)"),
        ("model.py", 12, "Net.forward", 15, "return x + 1"),
    ]


def test_the_released_pickle_of_a_starting_line_opens():
    stack = pickle.loads((FIXTURES / "starting_line.pickle").read_bytes())
    assert [(f.filename, f.lineno, f.line) for f in stack] == [
        ("/srv/train.py", 7, "symbolic_trace(model)")
    ]


def test_format_all():
    stacks = [extract(), Stack(), extract(1)]
    assert fastframes.format_all(iter(stacks)) == [stack.format() for stack in stacks]
    with pytest.raises(TypeError, match="str"):
        fastframes.format_all(["text"])


def test_the_environment_chooses_the_walker(walker):
    assert run_code("from fastframes import _core; print(_core.walker())").strip() == walker
    result = python("-c", "import fastframes", env={"FASTFRAMES_WALKER": "fast"})
    assert "FASTFRAMES_WALKER: unknown walker 'fast'" in result.stderr


def test_the_core_needs_no_torch_and_the_rest_says_so():
    assert run_code("import sys, fastframes; print('torch' in sys.modules)") == "False\n"
    assert "pip install" in python("-c", hide("torch") + "import fastframes.torch").stderr
