"""Hands what the recorder's patches see to every recording that is open."""

import collections
import itertools
import threading
from collections.abc import Container
from typing import NamedTuple

from ..._findings import Finding
from .._graphs import NamedGraphs
from . import describe


class Entry(NamedTuple):
    serial: int
    thread: int
    finding: Finding


class Journal:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open: dict[int, list[Entry]] = {}
        self._serials = itertools.count()
        self._titles: collections.Counter[str] = collections.Counter()
        self._added_once: set[Finding] = set()

    def open(self, entries: list[Entry]) -> None:
        with self._lock:
            self._open[id(entries)] = entries
            self._added_once.clear()

    def close(self, entries: list[Entry]) -> None:
        with self._lock:
            del self._open[id(entries)]
            if not self._open:
                self._titles.clear()
                self._added_once.clear()

    def add(self, *findings: Finding) -> None:
        with self._lock:
            new = [Entry(self.mark(), threading.get_ident(), finding) for finding in findings]
            for entries in self._open.values():
                entries += new

    def add_once(self, finding: Finding) -> None:
        """Dynamo meets one graph break again in each function on the way to it."""
        key = finding._replace(stack=finding.stack[-1:], detail="")
        with self._lock:
            if key not in self._added_once:
                self._added_once.add(key)
                self.add(finding)

    def add_graph(self, title: str, graphs: NamedGraphs) -> None:
        with self._lock:
            self._titles[title] += 1
            count = self._titles[title]
        self.add(*describe.nodes(title if count == 1 else f"{title} #{count}", graphs))

    def findings(self) -> list[Finding]:
        """All that the oldest open recording holds."""
        with self._lock:
            return [entry.finding for entry in next(iter(self._open.values()), [])]

    def mark(self) -> int:
        return next(self._serials)

    def discard(self, mark: int, kinds: Container[str]) -> None:
        """Forget what this thread has added since `mark`, in an attempt that torch gave up."""
        thread = threading.get_ident()
        with self._lock:
            for entries in self._open.values():
                start = len(entries)
                while start and entries[start - 1].serial > mark:
                    start -= 1
                entries[start:] = [
                    e for e in entries[start:] if e.thread != thread or e.finding.kind not in kinds
                ]


journal = Journal()
