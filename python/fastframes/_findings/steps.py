"""A profile's steps, and the memory that grows from one to the next."""

from typing import NamedTuple

from .._core import Stack
from .provenance import Provenance

# What a step's time is split into, in the order in which it happens.
ACTIVITIES = ("data", "forward", "backward", "optimizer", "other")


class StepRecord(NamedTuple):
    """One step in a report. `Step` is its public form."""

    number: int
    seconds: float
    peak_bytes: int
    held_bytes: int
    compile_seconds: float = 0  # They are part of `seconds`.

    @property
    def is_steady(self) -> bool:
        return self.number > 0 and not self.compile_seconds


class SlowStep(NamedTuple):
    """A steady step that took much longer than most."""

    number: int
    stack: Stack  # It ends at the line that took most of the extra time, if one did.
    extra_seconds: float  # That line's.


class Steps(NamedTuple):
    records: tuple[StepRecord, ...] = ()
    ended_by: str = ""  # Such as "the optimizer's step".
    split: tuple[float, ...] = ()  # A steady step's seconds for each of `ACTIVITIES`.
    slow: tuple[SlowStep, ...] = ()

    @property
    def steady(self) -> list[StepRecord]:
        return [each for each in self.records if each.is_steady]


class Leak(NamedTuple):
    """Memory that grows in each steady step, and is all kept by one thing."""

    bytes_per_step: float
    made: Provenance  # The lines that make it, the one with the most first.
    keeper: str = ""  # A path such as "history[-1]". Empty if none was found.
    stored: tuple[Stack, ...] = ()  # The lines that store it there. Several are candidates.
    is_on_host: bool = False  # Only where a device has memory too.
    whose: str = ""  # In a report of a job: the process, unless it is the one whose steps it has.
