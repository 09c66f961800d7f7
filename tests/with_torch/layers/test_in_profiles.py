"""Which module has the bytes, in models whose answers are known."""

import collections
import functools
import io
import sys

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fastframes.torch as fft
from profiled_lines import KIB, ones


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(256, width, False), nn.Linear(width, 256, False))

    def forward(self, x):
        return self.mlp(x)


class Net(nn.Module):
    def __init__(self, widths=(256, 512, 1024), call=lambda layer, x: layer(x)):
        super().__init__()
        self.layers, self.call = nn.ModuleList(map(Block, widths)), call

    def forward(self, x):
        for layer in self.layers:
            x = self.call(layer, x)
        return x


FORWARD = {f"layers.{n}.mlp.0": KIB << n for n in range(3)}
FORWARD |= {f"layers.{n}.mlp.1": KIB for n in range(3)}
# The gradients of the weight and of the input.
BACKWARD = {f"layers.{n}.mlp.0": (256 * KIB << n) + KIB for n in range(3)}
BACKWARD |= {f"layers.{n}.mlp.1": 257 * KIB << n for n in range(3)}


def allocated(recording, phase, **options):
    return recording.by_module("allocated_bytes", phase=phase, **options)


def profiled(model):
    x, gradient = ones(1, 256), torch.ones(1, 256)
    with fft.profile() as recording:
        model(x).backward(gradient)
    return recording


def test_each_layer_has_its_own_bytes_and_those_of_its_derivative():
    recording = profiled(Net())
    assert (allocated(recording, "forward"), allocated(recording, "backward")) == (
        FORWARD,
        BACKWARD,
    )
    whole = allocated(recording, "forward", callees=True)
    assert [whole[name] for name in ("Net", "layers", "layers.2")] == [10 * KIB, 10 * KIB, 5 * KIB]


def test_layers_that_a_models_method_calls_have_their_names_in_that_model():
    recording = profiled(Net().forward)
    assert (allocated(recording, "forward"), allocated(recording, "backward")) == (
        FORWARD,
        BACKWARD,
    )


def test_a_checkpoints_second_run_goes_to_its_layers():
    recording = profiled(Net(call=lambda layer, x: checkpoint(layer, x, use_reentrant=False)))
    again = {
        name: amount - BACKWARD[name]
        for name, amount in allocated(recording, "backward").items()
        if name in BACKWARD
    }
    assert [again[f"layers.{n}.mlp.0"] for n in range(3)] == [KIB, 2 * KIB, 4 * KIB]


needs_kernels = pytest.mark.skipif(torch.__version__ < "2.13", reason="it needs compiled lines")


