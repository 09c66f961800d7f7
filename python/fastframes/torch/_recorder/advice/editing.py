"""An edit to paste, and what it takes to find its line in the user's source."""

import ast
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from ...._core import Frame
from ...._filter import UP_TO_INSTALLED
from ...._syntax import statements_of


class Edit(NamedTuple):
    words: str  # They name the line.
    code: str


def first_line_of(node: ast.stmt | ast.expr) -> int:
    """Where a statement starts, counting its decorators."""
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def nodes_of(filename: str) -> Iterator[ast.AST]:
    return itertools.chain(*map(ast.walk, statements_of(filename)))


def imports_torch(filename: str, above: int) -> bool:
    imports = (s for s in statements_of(filename) if isinstance(s, ast.Import) and s.lineno < above)
    names = (alias.asname or alias.name for each in imports for alias in each.names)
    return any(name.partition(".")[0] == "torch" for name in names)


def is_own(frame: Frame) -> bool:
    return not (UP_TO_INSTALLED.match(frame.filename) or frame.filename.startswith("<"))


def place_of(frame: Frame, line: int | None) -> str:
    return f"{os.path.basename(frame.filename)}:{line}"
