"""A recompile names the guard that really failed."""

import collections
import gc

import pytest
import torch
from torch import nn

import fastframes.torch as fft
from fastframes.torch._recompiles import values
from support import lines, notes

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="guards do not keep frames")


def compiled(function, **options):
    return torch.compile(function, backend="eager", **options)


def last_recompile(function, *calls, **options):
    function = compiled(function, **options)
    with fft.record() as recording:
        for arguments in calls:
            function(*arguments)
    return recording.compiles[-1]


class Encoder(nn.Module):
    def forward(self, x):
        return x.sin()


class Decoder(nn.Module):
    def forward(self, x):
        return x.cos()


def test_another_class_is_not_blamed():
    encoder, decoder = compiled(Encoder()), compiled(Decoder())
    with fft.record() as recording:
        for size in (2, 3):
            encoder(torch.ones(size))
            decoder(torch.ones(7))
    first, other, again = recording.compiles
    assert [each.id for each in recording.compiles] == ["0/0", "1/0", "0/1"]
    assert (first.function, other.function) == ("Encoder.forward", "Decoder.forward")
    assert lines(again.stack)[-1] == "encoder(torch.ones(size))"
    assert again.reasons == recording.recompiles
    assert lines(again.reasons[0].stack) == ["return x.sin()"]
    assert "expected 2, actual 3" in fft.explain(recording, "0/1")


@pytest.mark.parametrize("order", [1, -1])
def test_every_reason_with_the_closest_first(order):
    def function(a, b, c):
        return a + b + c

    def inputs(*dtypes):
        return [torch.ones(2, dtype=dtype) for dtype in dtypes]

    plain, wide = torch.float, torch.double
    close, far = inputs(plain, plain, plain), inputs(wide, wide, plain)
    calls = (*[close, far][::order], inputs(plain, plain, torch.half))
    reasons = last_recompile(function, *calls).reasons
    assert [reason.name[:3] for reason in reasons] == ["0/0", "0/1"][::order]
    assert "tensor 'c' dtype mismatch" in reasons[0].name


def test_a_cache_that_grew_is_one_change():
    def step(ids, cache):
        return ids + sum(each.sum() for each in cache)

    prefill, *decoding = (
        (torch.ones(3), []),
        *((torch.ones(1), [torch.ones(n) for _ in "abcd"]) for n in (3, 4)),
    )
    closest = last_recompile(step, prefill, *decoding).reasons[0]
    assert closest.name.startswith("0/1: tensor 'cache[0]' size mismatch")


def test_a_float_that_the_backend_fixes_stands_where_it_is_read():
    def function(x, low):
        shifted = x + 1
        return shifted.clamp(min=low)

    with fft.record() as recording:
        for low in (0.125, 0.25, 0.5):
            torch.compile(function, backend="aot_eager")(torch.ones(2), low)
    found = [each for each in recording._findings() if each.kind in ("recompile", "specialization")]
    assert [lines(each.where.stack) for each in found] == [["return shifted.clamp(min=low)"]] * 4


def test_global_state_stands_at_the_call_after_a_break_too():
    def function(x):
        x = x + 1
        print(end="")
        return x * 2

    with fft.record() as recording:
        for mode in (torch.enable_grad, torch.no_grad):
            with mode():
                compiled(function)(torch.ones(2))
    on_state = [each for each in recording.origins if each.name == "GRAD_MODE"]
    assert {each.stack[-1].line for each in (*recording.recompiles, *on_state)} == {
        "compiled(function)(torch.ones(2))"
    }
    assert len(recording.recompiles) == 2


def test_a_tensor_stands_at_its_first_use():
    def inner(ids):
        return ids + 1

    def wrapper(options):
        present = {key: value is not None for key, value in options.items()}
        return inner(**options), present

    made = last_recompile(wrapper, [{"ids": torch.ones(4)}], [{"ids": torch.ones(5)}])
    assert lines(made.reasons[0].stack) == ["return inner(**options), present", "return ids + 1"]


def is_large(x):
    return x.shape[0] % 4 == 0


def two_callers(x, y):
    z = x + y.sum()
    if is_large(x):
        z = z * 2
    if is_large(y):
        z = z * 3
    if x.shape[0] > 10:
        z = z * 4
    if x.shape[0] < 50:
        z = z * 5
    return z


