"""Finds the modules behind a compiled graph's nodes.

That is done at each call, since one graph serves all the instances that fit its guards.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch

from .._nodes.module_paths import paths_by_graph
from .._reading import locals_of, stored_attribute
from .._side_table import SideTable
from .names import Layer, Layers, children_of

# A module's source, such as `L['self'].layers.0` or `G['models'][1].head`, and each step in it.
_SOURCE = re.compile(r"([LG])\['(\w+)'\](.*)")
_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]")


@dataclass(eq=False)
class Binding:
    """The layers behind the module sources of a graph's nodes, in one call of that graph."""

    layers: dict[str, Layer | None]


class GraphLayers:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._graphs: SideTable[_Graph] = SideTable()  # By the code that calls it.

    def binding_for(
        self, caller: FrameType, running: Layer | None, sources: Iterable[str] | None = None
    ) -> Binding | None:
        """The binding for the graph that a frame calls. None if that is no code of Dynamo's.

        `sources` are for a graph that may have been compiled while the hooks were off.
        """
        code = caller.f_code
        if (graph := self._graphs.get(code)) is None or (sources and not graph.is_known):
            own = [paths_by_graph[name] for name in code.co_names if name in paths_by_graph]
            graph = self._graphs[code] = _Graph(own if sources is None else [sources])
        if not graph.is_known:
            return None
        names = {"L": locals_of(caller), "G": caller.f_globals}

        def layer_at(source: str) -> Layer | None:
            layer = None
            for module in _modules_along(source, names):
                layer = self._layers.of(module, layer or running)
            return layer

        outermost = tuple(map(layer_at, graph.outermost))
        if outermost not in graph.bindings:
            graph.bindings[outermost] = Binding({path: layer_at(path) for path in graph.paths})
        return graph.bindings[outermost]


def calls_graph(code: CodeType) -> bool:
    return not paths_by_graph.keys().isdisjoint(code.co_names)


class _Graph:
    """The modules of the graph that some code of Dynamo's calls."""

    def __init__(self, sources: list[Any]) -> None:
        self.is_known = bool(sources)
        self.paths = sorted({path for each in sources for path in each if path}, key=len)
        # One for each variable is enough to tell one call's modules from another's.
        self.outermost = list({path.partition(".")[0]: path for path in self.paths[::-1]}.values())
        self.bindings: dict[tuple[Layer | None, ...], Binding] = {}


def _modules_along(source: str, names: dict[str, dict[str, Any]]) -> Iterator[object]:
    """Yields each module on the way to a source, or none if that leads to no module."""
    if (match := _SOURCE.fullmatch(source)) is None:
        return
    values: list[Any] = [names[match[1]].get(match[2])]
    for attribute, index, key in _STEP.findall(match[3]):
        owner = values[-1]
        if type(owner) in (list, tuple):
            values.append(owner[int(index)] if index and int(index) < len(owner) else None)
        elif type(owner) is dict:
            values.append(owner.get(int(index) if index else key))
        else:
            child = children_of(owner).get(name := attribute or index or key)
            values.append(stored_attribute(owner, name) if child is None else child)
    if issubclass(type(values[-1]), torch.nn.Module):
        yield from (value for value in values if issubclass(type(value), torch.nn.Module))
