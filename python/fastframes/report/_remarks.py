"""Sentences that lead up to lines, which the summary and the page both show."""

from typing import NamedTuple

from .._core import Frame, Stack
from ._lines import is_in_library

_MOST_FRAMES = 3


class Remark(NamedTuple):
    """A sentence, and the lines that it leads up to: the innermost, and then its callers."""

    text: str
    frames: tuple[Frame, ...] = ()


class Section(NamedTuple):
    heading: str
    remarks: list[Remark]


def innermost_frames(stack: Stack) -> tuple[Frame, ...]:
    """A stack's last frame, and then the nearest that are the user's own, if it has any."""
    frames = list(stack)[::-1]
    own = [frame for frame in frames if not is_in_library(frame.filename)]
    return tuple(dict.fromkeys([*frames[:1], *(own or frames)]))[:_MOST_FRAMES]
