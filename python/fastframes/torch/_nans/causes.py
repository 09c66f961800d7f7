"""Decides whether a NaN has caused an error: an operator's, or one that the program raises."""

import dis
import re
from typing import Any, NamedTuple

import torch

from .._reading import is_tensor, message_of
from .._side_table import SideTable
from .._watching import dataflow
from .._watching.calls import OperatorCall, has_floats, readable_in
from .._watching.torch_api import tensors
from .inputs import Inputs
from .producers import Producers, distinct
from .reader import LabelReader
from .values import NonFinite, has_nan, with_filler

# A NaN fails each of these, and so might any number that we chose in its place.
_ORDERINGS = ("aten.lt", "aten.le", "aten.gt", "aten.ge", "aten.isclose")
_CASTS = ("aten._to_copy", "aten.to")
_MOST_READINGS = 16
_SPEAKS_OF_IT = re.compile(r"\bnans?\b|finite", re.IGNORECASE)


class _Test(NamedTuple):
    """Booleans, counts or indices that would be different if it were not for a NaN."""

    without_nans: torch.Tensor
    producers: Producers


class _Reading(NamedTuple):
    """A NaN, or the outcome of a test for one, that has gone from a tensor to Python."""

    at: dataflow.Instructions
    producers: Producers
    is_outcome: bool


class Causes:
    """Follows each test of a NaN to where Python reads it. Use it under `tensors.unobserved`."""

    def __init__(self) -> None:
        self._tests: SideTable[_Test] = SideTable()  # By storage.
        self._readings: dict[object, _Reading] = {}  # The latest at each place.

    def follow(self, call: OperatorCall, result: Any, reader: LabelReader) -> None:
        """Hears of a call whose result has no floats, and works out what it would have been."""
        compares = type(result) is bool or (is_tensor(result) and result.dtype is torch.bool)
        compares |= call.operator.name in _CASTS
        if not (compares or self._tests or self._readings):
            return
        spoilt = [each for each in readable_in(call.inputs()) if compares and has_nan(each)]
        producers = self.producers_behind(call)
        if spoilt:
            made = Inputs(call, reader).producers_of(NonFinite.NAN)
            producers = distinct([*producers, *reader.occurrences.attached(made, spoilt)])
        if type(result) in (bool, int):
            is_changed = producers and (not result if spoilt else self._again(call) != result)
            self.note_reading(producers if is_changed else (), is_outcome=True)
        elif not is_tensor(result):
            self.note_reading(())
        elif tensors.has_memory(result):
            self._keep(call, result, spoilt, producers)

    def _keep(
        self, call: OperatorCall, result: torch.Tensor, spoilt: list[torch.Tensor], made: Producers
    ) -> None:
        other = self._again(call) if made else None
        self._tests.pop(result.untyped_storage())
        if other is None or (other.shape, other.stride()) != (result.shape, result.stride()):
            return
        for tensor in spoilt if call.operator.name in _ORDERINGS else ():
            other |= tensor.isnan()
        if result.storage_offset() == other.storage_offset() and not other.equal(result):
            self._tests[result.untyped_storage()] = _Test(other, made)

    def _again(self, call: OperatorCall) -> Any:
        """What a call gives without the NaNs. None if it cannot be repeated."""
        try:
            return call.repeated(self._without_nans) if call.can_repeat() else None
        except (RuntimeError, IndexError):
            return None

    def _without_nans(self, value: Any) -> Any:
        if is_tensor(value) and (test := self._test_in(value)):
            return test.without_nans.as_strided(value.shape, value.stride(), value.storage_offset())
        return _with_numbers(value)

    def _test_in(self, tensor: torch.Tensor) -> _Test | None:
        is_plain = self._tests and not has_floats(tensor) and tensors.has_memory(tensor)
        test = self._tests.get(tensor.untyped_storage()) if is_plain else None
        return test if test and test.without_nans.dtype is tensor.dtype else None

    def producers_behind(self, call: OperatorCall) -> Producers:
        """The producers of the NaNs whose tests are among a call's inputs."""
        tests = filter(None, map(self._test_in, call.inputs())) if self._tests else ()
        return distinct(each for test in tests for each in test.producers)

    def of_failed(self, call: OperatorCall) -> Producers:
        """Those behind a call that works without the NaNs, as when one has become an index."""
        producers = self.producers_behind(call)
        return producers if producers and self._again(call) is not None else ()

    def note_reading(self, producers: Producers, is_outcome: bool = False) -> None:
        """With no producers, notes that this place has read a value that no NaN has touched."""
        if producers or self._readings:
            at = dataflow.running()
            place = dataflow.place_of(at)
            self._readings.pop(place, None)
            if producers:
                self._readings[place] = _Reading(at, producers, is_outcome)
            for oldest in list(self._readings)[:-_MOST_READINGS]:
                self._readings.pop(oldest, None)

    def of_error(self, error: BaseException) -> Producers:
        """The producers of the NaNs for which the program has raised an error, if it has."""
        failed_at = dataflow.of_traceback(error.__traceback__) if self._readings else ()
        latest_first = reversed(list(self._readings.values())) if failed_at else ()
        return next((x.producers for x in latest_first if _has_caused(x, error, failed_at)), ())


def _has_caused(reading: _Reading, error: BaseException, failed_at: dataflow.Instructions) -> bool:
    meeting, last = dataflow.meeting_of(reading.at, failed_at), failed_at[-1]
    is_reached = meeting is not None and (meeting.is_used or meeting.is_decided)
    if _SPEAKS_OF_IT.search(message_of(error)):
        return is_reached or (reading.is_outcome and _is_in_helper_of(last, reading.at))
    if meeting is None or not is_reached:
        return False
    if dis.opname[last.code.co_code[last.offset]] != "RAISE_VARARGS":
        # An operator such as `quantile` has others test its input.
        return reading.is_outcome and last == reading.at[-1]
    # A function that is given a NaN may well refuse something else.
    return reading.is_outcome or last == meeting.later


def _is_in_helper_of(raising: dataflow.Instruction, read_at: dataflow.Instructions) -> bool:
    """A function such as `assert_close` gathers what its helpers find, and then raises."""
    *callers, helper = read_at
    is_own = helper.code.co_filename == raising.code.co_filename
    return is_own and raising[:2] in (each[:2] for each in callers)


def fails_without_nans(call: OperatorCall, error: Exception) -> bool:
    """Whether the call also fails with numbers in place of the NaNs, as for a wrong shape."""
    # Numbers of our choice may make a matrix as singular as the NaNs did.
    if not call.can_repeat() or issubclass(type(error), torch.linalg.LinAlgError):  # type: ignore[attr-defined]
        return False
    try:
        call.repeat(_with_numbers)
    except Exception as again:
        return type(again) is type(error)
    return False


def _with_numbers(value: Any) -> Any:
    is_readable = is_tensor(value) and tensors.is_readable(value)
    return with_filler(value, value.isnan()) if is_readable else value
