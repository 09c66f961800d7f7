"""Finds source text for the extension, which asks once for each code object."""

import codecs
import functools
import importlib.util
import linecache
import os
import sys
import tokenize  # noqa: F401
import traceback
from types import ModuleType, SimpleNamespace
from typing import Any

from ._core import SourceLines

# Reading source must import nothing: a child that was forked while another thread did so would wait
# for that import for ever. `linecache` needs `tokenize`, and these for a BOM or a coding line.
for _encoding in ("utf-8-sig", "ascii", "latin-1", "cp1252"):
    codecs.lookup(_encoding)


def read_source(filename: str, qualname: str, first_line: int) -> SourceLines:
    if not filename.startswith("<") and not _came_from_loader(filename):
        try:
            status = os.stat(filename)
        except (OSError, ValueError):
            pass
        else:
            return _read_file(filename, status.st_size, status.st_mtime_ns)
    return SourceLines(read_lines(filename, qualname, first_line))


@functools.lru_cache(maxsize=1024)
def _read_file(filename: str, size: int, modified: int) -> SourceLines:
    """Goes past `linecache`, whose list takes twice the time and five times the memory."""
    try:
        with open(filename, "rb", buffering=0) as file:
            return SourceLines(importlib.util.decode_source(file.read()))
    except (OSError, SyntaxError, ValueError):
        return SourceLines(read_lines(filename, "", 0))


def read_lines(filename: str, qualname: str, first_line: int) -> list[str]:
    linecache.checkcache(filename)
    if filename.startswith("<"):
        return linecache.getlines(filename) or _typed_lines(filename, qualname, first_line)
    lines = linecache.getlines(filename)
    return lines if lines and not _came_from_loader(filename) else _loader_lines(filename) or lines


def _came_from_loader(filename: str) -> bool:
    """Whether `linecache` has a file from a loader. It never finds such an entry stale."""
    entry: tuple[object, ...] = linecache.cache.get(filename, ())
    return len(entry) > 1 and entry[1] is None


def _typed_lines(filename: str, qualname: str, first_line: int) -> list[str]:
    """The source that was typed at the prompt or after `-c`, if this Python keeps it."""
    lookup = getattr(linecache, "_getlines_from_code", None)
    code = SimpleNamespace(co_filename=filename, co_qualname=qualname, co_firstlineno=first_line)
    return lookup(code) if lookup else []


def _loader_lines(filename: str) -> list[str]:
    """Source that only a module's loader can give, as in a zip import."""
    spec = _spec_of(filename)
    if spec is None or not hasattr(spec.loader, "get_source"):
        return []
    try:
        source = spec.loader.get_source(spec.name) or ""
    except (ImportError, OSError, SyntaxError, ValueError):
        return []
    return [line + "\n" for line in source.replace("\r\n", "\n").split("\n")] if source else []


def _spec_of(filename: str) -> Any:
    """The spec of the module that came from this file. The end of its path spells its name."""
    parts = os.path.splitext(filename)[0].removesuffix(os.sep + "__init__").split(os.sep)
    for name in ("__main__", *(".".join(parts[start:]) for start in range(len(parts)))):
        namespace = namespace_of(sys.modules.get(name))
        if namespace.get("__file__") == filename:
            return namespace.get("__spec__")
    return None


def namespace_of(module: object) -> dict[str, Any]:
    # Plain attribute access would make a lazy module load itself.
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def show_filename(filename: str) -> str:
    """A file's name as a traceback prints it. Some Pythons print `<stdin-1>` as `<stdin>`."""
    if not filename.startswith("<stdin"):
        return filename
    (row,) = traceback.format_list([(filename, 1, "", "")])
    return row.split('"')[1]