@pytest.mark.parametrize(
    ("sizes", "caller", "news"),
    [
        ((24, 9), "if is_large(y):", "(now y.size()[0] = 9)"),
        ((21, 12), "if is_large(x):", "(now x.size()[0] = 21)"),
        ((4, 12), "if x.shape[0] > 10:", "(now 4)"),
        ((60, 12), "if x.shape[0] < 50:", "(now 60)"),
    ],
)
def test_a_shape_guard_keeps_its_own_callers(sizes, caller, news):
    calls = [[torch.ones(size) for size in each] for each in ((20, 8), sizes)]
    (reason,) = last_recompile(two_callers, *calls, dynamic=True).reasons
    assert lines(reason.stack)[0] == caller
    assert reason.name.endswith(news)


def test_a_size_of_one_is_the_tensors_doing():
    def function(x, scale):
        factor = len(x.shape) * scale
        return x * factor

    calls = (torch.ones(5), 2), (torch.ones(1), 2)
    assert lines(last_recompile(function, *calls, dynamic=True).reasons[0].stack) == [
        "return x * factor"
    ]


def test_an_attribute_stands_where_it_is_read():
    class Net(nn.Module):
        def forward(self, x):
            y = x + 1
            if self.training:
                y = y * 2
            return y

    model = Net()
    with fft.record() as recording:
        compiled(model)(torch.ones(2))
        compiled(model.eval())(torch.ones(2))
    (reason,) = recording.recompiles
    assert lines(reason.stack) == ["if self.training:"]
    assert reason.name.endswith("(now False)")


def test_global_state_and_backends_stand_at_the_call():
    x = torch.ones(2)
    with fft.record() as recording:
        compiled(Encoder.forward)(None, x)
        with torch.no_grad():
            compiled(Encoder.forward)(None, x)  # no grad
        torch.compile(Encoder.forward, backend="aot_eager")(None, x)
    mode, backend = recording.recompiles
    assert "grad_mode" in mode.name
    assert mode.stack[-1].line.endswith("# no grad")
    assert "BACKEND_MATCH" in backend.name
    assert "aot_eager" in backend.stack[-1].line


def test_a_first_compile_before_the_recording(hooks):
    function = compiled(two_callers, dynamic=True)
    function(torch.ones(20), torch.ones(8))
    with (
        fft.record() as recording,
        torch._dynamo.config.patch(error_on_recompile=True),
        pytest.raises(torch._dynamo.exc.RecompileError) as caught,
    ):
        function(torch.ones(60), torch.ones(8))
    assert lines(recording.recompiles[0].stack) == ["if x.shape[0] < 50:"]
    assert [each.outcome for each in recording.compiles] == ["failed"]
    assert "if x.shape[0] < 50:" in notes(caught.value)


def test_the_error_for_too_many_recompiles(hooks):
    function = compiled(Encoder(), fullgraph=True, dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2):
        function(torch.ones(2))
        function(torch.ones(3))
        with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit) as caught:
            function(torch.ones(4))
    assert notes(caught.value).count("return x.sin()") == 2


def test_a_long_value_is_stored_whole():
    made = last_recompile(lambda x, s: x + len(s), *[(torch.ones(2), c * 400) for c in "ab"])
    assert "a" * 400 in made.reasons[0].name


def equal_sizes(a, b):
    c = b.sin() + a.sum()
    if a.shape[0] == b.shape[0]:
        c = c + 1
    return c


def unrolled(a, b):
    c = a.sin().sum() + b
    for _ in range(a.shape[0]):
        c = c + 1
    return c


@pytest.mark.parametrize(
    ("function", "line"),
    [(equal_sizes, "if a.shape[0] == b.shape[0]:"), (unrolled, "for _ in range(a.shape[0]):")],
)
def test_a_dynamic_size_stands_where_it_was_fixed(function, line):
    calls = ([torch.ones(n) for n in sizes] for sizes in ((3, 3), (4, 4), (5, 6)))
    reasons = last_recompile(function, *calls).reasons
    assert [lines(each.stack) for each in reasons if each.name.startswith("0/1")] == [[line]]


def test_changes_to_one_tensor_add_up():
    x = torch.ones(2, 3)
    calls = [x.clone().requires_grad_()], [x.double().requires_grad_()], [x]
    assert last_recompile(Encoder(), *calls).reasons[0].name.startswith("0/0")


