"""Remembers the writes of which autograd keeps no trace, for the note on an in-place error.

In anomaly mode those are an optimizer's steps. A watcher of operators adds all the others.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from ..._core import Stack, only_if
from .._hooks import Part, Patch
from .._internals import autograd
from .._side_table import SideTable
from .._stacks import current
from .._steps import OPTIMIZER_STEP, OPTIMIZER_STEPPED, parameters_of

_MOST_WRITES = 16  # For each storage. An optimizer writes a parameter a few times in a step.


class _Write(NamedTuple):
    version: int  # The tensor's, after the write.
    sequence_nr: int  # The number of the first autograd node to be made after it.
    captured: Stack


_by_storage: SideTable[list[_Write]] = SideTable()


def note_coming(tensors: Iterable[torch.Tensor], captured: Stack) -> None:
    """Notes the writes of an operator that is about to run."""
    _note(tensors, captured, uncounted=1)


def after_optimizer_in_anomaly_mode(_: None, self: object) -> None:
    with torch._C.DisableTorchFunction():
        stepped = [each for each in parameters_of(self) if each.is_leaf and each.grad is not None]
    _note(stepped, current.capture(1), uncounted=0)


def _note(tensors: Iterable[torch.Tensor], captured: Stack, uncounted: int) -> None:
    number = autograd.next_sequence_number()
    with torch._C.DisableTorchFunction():
        for tensor in filter(_has_plain_storage, tensors):
            known = _by_storage.get_or_make(tensor.untyped_storage(), list)
            version = tensor._version + uncounted
            if uncounted or not known or known[-1].version != version:
                known[:] = *known[1 - _MOST_WRITES :], _Write(version, number, captured)


def since(tensor: torch.Tensor, version: int, sequence_nr: int) -> list[Stack]:
    """The captures of the writes since the autograd node of that number saved that version.

    Both must agree, since `.data` has a version of its own, and each thread has its own numbers.
    """
    with torch._C.DisableTorchFunction():
        known = _by_storage.get(tensor.untyped_storage()) if _has_plain_storage(tensor) else None
        return [
            each.captured
            for each in known or ()
            if version < each.version <= tensor._version and each.sequence_nr > sequence_nr
        ]


def _has_plain_storage(tensor: torch.Tensor) -> bool:
    return torch._C._has_storage(tensor) and not tensor.is_inference()


PATCHES = Part(
    Patch(
        OPTIMIZER_STEPPED,
        after=only_if(torch.is_anomaly_enabled, after_optimizer_in_anomaly_mode),
    ),
    assumes=(OPTIMIZER_STEP,),
    called_natively=(after_optimizer_in_anomaly_mode,),
    gives="the optimizer's step that has changed a saved tensor",
)
