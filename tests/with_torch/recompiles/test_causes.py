"""The summary names causes."""

import io
import re

import pytest
import torch

import fastframes.torch as fft
from support import lines, notes


def compiled(function):
    return torch.compile(function, backend="eager")


def summary_of(recording):
    text = io.StringIO()
    recording.print_summary(text)
    return " ".join(text.getvalue().split())


def test_other_sizes_are_closer_than_other_keys():
    @compiled
    def forward(**kwargs):
        return sum(each.sum() for each in dict(**kwargs).values())

    with fft.record() as recording:
        for size in (4, 7):
            forward(ids=torch.ones(size))
            forward(ids=torch.ones(2), mask=torch.ones(size))
    first, second, third = (each.name for each in recording.recompiles)
    assert re.search(r"len\(kwargs\).*2\), with 'mask'$", first)
    assert second.startswith("0/0: tensor 'kwargs['ids']' size mismatch")
    assert third.startswith("0/1: tensor 'kwargs['mask']' size mismatch")
    assert re.search(r"Also 0/1: len\(kwargs\)\D*2 .*?1\), without 'mask'", summary_of(recording))


class Unset:
    keys = None


class Flagged:
    def __init__(self):
        self.is_set = False


@pytest.mark.parametrize("kind", [Unset, Flagged])
def test_a_growing_cache_is_one_change(kind):
    @compiled
    def forward(**kwargs):
        x = kwargs["ids"] * 2
        for layer in kwargs["cache"]:
            is_set = layer.is_set if kind is Flagged else layer.keys is not None
            layer.keys, layer.is_set = torch.cat([layer.keys, x]) if is_set else x + 1, True
        return x

    cache = [kind() for _ in range(4)]
    with fft.record() as recording:
        for size in (4, 1, 1):
            forward(ids=torch.ones(size), cache=cache)
    assert "0/1: tensor 'kwargs['cache'][0].keys' size" in recording.recompiles[-1].name
    assert "torch.cat" in recording.recompiles[-1].stack[-1].line


def inner(x, scale):
    y = x.sin()
    torch._dynamo.graph_break()
    return y.cos() * scale


def outer(x, scale):
    return inner(x + 1, scale) * 2


def test_one_call_is_one_entry_and_two_calls_are_two():
    function = compiled(outer)
    with fft.record() as recording:
        for size, scale in ((4, 2), (5, 2), (5, True)):
            function(torch.ones(size), scale)
    summary = summary_of(recording)
    assert len(recording.recompiles) == 6
    place = f"test_causes.py:{inner.__code__.co_firstlineno + 2}"
    found = re.findall(
        rf"recompiled (\d) functions, because of the graph break at \S*{place}", summary
    )
    assert sorted(found) == ["2", "4"]
    assert summary.count("size mismatch") == 2  # The second call's, and the first version's again.
    assert "___" not in re.sub(r'"L\[.*', "", summary)  # But for the code to paste.
    assert "resume" not in summary


def test_a_break_keeps_its_callers_through_a_disabled_frame():
    @torch.compiler.disable(recursive=False)
    def middle(x):
        return inner(x, 1)

    with fft.record() as recording:
        compiled(lambda x: middle(x.sin()).cos())(torch.ones(2))
    assert [frame.name for frame in recording.graph_breaks[-1].stack] == [
        "<lambda>",
        "middle",
        "inner",
    ]


def test_a_wrapper_has_the_name_of_what_it_wraps():
    def decorated(function):
        def wrapper(self, *args, **kwargs):
            return function(self, *args, **kwargs)

        return wrapper

    class Base(torch.nn.Module):
        @decorated
        def forward(self, x):
            return x + 1

    with fft.record() as recording:
        compiled(type("Model", (Base,), {})())(torch.ones(2))
        compiled(torch.nn.Linear(2, 2))(torch.ones(2))
    assert [each.function for each in recording.compiles] == ["Model.forward", "Linear.forward"]


def test_a_break_has_torchs_first_hint():
    with fft.record() as recording:
        compiled(outer)(torch.ones(2), 2)
    assert "Hint: Remove the `torch._dynamo.graph_break()` call." in summary_of(recording)


class Net(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[1] == 30 else x


def test_a_failed_export_has_its_line_or_advice_that_works(hooks):
    def export(rows, dimension):
        shapes = ({dimension: torch.export.Dim("n")},)
        return torch.export.export(Net(), (torch.ones(rows, 30),), dynamic_shapes=shapes)

    with fft.record() as recording:
        with pytest.raises(Exception, match="specialized") as caught:
            export(1, 0)
        with pytest.raises(Exception, match="specialized"):
            export(2, 1)
    assert "Export with a size above 1" in notes(caught.value)
    assert "Export with a size above 1" in summary_of(recording)
    _, at_a_line = (each for each in recording._findings() if each.kind == "failed")
    assert lines(at_a_line.where.stack) == ["return x + 1 if x.shape[1] == 30 else x"]
    assert export(2, 0).module()(torch.ones(5, 30)).shape == (5, 30)


def test_a_dtensors_layout_is_named_at_its_first_use(tmp_path):
    from torch.distributed import tensor

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        mesh = torch.distributed.init_device_mesh("cpu", (1,))

        @compiled
        def function(x):
            return x.sin()

        with fft.record() as recording:
            for placement in (tensor.Replicate(), tensor.Shard(0)):
                function(tensor.DTensor.from_local(torch.ones(2), mesh, [placement]))
    finally:
        torch.distributed.destroy_process_group()
    (recompile,) = recording.recompiles
    assert "the DTensor x has other placements" in recompile.name or torch.__version__ < "2.13"
    assert lines(recompile.stack) == ["return x.sin()"] or torch.__version__ < "2.13"
