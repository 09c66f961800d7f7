"""Finds the layer that is at work now, from the frames of the modules' calls."""

import sys
from types import FrameType
from typing import NamedTuple

import torch

from ..._core import Stack, innermost_scope
from .._hooks import Target
from .._internals import autograd, fx
from .._stacks import source_map
from .graphs import Binding, GraphLayers, calls_graph
from .names import Layer, Layers

MODULE_CALL = Target("torch.nn.modules.module:Module._wrapped_call_impl")
_CALLS_MODULE = torch.nn.Module._wrapped_call_impl.__code__


class BoundGraph(NamedTuple):
    """The layers of one call of a graph. As a scope, it says that the graph is run again."""

    binding: Binding | None = None
    caller: Layer | None = None

    def layer_at(self, path: fx.ModulePath) -> Layer | None:
        return (self.binding and self.binding.layers.get(path)) or self.caller


class RunningLayers(Layers):
    def __init__(self) -> None:
        super().__init__()
        self._graphs = GraphLayers(self)

    def innermost(self, frame: FrameType | None = None) -> Layer | None:
        """The layer that is running in a frame, by default the caller's.

        In a backward pass, only the frames inside that pass count.
        """
        frame, engine = frame or sys._getframe(1), autograd.engine_code()
        rerun = innermost_scope(BoundGraph)
        path: fx.ModulePath | None = None  # Of the innermost node, past a graph's frame.
        unknown: list[object] = []
        while frame is not None and (code := frame.f_code) is not engine:
            if code is _CALLS_MODULE and not rerun:
                module = frame.f_locals["self"]
                if layer := self.known(module):
                    return self._inside(layer, unknown)
                unknown.append(module)
            elif code is fx.INTERPRETER_RUN or source_map.is_generated(code.co_filename):
                node = source_map.node_of_frame(frame, frame.f_lineno)
                path = path or (fx.module_path_of(node) if node else ())
                if path and rerun:
                    return rerun.layer_at(path)
            elif path is not None and not rerun and calls_graph(code):
                return self.bound_graph(frame).layer_at(path)
            frame = frame.f_back
        if rerun:
            return rerun.caller
        return None if frame else self._inside(None, unknown)  # What a pass calls is no model.

    def calls(self) -> tuple[tuple[Layer, Stack], ...]:
        """The running calls of modules, the outermost first, each with the frames that make it."""
        self.innermost()  # So that all are known.
        stack, found = Stack._capture_without_code(0), []
        for depth, frame in enumerate(source_map.running_frames(), start=1):
            if frame.f_code is _CALLS_MODULE and (layer := self.known(frame.f_locals["self"])):
                found.append((layer, stack[:-depth]))
        return tuple(found[::-1])

    def bound_graph(
        self, caller: FrameType, paths: list[fx.ModulePath] | None = None
    ) -> BoundGraph:
        running = self.innermost(caller)
        return BoundGraph(self._graphs.binding_for(caller, running, paths), running)

    def _inside(self, layer: Layer | None, modules: list[object]) -> Layer | None:
        """Learns of modules that call one another, given from the innermost outwards."""
        for module in reversed(modules):
            layer = self.of(module, layer)
        return layer


def is_rerun() -> bool:
    """Whether we are running a compiled graph again, which the program knows nothing of."""
    return innermost_scope(BoundGraph) is not None


def outermost_call() -> FrameType | None:
    """The frame of the outermost module's call on this thread."""
    found, frame = None, sys._getframe(1).f_back
    while frame is not None:
        if frame.f_code is _CALLS_MODULE:
            found = frame
        frame = frame.f_back
    return found
