"""Decides where a step ends, by the best sign that the program has given so far."""

import enum
import weakref
from typing import Any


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
        # Of a round of several optimizers or models, the last ends the step.
        self._last_of_round: weakref.ref[Any] | None = None
        self._in_first_round: set[int] = set()
        self._since_last_end: set[int] = set()

    def hear(self, sign: Sign, actor: object = None) -> bool:
        """Returns whether this ends a step. `actor` is the optimizer or the model, if any."""
        if sign < self.sign:
            return False
        if sign > self.sign:
            self.sign, self.running, self._last_of_round = sign, 0, None
            self._in_first_round.clear()
        last = self._last_of_round() if self._last_of_round else None
        if last is not None and last is not actor:
            if (
                self.running == 1
                and not self._since_last_end
                and id(actor) not in self._in_first_round
            ):
                self.running = 0  # The first round goes on.
            elif id(actor) not in self._since_last_end:  # Or else it has replaced the last.
                self._since_last_end.add(id(actor))
                return False
        if self.running == 0:
            self._in_first_round.add(id(actor))
        self._last_of_round = None if actor is None else weakref.ref(actor)
        self._since_last_end.clear()
        self.running += 1
        return True
