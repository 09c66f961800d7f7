"""Libraries of operators are not the model, and quantization's nodes name their layer."""

import importlib

import pytest
import torch
from torch import nn

import fastframes.torch as fft
from fastframes import FrameFilter
from nets import FRONT_ENDS, calls, innermost

pytestmark = pytest.mark.usefixtures("hooks")


def torchao(module):
    if torch.__version__ < "2.13":
        pytest.skip("torchao needs a newer torch")
    return importlib.import_module(f"torchao.{module}")


class Rearranges(nn.Module):
    def forward(self, x):
        import einops

        y = einops.rearrange(x, "b (h d) -> h b d", h=2)
        return einops.reduce(y, "h b d -> b d", "mean")


@pytest.mark.parametrize("name", ["make_fx", "export", "aot"])
def test_einops(name):
    def last_frames():
        gm = FRONT_ENDS[name](Rearranges(), torch.ones(2, 4))
        return [fft.stack_of(node)[-1] for node in calls(gm)]

    frames = last_frames()
    assert {frame.line.partition("(")[0] for frame in frames} == {
        "y = einops.rearrange",
        "return einops.reduce",
    }
    with fft.enabled(frame_filter=FrameFilter(include=["einops"])):
        assert all("einops" in frame.filename for frame in last_frames())


SUBCLASS = """
import torch

def twice(x):
    return x * 2

class Doubling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        return twice(result) if func is torch.sin else result

def layer(x):
    with Doubling():
        return torch.sin(x)
"""


@pytest.mark.parametrize(
    ("folder", "include", "expected"),
    [
        ("site-packages", False, {"layer"}),
        ("site-packages", True, {"__torch_function__", "twice"}),
        ("project", False, {"__torch_function__", "twice"}),
    ],
)
def test_the_insides_of_an_installed_handler(tmp_path, folder, include, expected):
    path, namespace = tmp_path / folder / "library.py", {}
    exec(compile(SUBCLASS, str(path), "exec"), namespace)
    with fft.enabled(frame_filter=FrameFilter(include=[path] * include)):
        gm = FRONT_ENDS["make_fx"](namespace["layer"], torch.ones(2))
    assert {fft.stack_of(node)[-1].name for node in calls(gm)} == expected


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        x = self.first(x)
        return self.second(x)


FIRST, SECOND = "x = self.first(x)", "return self.second(x)"
X = torch.ones(2, 32)


def test_weights_that_torchao_quantized():
    quantization, model = torchao("quantization"), TwoLayers().eval()
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    lines = innermost(torch.export.export(model, (X,)))
    assert set(lines) == {FIRST, SECOND}
    assert lines.count(FIRST) == lines.count(SECOND) > 5


def layer_of(node):
    """The linear layer that a node leads to, or else the last."""
    if node.target in ("first", "second") or "linear" in str(node.target):
        return SECOND if node.name in ("second", "linear_1") else FIRST
    return next((layer_of(user) for user in node.users if user.op != "output"), SECOND)


def lines_by_layer(gm):
    nodes = [node for node in calls(gm) if node.target != "_guards_fn"]
    assert len(nodes) > 3
    return [fft.stack_of(node)[-1].line for node in nodes], list(map(layer_of, nodes))


def test_pt2e():
    pt2e = torchao("quantization.pt2e.quantize_pt2e")
    x86 = torchao("quantization.pt2e.quantizer.x86_inductor_quantizer")
    config = x86.get_default_x86_inductor_quantization_config()
    exported = torch.export.export(TwoLayers().eval(), (X,)).module()
    prepared = pt2e.prepare_pt2e(exported, x86.X86InductorQuantizer().set_global(config))
    found, expected = lines_by_layer(prepared)
    assert found == expected
    prepared(X)
    converted = pt2e.convert_pt2e(prepared)
    for stage in (converted, torch.export.export(converted, (X,))):
        found, expected = lines_by_layer(stage)
        assert found == expected


def test_fx_graph_mode():
    quantize_fx = pytest.importorskip("torch.ao.quantization.quantize_fx")
    mapping = torch.ao.quantization.get_default_qconfig_mapping()
    prepared = quantize_fx.prepare_fx(TwoLayers().eval(), mapping, (X,))
    # The input's observer, then each layer with the observer of its output.
    assert innermost(prepared) == [FIRST] * 3 + [SECOND] * 2
    prepared(X)
    found, expected = lines_by_layer(quantize_fx.convert_fx(prepared))
    assert found == expected


def test_a_pattern_of_torchaos_lends_no_line():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)

        def forward(self, x):
            x = self.conv(x)
            return self.norm(x)

    pt2e = torchao("quantization.pt2e.quantize_pt2e")
    x86 = torchao("quantization.pt2e.quantizer.x86_inductor_quantizer")
    config = x86.get_default_x86_inductor_quantization_config(is_qat=True)
    exported = torch.export.export(Block(), (torch.ones(2, 3, 4, 4),)).module()
    gm = pt2e.prepare_qat_pt2e(exported, x86.X86InductorQuantizer().set_global(config))
    conv, norm = "x = self.conv(x)", "return self.norm(x)"
    for node in calls(gm):
        lines = {stack[-1].line for stack in fft.stacks_of(node)}
        if "conv2d" in node.name or "batch_norm" in node.name:
            assert lines == {conv if "conv2d" in node.name else norm}
        elif node.target != "_guards_fn":
            assert set() < lines <= {conv, norm}
    scaling = next(node for node in calls(gm) if node.name == "sqrt")
    assert [stack[-1].line for stack in fft.stacks_of(scaling)] == [norm, conv]
