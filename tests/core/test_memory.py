import copy
import gc
import pickle
import sys
import tracemalloc
import types
import weakref

import pytest

from fastframes import Frame, FrameFilter, Stack, _core, extract, format_all


class Model:
    pass


def capture_holding(value):
    """A stack whose innermost code object has `value` among its constants."""
    code = compile("extract()", "<generated>", "eval")
    return eval(code.replace(co_consts=(*code.co_consts, value)))


def test_cleanup_breaks_a_cycle_through_code_and_keeps_the_frames():
    model = Model()
    alive = weakref.ref(model)
    stack = model.stack = capture_holding(model)
    twin, saved = copy.deepcopy(stack), pickle.dumps(stack)
    text, hashed = stack.format(), hash(stack)
    del model
    gc.collect()
    assert alive() is not None

    for _ in range(2):
        stack.cleanup()
        gc.collect()
        assert alive() is None
        assert (stack.format(), hash(stack)) == (text, hashed)
        assert stack == twin == pickle.loads(saved)


def test_frames_can_first_be_read_after_cleanup():
    stack = eval(compile("\n\nextract()", __file__, "eval"))
    stack.cleanup()
    gc.collect()
    assert (stack[-1].lineno, stack[-1].line) == (3, "import pickle")


def test_no_cache_keeps_code_alive():
    model = Model()
    alive = weakref.ref(model)
    stack = capture_holding(model)
    kept = [
        stack.format(),
        stack.summary(),
        list(stack.filter()),
        stack.as_traceback(),
        hash(stack),
    ]
    del model, stack
    gc.collect()
    assert alive() is None
    assert all(kept)


def test_locals_are_never_held():
    def forward():
        activation = Model()
        try:
            raise KeyError
        except KeyError as error:
            stacks = extract(), Stack.from_traceback(error.__traceback__)
        return weakref.ref(activation), stacks, stacks[0].as_traceback()

    alive, *kept = forward()
    assert alive() is None
    assert all(kept)


def test_a_finalizer_that_cleanup_sets_off_can_read_the_stack():
    seen = []

    class Reader:
        def __del__(self):
            stack.cleanup()
            seen.append(stack[-1].filename)

    stack = capture_holding(Reader())
    stack.cleanup()
    gc.collect()
    assert seen == ["<generated>"]


def test_repeats_share_one_object_but_not_after_cleanup():
    stacks = [extract() for _ in range(1000)]
    assert len(set(map(id, stacks))) <= 2  # The interpreter may specialize the call once.
    first, second = ((stack := extract()).cleanup() or stack for _ in range(2))
    assert first == second
    assert first is not second


def raises(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        return
    raise AssertionError("no error")


def failing_selector():
    class Failing(dict):
        def __missing__(self, filename):
            return 1 / 0

    return _core.Selector(Failing(), (), ())


def wrapped(token, function, **callbacks):
    return _core.Wrapper(function, id, **callbacks)(token)


class Users(dict):
    def __missing__(self, filename):
        return _core.USER


def every_file_is_the_users():
    return _core.Selector(Users(), (), ())


class Tracer:
    graph, record_stack_traces = Users, True


def make_node(token, fails=False):
    tracer = Tracer()
    label = every_file_is_the_users().label_function(True, pytest.fail)
    trace = (weakref.ref(tracer.graph), label, True, None, weakref.ref(tracer), id(tracer))
    callbacks = _core.node_callbacks(int, {trace[-1]: trace}, pytest.fail)

    def create_node(tracer):
        assert not tracer.record_stack_traces
        return int(token) if fails else types.SimpleNamespace(op="call_function", meta={})

    try:
        node = _core.Wrapper(create_node, pytest.fail, None, *callbacks)(tracer)
    finally:
        assert tracer.record_stack_traces
    assert node.meta["stack_trace"].endswith("(tracer)")


PATHS = {
    "extract": lambda token: extract(skip=0, limit=50),
    "format": lambda token: format_all([extract()]),
    "cleanup": lambda token: extract().cleanup(),
    "index": lambda token: (extract()[-1].line, extract()[1:], list(extract())),
    "compare": lambda token: (extract() == extract(1), hash(extract()), extract() == token),
    "filter": lambda token: extract().filter(),
    "selector": lambda token: (
        every_file_is_the_users().capture_function()(Stack, 0),
        every_file_is_the_users().frames(),
    ),
    "without code": lambda token: Stack._capture_without_code(0).format(),
    "node text": lambda token: _core.stack_for_node_text(_core.node_text(extract(limit=2))),
    "labelling": lambda token: make_node(token),
    "labelling error": lambda token: raises(make_node, token, fails=True),
    "build": lambda token: str(Stack([Frame(token, 1, token, token, line=token)] * 5)),
    "pickle": lambda token: pickle.loads(pickle.dumps(extract(limit=2))),
    "bad count": lambda token: raises(extract, token),
    "bad keyword": lambda token: raises(extract, **{token: 1}),
    "bad index": lambda token: (
        raises(extract().__getitem__, token),
        raises(Stack().__getitem__, 0),
    ),
    "bad frames": lambda token: raises(Stack, [token, extract()[-1]]),
    "bad frame": lambda token: raises(Frame, token, 1, token, colno=token),
    "bad verdict": lambda token: raises(failing_selector().select, extract()),
    "wrapper": lambda token: wrapped(token, str, before=str, after=max),
    "wrapper fault": lambda token: wrapped(token, str, instead=int, after=divmod),
    "wrapper error": lambda token: raises(wrapped, token, int, failed=divmod),
}


@pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
def test_reference_counts_and_memory_stay_level(path):
    token = "".join(["to", "ken"])

    def measure():
        for _ in range(200):
            path(token)
        gc.collect()
        # The cache of method lookups holds on to names.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        watched = (token, path.__code__, path.__code__.co_filename, Stack, Frame, _core.Wrapper)
        return [sys.getrefcount(each) for each in watched], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (_, _), (counts, memory), (later_counts, later_memory) = (measure() for _ in range(3))
    finally:
        tracemalloc.stop()
    assert later_counts == counts
    assert later_memory - memory < 200 * 32  # Less than the smallest object for each call.


def test_short_lived_code_leaves_memory_flat():
    template = compile("extract(limit=2)", "<generated>", "eval")
    frame_filter = FrameFilter()

    def churn():
        for number in range(10_000):
            stack = eval(template.replace(co_firstlineno=number + 1))
            _core.node_text(Stack(stack.filter(frame_filter)))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        sizes = [churn() for _ in range(3)]
    finally:
        tracemalloc.stop()
    # The table of node texts holds a few thousand unused ones between sweeps.
    assert max(sizes) < 4_000_000
