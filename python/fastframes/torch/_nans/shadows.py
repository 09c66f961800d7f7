"""Remembers the sources of each element that is not finite.

A label is the number of a tuple of sources, and 0 is none. Labels lie beside a tensor's memory, so
that views share them. Only memory that has held such an element has any, and a label means nothing
once its element is finite again. Call all of this under `operators.unobserved()`.
"""

import cmath
from typing import NamedTuple

import torch

from .._locks import fork_safe_lock
from .._side_table import SideTable
from .sources import Source, Sources, distinct

_lock = fork_safe_lock()  # Each device has a thread for its derivatives.


def is_finite(tensor: torch.Tensor) -> bool:
    """A sum is the quickest test, but may overflow."""
    return cmath.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


def has_nan(tensor: torch.Tensor) -> bool:
    return cmath.isnan(tensor.sum().item()) and bool(tensor.isnan().any())


class _Shadow(NamedTuple):
    labels: torch.Tensor | int  # One for each element of the memory, or one for all.
    element_size: int


class Shadows:
    def __init__(self) -> None:
        self._by_storage: SideTable[_Shadow] = SideTable()
        self._sources: list[Sources] = [()]
        self._labels: dict[Sources, int] = {(): 0}

    def label_for(self, *sources: Source) -> int:
        key = distinct(sources)
        with _lock:
            if key not in self._labels:
                self._sources.append(key)
                self._labels[key] = len(self._sources) - 1
            return self._labels[key]

    def sources_of(self, *labels: torch.Tensor) -> Sources:
        """The sources of all these labels, oldest first."""
        numbers = {number for each in labels for number in each.unique().tolist()}
        return distinct(source for number in sorted(numbers) for source in self._sources[number])

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        """A label for each element: 0 if it is finite, or if its source was not seen."""
        shadow = self._by_storage.get(tensor.untyped_storage())
        labels = shadow.labels if shadow else 0
        if isinstance(labels, torch.Tensor):
            labels = _view_like(labels, tensor) if _fits(shadow, tensor) else 0
        return torch.where(tensor.isfinite(), 0, labels).int()

    def write(self, tensor: torch.Tensor, labels: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        shadow = self._by_storage.get(storage)
        whole = shadow.labels if shadow else 0
        if not isinstance(whole, torch.Tensor) or not _fits(shadow, tensor):
            size = storage.nbytes() // tensor.element_size()
            with torch.inference_mode(False):  # It may be written again outside that mode.
                whole = torch.full(
                    (size,),
                    whole if type(whole) is int else 0,
                    dtype=torch.int32,
                    device=tensor.device,
                )
            self._by_storage[storage] = _Shadow(whole, tensor.element_size())
        # An expanded tensor has many elements in one place.
        once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
        _view_like(whole, tensor)[once].copy_(labels[once])

    def fill(self, tensor: torch.Tensor, label: int) -> None:
        """Gives all of a tensor's memory one label, at no cost."""
        self._by_storage[tensor.untyped_storage()] = _Shadow(label, tensor.element_size())


def _fits(shadow: _Shadow | None, tensor: torch.Tensor) -> bool:
    """False after memory has been resized, or viewed as another type."""
    if shadow is None or shadow.element_size != tensor.element_size():
        return False
    size = tensor.untyped_storage().nbytes() // shadow.element_size
    return isinstance(shadow.labels, torch.Tensor) and len(shadow.labels) == size


def _view_like(whole: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    return whole.as_strided(tensor.size(), tensor.stride(), tensor.storage_offset())
