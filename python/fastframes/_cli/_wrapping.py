"""Wraps a function of the standard library's, so that no traceback or signature shows it."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from .._core import Wrapper


def wrap(owner: object, name: str, **callbacks: Callable[..., Any]) -> None:
    """Gives a function the callbacks of a `Patch`, if this system has that function."""
    if (function := getattr(owner, name, None)) is None:
        return
    wrapper = Wrapper(function, show_fault, **callbacks)
    setattr(owner, name, wrapper)
    # `pickle` looks for a function in its own module, which for `os._exit` is `posix`.
    home = sys.modules.get(getattr(function, "__module__", None) or "")
    if home is not None and vars(home).get(name) is function:
        setattr(home, name, wrapper)


def show_fault(error: Exception) -> None:
    print("fastframes: the program goes on, but its report may be incomplete:", file=sys.__stderr__)
    traceback.print_exception(error, file=sys.__stderr__)
