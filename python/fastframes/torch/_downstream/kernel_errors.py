"""Notes for errors in Inductor's generated code. A call that succeeds runs no Python of ours."""

import os
import traceback
from collections.abc import Iterable

from ..._core import enter_scope
from ..._provenance import Provenance, merged
from .._errors.notes import add_note, blaming, notes_on
from .._errors.shared_bodies import as_called_from
from .._internals import inductor
from .._side_table import SideTable
from .._stacks.node_text import read
from . import codegen
from .compiled import HOW_TO_GET_LINES, rows_of
from .rows import Row


def provenance_in(rows: Iterable[Row], kind: str, key: str) -> Provenance:
    return merged(read(text) for row in rows if row[:2] == (kind, key) for text in row.texts)


def note_failed_call(
    error: BaseException, compiled: object, /, *args: object, **kw: object
) -> None:
    if not isinstance(error, Exception) or notes_on(error):
        return
    frames = traceback.walk_tb(error.__traceback__)
    statements = [inductor.statement_of(compiled, f.f_code.co_filename, line) for f, line in frames]
    if running := list(filter(None, statements)):
        rows = rows_of(compiled)
        note = HOW_TO_GET_LINES if rows is None else _note_for(error, running, rows)
        if note:
            add_note(error, note)


def _note_for(error: Exception, running: list[str], rows: list[Row]) -> str | None:
    *callers, statement = running
    if statement.startswith("raise "):
        return _note_for_assert(error, rows)
    name = inductor.function_called_by(statement)
    is_kernel = any(row[:2] == ("kernel", name) for row in rows)
    where = provenance_in(rows, "statement", statement)
    if inductor.is_bad_index(error):
        where = provenance_in(rows, "indexing", statement) or where
    for caller in reversed(callers):
        body = inductor.function_called_by(caller)
        calls = [row.key for row in rows if inductor.function_called_by(row.key) == body]
        all_calls = merged(provenance_in(rows, "statement", each) for each in calls).stacks
        where = as_called_from(provenance_in(rows, "statement", caller).stack, all_calls, where)
    if len(where.stacks) > 1:
        what = f"the kernel {name}" if is_kernel else "this step"
        return blaming(
            f"The failing operation cannot be singled out. It is one of {what}, made", where
        )
    if not where:
        return HOW_TO_GET_LINES if is_kernel else None
    return blaming(f"The failing operation{f', in {name},' * is_kernel} was made", where)


def _note_for_assert(error: BaseException, rows: list[Row]) -> str | None:
    where = provenance_in(rows, "assert", inductor.failed_assert_in(error))
    return blaming("The failing assert was made", where) if where else None


# AOTInductor. A package is known by its file, as long as that stays as it was written.
_MAX_PACKAGES = 100
_asserts_by_file: dict[tuple[int, ...], list[Row]] = {}
_asserts_by_model: SideTable[list[Row]] = SideTable()


def _identity_of(path: object) -> tuple[int, ...] | None:
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def before_packaging(*args: object, **kwargs: object) -> codegen.Packaging:
    return enter_scope(codegen.Packaging())


def after_packaging(path: object, builds: codegen.Packaging) -> None:
    if identity := _identity_of(path):
        _asserts_by_file[identity] = [row for build in builds for row in build.asserts]
    for oldest in list(_asserts_by_file)[:-_MAX_PACKAGES]:
        _asserts_by_file.pop(oldest, None)


def after_loading_package(model: object, path: object, *args: object, **kwargs: object) -> None:
    if rows := _asserts_by_file.get(_identity_of(path) or ()):
        _asserts_by_model[model] = rows


def note_failed_package(error: BaseException, model: object, /, *a: object, **kw: object) -> None:
    if note := _note_for_assert(error, _asserts_by_model.get(model) or []):
        add_note(error, note)
