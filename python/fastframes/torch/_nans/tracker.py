"""Labels each NaN and infinity with the operation that it comes from, as operators run."""

import cmath
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..._core import innermost_scope
from .._notes import add_note
from .._reading import is_tensor
from .._side_table import SideTable
from .._watching.calls import OperatorCall, has_floats, parts_in, readable_in, share_of
from .._watching.shielding import safely
from .._watching.torch_api import operators, tensors
from .._watching.torch_api.operators import Effect, Operator
from .._watching.watcher import Unwatched, Watcher
from . import notes
from .causes import Causes, fails_without_nans
from .inputs import Inputs
from .outputs import Output
from .producers import HowProduced, Producer, Producers
from .reader import LabelReader
from .replays import Records, Replay
from .shadows import fills_memory
from .values import ONLY_INFINITIES, NonFinite, has_nan, kinds_in


class Escape(NamedTuple):
    """A NaN that has reached something that it harms, such as "a gradient"."""

    into: str
    producers: Producers
    noun: str = "NaN"  # Or "infinity", for a loss.
    is_fatal: bool = True  # Whether it raises in a block that stops.

    @property
    def subject(self) -> str:
        return "a NaN" if self.noun == "NaN" else "an infinity"


class _Plan(NamedTuple):
    """What the tracker must do around one call of an operator."""

    call: OperatorCall
    inputs: list[Inputs]  # For a call that writes: the inputs of each call in `call.split()`.
    replay: Replay | None = None  # It gives the result, in place of the operator.
    keep_result: Callable[[Any], None] | None = None  # In compiled code, only this is done.


