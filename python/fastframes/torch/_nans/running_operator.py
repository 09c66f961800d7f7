"""Finds the user's line that the running operator belongs to."""

from typing import NamedTuple

from ..._core import Stack, innermost_scope
from .._autograd import torch_api as autograd_api
from .._autograd.call_sites import forward_layer_of, forward_site_of, frames_below, runs_users_code
from .._layers.running import RunningLayers
from .._notes import located
from .._stacks import current
from .._stacks.callers import called_from
from .._stacks.current import CallSite
from . import gradient_hooks
from .producers import HowProduced, Producer


class Rerun(NamedTuple):
    """A scope in which a compiled graph runs again, possibly long after its original call."""

    call: CallSite
    filename: str  # The graph's own frames start after the last frame of this file.


def current_producer(how: HowProduced, operator: str, layers: RunningLayers | None) -> Producer:
    """Returns the running operator as a producer. In a backward pass it gets the forward line."""
    captured, grad_fn = current.capture(1), autograd_api.running_grad_fn()
    rerun = innermost_scope(Rerun)
    start = rerun.filename if rerun else None
    layer = layers.innermost() if layers else None
    if grad_fn is not None and not runs_users_code(Stack(captured)):
        layer = forward_layer_of(grad_fn) or layer
        site, derivative = forward_site_of(grad_fn, start), autograd_api.name_of(grad_fn)
        if how is HowProduced.MADE and (hook := gradient_hooks.registered_for(grad_fn)):
            remark = located("Or else it was made by the hook that was registered", hook)
            return Producer(
                HowProduced.CANDIDATE, operator, site, derivative, remark=remark, layer=layer
            )
    else:
        site, derivative = current.call_site(frames_below(start, captured)), ""
        layer = layer or (grad_fn and forward_layer_of(grad_fn))
    if rerun and site.where:
        site = CallSite(called_from(rerun.call.stack, site.where))
    elif rerun:
        site, derivative, operator = rerun.call, "", "an input"  # The rerun is copying its inputs.
    return Producer(how, operator, site, derivative, layer=layer)
