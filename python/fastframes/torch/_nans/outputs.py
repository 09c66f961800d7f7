"""Labels one output of a call: with the labels that its inputs pass on, or else with the call."""

import functools

import torch

from .._watching.calls import OperatorCall, has_floats, readable_in
from .._watching.torch_api import tensors
from .._watching.torch_api.operators import Effect
from . import infinities, marks, overflow
from .inputs import Inputs
from .labels import Labels, relabelled
from .passing_on import passed_on
from .producers import HowProduced, Producer, distinct
from .reader import LabelReader
from .shadows import fills_memory
from .values import NonFinite, has_any, masks_of, outside


class Output:
    def __init__(
        self, tensor: torch.Tensor, position: int, inputs: Inputs, reader: LabelReader
    ) -> None:
        self._tensor, self._position, self._inputs = tensor, position, inputs
        self._reader, self._legend = reader, reader.legend
        self._call, self._is_in_scaled_pass = inputs.original_call, reader.is_in_scaled_pass()
        self._passed = functools.cache(
            functools.partial(passed_on, inputs, reader.legend, tensor, position)
        )

    def shared_label(self) -> int | None:
        """Returns one label for all the infinities of an output with no NaN, if one will do."""
        if not fills_memory(self._tensor) or (given := self._inputs.with_shared_labels()) is None:
            return None
        call, infinite = self._call, [tensor for tensor, _ in given]
        producers = self._legend[self._legend.union(label for _, label in given)]
        only_moves = call.operator.effect is Effect.MOVES
        if not given or (only_moves and infinities.has_infinite_scalar(call)):
            producers = distinct([*producers, self._producer])
        if not infinities.can_share_label(producers):
            return None
        # A `GradScaler`'s overflow must be told from a pole or a mask, element by element.
        may_overflow = self._is_in_scaled_pass and not only_moves
        if may_overflow and not (given and (call.is_elementwise() or producers[0].from_scaler)):
            return None
        if given and not infinities.are_all_passed_on(call, infinite, self._tensor, self._position):
            return None
        return self._legend.label_for(*producers)

    def pass_on_occurrences(self, call: OperatorCall) -> None:
        """Call it once the output is labelled. `call` has the inputs themselves, and no copies."""
        rest = [] if fills_memory(self._tensor) else [self._tensor]
        self._reader.occurrences.pass_on([*readable_in(call.inputs()), *rest], self._tensor)
        if made := vars(self).get("_producer"):
            written = call.written_memory()
            intact = (t for t in self._inputs.parts if id(t.untyped_storage()) not in written)
            self._reader.note_occurrence(self._tensor, made, intact)

    def labels(self) -> Labels:
        return {kind: self._labels(kind, mask) for kind, mask in masks_of(self._tensor).items()}

    def _labels(self, kind: NonFinite, mask: torch.Tensor) -> torch.Tensor:
        """Returns the labels of the output's NaNs or infinities, which the mask selects."""
        labels = self._passed_or_made(kind, mask)
        if kind is not NonFinite.NAN or not self._call.operator.is_custom:
            return labels
        if (new := self._beside_old_nans(mask)) is not None and has_any(new):
            labels = self._legend.united(labels, self._made(kind, new))
        old = self._inputs.placeholders.get(id(self._tensor))
        if old is None or old.shape != mask.shape:
            return labels
        return self._with_kept(old * mask, labels)

    def _beside_old_nans(self, mask: torch.Tensor) -> torch.Tensor | None:
        """Returns the elements that have turned NaN, if the call got NaNs only in what it writes.

        It may have spread those, or never have read them.
        """
        old = self._inputs.labels_of_kind(NonFinite.NAN)
        if not old or old.keys() - map(id, readable_in(self._call.written())):
            return None
        own = old.get(id(self._tensor))
        return outside(mask, own) if own is not None and own.shape == mask.shape else mask

    def _with_kept(self, old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        """Adds the labels of placeholders that may have outlasted a custom operator.

        A NaN of uninitialized memory has if it is still marked. Of any other, nothing can tell.
        """

        def unless_marked(label: int) -> int:
            is_marked = all(each.how is HowProduced.UNINITIALIZED for each in self._legend[label])
            return 0 if is_marked else label

        kept = old * marks.is_marked(self._tensor)
        return self._legend.united(new, relabelled(old, unless_marked)).where(kept == 0, kept)

    def _passed_or_made(self, kind: NonFinite, mask: torch.Tensor) -> torch.Tensor:
        passed = self._passed(kind)
        if passed is None:
            return self._made(kind, mask)
        passed = passed * mask
        if kind is NonFinite.INFINITY and self._may_overflow_beside_infinities():
            passed *= 1 - self._overflowed
        new = outside(mask, passed)
        return passed + self._made(kind, new) if has_any(new) else passed

    def _made(self, kind: NonFinite, new: torch.Tensor) -> torch.Tensor:
        """Returns the labels of the elements in the mask `new`, which no input has passed on."""
        producer = self._producer
        if producer.how not in (HowProduced.MADE, HowProduced.CANDIDATE):
            return new * self._legend.label_for(producer)
        behind = self._passed(NonFinite.INFINITY) if kind is NonFinite.NAN else None
        if behind is None and not self._is_in_scaled_pass:
            return new * self._legend.label_for(producer)

        def label_for(case: int) -> int:
            label, is_overflow = divmod(case - 1, 2)
            infinities = self._legend[label]
            if is_overflow:  # A mask's infinity had no part in it.
                infinities = tuple(each for each in infinities if each.from_scaler)
            from_scaler = bool(is_overflow) or any(each.from_scaler for each in infinities)
            return self._legend.label_for(
                producer._replace(infinities=infinities, from_scaler=from_scaler)
            )

        is_overflow = self._overflowed if self._is_in_scaled_pass else 0
        # One number holds both facts about an element. `label_for` takes it apart again.
        cases = 1 + is_overflow + (0 if behind is None else 2 * behind)
        return relabelled(new * cases, label_for)

    @functools.cached_property
    def _producer(self) -> Producer:
        name, effect = self._call.operator.name, self._call.operator.effect
        if effect is Effect.LOADS:
            is_copy = not tensors.is_shared_outside(self._tensor.untyped_storage())
            return self._reader.running_producer(HowProduced.LOADED, name)._replace(
                is_constant=is_copy
            )
        if effect is Effect.HIDES or not self._call.shows_all_floats():
            return self._reader.unseen(self._tensor, f"the result of {name}")
        is_constant = effect is Effect.MOVES or not any(map(has_floats, self._call.inputs()))
        return self._reader.running_producer(HowProduced.MADE, name)._replace(
            is_constant=is_constant
        )

    def _may_overflow_beside_infinities(self) -> bool:
        """Whether a scaled call may overflow and also gets a mask, like attention's backward."""
        if not self._is_in_scaled_pass or self._call.operator.effect is not Effect.MIXES:
            return False
        return not all(each.from_scaler for each in self._inputs.producers_of(NonFinite.INFINITY))

    @functools.cached_property
    def _overflowed(self) -> torch.Tensor | int:
        """A mask of the elements that a smaller loss scale may keep finite, or 1 for all."""
        if not self._call.is_elementwise() and any(
            each.from_scaler for each in self._inputs.producers_of(*NonFinite)
        ):
            return 1
        mask = overflow.overflowed(self._call, self._tensor, self._position)
        return 1 if mask is None else mask
