"""Finds the forward operation of the derivative that autograd is running."""

import bisect
import threading
import weakref

from .._internals import autograd


class ForwardTexts:
    """The stacks of one trace's nodes.

    Autograd numbers its functions in the order it makes them. Noting the next free number at each
    node tells later which node a function came from.
    """

    def __init__(self) -> None:
        self._next_numbers = [autograd.next_sequence_number()]
        self._texts: list[str | None] = [None]
        self._corrected: dict[int, str] = {}
        _tracing.tables.add(self)

    def add(self, text: str | None) -> None:
        self._next_numbers.append(autograd.next_sequence_number())
        self._texts.append(text)

    def correct(self, number: int, text: str) -> None:
        self._corrected[number] = text

    def of_running_derivative(self) -> str | None:
        """None if it disagrees with torch's, which is coarser but knows untraced operations."""
        derivative = autograd.running_derivative()
        if derivative is None:
            return None
        number, numbered_afterwards = derivative
        index = bisect.bisect_right(self._next_numbers, number)
        if index > 0 and numbered_afterwards:
            index -= 1
        text = self._texts[index] if index < len(self._texts) else None
        agrees = text and text.strip().startswith((autograd.handed_forward_text() or "").strip())
        return self._corrected.get(number, text) if agrees else None

    @property
    def first_number(self) -> int:
        return self._next_numbers[0]


class _Tracing(threading.local):
    def __init__(self) -> None:
        self.tables: weakref.WeakSet[ForwardTexts] = weakref.WeakSet()


_tracing = _Tracing()


def forward_text() -> str | None:
    """From the innermost trace that saw the forward operation, or else from torch."""
    tables = sorted(_tracing.tables, key=lambda table: -table.first_number)
    found = (table.of_running_derivative() for table in tables)
    return next(filter(None, found), None) or autograd.handed_forward_text()
