"""Gives each module the name that its outermost module has for it."""

import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._findings.costs import name_of_module
from .._reading import is_tensor, locals_of, name_of_type, stored_attribute
from .._side_table import SideTable
from .._stacks.source_map import running_frames

# The attributes under which torch's wrappers keep a module. A name leaves them out.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


@dataclass(eq=False)
class Layer:
    """A module's place in a model. It does not keep the module alive."""

    root: str  # The outermost module's class, with a number if several of that class are alive.
    path: str
    module: "weakref.ref[Any]"
    kind: str = ""  # Its class.
    moved_to: "Layer | None" = None  # If its root has turned out to be part of a larger model.
    strangers: set[int] = field(default_factory=set)  # Classes that it calls and does not hold.

    def today(self) -> "Layer":
        return self.moved_to.today() if self.moved_to else self


class Layers:
    def __init__(self) -> None:
        self._by_module: SideTable[Layer] = SideTable()
        # A model that is made anew in each step takes the place of the last, so this stays small.
        self._by_name: dict[tuple[str, str], Layer] = {}

    def of(self, module: object, running: Layer | None, may_be_root: bool = True) -> Layer | None:
        """The layer of a module that is called. One that no model holds counts as its caller."""
        if layer := self._by_module.get(module):
            return layer
        if running is None:
            return self._add_outermost(module) if may_be_root else None
        if id(type(module)) not in running.strangers and (parent := running.module()) is not None:
            self._add(parent, running.root, running.path)  # It may have been added since.
            if layer := self._by_module.get(module):
                return layer
            running.strangers.add(id(type(module)))
        return running

    def known(self, module: object) -> Layer | None:
        return self._by_module.get(module)

    def name_of(self, layer: Layer, attribute: str = "") -> str:
        layer = layer.today()
        path = ".".join(filter(None, (layer.path, attribute)))
        has_several = len({root for root, _ in list(self._by_name)}) > 1
        return name_of_module(layer.root, path, has_several)

    def living(self) -> Iterator[tuple[Layer, object]]:
        """Yields each module of the known models, with its layer, a model's in their order."""
        for layer in list(self._by_name.values()):
            if (module := layer.module()) is not None:
                yield layer, module

    def parent_of(self, layer: Layer) -> Layer | None:
        return (
            self._by_name.get((layer.root, layer.path.rpartition(".")[0])) if layer.path else None
        )

    def _add_outermost(self, module: object) -> Layer:
        """A method such as `training_step` calls the layers of a model that is never called."""
        for model in _models_running_a_method():
            if holder := self.known(model):
                self.of(module, holder)
            elif any(each is module for _, each in named_modules(model)):
                self._add_root(model)
            if layer := self.known(module):
                return layer
        return self._add_root(module)

    def _add_root(self, module: object) -> Layer:
        inner = _unwrapped(module)
        if (layer := self._by_module.get(inner)) is None:
            name = name_of_type(type(inner))
            names = (name if n == 1 else f"{name}#{n}" for n in itertools.count(1))
            root = next(each for each in names if not self._is_alive(each))
            self._add(module, root, "")
            layer = self._by_name[root, ""]
        self._by_module[module] = layer
        return layer

    def _is_alive(self, root: str) -> bool:
        layer = self._by_name.get((root, ""))
        return layer is not None and layer.module() is not None

    def _add(self, outermost: object, root: str, outer_path: str) -> None:
        absorbed: set[str] = set()
        for path, module in named_modules(outermost, outer_path):
            known = self._by_module.get(module)
            if known and known.root != root and not known.path:
                absorbed.add(known.root)
            if known is None or known.root in absorbed:
                reference = weakref.ref(_unwrapped(module))
                layer = self._by_name.setdefault((root, path), Layer(root, path, reference))
                layer.module, layer.kind = reference, name_of_type(type(_unwrapped(module)))
                self._by_module[module] = layer
                if known:
                    known.moved_to = layer
                    self._by_name.pop((known.root, known.path), None)


def _models_running_a_method() -> list[object]:
    """The modules that are a running function's first argument, the outermost first."""
    frames = (each for each in running_frames() if each.f_code.co_argcount)
    firsts = [locals_of(each).get(each.f_code.co_varnames[0]) for each in frames]
    return [each for each in reversed(firsts) if issubclass(type(each), torch.nn.Module)]


def children_of(module: object) -> dict[str, object]:
    children = stored_attribute(module, "_modules")
    pairs = dict.items(children) if isinstance(children, dict) else ()
    return {name: child for name, child in pairs if issubclass(type(child), torch.nn.Module)}


def own_parameters(module: object) -> dict[str, torch.Tensor]:
    parameters = stored_attribute(module, "_parameters")
    pairs = dict.items(parameters) if isinstance(parameters, dict) else ()
    return {name: each for name, each in pairs if is_tensor(each)}


def _is_wrapped(module: object, name: str) -> bool:
    return name in _WRAPPED or (name == "module" and issubclass(type(module), _PARALLEL))


def _unwrapped(module: object) -> object:
    inner = (child for name, child in children_of(module).items() if _is_wrapped(module, name))
    return module if (child := next(inner, None)) is None else _unwrapped(child)


def named_modules(
    module: object, path: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, object]]:
    """Like `Module.named_modules`, which a subclass may override with code of the user's."""
    seen = set() if seen is None else seen
    if id(module) not in seen:
        seen.add(id(module))
        yield path, module
        for name, child in children_of(module).items():
            inner = path if _is_wrapped(module, name) else f"{path}.{name}".removeprefix(".")
            yield from named_modules(child, inner, seen)
