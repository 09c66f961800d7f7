"""Writes rows to a terminal. Nothing in the user's text is taken for markup or an escape code."""

import sys
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ._words import printable


class Printer:
    def __init__(self, file: TextIO | None) -> None:
        self._file = file or sys.stderr
        # So wide that rich never wraps or crops; a terminal folds long rows by itself.
        self._console = Console(file=self._file, width=100_000, height=25, force_jupyter=False)

    def say(self, text: str = "", style: str = "") -> None:
        self._write(Text(printable(text), style))

    def row(self, cells: tuple[str, ...], styles: tuple[str, ...]) -> None:
        self._write(Text("  ").join([Text(), *map(Text, map(printable, cells), styles)]))

    def table(self, title: str, rows: Iterable[tuple[str, ...]], styles: tuple[str, ...]) -> None:
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        for row in rows:
            table.add_row(*map(Text, map(printable, row), styles))
        self.say()
        self.say(title, "bold")
        self._write(table)

    def _write(self, renderable: Text | Table) -> None:
        with self._console.capture() as capture:
            self._console.print(renderable)
        text = "".join(line.rstrip() + "\n" for line in capture.get().split("\n")[:-1])
        encoding = self._console.encoding
        self._file.write(text.encode(encoding, "backslashreplace").decode(encoding))
        self._file.flush()
