"""Remembers the sources of each element that is not finite.

A label is the number of a tuple of sources, and 0 is none. Labels lie beside a tensor's memory, so
that views share them. Only memory that has held such an element has any, and a label means nothing
once its element is finite again. Call all of this under `operators.unobserved()`.
"""

import cmath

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


class Shadows:
    def __init__(self) -> None:
        # A label for each float in the memory, or one for all.
        self._by_storage: SideTable[torch.Tensor | int] = SideTable()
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

    def united(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """For each element, a label for the sources of both."""
        labels = torch.maximum(first, second)
        both = (first != second) & (first != 0) & (second != 0)
        pairs = torch.stack([first[both], second[both]], dim=1)
        for one, other in pairs.unique(dim=0).tolist() if len(pairs) else ():
            label = self.label_for(*self._sources[min(one, other)], *self._sources[max(one, other)])
            labels.masked_fill_((first == one) & (second == other), label)
        return labels

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        """A label for each element: 0 if it is finite, or if its source was not seen."""
        labels = self._whole_of(tensor)
        if isinstance(labels, torch.Tensor):
            labels = _view_like(labels, tensor).amax(-1)
        return torch.where(tensor.isfinite(), 0, labels).int()

    def write(self, tensor: torch.Tensor, labels: torch.Tensor) -> None:
        whole = self._whole_of(tensor)
        if not isinstance(whole, torch.Tensor):
            with torch.inference_mode(False):  # It may be written again outside that mode.
                size = [_floats_in_storage(tensor)]
                whole = torch.full(size, whole, dtype=torch.int32, device=tensor.device)
            self._by_storage[tensor.untyped_storage()] = whole
        # An expanded tensor has many elements in one place.
        once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
        _view_like(whole, tensor)[once].copy_(labels[once].unsqueeze(-1))

    def fill(self, tensor: torch.Tensor, label: int) -> None:
        """Gives all of a tensor's memory one label, at no cost."""
        self._by_storage[tensor.untyped_storage()] = label

    def clear(self, tensor: torch.Tensor) -> None:
        """For a tensor that is finite now. What is later written unseen then has no old label."""
        storage = tensor.untyped_storage()
        if self._by_storage.get(storage) is None:
            return
        if tensor.nbytes == storage.nbytes():
            self._by_storage.pop(storage)
        elif isinstance(whole := self._whole_of(tensor), torch.Tensor):
            _view_like(whole, tensor).zero_()

    def _whole_of(self, tensor: torch.Tensor) -> torch.Tensor | int:
        """The labels are lost if the memory is resized, or viewed as floats of another size."""
        whole = self._by_storage.get(tensor.untyped_storage())
        if isinstance(whole, torch.Tensor):
            return whole if len(whole) == _floats_in_storage(tensor) else 0
        return whole or 0


def _floats_in_storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.dtype.to_real().itemsize


def _view_like(whole: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Its last dimension has the floats of an element, of which a complex one has two."""
    floats = 1 + tensor.is_complex()
    strides = [stride * floats for stride in tensor.stride()]
    return whole.as_strided(
        [*tensor.shape, floats], [*strides, 1], tensor.storage_offset() * floats
    )
