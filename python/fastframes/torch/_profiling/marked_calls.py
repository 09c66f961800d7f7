"""Follows the calls of modules, optimizers, loaders and graphs, which say what a thread is doing.

The timeline reports them from Python's own events. Dynamo would see a hook or a patch on a module,
and compile again.
"""

import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from ..._core import Timeline
from ..._on_import import ImportWatcher, once_imported
from .._hooks import Target
from .._nodes.module_paths import paths_by_graph
from .._reading import locals_of, stored_attribute
from .._side_table import SideTable
from .accounts import Binding
from .call_paths import ThreadContext
from .layers import Layer, Layers, children_of

_EVAL_FRAME = "torch._dynamo.eval_frame"
OPTIMIZER = Target("torch.optim.optimizer:Optimizer")
ASSUMES = (
    Target("torch.nn.modules.module:Module._wrapped_call_impl"),
    OPTIMIZER.member("profile_hook_step", "def wrapper(", "self._optimizer_step_code()"),
    Target("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__"),
    Target(f"{_EVAL_FRAME}:DisableContext.__call__", "def _fn("),
)
# A module's source, such as `L['self'].layers.0` or `G['models'][1].head`, and each step in it.
_SOURCE = re.compile(r"([LG])\['(\w+)'\](.*)")
_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]")
_MOST_CONTEXTS = 50_000


class MarkedCalls:
    def __init__(self) -> None:
        self._layers = Layers()
        self._on_call: dict[int, Callable[[FrameType, ThreadContext], ThreadContext | None]] = {}
        # Each context once, by the ids of its fields. The timeline tells them apart by identity.
        self._contexts: dict[tuple[int, ...], ThreadContext] = {}
        self._graphs: SideTable[_Graph] = SideTable()  # By the code that calls it.

    def mark_on(self, timeline: Timeline) -> ImportWatcher:
        """Returns what waits for Dynamo's import, to mark its code too."""

        def mark(code: CodeType, on_call: Callable[..., ThreadContext | None]) -> None:
            self._on_call[id(code)] = on_call
            timeline.mark(code, is_method=on_call == self._on_module)

        def mark_graphs() -> None:
            disabling = sys.modules[_EVAL_FRAME].DisableContext.__call__
            mark(_inner_code(disabling, "_fn"), self._on_graph)

        mark(torch.nn.Module._wrapped_call_impl.__code__, self._on_module)
        mark(_inner_code(torch.optim.Optimizer.profile_hook_step, "wrapper"), self._on_optimizer)
        mark(torch.utils.data.dataloader._BaseDataLoaderIter.__next__.__code__, self._on_loader)
        return once_imported(_EVAL_FRAME, mark_graphs)

    def interned(self, context: ThreadContext) -> ThreadContext:
        if len(self._contexts) >= _MOST_CONTEXTS:
            self._contexts.clear()
        return self._contexts.setdefault(tuple(map(id, context)), context)

    def context_for(self, frame: FrameType, context: ThreadContext) -> ThreadContext | None:
        return self._on_call[id(frame.f_code)](frame, context)

    def _on_module(self, frame: FrameType, context: ThreadContext) -> ThreadContext | None:
        if context.activity == "data":  # A dataset's transforms are no layers.
            return None
        # What a compiler's or autograd's own code calls is no model.
        may_be_root = context.binding is None and context.backward_call is None
        layer = self._layers.of(frame.f_locals["self"], context.layer, may_be_root)
        return None if layer is context.layer else self.interned(context._replace(layer=layer))

    def _on_optimizer(self, frame: FrameType, context: ThreadContext) -> ThreadContext:
        return self.interned(context._replace(activity="optimizer"))

    def _on_loader(self, frame: FrameType, context: ThreadContext) -> ThreadContext:
        return self.interned(context._replace(activity="data"))

    def _on_graph(self, frame: FrameType, context: ThreadContext) -> ThreadContext | None:
        """Finds this call's modules, since one graph serves all instances that fit its guards."""
        if (caller := frame.f_back) is None or context.activity == "data":
            return None
        graph = self._graphs.get_or_make(caller.f_code, lambda: _Graph(caller.f_code))
        if not graph.is_dynamos:
            return None
        names = {"L": locals_of(caller), "G": caller.f_globals}

        def layer_at(source: str) -> Layer | None:
            layer = None
            for module in _modules_along(source, names):
                layer = self._layers.of(module, layer or context.layer)
            return layer

        outermost = tuple(map(layer_at, graph.outermost))
        if outermost not in graph.bindings:
            graph.bindings[outermost] = Binding({path: layer_at(path) for path in graph.paths})
        return self.interned(context._replace(binding=graph.bindings[outermost]))


class _Graph:
    """The modules of the graph that some code of Dynamo's calls."""

    def __init__(self, code: CodeType) -> None:
        names = [name for name in code.co_names if name in paths_by_graph]
        self.is_dynamos = bool(names)
        self.paths = sorted({path for name in names for path in paths_by_graph[name]}, key=len)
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


def _inner_code(function: Any, name: str) -> CodeType:
    constants = function.__code__.co_consts
    return next(each for each in constants if type(each) is CodeType and each.co_name == name)
