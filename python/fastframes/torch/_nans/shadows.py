"""Remembers the label of each NaN and infinity. Use all of this under `tensors.unobserved`.

Labels are kept by storage, in its "shadow", so that views share them. Only a storage that has held
such an element has one. Much can write memory unseen, so a label is trusted only while its element
is still a NaN, or still an infinity, and torch has counted no write that we have missed.
"""

from dataclasses import dataclass, field

import torch

from .._side_table import SideTable
from .._watching.torch_api import tensors
from . import marks
from .labels import Labels, Legend, relabelled
from .producers import HowProduced
from .values import Masks, NonFinite, outside


@dataclass
class _Shadow:
    floats: int  # How many floats the storage holds.
    counter: int  # Identifies the version counter, as in `tensors.count_of_writes`.
    writes: int  # That counter's value after all the writes that we know of.
    labels: Labels = field(default_factory=dict)  # One for each float.
    shared_label: int = 0  # Or else one for all the infinities.
    marked_label: int = 0  # For the NaNs that uninitialized memory came with; see `marks`.


class Shadows:
    def __init__(self, legend: Legend) -> None:
        self._legend = legend
        self._by_storage: SideTable[_Shadow] = SideTable()
        self._is_lent: SideTable[bool] = SideTable()

    def read(self, tensor: torch.Tensor, masks: Masks) -> Labels:
        """Returns the labels of the elements in the masks, with 0 where no producer was seen."""
        if (shadow := self._shadow_of(tensor)) is None:
            return {}
        labels = {}
        if shadow.shared_label and NonFinite.INFINITY in masks:
            labels[NonFinite.INFINITY] = masks[NonFinite.INFINITY] * shadow.shared_label
        for kind in masks.keys() & shadow.labels.keys():
            floats = _view_like(shadow.labels[kind], tensor)
            own = floats.amax(-1) if tensor.is_complex() else floats.squeeze(-1)
            labels[kind] = masks[kind] * own
            if self._may_be_written_unseen(tensor):
                labels[kind] = relabelled(labels[kind], self._unless_constant)
        if shadow.marked_label and NonFinite.NAN in masks:
            marked = outside(marks.is_marked(tensor).int(), labels.get(NonFinite.NAN))
            labels[NonFinite.NAN] = marked * shadow.marked_label + labels.get(NonFinite.NAN, 0)
        return labels

    def shared_label(self, tensor: torch.Tensor) -> int | None:
        """Returns the one label of the storage's infinities: 0 if it has none, None if many."""
        if (shadow := self._shadow_of(tensor)) is None:
            return 0
        return None if shadow.labels else shadow.shared_label

    def write(self, tensor: torch.Tensor, labels: Labels, *, is_counted: bool = True) -> None:
        """Replaces all of a tensor's labels.

        `is_counted` is False during an in-place operator, whose write torch has yet to count.
        """
        shadow = None if fills_memory(tensor) else self._shadow_of(tensor)
        if shadow is None and not labels:
            self._by_storage.pop(tensor.untyped_storage())
            return
        shadow = shadow or self._new_shadow(tensor, is_counted)
        added = labels.keys() - shadow.labels.keys()
        for kind in added:
            rest = shadow.shared_label if kind is NonFinite.INFINITY else 0
            shadow.labels[kind] = tensor.new_full([shadow.floats], rest, dtype=torch.int32)
        if NonFinite.INFINITY in added:
            shadow.shared_label = 0
        # An expanded tensor has many elements in one place.
        once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
        for kind, whole in shadow.labels.items():
            floats = _view_like(whole, tensor)[once]
            if kind in labels:
                floats.copy_(labels[kind][once].unsqueeze(-1))
            else:
                floats.zero_()

    def label_uninitialized(self, tensor: torch.Tensor, label: int) -> None:
        """Labels what new memory happens to hold. It may be huge, so this keeps no tensor."""
        marks.mark_nans(
            tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1])
        )
        shadow = self._new_shadow(tensor, is_counted=True)
        shadow.shared_label = shadow.marked_label = label

    def share_label(self, tensor: torch.Tensor, label: int, *, is_counted: bool = True) -> None:
        """Gives one label to all the infinities in a tensor's memory, which has no NaN."""
        self._new_shadow(tensor, is_counted).shared_label = label

    def expect_write(self, tensor: torch.Tensor) -> None:
        """Notes that a watched operator is about to write the tensor."""
        if self._by_storage and tensors.has_memory(tensor):
            if not tensors.is_readable(tensor):
                self._by_storage.pop(tensor.untyped_storage())
            elif shadow := self._shadow_of(tensor):
                shadow.writes += 1

    def accept_count(self, tensor: torch.Tensor) -> None:
        """Notes that torch has counted a write of the tensor that has yet to happen."""
        if shadow := self._by_storage.get(tensor.untyped_storage()):
            shadow.writes += 1

    def accept_writes(self, tensor: torch.Tensor) -> None:
        """Notes that a watched operator has returned, whose kernel may have written many times."""
        counter, writes = tensors.count_of_writes(tensor)
        shadow = self._by_storage.get(tensor.untyped_storage())
        if shadow and shadow.counter == counter:
            shadow.writes = max(shadow.writes, writes + 1)  # Its own count may be still to come.

    def lend(self, tensor: torch.Tensor) -> None:
        """Notes that code which we cannot watch has got the tensor's memory, and may write it."""
        if tensors.has_memory(tensor):
            self._is_lent[tensor.untyped_storage()] = True

    def _may_be_written_unseen(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage()
        return self._is_lent.get(storage) or tensors.is_shared_outside(storage)

    def _unless_constant(self, label: int) -> int:
        """Returns 0 for the label of a constant, and any other label as it is.

        Memory is filled with NaNs in order to be written, and a new NaN looks like the old.
        """
        return 0 if all(producer.is_constant for producer in self._legend[label]) else label

    def _new_shadow(self, tensor: torch.Tensor, is_counted: bool) -> _Shadow:
        counter, writes = tensors.count_of_writes(tensor)
        shadow = _Shadow(_floats_in_storage(tensor), counter, writes + (not is_counted))
        self._by_storage[tensor.untyped_storage()] = shadow
        return shadow

    def _shadow_of(self, tensor: torch.Tensor) -> _Shadow | None:
        """Returns the storage's shadow, or None if it has none that can still be trusted.

        It is lost by a resize or a missed write, and cannot serve a view as floats of another size.
        """
        shadow = self._by_storage.get(tensor.untyped_storage())
        if shadow is None or shadow.floats != _floats_in_storage(tensor):
            return None
        counter, writes = tensors.count_of_writes(tensor)
        if counter == shadow.counter and writes > shadow.writes:
            self._by_storage.pop(tensor.untyped_storage())
            return None
        # A shared label cannot tell an old infinity from a new one.
        blames = any(
            each.how is not HowProduced.UNSEEN for each in self._legend[shadow.shared_label]
        )
        if blames and self._may_be_written_unseen(tensor):
            shadow.shared_label = 0
        return shadow


def fills_memory(tensor: torch.Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes() and 0 not in tensor.stride()


def _floats_in_storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.dtype.to_real().itemsize


def _view_like(whole: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Views a storage's labels as `tensor` views the storage, with one more dimension.

    That last dimension has the floats of an element, of which a complex one has two.
    """
    floats = 2 if tensor.is_complex() else 1
    strides = [stride * floats for stride in tensor.stride()]
    return whole.as_strided(
        [*tensor.shape, floats], [*strides, 1], tensor.storage_offset() * floats
    )
