"""Every origin made inside a `record()` block, and the reports on them."""

import contextlib
import os
from collections.abc import Iterator
from typing import TextIO

from ..._findings import Failure, Finding, Report
from .. import _settings
from .._origins import Origin
from .journal import Entry, journal

_ORIGIN_KINDS = ("node", "symbol", "guard", "assert")


class Recording:
    """What was traced inside one `record()` block. It holds only text and stacks."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._failure: Failure | None = None

    @property
    def origins(self) -> list[Origin]:
        """The nodes, unbacked symbols, guards (Dynamo's too) and runtime asserts."""
        return [origin for origin in self._all() if origin.kind in _ORIGIN_KINDS]

    @property
    def graph_breaks(self) -> list[Origin]:
        """Of kind "graph_break", each named by its reason."""
        return [origin for origin in self._all() if origin.kind == "graph_break"]

    @property
    def recompiles(self) -> list[Origin]:
        """Of kind "recompile", each named by the guard that failed."""
        return [origin for origin in self._all() if origin.kind == "recompile"]

    def at(
        self, file: str | os.PathLike[str], line: int | None = None, *, callees: bool = False
    ) -> list[Origin]:
        """All that a line made, or a whole file; with `callees`, also through what it called.

        `file` is a path, or the end of one, such as "model.py".
        """
        if line is not None and (not isinstance(line, int) or isinstance(line, bool)):
            raise TypeError(f"line must be an int or None, not {type(line).__name__}")
        exact = (os.fspath(file), os.path.abspath(file))
        ending = os.sep + os.path.normpath(file)
        return [
            origin
            for origin in self._all()
            if any(
                line in (None, frame.lineno)
                and (frame.filename in exact or frame.filename.endswith(ending))
                for frame in (origin.stack if callees else origin.stack[-1:])
            )
        ]

    def print_summary(self, file: TextIO | None = None, *, redact: bool = False) -> None:
        """Print the table of lines, by default on standard error."""
        from ...report import _terminal

        _terminal.print_report(self._report(redact), file)

    def save_json(self, path: str | os.PathLike[str], *, redact: bool = False) -> None:
        """Write a report that `fastframes report` can render later."""
        from ...report import _json_format, _output

        _output.write_whole(path, _json_format.dumps(self._report(redact)))

    def save_html(self, path: str | os.PathLike[str], *, redact: bool = False) -> None:
        """Write the page, as one self-contained file."""
        from ...report import _output, _page

        _output.write_whole(path, _page.render([self._report(redact)]))

    def _repr_html_(self) -> str:
        from ...report import _page

        return _page.render_for_notebook(self._report(redact=False))

    def __iter__(self) -> Iterator[Origin]:
        return iter(self.origins)

    def __repr__(self) -> str:
        return f"<Recording of {len(self.origins)} origins>"

    def _findings(self) -> list[Finding]:
        return [entry.finding for entry in self._entries]

    def _all(self) -> Iterator[Origin]:
        for kind, name, stack, *_ in self._findings():
            yield Origin("guard" if kind == "specialization" else kind, name, stack)

    def _report(self, redact: bool) -> Report:
        from ...report import _build

        return _build.build_report("recording", self._findings(), self._failure, redact=redact)


@contextlib.contextmanager
def open_recording() -> Iterator[Recording]:
    recording = Recording()
    journal.open(recording._entries)
    try:
        yield recording
    except Exception as error:
        recording._failure = Failure.of(error, _settings.frame_filter)
        raise
    finally:
        journal.close(recording._entries)
