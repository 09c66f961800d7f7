"""Names both uses of a parameter that DDP has "marked as ready twice"."""

from collections.abc import Iterable
from typing import Any

import torch

from ..._core import only_if
from .._hooks import Part, Patch
from .._internals import autograd
from .._internals.distributed import own_rank
from .._layers.variables import name_of_parameter
from .._notes import add_note
from .._reading import message_of
from .._side_table import SideTable
from . import torch_api
from .call_sites import forward_site_of
from .torch_api import GradFn
from .tracebacks import Traceback

# By the traceback of a node that runs a pass of its own, as a reentrant checkpoint does: the ids
# of the leaves in that pass, whose graph is gone by the time of the error.
_leaves_inside: SideTable[set[int]] = SideTable()
_failed_leaf: SideTable[torch.Tensor] = SideTable()  # By the traceback of that same node.


def says_marked_twice(error: Exception) -> bool:
    return "Expected to mark a variable ready only once" in message_of(error)


def before_inner_pass(t_outputs: Iterable[Any], *args: object, **kwargs: object) -> None:
    if own_rank() is not None and (outer := _running_traceback()) is not None:
        _leaves_inside[outer] = set(map(id, torch_api.leaves_under(t_outputs)))


def note_uses(error: Exception, failing: GradFn | None, graph: list[GradFn]) -> None:
    """Called for each pass that the error leaves. Only the outermost has all the uses."""
    leaf = None if failing is None else torch_api.leaf_of(failing)
    if leaf is None and failing is not None:
        leaf = _failed_leaf.pop(torch_api.traceback_of(failing))
    if leaf is None:
        return
    if autograd.is_in_backward():
        if (outer := _running_traceback()) is not None:
            _failed_leaf[outer] = leaf
        return
    users = sorted((each for each in graph if _uses(each, leaf)), key=torch_api.sequence_nr_of)
    name = name_of_parameter(leaf) or "that is meant"
    for number, site in enumerate(map(forward_site_of, users)):
        if site.where:
            add_note(error, site.blame(f"The parameter {name} was used{' again' * bool(number)}"))


def _uses(grad_fn: GradFn, leaf: torch.Tensor) -> bool:
    if id(leaf) in (_leaves_inside.get(torch_api.traceback_of(grad_fn)) or ()):
        return True
    return any(torch_api.leaf_of(each) is leaf for each in torch_api.next_of(grad_fn))


def _running_traceback() -> Traceback | None:
    grad_fn = torch_api.running_grad_fn()
    kept = None if grad_fn is None else torch_api.traceback_of(grad_fn)
    return kept if type(kept) is Traceback else None


PATCHES = Part(
    Patch(torch_api.ENGINE, before=only_if(torch_api.running_grad_fn, before_inner_pass)),
    called_natively=(before_inner_pass,),
    gives="the uses of a parameter that DDP has marked twice",
)
