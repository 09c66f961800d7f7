"""Finds the forward operation of the derivative that autograd is running."""

import bisect

from ..._core import enter_scope, innermost_scope, open_scopes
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
        if tracing := innermost_scope(_Tracing):
            tracing.tables.append(self)

    def add(self, text: str | None) -> None:
        self._next_numbers.append(autograd.next_sequence_number())
        self._texts.append(text)

    def correct(self, number: int, text: str) -> None:
        self._corrected[number] = text

    def of_running_derivative(self) -> str | None:
        """The text of the running derivative's forward node.

        None if that disagrees with torch's text, which is coarser but knows untraced operations.
        """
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


class _Tracing:
    """One call of a tracer's `trace`."""

    def __init__(self) -> None:
        self.tables: list[ForwardTexts] = []


def before_trace(*args: object, **kwargs: object) -> None:
    enter_scope(_Tracing())


def forward_text() -> str | None:
    """The running derivative's forward text: from the innermost trace that saw it, or torch's."""
    tables = [table for tracing in open_scopes(_Tracing) for table in tracing.tables]
    found = (table.of_running_derivative() for table in reversed(tables))
    return next(filter(None, found), None) or autograd.handed_forward_text()
