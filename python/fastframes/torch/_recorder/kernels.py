"""Records Inductor's kernels, and charges generating and compiling them to their lines."""

import linecache
import sys
from typing import Any

from ..._core import enter_scope, innermost_scope
from ..._findings import Finding
from .._downstream import codegen
from .._downstream.compiled import HOW_TO_GET_LINES, rows_of
from .._downstream.kernel_errors import provenance_in
from .._downstream.rows import Row, texts_of
from .._internals import inductor
from .._side_table import SideTable
from . import timing
from .journal import journal

_recorded: SideTable[bool] = SideTable()


class _Waiting:
    """Inductor waits for the kernels of one generated module, whose globals name their futures."""

    def __init__(self, module_globals: dict[str, object]) -> None:
        self.names: SideTable[str] = SideTable()
        for name, future in inductor.futures_in(module_globals):
            self.names[future] = name


def after_first_use(_: None, compiled: Any, *args: object, **kwargs: object) -> None:
    if _recorded.get(compiled):
        return
    _recorded[compiled] = True
    rows = rows_of(compiled)
    if rows is None:
        rows = [Row("kernel", name, ()) for name in inductor.kernel_names_in(compiled)]
    is_fresh = (build := codegen.running_build()) and build.rows is not None
    for row in rows:
        if row.kind == "kernel":
            where = provenance_in([row], *row[:2])
            detail = "" if where or is_fresh else HOW_TO_GET_LINES
            journal.add(Finding("kernel", row.key, where, detail))


def before_generating(scheduler: object, node: object) -> None:
    timing.charge(frozenset(texts_of(codegen.nodes_of(node))))


def _charge_kernel(name: str | None) -> timing.Paused | None:
    build = codegen.running_build()
    return timing.charge(frozenset(build.texts_of_kernel(name) if build else ()), "kernel_compiler")


def before_compiling(*args: object, **kwargs: object) -> timing.Paused | None:
    """The generated module asks for each kernel on the line that names it."""
    frame = sys._getframe(1)
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return _charge_kernel(inductor.kernel_defined_by(line))


def before_building(builder: object) -> timing.Paused | None:
    return _charge_kernel(None) if inductor.builds_shared_header(builder) else None


def before_waiting_for_all(compiler: object, scope: dict[str, object]) -> None:
    enter_scope(_Waiting(scope))


def before_waiting(future: object, *args: object, **kwargs: object) -> timing.Paused | None:
    waiting = innermost_scope(_Waiting)
    return _charge_kernel(waiting.names.get(future) if waiting else None)
