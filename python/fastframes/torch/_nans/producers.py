"""Describes what produced a NaN or an infinity."""

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .._layers.names import Layer
from .._stacks.current import CallSite
from .._watching.steps import Moment


class HowProduced(enum.Enum):
    """What is known of how a value arose. Each text ends a sentence that starts "The NaN"."""

    MADE = "was made by {operator}"
    CANDIDATE = "may have been made by {operator}"  # The remark says why that is not sure.
    LOADED = "came with the data of the tensor that was made"
    UNINITIALIZED = "lay in memory that nothing was seen to write, from {operator}"
    UNSEEN = "was not seen being made. It was first met in {operator}"
    HIDDEN = "was made or passed on"  # Inside a compiled graph that cannot be run again.
    COMPILER = "is only in the compiled code, since the unfused graph does not give it. It was made"


@dataclass(eq=False)
class Occurrence:
    """One time that a producer has made a NaN or an infinity."""

    serial: int
    moment: Moment | None
    dtype: str  # Of the result.
    ranges: tuple[tuple[float, float], ...]  # For each input: its least and greatest finite value.
    has_escaped: bool = False


class Producer(NamedTuple):
    """The operator and line that produced a NaN or an infinity, or at which it was first met."""

    how: HowProduced
    operator: str = ""
    site: CallSite = CallSite()
    derivative: str = ""  # The autograd node that ran the operator. `site` is its forward line.
    infinities: tuple["Producer", ...] = ()  # The producers of infinities that led to this NaN.
    from_scaler: bool = False  # Whether it may be the overflow that a `GradScaler` tries for.
    is_constant: bool = False  # Whether it was not computed, as by `empty` or `masked_fill`.
    remark: str = ""
    layer: Layer | None = None
    occurrence: Occurrence | None = None  # Only for a note. A label's producers have none.

    @property
    def operation(self) -> Hashable:
        """What stays the same whichever values it has met."""
        return self.site, self.derivative, self.layer, self.operator


Producers = tuple[Producer, ...]


def distinct(producers: Iterable[Producer]) -> Producers:
    return tuple(dict.fromkeys(producers))
