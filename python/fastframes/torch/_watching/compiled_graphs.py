"""Wraps each compiled graph, so that a feature hears of its calls instead of its operators."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from ..._core import enter_scope, only_if
from .. import _faults
from .._hooks import Part, Patch, Target
from .._internals import autograd, dynamo
from .._side_table import SideTable
from . import watcher
from .shielding import HOOKS


class GraphListener(NamedTuple):
    """Callbacks around the calls of compiled graphs in anomaly mode, like those of a `Patch`."""

    describe: Callable[[GraphModule, Any], object]  # Given a graph and its compiled function.
    before: Callable[..., object]  # Before the graph's inputs, it gets what returns a description.
    after: Callable[[Any, Any], None]


listeners: list[GraphListener] = []  # The features add theirs as they are imported.
_is_watched: SideTable[bool] = SideTable()  # By Dynamo's graph.


def watch_new_graph(_: None, output_graph: Any, name: str, value: object) -> None:
    if dynamo.is_compiled_graph(output_graph, name):
        _watch(output_graph.global_scope, name)


def watch_existing() -> None:
    for namespace, name in _installed_graphs():
        _watch(namespace, name)


def _watch(namespace: dict[str, Any], name: str) -> None:
    """Wraps the compiled graph that has this name in a namespace.

    A graph that is not AOTAutograd's is left alone: as a rule, a dispatch mode sees all that it
    runs.
    """
    compiled: Any = namespace.get(name)
    module = _graph_behind(compiled)
    if module is None or _is_watched.get(module):
        return
    hooks = ("autograd", *HOOKS)
    shielded = functools.partial(_faults.shielded, hooks=hooks, target="a compiled graph")
    in_anomaly_mode = functools.partial(only_if, torch.is_anomaly_enabled)
    wrapped = shielded(compiled, before=in_anomaly_mode(enter_unwatched))
    for describe, before, after in listeners:
        dynamo.hide(before.__code__)
        graph = functools.cache(functools.partial(describe, module, compiled))
        wrapped = shielded(
            wrapped, before=in_anomaly_mode(functools.partial(before, graph)), after=after
        )
    namespace[name] = wrapped
    _is_watched[module] = True


def enter_unwatched(*args: object) -> object:
    """Stops the following of single operators until the wrapped compiled code returns."""
    return enter_scope(watcher.Unwatched()) if watcher.active() else None


def _installed_graphs() -> Iterator[tuple[dict[str, Any], str]]:
    """Yields each compiled graph that exists, as a namespace and the name that it has there."""
    manager = getattr(sys.modules.get("torch._dynamo.utils"), "CleanupManager", None)
    if manager is None:
        return
    for cleanups in list(manager.instance.values.values()):
        yield from ((c.scope, c.name) for c in cleanups if c.name.startswith("__compiled_fn"))


def _graph_behind(compiled: object) -> GraphModule | None:
    """Returns Dynamo's graph, if a backend has made `compiled` from it by way of AOTAutograd."""
    module = getattr(getattr(compiled, "__dict__", {}).get("zero_grad"), "__self__", None)
    return module if isinstance(module, GraphModule) else None


PATCHES = Part(
    Patch(dynamo.INSTALL_GLOBAL, after=watch_new_graph),
    assumes=(
        autograd.AOT_BACKEND.containing(".zero_grad = mod.zero_grad"),
        Target("torch._dynamo.utils:CleanupHook", "CleanupHook(scope, name"),
        Target("torch._dynamo.utils:CleanupManager", "instance"),
    ),
    called_natively=(enter_unwatched,),
)
