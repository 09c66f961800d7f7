"""The one list of features. Where two patch the same function, the earlier is the inner."""

from . import (
    _autograd,
    _errors,
    _gradients,
    _inductor,
    _nans,
    _nodes,
    _onnx,
    _passes,
    _profiling,
    _recorder,
    _saving,
    _shapes,
)
from ._gradients import find_lost_gradients
from ._hooks import registry
from ._hooks.registry import enabled, install, status, uninstall
from ._nans import find_nans
from ._profiling import profile
from ._recorder import record
from ._watching.threads import all_threads_watched

__all__ = [
    "all_threads_watched",
    "enabled",
    "find_lost_gradients",
    "find_nans",
    "install",
    "profile",
    "record",
    "status",
    "uninstall",
]

registry.register(
    _shapes.HOOK,
    _nodes.FX_HOOK,
    _nodes.DYNAMO_HOOK,
    _errors.HOOK,
    _saving.HOOK,
    _passes.HOOK,
    _inductor.HOOK,
    _onnx.HOOK,
    _autograd.HOOK,
    _nans.HOOK,
    _gradients.HOOK,
    _profiling.HOOK,
    _recorder.HOOK,
)
