"""Fast Python stack capture. The PyTorch integration is in `fastframes.torch`.

PYTEST_DONT_REWRITE: pytest would warn if the package was imported before it loads our plugin.
"""

from ._core import Frame, Stack, extract
from ._filter import FrameFilter
from ._stack import format_all

__all__ = ["Frame", "FrameFilter", "Stack", "extract", "format_all"]
