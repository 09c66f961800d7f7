"""Where the lines of an earlier run's source stand in a later one's."""

import difflib
import os

from .._core import Frame

_Lines = dict[int, str]


class Moves:
    def __init__(self, old: dict[str, _Lines], new: dict[str, _Lines]) -> None:
        self._old, self._new = old, new
        self._by_file: dict[str, dict[int, tuple[str, int]]] = {}

    def place_today(self, frame: Frame) -> tuple[str, int | None] | None:
        """None for a line that was changed or removed."""
        if frame.filename not in self._by_file:
            self._by_file[frame.filename] = self._moves_of(frame.filename)
        return self._by_file[frame.filename].get(frame.lineno or 0)

    def _moves_of(self, filename: str) -> dict[int, tuple[str, int]]:
        old = self._old.get(filename, {})
        texts = set(old.values())

        def likeness(name: str) -> tuple[bool, bool, int]:
            is_namesake = os.path.basename(name) == os.path.basename(filename)
            return name == filename, is_namesake, len(texts.intersection(self._new[name].values()))

        name = max(self._new, key=likeness, default="")
        new = self._new.get(name, {})
        matcher = difflib.SequenceMatcher(None, list(old.values()), list(new.values()))
        before, after = list(old), list(new)
        return {
            before[old_start + offset]: (name, after[new_start + offset])
            for old_start, new_start, size in matcher.get_matching_blocks()
            for offset in range(size)
        }
