"""Finds a module or a parameter in the user's source: by its variable, and where that is set."""

import dis
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

import torch

from ..._core import Stack, frame_at
from ..._findings.provenance import Provenance, made_at
from .. import _settings
from .._internals.autograd import base_of
from .._reading import definitions, locals_of, wrapping_chain
from .._stacks.source_map import running_frames
from .names import Layer, Layers, named_modules, own_parameters

_SETS_VARIABLE = ("STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL")


class Variable(NamedTuple):
    name: str
    module: object
    code: CodeType | None  # Whose variable it is. None for a global that a function sees.

    @property
    def set_at(self) -> Provenance:
        return _lines_that_store(self.name, self.code, _SETS_VARIABLE) if self.code else made_at()


def variables_with_modules() -> Iterator[Variable]:
    """Yields the variables of the user's running frames that hold modules, the outermost first."""
    is_users = _settings.frame_filter._verdicts
    frames = [each for each in running_frames() if is_users[each.f_code.co_filename]][::-1]
    scopes = [(locals_of(each), each.f_code) for each in frames]
    for variables, code in [*scopes, *((dict(each.f_globals), None) for each in frames)]:
        for name, value in variables.items():
            if issubclass(type(value), torch.nn.Module):
                yield Variable(name, value, code)


def name_of_parameter(tensor: torch.Tensor) -> str:
    """Names the parameter that a tensor is or views, like `critic.head.weight`. It may be empty."""
    with torch._C.DisableTorchFunction():
        base = base_of(tensor)
    for variable in variables_with_modules():
        for path, module in named_modules(variable.module, variable.name):
            for name, parameter in own_parameters(module).items():
                if parameter is base:
                    return f"{path}.{name}"
    return ""


def made_in_source(layers: Layers, layer: Layer, parameter: str = "") -> Provenance:
    """The lines of an `__init__` of the user's that set a layer, or one of its parameters.

    Torch's own modules have none, so the nearest attribute that holds such a one stands for it.
    """
    where = _attribute_set_at(layer.module(), parameter) if parameter else made_at()
    while not where and (parent := layers.parent_of(layer)):
        where, layer = _attribute_set_at(parent.module(), layer.path.rpartition(".")[2]), parent
    return where


def _attribute_set_at(module: object, name: str) -> Provenance:
    methods = (each for each in definitions(type(module), "__init__") if type(each) is FunctionType)
    codes = ([*wrapping_chain(each)][-1].__code__ for each in methods)
    return next(
        filter(None, (_lines_that_store(name, c, ("STORE_ATTR",)) for c in codes)), made_at()
    )


def _lines_that_store(name: str, code: CodeType, operations: tuple[str, ...]) -> Provenance:
    stores = (
        each.offset
        for each in dis.get_instructions(code)
        if each.opname.startswith(operations)
        and name in (each.argval if type(each.argval) is tuple else [each.argval])[:1]
    )
    frames = dict.fromkeys(frame_at(code, offset) for offset in stores)
    return made_at(*(Stack([frame]).filter(_settings.frame_filter) for frame in frames))
