"""Remembers gradient hooks that run no line of the user's, like `x.register_hook(torch.log)`.

Their operators cannot be told from those of the autograd node that they run with.
"""

import functools
from types import FunctionType, MethodType

import torch

from ..._findings.provenance import Provenance
from .. import _settings
from .._autograd import torch_api as autograd_api
from .._autograd.tracebacks import Traceback
from .._hooks import Part, Patch
from .._side_table import SideTable
from .._stacks import current
from .._watching.torch_api import tensors

# By the leaf tensor, or else by its `grad_fn`'s traceback, since a `grad_fn` object does not last.
_registered_at: SideTable[Provenance] = SideTable()


def after_registering(_: object, self: torch.Tensor, hook: object) -> None:
    while type(hook) is functools.partial or type(hook) is MethodType:
        hook = hook.__func__ if isinstance(hook, MethodType) else hook.func
    if type(hook) is FunctionType and _settings.frame_filter._verdicts[hook.__code__.co_filename]:
        return
    grad_fn = tensors.unobserved(getattr)(self, "grad_fn")
    owner = self if grad_fn is None else autograd_api.traceback_of(grad_fn)
    if grad_fn is None or type(owner) is Traceback:
        _registered_at[owner] = current.call_site().where


def registered_for(grad_fn: autograd_api.GradFn) -> Provenance | None:
    leaf = autograd_api.leaf_of(grad_fn)
    return _registered_at.get(autograd_api.traceback_of(grad_fn) if leaf is None else leaf)


PATCHES = Part(Patch(tensors.TENSOR.member("register_hook"), after=after_registering))
