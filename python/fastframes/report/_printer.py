"""Writes rows that fit the terminal. The user's text is never taken for markup or an escape."""

import os
import re
import sys
import textwrap
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ._remarks import Section
from ._words import clipped, location, printable

_WIDTH_OF_A_FILE = 100
_NARROWEST, _NARROWEST_SOURCE, _NARROWEST_PLACE = 60, 16, 20
_SOURCE_BESIDE = 36
_GAP = "  "
_LAST_PLACE = re.compile(r"(?<![^\s/\\])[^\s/\\]+:\d+$")  # Without its folders.
# Shown text has neither. The first stands for a space at which no line may break.
_GLUE, _FILLER = "\0", "\1"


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
        """Wraps between words. A path that is too wide for a line loses some of its folders.

        A text that is cut after `most_lines` keeps the file and line at its end.
        """
        margin = " " * indent
        room = self._width - indent - len(_GAP)
        words = (
            _with_fewer_folders(word, room) if os.sep in word else word
            for word in self._shown(text).split(" ")
        )
        # `textwrap` counts characters, so a wide one gets a filler for its second column.
        padded = "".join(c + _FILLER * (cell_len(c) - 1) for c in " ".join(words))
        place = _LAST_PLACE.search(padded)
        lines = textwrap.wrap(
            re.sub(r"(?<=\d) (?=[a-z])", _GLUE, padded),
            self._width,
            initial_indent=margin,
            subsequent_indent=margin + _GAP,
            break_on_hyphens=False,
            max_lines=most_lines,
            placeholder=f" ... {place[0][5 - room :]}" if place else " ...",
        )
        self.write(Text("\n".join(lines).replace(_GLUE, " ").replace(_FILLER, ""), style))

    def code(self, text: str, style: str, indent: int) -> None:
        """Prints text to be pasted, which must stay whole. It loses its indent to fit."""
        lines = list(map(self._shown, text.split("\n")))
        margin = " " * max(0, min(indent, self._width - max(map(cell_len, lines))))
        self.write(Text("\n".join(margin + line for line in lines), style))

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
        self, rows: Iterable[tuple[str, ...]], styles: tuple[str, ...], **layout: Any
    ) -> None:
        for row in self.laid_out(rows, styles, **layout):
            self.write(row)

    def laid_out(
        self,
        rows: Iterable[tuple[str, ...]],
        styles: tuple[str, ...],
        figures: Container[int] = (),
        needs_source: bool = False,
        callers: Container[int] = (),
    ) -> Iterator[Text]:
        """Aligns rows whose first cell is a file and line, and whose last is source text.

        Those two are shortened if a row is too wide. The rows of `callers` end in a file and line
        too, for which the first cell gives way, up to half of all columns. If the table
        `needs_source` and has too little room, each source gets a line of its own. The columns of
        `figures` are aligned to the right.
        """
        rows = list(rows)
        kept = max((len(row[-1]) for n, row in enumerate(rows) if n in callers), default=0)
        shown = [list(map(self._shown, row)) for row in rows]
        widths = self._narrowed(shown, kept, figures)
        room = self._width - sum(width + len(_GAP) for width in widths[:-1]) - len(_GAP)
        is_below = needs_source and room < min(_SOURCE_BESIDE, widths[-1])
        for number, (*cells, source) in enumerate(shown):
            fitted = _with_fewer_folders if number in callers else _fitted
            gaps = (" " * (w - cell_len(cell)) for cell, w in zip(cells, widths, strict=False))
            padded = [
                gap + cell if n in figures else cell + gap
                for n, (cell, gap) in enumerate(zip(cells, gaps, strict=True))
            ]
            is_beside = not is_below and room >= min(_NARROWEST_SOURCE, cell_len(source))
            padded.append(fitted(source, room) if is_beside and source else "")
            row = Text(_GAP).join([Text(), *map(Text, padded, styles)])
            row.rstrip()
            if source and not is_beside and (is_below or len(shown) == 1):
                row.append(f"\n{3 * _GAP}{fitted(source, self._width - 6)}", styles[-1])
            yield row

    def _narrowed(self, rows: list[list[str]], kept: int, figures: Container[int]) -> list[int]:
        """Shortens the cells before the last until they fit, and returns each column's width."""
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

        def room_for(column: int) -> int:
            others = (width + len(_GAP) for n, width in enumerate(widths[:-1]) if n != column)
            return self._width - len(_GAP) - sum(others)

        def shorten(column: int, shortened: Callable[[str, int], str], width: int) -> None:
            for row in rows:
                row[column] = shortened(row[column], width) if width > len("...") else ""
            widths[column] = max(cell_len(row[column]) for row in rows)

        reserved = min(kept, self._width // 2) + len(_GAP) if kept else 0
        shorten(0, _with_fewer_folders, max(room_for(0) - reserved, _NARROWEST_PLACE))
        for column in reversed(range(1, len(widths) - 1)):
            if column not in figures and room_for(column) < widths[column]:
                shorten(column, _fitted, room_for(column))
        shorten(0, _with_fewer_folders, room_for(0))
        return widths

    def _shown(self, text: str) -> str:
        encoding = self._console.encoding
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)

    def write(self, text: Text) -> None:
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
    if cell_len(place) <= width:
        return place
    name = parts[-1] if parts else first[len(indent) :]
    while cell_len(indent + name) > width and len(name) > len("..."):  # Its end has the line.
        name = "..." + name[4:]
    return indent + name
