"""Remembers which modules each of Dynamo's graphs has traced, so that a profile can name them."""

from typing import Any

from .._graphs import nodes_in
from .._hooks import Part, Patch
from .._internals import dynamo, fx

_MOST_GRAPHS = 4096
# By the global name under which Dynamo's code calls a graph.
paths_by_graph: dict[str, tuple[fx.ModulePath, ...]] = {}


def before_backend(output_graph: Any, gm: Any, *args: object, **kwargs: object) -> None:
    paths = dict.fromkeys(fx.module_path_of(node) for _, node in nodes_in(gm))
    if len(paths_by_graph) >= _MOST_GRAPHS:
        del paths_by_graph[next(iter(paths_by_graph))]
    paths_by_graph[gm.meta["backend_id"]] = tuple(filter(None, paths))


PATCHES = Part(
    Patch(dynamo.CALL_BACKEND, before=before_backend),
    assumes=(dynamo.OUTPUT_GRAPH.containing('gm.meta["backend_id"] = name'),),
    gives="the layers of compiled code in a profile",
)
