"""Decides where a step ends, by the best sign that the program has given so far."""

import enum
import gc
import weakref
from typing import Any

import torch

from ._internals.target import Target
from ._reading import is_tensor, stored_attribute

_OPTIMIZER = Target("torch.optim.optimizer:Optimizer")
OPTIMIZER_STEP = _OPTIMIZER.member(
    "profile_hook_step", "def wrapper(", "self._optimizer_step_code()"
)
OPTIMIZER_STEPPED = _OPTIMIZER.member("_optimizer_step_code")  # Each step calls it at its end.


class Sign(enum.IntEnum):
    """What can end a step, from the weakest to the strongest."""

    NONE = 0
    MODULE = 1
    BACKWARD = 2
    OPTIMIZER = 3
    CALL = 4


SIGN_NAMES = {
    Sign.NONE: "",
    Sign.MODULE: "a call of the outermost module",
    Sign.BACKWARD: "a backward pass",
    Sign.OPTIMIZER: "the optimizer's step",
    Sign.CALL: "`recording.step()`",
}


class StepCounter:
    """When a better sign comes, all that was counted by worse ones becomes part of step 0."""

    def __init__(self) -> None:
        self.sign = Sign.NONE
        self.running = 0  # The number of the step that has not ended yet.
        self.renumberings = 0  # How often all that was counted has become part of step 0.
        # Of a round of several optimizers or models, the last ends the step.
        self._last_of_round: weakref.ref[Any] | None = None
        self._in_first_round: set[int] = set()
        self._since_last_end: set[int] = set()

    def expect(self, sign: Sign) -> None:
        """Hears that the program has this sign, though it has yet to end a step."""
        if sign > self.sign:
            self.sign, self.running, self._last_of_round = sign, 0, None
            self._in_first_round.clear()
            self.renumberings += 1

    def hear(self, sign: Sign, actor: object = None) -> bool:
        """Returns whether this ends a step. `actor` is the optimizer or the model, if any."""
        if sign < self.sign:
            return False
        self.expect(sign)
        last = self._last_of_round() if self._last_of_round else None
        if last is not None and last is not actor:
            if (
                self.running == 1
                and not self._since_last_end
                and id(actor) not in self._in_first_round
            ):
                self.running = 0  # The first round goes on.
                self.renumberings += 1
            elif id(actor) not in self._since_last_end:  # Or else it has replaced the last.
                self._since_last_end.add(id(actor))
                return False
        if self.running == 0:
            self._in_first_round.add(id(actor))
        self._last_of_round = None if actor is None else weakref.ref(actor)
        self._since_last_end.clear()
        self.running += 1
        return True

    def is_in_first_round(self, optimizers: list[object]) -> bool:
        """Whether step 0 is still running, given that the program has these optimizers."""
        if self.sign < Sign.OPTIMIZER:
            return bool(optimizers)
        return self.first_round_awaits(Sign.OPTIMIZER, optimizers)

    def first_round_awaits(self, sign: Sign, actors: list[object]) -> bool:
        """Whether step 0 will go on when one of these optimizers or models gives its sign."""
        may_go_on = self.sign is sign and self.running == 1 and not self._since_last_end
        return may_go_on and not self._in_first_round.issuperset(map(id, actors))


def living_optimizers() -> list[object]:
    """Finds the optimizers that exist, stepped or not. It searches the heap, so it is slow."""
    classes: list[type] = [torch.optim.Optimizer]
    for each in classes:  # It grows as we go.
        classes += type.__subclasses__(each)
    found = (x for x in gc.get_referrers(*classes) if issubclass(type(x), torch.optim.Optimizer))
    return [each for each in found if parameters_of(each)]  # A wrapper has none of its own.


def parameters_of(optimizer: object) -> list[torch.Tensor]:
    groups = stored_attribute(optimizer, "param_groups")
    dicts = (group for group in groups if type(group) is dict) if type(groups) is list else ()
    lists = (each for group in dicts if type(each := group.get("params")) is list)
    return [parameter for each in lists for parameter in each if is_tensor(parameter)]
