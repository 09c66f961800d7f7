"""Follows NaNs through compiled graphs, by running a graph again, unfused, if it returns one.

This serves `find_nans`, and torch's own NaN check, which only names the whole compiled backward.
"""

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from ..._core import enter_scope, innermost_scope, only_if
from .. import _graphs, _settings
from .._autograd import compiled_functions
from .._autograd import torch_api as autograd_api
from .._hooks import Part, Patch
from .._internals import autograd, fx
from .._layers.running import BoundGraph
from .._side_table import SideTable
from .._stacks import current
from .._watching import compiled_graphs
from .._watching.calls import tensors_in
from .._watching.shielding import undone_by
from .._watching.torch_api import dispatch, operators
from .._watching.watcher import Unwatched
from . import torch_api
from .finder import watching_finder
from .replays import Records
from .reruns import Gradient, GraphCall, WatchedGraph
from .results import label_gradients, label_results
from .tracker import Tracker
from .values import holds_nan

_HOOKS = ("autograd", "nans")


class _Backward(NamedTuple):
    call: GraphCall
    # By the autograd node's `output_nr`: the graph's output, and whether that is only a view of it.
    outputs: dict[int, tuple[int, bool]]


class _RunningBackward(NamedTuple):
    call: GraphCall
    grad_fn: autograd_api.GradFn
    gradients: list[Gradient] | None  # None if a gradient belongs to no output of the graph.


_backwards: SideTable[_Backward] = SideTable()  # By autograd node.


def _described(module: Any, compiled: Any) -> WatchedGraph:
    nodes = [node for _, node in _graphs.nodes_in(module)]
    has_side_effects = any(
        torch_api.calls_users_python(node) or operators.is_collective(node.target) for node in nodes
    )
    return WatchedGraph(
        module,
        compiled,
        written=torch_api.inputs_that_may_change(module.graph, nodes),
        can_rerun=not has_side_effects,
        has_custom_operators=any(operators.is_custom(node.target) for node in nodes),
        module_paths=list(dict.fromkeys(map(fx.module_path_of, nodes))),
        own_tensors=tensors_in(
            attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")
        ),
    )


def _before_call(
    graph: Callable[[], WatchedGraph], *args: Any
) -> tuple[GraphCall, list[Any]] | None:
    if _settings.active_hooks.isdisjoint(_HOOKS) or innermost_scope(Unwatched) is not None:
        return None
    if not (finder := watching_finder()):
        is_plain = all(type(t) in (torch.Tensor, torch.nn.Parameter) for t in tensors_in(args))
        if not (_torch_checks_nans() and torch.is_grad_enabled() and is_plain):
            return None
        if not graph().can_rerun or graph().has_custom_operators:
            return None
    layers = BoundGraph()
    if finder and finder.watcher:
        finder.watcher.steps.count_calls()
        layers = finder.watcher.layers.bound_graph(sys._getframe(1), graph().module_paths)
    call = GraphCall(graph(), args, current.capture(1), layers)
    if call.graph.can_rerun and call.graph.has_custom_operators:
        call.records = enter_scope(Records())
    return call, list(args)


def _torch_checks_nans() -> bool:
    """Whether anomaly mode checks for NaNs, and no other dispatch mode would see our reruns."""
    return torch.is_anomaly_check_nan_enabled() and not dispatch.has_other_mode()


def _after_call(outputs: Sequence[Any], state: tuple[GraphCall, list[Any]]) -> None:
    call, args = state
    call.record_end()
    written = [args[index] for index in call.written] + call.own_written
    _remember_backward(call, outputs)
    if finder := watching_finder():
        label_results(finder, [*outputs, *written], call)
        call.records = None
        finder.check_written(tensors_in(written))


def _remember_backward(call: GraphCall, outputs: Sequence[Any]) -> None:
    for index, output in enumerate(outputs):
        for tensor in tensors_in([output]):
            base = autograd.base_of(tensor)
            own = tensor if autograd_api.compiled_class_of(tensor.grad_fn) else base
            grad_fn = own.grad_fn
            if autograd_api.compiled_class_of(grad_fn) and call.has_made(grad_fn):
                backward = _backwards.get_or_make(grad_fn, lambda: _Backward(call, {}))
                backward.outputs.setdefault(own.output_nr, (index, own is not tensor))


def _before_backward(grad_fn: Any, *args: Any) -> _RunningBackward | None:
    if (backward := _backwards.get(grad_fn)) is None:
        return None
    values = args[0] if len(args) == 1 and type(args[0]) is list else args  # They may be boxed.
    given = {n: value for n, value in enumerate(values) if value is not None}
    # Autograd fills in zeros for the outputs that have no gradient.
    if any(given[n].any() for n in given.keys() - backward.outputs.keys()):
        return _RunningBackward(backward.call, grad_fn, None)
    # Copies, since compiled code may reuse their memory.
    known = sorted(given.keys() & backward.outputs.keys())
    gradients = [Gradient(*backward.outputs[n], given[n].detach().clone()) for n in known]
    return _RunningBackward(backward.call, grad_fn, gradients)


def _enter_unwatched_backward(grad_fn: Any, *args: object) -> object:
    return compiled_graphs.enter_unwatched() if _backwards.get(grad_fn) else None


def after_backward(results: Any, running: _RunningBackward) -> None:
    call, grad_fn, gradients = running
    if not torch_api.graph_is_kept():
        _backwards.pop(grad_fn)
    results = results if isinstance(results, tuple) else (results,)
    if finder := watching_finder():
        label_gradients(finder, results, call, gradients)
    elif _torch_checks_nans() and holds_nan(results):
        with undone_by(dispatch.restorer()):
            tracker = Tracker()
            dispatch.start_watching(tracker, by_key=False)
            label_gradients(tracker, results, call, gradients)
        failed = next(each for each in results if holds_nan([each]))
        producers = tracker.producers_of([failed], "a gradient")
        compiled_functions.explain_nan(grad_fn, tracker.notes_about(producers))


LISTENER = compiled_graphs.GraphListener(_described, _before_call, _after_call)
# Torch's own check in anomaly mode needs these too, so they are a part of the `autograd` hook.
PATCHES = Part(
    compiled_graphs.PATCHES,
    Patch(
        autograd.APPLY_BACKWARD, before=only_if(torch.is_anomaly_enabled, _enter_unwatched_backward)
    ),
    Patch(
        autograd.APPLY_BACKWARD,
        before=only_if(torch.is_anomaly_enabled, _before_backward),
        after=after_backward,
    ),
    assumes=(torch_api.HAS_GLOBAL_HOOK, *dispatch.MODES),
    called_natively=(
        _before_backward,
        _enter_unwatched_backward,
        *dispatch.CALLED_NATIVELY,
    ),
    gives="the lines of NaNs in compiled code",
)
