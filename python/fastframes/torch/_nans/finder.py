"""Raises when a NaN escapes: into a Python number, a backward pass, a gradient or a parameter."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from ..._core import ForCaller, enter_scope, innermost_scope
from .._internals import backward_graph, operators
from .._internals.operators import Effect, Operator
from .._reading import stored_attribute
from .._side_table import SideTable
from .calls import first_with_nan, tensors_in
from .sources import Cause, Source
from .tracker import Escape, Pass, Tracker, Unwatched

_NUMBER = "a Python number"


class Finder(Tracker):
    def __init__(self) -> None:
        super().__init__()
        # By storage, since some optimizers write through `.data`.
        self.parameters: SideTable[bool] = SideTable()
        self.unchecked: list[torch.Tensor] = []  # Parameters that a nested pass has reached.

    def judge(self, operator: Operator, tensors: list[torch.Tensor]) -> Escape | None:
        if operator.effect is Effect.READS_OUT:
            return self._escape(_NUMBER, tensors, _is_scalers)
        return self._escape_into_parameter(tensors)

    def check(self, into: str, tensors: Iterable[torch.Tensor]) -> None:
        self._raise_through_wrapper(self._escape(into, tensors, _is_scalers))

    def check_written(self, tensors: list[torch.Tensor]) -> None:
        with operators.unobserved():
            escape = self._escape_into_parameter(tensors)
        self._raise_through_wrapper(escape)

    def _raise_through_wrapper(self, escape: Escape | None) -> None:
        if escape:
            raise ForCaller(self.error_for(escape))

    def _escape_into_parameter(self, written: list[torch.Tensor]) -> Escape | None:
        return self._escape("a parameter", filter(self._is_parameter, written), _is_uninitialized)

    def _escape(
        self, into: str, tensors: Iterable[torch.Tensor], is_harmless: Callable[[Source], bool]
    ) -> Escape | None:
        """That of the first of these tensors to have a NaN that matters."""
        remaining = iter(tensors)
        while (tensor := first_with_nan(remaining)) is not None:
            found = self.sources_of_nans(tensor, into)
            if sources := tuple(itertools.filterfalse(is_harmless, found)):
                return Escape(into, sources)
        return None

    def _is_parameter(self, tensor: torch.Tensor) -> bool:
        parts = filter(operators.is_readable, operators.plain_parts(tensor))
        storages = (part.untyped_storage() for part in parts)
        return _is_a_parameter(tensor) or any(map(self.parameters.get, storages))


def _is_a_parameter(tensor: torch.Tensor) -> bool:
    return issubclass(type(tensor), torch.nn.Parameter) or "_is_param" in vars(tensor)


def _is_scalers(source: Source) -> bool:
    return source.is_scalers


def _is_uninitialized(source: Source) -> bool:
    return source.cause is Cause.UNINITIALIZED


def watching_finder() -> Finder | None:
    is_idle = innermost_scope(Unwatched) or operators.is_tracing()
    return None if is_idle else operators.active_mode(Finder)


@contextlib.contextmanager
def finding() -> Iterator[None]:
    if operators.active_mode(Finder):
        yield
        return
    # Anomaly mode gives each derivative its forward line.
    checks_nans = torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()
    with torch.autograd.set_detect_anomaly(True, checks_nans), Finder():
        yield


def after_tolist(_: object, tensor: torch.Tensor) -> None:
    if finder := watching_finder():
        finder.check(_NUMBER, [tensor])


def after_scaling(_: object, scaler: Any, *args: object, **kwargs: object) -> None:
    if (finder := watching_finder()) and stored_attribute(scaler, "_enabled"):
        finder.scales_loss = True


def before_pass(t_outputs: Sequence[Any], *args: object, **kwargs: object) -> object:
    if (finder := watching_finder()) is None:
        return None
    if backward_graph.running_function() is None:
        finder.unchecked.clear()
        finder.check("the start of a backward pass", tensors_in([t_outputs, args[:1]]))
    enter_scope(Pass())
    return finder, t_outputs, kwargs.get("accumulate_grad")


def after_pass(gradients: Sequence[Any], state: tuple[Finder, Sequence[Any], bool]) -> None:
    finder, outputs, accumulates = state
    leaves = backward_graph.leaves_under(outputs) if accumulates else []
    parameters = list(filter(_is_a_parameter, leaves))
    if backward_graph.running_function() is not None:
        # What a nested pass hands on may yet be thrown away. Its parameters keep what they get.
        finder.unchecked += parameters
        return
    with operators.unobserved():
        for parameter in (*parameters, *finder.unchecked):
            for part in filter(operators.is_readable, operators.plain_parts(parameter)):
                finder.parameters[part.untyped_storage()] = True
        kept = [leaf.grad for leaf in (*leaves, *finder.unchecked)]
    finder.unchecked.clear()
    finder.check("a gradient", tensors_in([gradients, kept]))
