"""Follows the calls of modules, optimizers, loaders and graphs, which say what a thread is doing.

The timeline reports them from Python's own events. Dynamo would see a hook or a patch on a module,
and compile again.
"""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch

from ..._core import Timeline
from ..._on_import import ImportWatcher, once_imported
from .._hooks import Target
from .._internals import files
from .._layers.graphs import GraphLayers
from .._layers.names import Layers
from .._layers.running import MODULE_CALL
from .._steps import OPTIMIZER_STEP
from .call_paths import ThreadContext

_EVAL_FRAME = "torch._dynamo.eval_frame"
_OPTIMIZERS = files.in_torch("optim/")
ASSUMES = (
    MODULE_CALL,
    OPTIMIZER_STEP,
    Target("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__"),
    Target(f"{_EVAL_FRAME}:DisableContext.__call__", "def _fn("),
)
_MOST_CONTEXTS = 50_000


class MarkedCalls:
    def __init__(self) -> None:
        self._layers = Layers()
        self._on_call: dict[int, Callable[[FrameType, ThreadContext], ThreadContext | None]] = {}
        # Each context once, by the ids of its fields. The timeline tells them apart by identity.
        self._contexts: dict[tuple[int, ...], ThreadContext] = {}
        self._graphs = GraphLayers(self._layers)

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
        if (caller := frame.f_back) is None or context.activity == "data":
            return None
        if caller.f_code.co_filename.startswith(_OPTIMIZERS):  # Dynamo has compiled its step.
            context = context._replace(activity="optimizer")
        binding = self._graphs.binding_for(caller, context.layer)
        return self.interned(context._replace(binding=binding)) if binding else None


def _inner_code(function: Any, name: str) -> CodeType:
    constants = function.__code__.co_consts
    return next(each for each in constants if type(each) is CodeType and each.co_name == name)