@needs_kernels
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("how", ["module", "function"])
def test_in_compiled_code(backend, how):
    model = Net()
    compiled = torch.compile(model if how == "module" else lambda x: model(x), backend=backend)
    recording = profiled(compiled)
    for phase, expected in (("forward", FORWARD), ("backward", BACKWARD)):
        found = allocated(recording, phase)
        if backend == "inductor":  # It reuses buffers, but for the weights' gradients.
            assert found.keys() - {"Net"} == expected.keys()
            assert (
                all(found[name] >= expected[name] * 256 // 257 for name in BACKWARD)
                or phase == "forward"
            )
        else:
            assert {name: found.get(name) for name in expected} == expected


@needs_kernels
def test_with_a_warm_cache_and_other_names(tmp_path, monkeypatch):
    from torch._dynamo.utils import counters

    class Renamed(nn.Module):
        def __init__(self, *names):
            super().__init__()
            for name in names:
                self.add_module(name, nn.Linear(256, 256, False))

        def forward(self, x):
            for layer in self.children():
                x = layer(x)
            return x

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    for names in (("first", "second"), ("up", "down")):
        torch.compiler.reset()
        counters.clear()
        found = allocated(profiled(torch.compile(Renamed(*names))), "backward")
        assert {name for name in found if found[name] >= 256 * KIB} == set(names)
    assert counters["inductor"]["fxgraph_cache_hit"] == 2


@needs_kernels
def test_instances_that_share_one_graph_keep_their_own_costs():
    run_block = torch.compile(lambda layer, x: layer(x), backend="aot_eager")
    recording = profiled(Net([256] * 3, run_block))
    assert len(recording.compiles) <= 2
    for phase, amount in (("forward", KIB), ("backward", 257 * KIB)):
        found = allocated(recording, phase)
        assert {found[name] for name in FORWARD} == {amount}


class Delegating(nn.Module):
    """Like peft's wrappers, it has Dynamo find its child through `__dict__`."""

    def __init__(self, child):
        super().__init__()
        self._orig_mod = child

    def __getattr__(self, name):
        return super().__getattr__(name)

    def forward(self, x):
        return self._orig_mod(x)


Pair = collections.namedtuple("Pair", "shared own")
# Each holds two modules, and comes with the function that runs the holder.
HOLDERS = {
    "closure": (lambda shared, own: lambda x: own(shared(x)), lambda held, x: held(x)),
    "partial": (
        lambda *both: functools.partial(lambda shared, own, x: own(shared(x)), *both),
        lambda held, x: held(x),
    ),
    "named tuple": (Pair, lambda held, x: held.own(held.shared(x))),
    "ordered dict": (
        lambda shared, own: collections.OrderedDict(shared=shared, own=own),
        lambda held, x: held["own"](held["shared"](x)),
    ),
    "deque": (lambda *both: collections.deque(both), lambda held, x: held[1](held[0](x))),
    "methods": (lambda *both: [m.forward for m in both], lambda held, x: held[1](held[0](x))),
    "own getattr": (lambda *both: [*map(Delegating, both)], lambda held, x: held[1](held[0](x))),
}


@needs_kernels
@pytest.mark.parametrize("holder", HOLDERS)
def test_compiled_layers_are_found_whatever_holds_them(holder):
    hold, run = HOLDERS[holder]
    compiled = torch.compile(run, backend="eager")
    model = Net([256] * 3, lambda layer, x: compiled(hold(model.shared, layer), x))
    model.shared = nn.Sequential(nn.Linear(256, 256, False))
    found = allocated(profiled(model), "forward")
    assert found == {**dict.fromkeys(FORWARD, KIB), "shared.0": 3 * KIB}


UNHELD = nn.Tanh()  # As transformers has for rotary embeddings.


@needs_kernels
@pytest.mark.parametrize("how", ["module", "function"])
def test_in_compiled_code_a_module_that_none_holds_counts_as_its_caller(how):
    class Caller(nn.Module):
        def forward(self, x):
            return UNHELD(x)

    model = Net()
    model.layers = nn.ModuleList([Caller(), Caller()])
    function = model if how == "module" else lambda x: model(x)
    found = allocated(profiled(torch.compile(function, backend="eager")), "forward")
    assert found == {"layers.0": KIB, "layers.1": KIB}


def test_nothing_is_compiled_again_for_a_profile():
    compiled = torch.compile(Net(), backend="eager")
    with fft.enabled():
        compiled(ones(1, 256))
        recording = profiled(compiled)
    assert (recording.compiles, allocated(recording, "forward")) == ([], FORWARD)


def test_names_of_several_models_and_of_modules_that_none_holds():
    class Outer(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return nn.Tanh()(self.inner(x))

    student, teacher, x = nn.Linear(256, 256), nn.Linear(256, 512), torch.ones(256)
    with fft.profile() as recording, torch.no_grad():
        student(x), teacher(x)
    assert recording.by_module("run_seconds").keys() == {"Linear", "Linear#2"}
    outer = nn.DataParallel(Outer(nn.ReLU()))
    with fft.profile() as recording:
        outer.module.inner(x), outer(x)
        for _ in range(3):
            nn.Sigmoid()(x)
    assert allocated(recording, "forward") == {
        "Outer.inner": 2 * KIB,
        "Outer": KIB,
        "Sigmoid": 3 * KIB,
    }


def test_repeated_layers_share_a_row_and_one_that_stands_out_has_its_own():
    recording = profiled(Net([256, 256, 4096, 256]))
    recording.print_summary(output := io.StringIO())
    rows = output.getvalue().partition("by layer")[2].partition("\n\n")[0].split("\n")[2:]
    by_name = {row.split()[0]: row for row in rows}
    assert by_name["layers.*.mlp.*"].endswith("8 Linear")
    assert by_name["layers.2.mlp"].endswith("stands out")


@needs_kernels
def test_each_kernel_has_its_own_time_though_they_share_a_name():
    model = nn.Sequential(nn.Linear(256, 256, False), nn.Linear(256, 256, False))
    compiled = torch.compile(model)
    with fft.profile() as recording, torch.no_grad():
        for _ in range(3):
            compiled(torch.ones(1, 256))
    kernels = [each for each in recording._findings() if each.kind == "kernel"]
    assert [(each.name, each.calls, each.seconds > 0) for each in kernels] == [
        ("extern_kernels.mm", 3, True)
    ] * 2


@pytest.mark.parametrize("watching", [fft.profile, fft.find_nans, fft.find_lost_gradients])
def test_the_search_for_a_model_leaves_the_programs_own_locals_alone(watching):
    def callers_locals():
        return sys._getframe(1).f_locals

    def train(rate, get_locals):
        settings = get_locals()
        model = nn.Linear(2, 1)
        model(torch.ones(2)).backward()
        return list(settings)

    ways = (locals, vars, callers_locals)
    plain = [train(0.1, each) for each in ways]
    assert plain[0] == plain[1] == ["rate", "get_locals"]
    with watching():
        assert [train(0.1, each) for each in ways] == plain


def test_layers_that_are_made_after_a_probe_in_init_have_their_names():
    class Probed(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.ReLU()
            self.head = nn.Linear(len(self.body(torch.ones(256))), 256)

        def predict(self, x):
            return self.head(x)

    with fft.profile() as recording:
        Probed().predict(torch.ones(256))
    assert allocated(recording, "forward") == {"body": KIB, "head": KIB}
