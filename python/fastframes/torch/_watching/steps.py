"""Numbers the steps of a watched thread, by the same signs as a profile."""

from typing import NamedTuple

import torch

from .._layers.names import Layer, own_parameters
from .._layers.running import RunningLayers, outermost_call
from .._steps import Sign, StepCounter, living_optimizers, parameters_of

_MARK = "<fastframes has seen this call>"


class Moment(NamedTuple):
    """A point in a run. A later and better sign of a step's end may yet change its number."""

    clock: "StepClock"
    renumberings: int
    number: int


class StepClock:
    def __init__(self, layers: RunningLayers) -> None:
        self._layers, self._counter = layers, StepCounter()
        self._model: Layer | None = None  # The outermost module, until its call has been counted.
        self._awaits_backward = False

    def hear(self, sign: Sign, actor: object = None) -> None:
        self._counter.hear(sign, actor)

    def begin_pass(self) -> None:
        self._counter.expect(Sign.BACKWARD)

    def end_step(self) -> None:
        self.hear(Sign.CALL)

    def count_calls(self) -> None:
        """Notices between two operators that the outermost module has returned, or is called anew.

        Dynamo would see a hook or a patch on a module, so the call's frame gets a mark instead.
        """
        if self._counter.sign > Sign.MODULE:
            return
        call = outermost_call()
        if call and _MARK in call.f_locals:
            return
        # Up to the next call, what follows may be the loss of the same step.
        if self._model and (call or not self._awaits_backward):
            self.hear(Sign.MODULE, self._model.today())
            self._model = None
        if call:
            call.f_locals[_MARK] = True
            self._model = self._layers.of(call.f_locals["self"], None)
            self._awaits_backward = torch.is_grad_enabled()

    def now(self) -> Moment:
        return Moment(self, self._counter.renumberings, self._counter.running)

    def number_of(self, moment: Moment) -> int | None:
        """The step of a moment, as far as is known by now. None if the program shows no steps."""
        counter = self._counter
        if moment.renumberings != counter.renumberings:
            return 0
        if self._model and counter.first_round_awaits(Sign.MODULE, [self._model.today()]):
            return 0
        may_be_early = counter.sign < Sign.OPTIMIZER or counter.running == 1
        if may_be_early and counter.is_in_first_round(self._optimizers()):
            return 0
        return moment.number if counter.sign or self._model else None

    def _optimizers(self) -> list[object]:
        """Those of the models that have been called, if any have."""
        modules = (module for _, module in self._layers.living())
        known = {id(each) for module in modules for each in own_parameters(module).values()}
        found = living_optimizers()
        return [x for x in found if not known or not known.isdisjoint(map(id, parameters_of(x)))]
