"""Adds stacks when a GraphModule is pickled or packaged, and puts them back when it is loaded."""

import pickle
from typing import Any, NamedTuple

from torch.fx import GraphModule, Tracer

from .. import _faults
from .._internals import files, fx
from .._stacks.source_map import running_frames
from . import stored
from .restore import Restoration

_PICKLE_METHODS = ("__reduce__", "__reduce_ex__", "reducer_override")


class _Loading(NamedTuple):
    restoration: Restoration
    state: dict[str, Any]
    saved_tracer: type | None


def add_stacks(reduced: tuple[Any, ...], module: GraphModule, exporter: object = None) -> None:
    if not _is_for_cache_key():
        _, (state, _) = reduced
        stored.store(module.graph, state, code_is_current=fx.saves_current_code(reduced, module))


def _is_for_cache_key() -> bool:
    for frame in running_frames():
        code = frame.f_code
        is_plumbing = code.co_name in _PICKLE_METHODS or code.co_filename == pickle.__file__
        if frame.f_globals is not globals() and not is_plumbing:
            return code.co_filename.startswith(files.COMPILE_CACHES)
    return False


def before_loading(
    forward: Any, body: dict[str, Any], *args: object, **kwargs: object
) -> _Loading | None:
    """Hands torch a tracer that reports its nodes. A patch would reach all threads' tracers."""
    texts = stored.take(body)
    if not texts:
        return None
    loading = _Loading(Restoration(forward, texts), body, body.get(fx.SAVED_TRACER_KEY))
    base: Any = loading.saved_tracer or Tracer
    create_node = _faults.shielded(
        base.create_node, ("saving",), "a module's loading", after=loading.restoration.saw_node
    )
    body[fx.SAVED_TRACER_KEY] = type(base.__name__, (base,), {"create_node": create_node})
    return loading


def after_loading(module: GraphModule, loading: _Loading) -> None:
    loading.state[fx.SAVED_TRACER_KEY] = loading.saved_tracer
    for holder in (module, module.graph):
        fx.set_tracer_class(holder, loading.saved_tracer or Tracer)
    loading.restoration.apply(module.graph)
