"""Finds the user's lines to charge for each statement of the wrapper code that Inductor writes."""

from typing import NamedTuple

from ..._core import Frame
from ..._findings.provenance import NO_KNOWN_LINE, Provenance
from .._inductor.compiled import source_map_of
from .._inductor.source_map import MapEntry
from .._inductor.torch_api import wrapper_code
from .._internals.fx import ModulePath


class Statement(NamedTuple):
    """The user's lines behind one statement of wrapper code."""

    where: Provenance = NO_KNOWN_LINE
    kernel: str = ""  # The generated kernel that it launches. Kineto sees a library's kernels.
    # For an allocation: the last kernel to fill that memory, which gets reused.
    holders: "Statement | None" = None
    modules: tuple[ModulePath, ...] = ()
    launch: tuple[int, int] | None = None  # Its source map's number, and its kernel's index there.


class WrapperCode:
    """The statements of one compiled graph that do any work."""

    def __init__(self, compiled: object) -> None:
        source_map = self._source_map = source_map_of(compiled)
        self.has_lines = source_map.is_known
        entries = {entry.key: entry for entry in source_map.of_kind("statement")}

        def statement(text: str) -> Statement:
            entry = entries.get(text, MapEntry("statement", text, ()))
            launch = None if entry.kernel is None else (source_map.number, entry.kernel)
            where, kernel = (
                source_map.lines("statement", text),
                wrapper_code.generated_kernel_in(text),
            )
            return Statement(where, kernel, modules=entry.modules, launch=launch)

        self._statements = {
            lineno: statement(text)
            for lineno, text in source_map.statements.items()
            if wrapper_code.does_work(text)
        }
        for lineno, fillers in wrapper_code.fillers_of_buffers(source_map.statements).items():
            first, last = map(statement, fillers)
            self._statements[lineno] = Statement(first.where, holders=last, modules=first.modules)

    def statement_at(self, frame: Frame) -> Statement | None:
        """Returns the statement that a frame is at, or None if the frame runs other code."""
        if not self._source_map.is_file(frame.filename):
            return None
        return self._statements.get(frame.lineno or 0, Statement())