class Tracker(LabelReader):
    """Runs each watched operator, and labels the NaNs and infinities in its outputs."""

    def __init__(self, watcher: Watcher | None = None) -> None:
        super().__init__(watcher)
        self.causes = Causes()
        # Each finds a producer's kernel. That runs compiled code, so it waits for an error.
        self.kernel_searches: dict[Producer, Callable[[], Producer]] = {}
        self._nans_behind_status: SideTable[Producers] = SideTable()  # By `info`'s storage.

    def run_operator(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (plan := safely(self._plan_for, function, args, kwargs)) is None:
            return function(*args, **kwargs)
        try:
            result = plan.replay.result_of(plan.call) if plan.replay else function(*args, **kwargs)
        except Exception as error:
            if not plan.keep_result:
                safely(self._note_refused_nans, error, plan.call, plan.inputs)
            raise
        if plan.keep_result:
            safely(plan.keep_result, result)
            return result
        escape = safely(self._after, plan.call, result, plan.inputs)
        if refusal := escape and safely(self.error_for, escape):
            raise refusal
        return result

    def judge(self, operator: Operator, tensors: list[torch.Tensor]) -> Escape | None:
        """Returns an `Escape` if a NaN escapes by an operator's reading out or writing these."""
        return None

    def error_for(self, escape: Escape) -> FloatingPointError | None:
        """Hears of an escape, and returns the error to raise for it, if any."""
        return None

    def explain(self, error: BaseException, producers: Producers) -> None:
        """Adds notes to an error that these NaNs have caused."""
        for note in self.notes_about(producers):
            add_note(error, note)

    def notes_about(self, producers: Producers, noun: str = "NaN") -> list[str]:
        return notes.notes_about(self.with_kernels(producers), self.layers, noun)

    def with_kernels(self, producers: Producers) -> Producers:
        def with_kernel(producer: Producer) -> Producer:
            search = self.kernel_searches.get(producer._replace(occurrence=None))
            return search()._replace(occurrence=producer.occurrence) if search else producer

        return tuple(map(with_kernel, producers))

    @tensors.unobserved
    def producers_of(
        self, values: Iterable[Any], met_in: str, kind: NonFinite = NonFinite.NAN
    ) -> Producers:
        """Returns the producers of all the NaNs, or all the infinities, in these tensors."""
        spoilt = list(filter(has_nan if kind is NonFinite.NAN else kinds_in, readable_in(values)))
        labels = (self.labels_of(each, met_in).get(kind) for each in spoilt)
        producers = self.legend.producers_in(*(each for each in labels if each is not None))
        return self.occurrences.attached(producers, spoilt)

    def _plan_for(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> _Plan | None:
        operator = operators.described(function)
        if operator.effect is Effect.NONE and not operator.writes:
            return None
        call = OperatorCall(function, operator, args, kwargs)
        if innermost_scope(Unwatched) is not None:
            records = innermost_scope(Records) if operator.is_custom else None
            return _Plan(call, [], keep_result=records.keeper_for(call)) if records else None
        inputs = self._before_writing(call) if operator.writes else []
        return _Plan(call, inputs, innermost_scope(Replay) if operator.is_custom else None)

    @tensors.unobserved
    def _before_writing(self, whole: OperatorCall) -> list[Inputs]:
        if whole.operator.counts_writes_first:
            for tensor in readable_in(whole.written()):
                self.shadows.accept_count(tensor)
        kept = []
        if whole.operator.effect in (Effect.MAPS, Effect.MOVES, Effect.MIXES):
            kept = [Inputs(call, self) for call in whole.split()]
        for inputs in kept:
            inputs.keep_overwritten()
        for tensor in parts_in(whole.written()):
            self.shadows.expect_write(tensor)
        return kept

    @tensors.unobserved
    def _after(self, whole: OperatorCall, result: Any, kept: list[Inputs]) -> Escape | None:
        operator = whole.operator
        if operator.effect is Effect.READS_OUT:
            if type(result) in (float, complex) and not cmath.isfinite(result):
                return self.judge(operator, whole.inputs())
            self.causes.follow(whole, result, self)
            return None
        if operator.effect is Effect.NONE:
            replaces_memory = operator.name == "aten.set_"
            return self.judge(operator, whole.written()) if replaces_memory else None
        if operator.effect is Effect.ALLOCATES:
            self._note_allocated(operator, result)
            return None
        if operator.effect in (Effect.RECEIVES, Effect.ADDS_RECEIVED):
            self._expect_from_others(whole, result)
            return None
        if operator.may_not_block:
            for tensor in whole.inputs():
                tensors.wait_for(tensor)
        if type(result) is bool or (is_tensor(result) and not has_floats(result)):
            self.causes.follow(whole, result, self)
        if operator.is_custom:
            for tensor in readable_in(whole.written()):
                self.shadows.accept_writes(tensor)
        is_spoilt = False
        for position, call in enumerate(whole.split()):
            own = share_of(result, position) if operator.is_for_each else result
            is_spoilt |= self._label_outputs(call, own, kept[position] if kept else None)
        return self.judge(operator, whole.written()) if is_spoilt and operator.writes else None

    def _note_allocated(self, operator: Operator, result: torch.Tensor) -> None:
        if not operator.writes and tensors.is_readable(result) and kinds_in(result):
            producer = self.running_producer(HowProduced.UNINITIALIZED, operator.name)._replace(
                is_constant=True
            )
            self.shadows.label_uninitialized(result, self.legend.label_for(producer))

    def _expect_from_others(self, call: OperatorCall, result: Any) -> None:
        """Marks a collective's outputs without reading them, since it may still be running."""
        for tensor in readable_in(call.outputs(result)):
            self.is_received[tensor.untyped_storage()] = True
            self.shadows.lend(tensor)
            if call.operator.effect is Effect.RECEIVES:
                self.shadows.write(tensor, {})

    def _label_outputs(self, call: OperatorCall, result: Any, inputs: Inputs | None) -> bool:
        """Labels the outputs of a call, and returns whether any of them may have a NaN."""
        outputs, written = call.outputs(result), call.written_memory()
        kinds = {n: kinds_in(each) for n, each in enumerate(outputs) if tensors.is_readable(each)}
        if any(kinds.values()):
            inputs = inputs or Inputs(call, self)
        elif not written:
            return False
        viewed = {id(each.untyped_storage()) for each in inputs.parts} - written if inputs else ()
        for position, own in kinds.items():
            tensor = outputs[position]
            memory = id(tensor.untyped_storage())
            if own and inputs and memory not in viewed:  # A view has its labels already.
                output = Output(tensor, position, inputs, self)
                if own == ONLY_INFINITIES and (label := output.shared_label()):
                    self.shadows.share_label(tensor, label, is_counted=memory not in written)
                else:
                    self.shadows.write(tensor, output.labels(), is_counted=memory not in written)
                output.pass_on_occurrences(call)
            elif memory in written:
                self.shadows.write(tensor, {})
                if fills_memory(tensor):
                    self.occurrences.forget(tensor)
        if inputs and operators.returns_status(call.operator):
            for status in itertools.filterfalse(has_floats, outputs):
                self._nans_behind_status[status.untyped_storage()] = self._nans_in(inputs)
        return any(NonFinite.NAN in own for own in kinds.values())

    def _nans_in(self, inputs: Inputs) -> Producers:
        return self.occurrences.attached(inputs.producers_of(NonFinite.NAN), inputs.parts)

    @tensors.unobserved
    def _note_refused_nans(self, error: Exception, call: OperatorCall, kept: list[Inputs]) -> None:
        """Explains the error of an operator like `multinomial`, which rejects a NaN as input."""
        if operators.checks_status(call.operator):
            status = call.args[0].untyped_storage()
            self.explain(error, self._nans_behind_status.get(status) or ())
        elif operators.asserts(call.operator):
            self.explain(error, self.causes.producers_behind(call))
        else:
            self.explain(error, self.causes.of_failed(call))
            for inputs in kept or [Inputs(call, self)]:
                producers = self._nans_in(inputs)
                if producers and not fails_without_nans(inputs.original_call, error):
                    self.explain(error, producers)
