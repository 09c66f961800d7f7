"""Finds the modules behind a compiled graph's nodes.

That is done at each call, since one graph serves all the instances that fit its guards.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch

from .._internals.fx import ModulePath
from .._nodes.module_paths import paths_by_graph
from .._reading import from_slot, inherits, locals_of, stored_attribute
from .._side_table import SideTable
from .names import Layer, Layers, children_of

# A module's source, such as `L['self'].layers.0` or `G['models'][1].head`, and each step in it.
_SOURCE = re.compile(r"([LG])\['(\w+)'\]")
_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]")
_GETATTR = re.compile(r"getattr\(|, '([^']*)'\)")  # As in `getattr(L['self'].layers, '0')`.
Names = dict[str, dict[str, Any]]  # A frame's locals as "L", and its globals as "G".


@dataclass(eq=False)
class Binding:
    """The layers behind the module paths of a graph's nodes, in one call of that graph."""

    layers: dict[ModulePath, Layer | None]


class GraphLayers:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._graphs: SideTable[_Graph] = SideTable()  # By the code that calls it.

    def binding_for(
        self, caller: FrameType, running: Layer | None, paths: Iterable[ModulePath] | None = None
    ) -> Binding | None:
        """The binding for the graph that a frame calls. None if that is no code of Dynamo's.

        `paths` are for a graph that may have been compiled while the hooks were off.
        """
        code = caller.f_code
        if (graph := self._graphs.get(code)) is None or (paths and not graph.is_known):
            own = [paths_by_graph[name] for name in code.co_names if name in paths_by_graph]
            graph = self._graphs[code] = _Graph(own if paths is None else [paths])
        if not graph.is_known:
            return None
        names = {"L": locals_of(caller), "G": caller.f_globals}

        def layer_at(path: ModulePath) -> Layer | None:
            layer = running
            for source in path:
                holder = None
                for module in _modules_along(source, names).values():
                    holder = self._layers.of(module, layer or holder)
                layer = holder or layer
            return layer

        if graph.outermost is None:
            for path in graph.paths:
                layer_at(path)  # So that the layers are known.
            graph.outermost = self._outermost_in(graph.paths, names)
        if (key := (running, *map(layer_at, graph.outermost))) not in graph.bindings:
            graph.bindings[key] = Binding({path: layer_at(path) for path in graph.paths})
        return graph.bindings[key]

    def _outermost_in(self, paths: list[ModulePath], names: Names) -> list[ModulePath]:
        """A path to each layer that the others are reached through. These tell calls apart."""
        found: dict[str, ModulePath] = {}
        for path in paths:
            for depth, source in enumerate(path):
                along = _modules_along(source, names)
                if first := next((each for each in along if self._layers.known(along[each])), None):
                    found.setdefault(first, (*path[:depth], first))
        return list(found.values())


def calls_graph(code: CodeType) -> bool:
    return not paths_by_graph.keys().isdisjoint(code.co_names)


class _Graph:
    """The modules of the graph that some code of Dynamo's calls."""

    def __init__(self, paths: Sequence[Iterable[ModulePath]]) -> None:
        self.is_known = bool(paths)
        self.paths = list(dict.fromkeys(path for each in paths for path in each if path))
        self.bindings: dict[tuple[Layer | None, ...], Binding] = {}
        self.outermost: list[ModulePath] | None = None  # Found at its first call.


def _modules_along(source: str, names: Names) -> dict[str, object]:
    """Each module on the way to a source, by its own source. Empty if that leads to no module."""
    source = _GETATTR.sub(lambda part: f".{part[1]}" if part[1] else "", source)
    if (match := _SOURCE.match(source)) is None:
        return {}
    value = names[match[1]].get(match[2])
    values = {match[0]: value}
    for step in _STEP.finditer(source, match.end()):
        value = values[source[: step.end()]] = _part_of(value, *step.groups(""))
    modules = {key: v for key, v in values.items() if issubclass(type(v), torch.nn.Module)}
    return modules if source in modules else {}


def _part_of(owner: Any, attribute: str, index: str, key: str) -> object:
    if not attribute and inherits(owner, "__getitem__", dict):
        return dict.get(owner, int(index) if index else key)
    if index and (sequence := inherits(owner, "__getitem__", list, tuple, deque)):
        return owner[int(index)] if int(index) < sequence.__len__(owner) else None
    name = attribute or index or key
    found = children_of(owner).get(name), stored_attribute(owner, name)
    return next((each for each in found if each is not None), from_slot(owner, name))
