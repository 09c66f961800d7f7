"""Fast Python stack capture. The PyTorch integration is in `fastframes.torch`."""

from ._core import Frame, Stack, extract
from ._filter import FrameFilter
from ._stack import format_all

__all__ = ["Frame", "FrameFilter", "Stack", "extract", "format_all"]
