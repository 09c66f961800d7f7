"""Watches each operator that a thread runs, for the features that follow a tensor's values."""

import contextlib
from collections.abc import Iterator

import torch

from .. import _settings
from .._hooks import Hook, Part, registry
from .._layers.running import RunningLayers
from . import anomaly_mode, compatibility, compiled_graphs, watcher
from .shielding import undone_by
from .torch_api import dispatch

PATCHES = Part(watcher.PATCHES, anomaly_mode.PATCHES, compatibility.PATCHES)
NEEDS = ("dynamo", "inductor", "autograd")


@contextlib.contextmanager
def watching(hook: Hook, function: str) -> Iterator[watcher.Watcher]:
    """Turns on a hook that has these `PATCHES`, and a watcher unless this thread has one."""
    with registry.holding(registry.claim_for(hook)):
        if not _settings.active_hooks.issuperset(("autograd", hook.name)):
            raise RuntimeError(f"{function} cannot work with torch {torch.__version__}")
        compiled_graphs.watch_existing()
        if running := watcher.active():
            yield running
            return
        with anomaly_mode.kept_on(), undone_by(dispatch.restorer()):
            new = watcher.Watcher(RunningLayers(), watcher.Counts())
            dispatch.start_watching(new, by_key=True)
            yield new
