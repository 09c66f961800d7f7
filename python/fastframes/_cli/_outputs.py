"""The files that a command is to write."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from .._findings import Report
from ..report import _json_format, _output, _speedscope
from ..report._words import printable


class UsageError(Exception):
    def show(self) -> None:
        print(f"fastframes: error: {printable(str(self))}", file=sys.stderr)


class Outputs:
    """The paths given with `--json`, `--html` and `--speedscope`."""

    def __init__(self, json: str | None, html: str | None, speedscope: str | None) -> None:
        # Absolute, since a script may change its working folder.
        paths = [
            None if path is None else Path(path).absolute() for path in (json, html, speedscope)
        ]
        self.json, self.html, self.speedscope = paths

    def as_texts(self) -> list[str | None]:
        return [
            None if path is None else str(path) for path in (self.json, self.html, self.speedscope)
        ]

    def for_rank(self, rank: int | None, noun: str = "rank") -> "Outputs":
        def ranked(path: str | None) -> str | None:
            if path is None or rank is None or _output.is_device(Path(path)):
                return path
            stem, suffix = os.path.splitext(path)
            return f"{stem}.{noun}{rank}{suffix}"

        return Outputs(*map(ranked, self.as_texts()))

    def without_streams(self) -> "Outputs":
        """Leaves out each pipe or device, which can take only one report."""
        texts = self.as_texts()
        return Outputs(
            *(None if each and _output.is_device(Path(each)) else each for each in texts)
        )

    def for_drafts(self) -> "Outputs":
        return Outputs(self.without_streams().as_texts()[0], None, None)

    def check(self, inputs: Iterable[str]) -> None:
        """Raises a UsageError if a path cannot be written, or would overwrite what matters."""
        taken = {os.path.realpath(path) for path in inputs}
        for path in filter(None, (self.json, self.html, self.speedscope)):
            if os.path.realpath(path) in taken:
                raise UsageError(f"cannot write {path}: this command also reads or writes it")
            if path.suffix == ".py":
                raise UsageError(f"cannot write {path}: it is named like Python source")
            taken.add(os.path.realpath(path))
            try:
                _output.check_writable(path)
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None

    def write(self, reports: list[Report], on_page: list[Report] | None = None) -> bool:
        """Writes each file, even if another fails. Returns whether all were written.

        If there are reports `on_page`, the page shows those instead.
        """
        written = True
        for path in filter(None, (self.json, self.html, self.speedscope)):
            if path is self.json:
                text = _json_format.dumps(reports[0])
            elif path is self.speedscope:
                text = _speedscope.dumps(reports)
            else:
                from ..report import _page

                text = _page.render(on_page or reports)
            written &= write_or_tell(path, text)
        return written


def write_or_tell(path: Path, text: str) -> bool:
    try:
        _output.write_whole(path, text)
    except OSError as error:
        UsageError(f"cannot write {path}: {error.strerror}").show()
        return False
    return True
