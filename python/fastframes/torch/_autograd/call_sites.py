"""Finds the call site of the forward operation that made an autograd node."""

from typing import cast

from ..._core import Stack
from .. import _settings
from .._internals import files
from .._layers.names import Layer
from .._stacks.current import CallSite, call_site
from .._stacks.node_text import read
from .._stacks.stand_ins import SplicedStack
from . import torch_api
from .torch_api import GradFn
from .tracebacks import Traceback, raw_frames


def forward_site_of(grad_fn: GradFn, below: str | None = None) -> CallSite:
    """Returns the call site of the forward operation that made an autograd node.

    A node that another node's backward made, as with `create_graph=True`, gets that node's call
    site, unless the user's code made it. With `below`, only the frames after the last one of that
    file count.
    """
    while True:
        kept = torch_api.traceback_of(grad_fn)
        if type(kept) is Traceback:
            frames = Stack(kept.captured)
            site = call_site(frames_below(below, kept.captured))
        else:  # Torch's own `format_stack` has recorded it, as text.
            text = "".join(kept) if isinstance(kept, list) else ""
            site, frames = CallSite(read(text)), Stack.parse(text)
        grad_fn = torch_api.parent_of(grad_fn)
        if grad_fn is None or runs_users_code(frames):
            return site


def forward_layer_of(grad_fn: GradFn) -> Layer | None:
    """Returns the layer that made an autograd node, or the node whose backward made this one."""
    while grad_fn is not None:
        if layer := getattr(torch_api.traceback_of(grad_fn), "layer", None):
            return cast(Layer, layer)
        grad_fn = torch_api.parent_of(grad_fn)
    return None


def frames_below(filename: str | None, captured: Stack) -> Stack:
    """Returns the frames after the last one of a file, or all of them if no file is given."""
    if filename is None:
        return Stack(captured)
    frames = raw_frames(captured)
    ends = (n for n, frame in enumerate(frames, 1) if frame.filename == filename)
    below = frames[max(ends, default=len(frames)) :]
    # It is cut first, or a node would lose the frames that it has in common with those above.
    return Stack(captured.with_raw(below) if isinstance(captured, SplicedStack) else below)


def runs_users_code(frames: Stack) -> bool:
    """Whether the innermost backward pass among the frames is running a line of the user's.

    That happens in a custom `backward`, a hook or a checkpoint's recomputation.
    """
    engines = (n for n, frame in enumerate(frames) if frame.filename == files.AUTOGRAD_ENGINE)
    return bool(frames[max(engines, default=0) :].filter(_settings.frame_filter))
