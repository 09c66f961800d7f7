"""Quantization: the nodes that PT2E and FX graph mode put around a layer."""

from typing import Any

from torch.fx import Node

from . import fx

# torch.ao and torchao each have a class of both names.
_OBSERVER_BASES = frozenset({"ObserverBase", "FakeQuantizeBase"})
_CONVERSIONS = ("quantize_per_", "dequantize", "choose_qparams", "quantize_affine")


def observes_or_converts(node: Node, module: object) -> bool:
    target: Any = node.target
    if node.op == "call_module":
        classes = type(fx.submodule(module, target)).__mro__
        return not _OBSERVER_BASES.isdisjoint(cls.__name__ for cls in classes)
    name = target if node.op == "call_method" else getattr(target, "__name__", "")
    return str(name).startswith(_CONVERSIONS)