def test_a_dictionary_stands_where_it_is_read():
    def function(x, options):
        y = x + 1
        return y + sum(options.values())

    x = torch.ones(2)
    (reason,) = last_recompile(function, (x, {"a": 1}), (x, {"a": 1, "b": 2})).reasons
    assert lines(reason.stack) == ["return y + sum(options.values())"]
    assert reason.name.endswith("= 2), with 'b'")


def test_a_string_that_looks_like_a_comment():
    made = last_recompile(lambda x, s: x + len(s), (torch.ones(2), "p  # q"), (torch.ones(2), "r"))
    assert made.reasons[0].name == "0/0: s == 'p  # q' (now 'r')"


def cyclic():
    items = []
    items.append(items)
    return items


class Sized:
    def __len__(self):
        raise AssertionError("the user's code ran")


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: None, "None"),
        (cyclic, "of type list"),
        (lambda: 10**5000, "of type int"),
        (lambda: [[0] * 1000] * 3000, "of type list"),
        (lambda: ([1, "a"], None), "([1, 'a'], None)"),
        (Sized, "of type Sized"),
    ],
)
@torch._dynamo.config.patch(suppress_errors=True)  # Torch cannot write a guard for the huge int.
def test_a_value_of_another_kind(make, shown):
    def function(x, past):
        return x + len(past) if isinstance(past, set) else x + 1

    calls = [(torch.ones(2), past) for past in ({1}, {1, 2}, make())]
    reasons = last_recompile(function, *calls).reasons
    assert len(reasons) == 2
    assert all(f" (now {shown})" in reason.name for reason in reasons)


@pytest.mark.parametrize("test", [lambda x, k: x.shape[0] * 2 > k, lambda x, k: k % 2 == 0])
def test_a_dynamic_number_is_among_the_new_values(test):
    calls = [(torch.ones(3), k) for k in (4, 41)]
    made = last_recompile(lambda x, k: x + 1 if test(x, k) else -x, *calls, dynamic=True)
    assert "k = 41" in made.reasons[0].name.partition("(now ")[2]


def test_a_missing_key_is_not_added():
    def function(x, counts):
        return x * counts["a"] if "a" in counts else x + 1

    counts = [collections.defaultdict(int, each) for each in ({"a": 1}, {"a": 2}, {"b": 1})]
    made = last_recompile(function, *((torch.ones(2), each) for each in counts), dynamic=False)
    assert (made.id, len(made.reasons), counts[-1]) == ("0/2", 2, {"b": 1})


def test_a_guarded_object_that_was_freed(hooks):
    function = compiled(lambda x, settings: x * settings.factor)
    with fft.record() as recording:
        for factor in (2, 3, 4):
            function(torch.ones(2), type("Settings", (), {"factor": factor}))
            gc.collect()
    assert ["got deallocated" in each.name for each in recording.recompiles] == [True, True]


@pytest.mark.has_faults
@pytest.mark.filterwarnings("ignore:fastframes")
def test_a_recompile_counts_even_if_its_reason_is_lost(monkeypatch):
    monkeypatch.setattr(values, "new_values", None)
    (reason,) = last_recompile(lambda x, s: x + len(s), *[(torch.ones(2), c) for c in "ab"]).reasons
    assert (reason.name, reason.stack[-1].line) == ("0/0: s == 'a'", "function(*arguments)")


def test_a_redacted_report_has_no_value_that_only_a_reason_held(tmp_path):
    function = compiled(lambda x, key: x * 2 if isinstance(key, str) else x * key)
    with fft.record() as recording:
        function(torch.ones(2), 1)
        function(torch.ones(2), "secret".upper())
    assert "SECRET" in recording.recompiles[0].name
    for save in (recording.save_json, recording.save_html):
        save(tmp_path / "report", redact=True)
        assert "0/0: key == 1" in (tmp_path / "report").read_text()
        assert "SECRET" not in (tmp_path / "report").read_text()


@torch._dynamo.config.patch(recompile_limit=100)
def test_a_storm_keeps_the_closest_versions_and_each_other_cause():
    x = torch.ones(2)
    calls = [(x.double(), "k19"), *((x, f"k{number}") for number in range(20))]
    made = last_recompile(lambda x, key: x + len(key), *calls)
    assert [reason.name.partition(":")[0] for reason in made.reasons[:8]] == [
        f"0/{number}" for number in range(19, 11, -1)
    ]
    assert ["dtype mismatch" in reason.name for reason in made.reasons[8:]] == [True]
