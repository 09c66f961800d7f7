"""The user's lines behind the kernels and statements of the code that Inductor has generated."""

import functools
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

from torch.fx import Node

from ..._findings.provenance import Provenance, merged
from .._internals.fx import ModulePath
from .._stacks.node_text import lacks_stack, read

_numbers = itertools.count()


class MapEntry(NamedTuple):
    """The user's lines for one kernel, statement or other part of a compiled graph.

    `key` is a kernel's name, a statement of the wrapper, an assert's message, a guard, the reason
    for leaving something out of a CUDA graph, or the digest of a text that torch has cached.
    """

    kind: Literal["kernel", "statement", "indexing", "assert", "guard", "skip", "quote"]
    key: str
    texts: tuple[str, ...]  # The `stack_trace` of each of its FX nodes.
    other_names: tuple[str, ...] = ()  # Only a kernel has these.
    shapes: str = ""  # Only an extern kernel has these.
    # Only a statement has these: its nodes' modules, and the index of the kernel that it launches.
    modules: tuple[ModulePath, ...] = ()
    kernel: int | None = None

    @property
    def where(self) -> Provenance:
        return merged(map(read, self.texts))


class SourceMap:
    """Maps a compiled graph's code to the user's lines.

    Two graphs may share their code, and differ in their lines, so each has a map of its own.
    """

    def __init__(
        self, entries: list[MapEntry] | None, why_missing: str = "", compiled: object = None
    ) -> None:
        self.is_known, self.entries = entries is not None, entries or []
        self.why_missing = why_missing  # Why code from a cache lacks lines, and how to get them.
        self.number = next(_numbers)
        self._file_stem = getattr(compiled, "cache_key", None)
        self._source: str = getattr(compiled, "source_code", None) or ""

    @functools.cached_property
    def statements(self) -> dict[int, str]:
        """The lines of the generated module, by number."""
        return dict(enumerate(map(str.strip, self._source.split("\n")), start=1))

    @functools.cached_property
    def _texts(self) -> dict[tuple[str, str | None], list[str]]:
        texts: dict[tuple[str, str | None], list[str]] = {}
        for entry in self.entries:
            for key in (entry.key, None):
                texts.setdefault((entry.kind, key), []).extend(entry.texts)
        return texts

    def of_kind(self, kind: str) -> list[MapEntry]:
        return [entry for entry in self.entries if entry.kind == kind]

    def texts(self, kind: str, key: str | None = None) -> list[str]:
        """The nodes' texts in the entries of one kind, and with one key if that is given."""
        return self._texts.get((kind, key), [])

    def lines(self, kind: str, key: str | None = None) -> Provenance:
        return merged(map(read, self.texts(kind, key)))

    def is_file(self, filename: str) -> bool:
        return Path(filename).stem == self._file_stem

    def statements_run_by(self, frames: Iterable[tuple[FrameType, int]]) -> list[str]:
        """The statements of this graph's wrapper code that any of these frames is running."""
        own = (lineno for frame, lineno in frames if self.is_file(frame.f_code.co_filename))
        return [self.statements[lineno] for lineno in own if lineno in self.statements]


def names_in(message: str, kernels: Iterable[str]) -> list[str]:
    """The generated kernels that a message mentions."""
    words = set(re.findall(r"\w+_\d+\b", message))
    return [name for name in dict.fromkeys(kernels) if name in words]


def texts_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The nodes' `stack_trace` texts, unique by identity, as equal ones may differ in columns."""
    texts = (
        node.meta["stack_trace"] for node in nodes if node.stack_trace and not lacks_stack(node)
    )
    return tuple({id(text): text for text in texts}.values())
