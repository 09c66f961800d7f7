"""The results that `fastframes.torch` hands to users."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import Stack


class Origin(NamedTuple):
    """Where one thing came from.

    `kind` is such as "node", "symbol", "guard" or "assert", and `stack` holds the user's frames.
    """

    kind: str
    name: str
    stack: Stack


class Step(NamedTuple):
    """One step of a profile. `seconds` includes compiling, and `held_bytes` is at its end."""

    index: int  # type: ignore[assignment]
    seconds: float
    peak_bytes: int
    held_bytes: int


class Kernel(NamedTuple):
    """One call in Inductor's code. `stacks` has one for each line whose work it does.

    `phase` is "forward" or "backward".
    """

    name: str
    stacks: list[Stack]
    phase: str = "forward"


@dataclass(frozen=True)
class Compile:
    """One attempt of Dynamo's to compile a function, or one export."""

    id: str
    function: str
    stack: Stack
    reasons: list[Origin] = field(default_factory=list)
    outcome: str = "compiled"
    why: str = ""
    _phases: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def seconds(self) -> float:
        return sum(self._phases.values())

    @property
    def phases(self) -> dict[str, float]:
        return dict(self._phases)
