"""Code that torch generates is not the user's, and a starting line never passes for more."""

import dataclasses
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.export import Dim

import fastframes
import fastframes.torch as fft
import nets
from nets import FRONT_ENDS, calls, ends
from support import notes, run_code

pytestmark = pytest.mark.usefixtures("hooks")

SLICE = "return z.reshape(x.shape[0], 2, 2) + torch.arange(16)[: x.shape[0], None, None]"


class Sizes(nn.Module):
    def forward(self, x, y):
        z = x.sin() + y
        return z.reshape(x.shape[0], 2, 2) + torch.arange(16)[: x.shape[0], None, None]


def export(model, dim=Dim.DYNAMIC, **options):
    inputs = (torch.ones(3, 4), torch.ones(3, 4))
    return torch.export.export(model, inputs, dynamic_shapes=[{0: dim}] * 2, **options)


@pytest.mark.parametrize("strict", [False, True])
def test_guards_and_sizes_keep_their_lines_in_a_second_export(strict):
    again = export(export(Sizes()).module(), strict=strict)
    assert set(ends(again, "guard").values()) == {"z = x.sin() + y", SLICE}
    assert {line for name, line in ends(again, "node").items() if "sym_size" in name} == {SLICE}


def test_sizes_keep_their_lines_through_decompositions():
    nodes = ends(export(Sizes()).run_decompositions(), "node")
    assert {line for name, line in nodes.items() if "sym_size" in name} == {SLICE}


def test_a_violation_in_a_second_export():
    with pytest.raises(Exception, match="Constraints violated") as caught:
        export(export(Sizes()).module(), Dim("rows", max=64))
    assert SLICE in notes(caught.value)
    assert "<string>" not in notes(caught.value)


@pytest.mark.holds_without_hooks
def test_python_c_is_the_users_and_torchs_exec_is_not():
    printed = run_code("""
        import torch, fastframes.torch as fft
        fft.install()
        class Net(torch.nn.Module):
            def forward(self, x, y):
                return (x + y).reshape(x.shape[0], 2, 2)
        shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
        inputs = (torch.ones(3, 4), torch.ones(3, 4))
        program = torch.export.export(Net(), inputs, dynamic_shapes=shapes)
        found = fft.origins(program.run_decompositions())
        print({(f.filename, f.name) for origin in found for f in origin.stack[-1:]})
    """)
    assert printed == "{('<string>', 'forward')}\n"


@pytest.mark.holds_without_hooks
@pytest.mark.parametrize(("file", "names"), [(torch.__file__, []), (__file__, ["made"])])
def test_generated_code_counts_as_the_file_of_its_globals(file, names):
    namespace = {"__file__": file, "extract": fastframes.extract}
    exec("def made(): return extract(limit=1).filter()", namespace)
    assert [frame.name for frame in namespace["made"]()] == names


@pytest.mark.skipif(sys.version_info < (3, 11), reason="code has no qualified name")
@pytest.mark.parametrize(
    "name", ["make_fx", pytest.param("compile", marks=pytest.mark.holds_without_hooks)]
)
def test_nobody_wrote_a_dataclasss_init(name):
    @dataclasses.dataclass
    class Holder:
        x: torch.Tensor

        def __post_init__(self):
            self.x = self.x.sin()

    gm = FRONT_ENDS[name](lambda x: Holder(x).x, torch.ones(2))
    assert [frame.name for frame in fft.stack_of(calls(gm)[0])] == ["<lambda>", "__post_init__"]


def test_a_backend_is_no_caller_of_the_model():
    def backend(gm, inputs):
        return aot_autograd(fw_compiler=lambda gm, _: graphs.append(gm) or gm)(gm, inputs)

    def function(x):
        return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))

    graphs = []
    torch.compile(function, backend=backend)(torch.ones(2, requires_grad=True)).sum().backward()
    stacks = [origin.stack for gm in graphs for origin in fft.origins(gm)]
    assert {stack[0].name for stack in stacks} == {"function"}
    backward = {origin.name: origin.stack[-1].name for origin in fft.origins(graphs[1])}
    assert {at for name, at in backward.items() if ".mul" in name} == {"<lambda>"}


def test_a_loaded_programs_symbols_are_not_the_loaders(tmp_path):
    torch.export.save(nets.export_checked(), tmp_path / "m.pt2")
    loaded = torch.export.load(tmp_path / "m.pt2")
    assert ends(loaded, "symbol")["u0"] == "n = count.item()"
    assert fft.nodes_without_stack(loaded.module()) == []


def layer():
    return nn.TransformerEncoderLayer(4, 1, 4, batch_first=True)


TRACED_FROM = "at no line of yours. It was traced from:"


@pytest.mark.parametrize("name", ["make_fx", "export", "strict export"])
def test_a_model_with_no_line_of_the_users(name):
    gm = FRONT_ENDS[name](layer(), torch.ones(1, 2, 4))
    node = calls(gm)[0]
    assert fft.stack_of(node)[-1].filename.endswith("nets.py")
    assert TRACED_FROM in fft.explain(gm, node)
    assert TRACED_FROM in fft.explain(fft.redact(gm), node)


@pytest.mark.parametrize("strict", [False, True])
def test_a_starting_line_stays_one_and_gives_way_to_a_real_line(strict):
    class Caller(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = module

        def forward(self, x):
            return self.inner(x)

    x = (torch.ones(1, 2, 4),)
    module = torch.export.export(layer(), x).module()
    again = torch.export.export(module, x, strict=strict)
    assert set(ends(again, "node").values()) == {
        "module = torch.export.export(layer(), x).module()"
    }
    assert TRACED_FROM in fft.explain(again, "linear")
    called = torch.export.export(Caller(), x, strict=strict)
    assert set(ends(called, "node").values()) == {"return self.inner(x)"}
    assert TRACED_FROM not in fft.explain(called, "linear")


def test_notes_say_that_a_line_only_started_the_trace():
    program = torch.export.export(nn.Embedding(2, 2), (torch.tensor([1]),))
    with pytest.raises(IndexError) as caught:
        program.module()(torch.tensor([5]))
    assert TRACED_FROM in notes(caught.value)
    with pytest.raises(Exception, match="Constraints violated") as caught:
        torch.export.export(nn.Linear(4, 4), (torch.ones(4),), dynamic_shapes=[{0: Dim("width")}])
    assert TRACED_FROM in notes(caught.value)


@pytest.mark.parametrize("order", [1, -1])
def test_a_line_that_made_a_node_outweighs_the_same_line_as_a_start(order):
    module = fft.symbolic_trace(nn.Sequential(nn.ReLU(), nn.Tanh()))
    started, made = calls(module)[::order]
    assert "No line of yours" in started.stack_trace
    made.meta["stack_trace"] = str(fft.stack_of(started))
    first, second = calls(module)
    with module.graph.inserting_after(second):
        second.replace_all_uses_with(fused := module.graph.call_function(torch.neg, first.args))
    assert fft.stacks_of(fused) == [fft.stack_of(made)]
    assert "No line of yours" not in fused.stack_trace
