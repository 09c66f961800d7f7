"""The inputs of an operator's call as they were before it ran, with their labels."""

import functools

import torch

from .._watching.calls import OperatorCall, readable_in
from .._watching.torch_api.operators import Effect
from .labels import Labels, relabelled
from .producers import HowProduced, Producers
from .reader import LabelReader
from .values import NonFinite, has_any, kinds_in


class Inputs:
    """Reads a call's inputs as late as possible, since finite outputs need none of them."""

    def __init__(self, call: OperatorCall, reader: LabelReader) -> None:
        self.original_call = call  # It gets the copies of overwritten inputs, if any are made.
        self.parts = [] if call.operator.effect is Effect.LOADS else [*readable_in(call.inputs())]
        self._reader, self._met_in = reader, f"an input of {call.operator.name}"
        self._overwritten: dict[int, Labels] = {}
        # The labels of the placeholder NaNs in each tensor that a custom operator writes, by `id`.
        self.placeholders: dict[int, torch.Tensor] = {}

    def keep_overwritten(self) -> None:
        """Reads the inputs that the call will write, and copies them if it may be repeated."""
        call, reader = self.original_call, self._reader
        written, copies = call.written_memory(), {}
        overwritten = {id(t): t for t in self.parts if id(t.untyped_storage()) in written}
        if call.operator.is_custom:  # It is never repeated.
            self._overwritten = {id(t): self._without_placeholders(t) for t in overwritten.values()}
            return
        mixes = bool(overwritten) and call.operator.effect is Effect.MIXES
        may_repeat = reader.is_in_scaled_pass() or (mixes and any(map(kinds_in, self.parts)))
        for key, tensor in overwritten.items():
            shared = reader.shared_label_of(tensor, self._met_in)
            if shared or may_repeat:
                copies[key] = tensor.clone()
            if shared:
                reader.shadows.share_label(copies[key], shared)
            else:
                labels = {} if shared == 0 else reader.labels_of(tensor, self._met_in)
                self._overwritten[id(copies.get(key, tensor))] = labels
        if copies:
            self.parts = [copies.get(id(each), each) for each in self.parts]
            self.original_call = call.with_arguments(lambda each: copies.get(id(each), each))

    def _without_placeholders(self, tensor: torch.Tensor) -> Labels:
        """Returns the labels of a tensor that a custom operator writes, and may or may not read.

        What `empty` or a fill of NaNs has put there is most likely meant to be overwritten.
        """
        legend = self._reader.legend

        def unless_placeholder(kind: NonFinite, label: int) -> int:
            is_placeholder = all(
                each.is_constant if kind is NonFinite.NAN else each.how is HowProduced.UNINITIALIZED
                for each in legend[label]
            )
            return 0 if is_placeholder else label

        whole = self._reader.labels_of(tensor, self._met_in)
        rest = {
            kind: relabelled(each, functools.partial(unless_placeholder, kind))
            for kind, each in whole.items()
        }
        if NonFinite.NAN in whole:
            self.placeholders[id(tensor)] = whole[NonFinite.NAN] - rest[NonFinite.NAN]
        return {kind: each for kind, each in rest.items() if has_any(each)}

    @functools.cached_property
    def labels(self) -> dict[int, Labels]:
        """The labels of each tensor in `parts`, by its `id`."""
        unread = (each for each in self.parts if id(each) not in self._overwritten)
        return {id(t): self._reader.labels_of(t, self._met_in) for t in unread} | self._overwritten

    def labels_of_kind(self, kind: NonFinite) -> dict[int, torch.Tensor]:
        return {key: each[kind] for key, each in self.labels.items() if kind in each}

    def producers_of(self, *kinds: NonFinite) -> Producers:
        labels = (each for kind in kinds for each in self.labels_of_kind(kind).values())
        return self._reader.legend.producers_in(*labels)

    def with_shared_labels(self) -> list[tuple[torch.Tensor, int]] | None:
        """Pairs each infinite input with its one label. None if any has a NaN or more labels."""
        if any(self._overwritten.values()):
            return None
        found = []
        for tensor in (each for each in self.parts if id(each) not in self._overwritten):
            if (label := self._reader.shared_label_of(tensor, self._met_in)) is None:
                return None
            if label:
                found.append((tensor, label))
        return found
