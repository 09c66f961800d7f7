"""Writes rows that fit the terminal. The user's text is never taken for markup or an escape."""

import os
import re
import sys
import textwrap
from collections.abc import Container, Iterable
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ._remarks import Section
from ._words import clipped, location, printable

_WIDTH_OF_A_FILE = 100
_NARROWEST, _NARROWEST_SOURCE, _NARROWEST_PLACE = 60, 16, 24
_SOURCE_BESIDE = 36
_GAP = "  "
_GLUE = "\0"  # Stands for a space at which no line may break. Shown text has none.


class Printer:
    def __init__(self, file: TextIO | None) -> None:
        self._file = file or sys.stderr
        self._console = Console(file=self._file, force_jupyter=False, soft_wrap=True)
        is_known = self._console.is_terminal or os.environ.get("COLUMNS", "").isdecimal()
        self._width = self._console.width if is_known else _WIDTH_OF_A_FILE
        if self._width < _NARROWEST:  # Nothing would be left of a row, so let the terminal fold it.
            self._width = _WIDTH_OF_A_FILE * 10

    def say(
        self, text: str = "", style: str = "", indent: int = 0, most_lines: int | None = None
    ) -> None:
        """Wraps between words, so that a name stays whole even if it is wider than the terminal."""
        margin = " " * indent
        lines = textwrap.wrap(
            re.sub(r"(?<=\d) (?=[a-z])", _GLUE, self._shown(text)),
            self._width,
            initial_indent=margin,
            subsequent_indent=margin + _GAP,
            break_long_words=False,
            break_on_hyphens=False,
            max_lines=most_lines,
            placeholder=" ...",
        )
        self._write(Text("\n".join(lines).replace(_GLUE, " "), style))

    def heading(self, title: str) -> None:
        self.say()
        self.say(title, "bold")

    def section(self, section: Section) -> None:
        self.heading(section.heading)
        for text, frames in section.remarks:
            self.say(text, indent=2, most_lines=3)
            places = [location(each.filename, each.lineno) for each in frames]
            places = [f"  from {place}" if n else f"  {place}" for n, place in enumerate(places)]
            if rows := [(place, each.line) for place, each in zip(places, frames, strict=True)]:
                self.table(rows, ("cyan", "dim"))

    def table(
        self,
        rows: Iterable[tuple[str, ...]],
        styles: tuple[str, ...],
        kept: int = 0,
        figures: Container[int] = (),
        needs_source: bool = False,
    ) -> None:
        """Prints rows whose first cell is a file and line, and whose last is source text.

        Those two are shortened if a row is too wide. The first gives way so that the last can
        have `kept` columns. If the table `needs_source` and has too little room, each gets a line
        of its own. The columns of `figures` are aligned to the right.
        """
        shown = [list(map(self._shown, row)) for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
        between = sum(width + len(_GAP) for width in widths[1:-1])
        reserved = kept + len(_GAP) if kept else 0
        left = self._width - len(_GAP) - between - reserved
        for row in shown:
            row[0] = _with_fewer_folders(row[0], max(left, _NARROWEST_PLACE))
        widths[0] = max(cell_len(row[0]) for row in shown)
        room = self._width - widths[0] - between - 2 * len(_GAP)
        is_below = needs_source and room < min(_SOURCE_BESIDE, widths[-1])
        for *cells, source in shown:
            gaps = (
                " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=False)
            )
            padded = [
                gap + cell if n in figures else cell + gap
                for n, (cell, gap) in enumerate(zip(cells, gaps, strict=True))
            ]
            is_beside = not is_below and room >= min(_NARROWEST_SOURCE, cell_len(source))
            padded.append(_fitted(source, room) if is_beside and source else "")
            self._write(Text(_GAP).join([Text(), *map(Text, padded, styles)]))
            if source and not is_beside and (is_below or len(shown) == 1):
                self._write(Text(3 * _GAP + _fitted(source, self._width - 6), styles[-1]))

    def _shown(self, text: str) -> str:
        encoding = self._console.encoding
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)

    def _write(self, text: Text) -> None:
        text.rstrip()
        with self._console.capture() as capture:
            self._console.print(text)
        self._file.write(capture.get())
        self._file.flush()


def _fitted(text: str, room: int) -> str:
    """Clips a text to `room` columns of the terminal, where some characters take two."""
    length = room
    while cell_len(clipped(text, length)) > room:
        length -= 1
    return clipped(text, length)


def _with_fewer_folders(place: str, width: int) -> str:
    """Shortens a path to `width` from the middle. Its first folder, a library's, goes last."""
    first, *parts = place.split(os.sep)
    while cell_len(place) > width and len(parts) > 1:
        parts = parts[1:]
        place = os.sep.join([first, "...", *parts])
    indent = first[: len(first) - len(first.lstrip().removeprefix("from "))]
    return place if cell_len(place) <= width or not parts else indent + parts[-1]
