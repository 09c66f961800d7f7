"""Reads a tensor's labels, and labels the NaNs and infinities that have none as `UNSEEN`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from .._layers.running import RunningLayers
from .._side_table import SideTable
from .._watching.watcher import Watcher
from .labels import Labels, Legend
from .occurrences import Occurrences
from .producers import HowProduced, Producer
from .running_operator import current_producer
from .shadows import Shadows
from .values import ONLY_INFINITIES, has_any, kinds_in, masks_of, outside


class LabelReader:
    """Holds the labels of all tensors. Call its methods under `tensors.unobserved`.

    `met_in` says where a tensor was met, such as "an input of aten.mul", for an `UNSEEN` note.
    """

    def __init__(self, watcher: Watcher | None = None) -> None:
        self.watcher = watcher  # Without one, no layer or step is known.
        self.legend, self.occurrences = Legend(), Occurrences()
        self.shadows = Shadows(self.legend)
        self.scales_loss = False  # Whether a `GradScaler` is at work, and may yet succeed.
        # Returns the running backward pass, or None. Autograd's device threads need it too.
        self.running_pass: Callable[[], Any] = lambda: None
        self.is_received: SideTable[bool] = SideTable()  # The storages that collectives write.

    def is_in_scaled_pass(self) -> bool:
        return self.scales_loss and self.running_pass() is not None

    @property
    def layers(self) -> RunningLayers | None:
        return self.watcher.layers if self.watcher else None

    def running_producer(self, how: HowProduced, operator: str) -> Producer:
        return current_producer(how, operator, self.layers)

    def note_occurrence(
        self, tensor: torch.Tensor, producer: Producer, inputs: Iterable[torch.Tensor] = ()
    ) -> Producer:
        moment = self.watcher.steps.now() if self.watcher else None
        self.occurrences.add(tensor, producer, moment, inputs)
        return producer

    def labels_of(self, tensor: torch.Tensor, met_in: str) -> Labels:
        masks = masks_of(tensor)
        labels = self.shadows.read(tensor, masks) if masks else {}
        unseen = {kind: outside(mask, labels.get(kind)) for kind, mask in masks.items()}
        if any(map(has_any, unseen.values())):
            label = self.legend.label_for(self.note_occurrence(tensor, self.unseen(tensor, met_in)))
            labels = {kind: mask * label + labels.get(kind, 0) for kind, mask in unseen.items()}
            self.shadows.write(tensor, labels)
        return labels

    def shared_label_of(self, tensor: torch.Tensor, met_in: str) -> int | None:
        """Returns the one label of a tensor's infinities, 0 if it is finite, or else None."""
        if (kinds := kinds_in(tensor)) != ONLY_INFINITIES:
            return None if kinds else 0
        if (label := self.shadows.shared_label(tensor)) == 0:
            label = self.legend.label_for(self.note_occurrence(tensor, self.unseen(tensor, met_in)))
            self.shadows.share_label(tensor, label)
        return label

    def unseen(self, tensor: torch.Tensor, met_in: str) -> Producer:
        """Returns the producer for a value that was not seen being made.

        Under a `GradScaler`, one from another process counts as an overflow. If it is a true NaN,
        that process will report it.
        """
        is_received = self.scales_loss and self.is_received.get(tensor.untyped_storage())
        from_scaler = bool(is_received) or self.is_in_scaled_pass()
        return self.running_producer(HowProduced.UNSEEN, met_in)._replace(from_scaler=from_scaler)
