"""Hands what the recorder's patches see to every recording that is open."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ..._findings import Finding, Watched
from ..._findings.kinds import KINDS
from .. import _faults
from .._locks import fork_safe_lock
from .jobs import Job, running_job


class LoggedFinding(NamedTuple):
    """A finding in a recording's log, with its serial number, and its job."""

    serial: int
    job: Job | None
    finding: Finding
    key: Hashable = None  # For a kernel: what a profile knows it by.


class WayToBreak(NamedTuple):
    """The lines from the outermost compiled call to a graph break, which identify that break."""

    lines: Hashable
    columns: tuple[Hashable, ...]  # Only the innermost lines have any: those Dynamo traced.

    def is_among(self, others: "list[WayToBreak]") -> bool:
        """Whether one of `others`, which are on the same lines, agrees in every known column."""
        for other in others:
            pairs = zip(reversed(self.columns), reversed(other.columns), strict=False)
            if all(ours == theirs for ours, theirs in pairs):
                return True
        return False


class Search(Protocol):
    """A block such as `find_nans`, whose findings may still change while it is open."""

    end_step: Callable[[], None]

    def watched(self) -> Watched: ...
    def findings(self) -> list[Finding]: ...


@dataclass(eq=False)
class Log:
    """All that has been written for one recording."""

    entries: list[LoggedFinding] = field(default_factory=list)
    compiles: list[Job] = field(default_factory=list)
    ways_by_lines: dict[Hashable, list[WayToBreak]] = field(default_factory=dict)
    gap: str = ""  # Why some of what happened may be missing.
    missing: dict[str, None] = field(default_factory=dict)  # What this torch cannot tell, and why.
    lacks: set[str] = field(default_factory=set)  # The kinds of finding that it cannot tell.
    choices: set[tuple[str, str]] = field(default_factory=set)  # Each multi-kernel and its pick.
    searches: list[Search] = field(default_factory=list)  # Those that are open.
    watched: Watched = field(default_factory=Watched)  # By those that have ended.
    # Called once, as soon as there is a compile, a finding or a gap that a gate would need.
    on_first_entry: Callable[[], None] | None = None
    on_rank: Callable[[int, int], None] | None = None  # Called with the rank and the world size.

    def announce(self) -> None:
        if callback := self.on_first_entry:
            self.on_first_entry = None
            callback()

    def forget(self) -> None:
        """Drops all that has been recorded, as a forked child must with its parent's."""
        self.entries, self.compiles, self.ways_by_lines, self.choices = [], [], {}, set()
        self.searches, self.watched = [], Watched()


class Journal:
    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._open: list[Log] = []
        self._serials = itertools.count()
        self._names: collections.Counter[str] = collections.Counter()

    def write_to(self, logs: list[Log]) -> None:
        with self._lock:
            self._open = logs
            if not logs:
                self._names.clear()

    def note_gap(self, why: str) -> None:
        with self._lock:
            for log in self._open:
                log.gap = log.gap or why
                log.announce()

    def announce(self) -> None:
        with self._lock:
            for log in self._open:
                log.announce()

    @contextlib.contextmanager
    def reading_from(self, search: Search) -> Iterator[None]:
        """Gives a search's findings to each open recording that has none of its type yet."""
        with self._lock:
            logs = [log for log in self._open if type(search) not in map(type, log.searches)]
        end = functools.partial(self._end_search, search, logs)
        # Made now, since a fault in making it must not come once the program has run.
        end_safely = _faults.shielded(lambda: None, ("recorder",), "a search's end", before=end)
        try:
            for log in logs:
                log.searches.append(search)
            yield
        finally:
            end_safely()

    def _end_search(self, search: Search, logs: list[Log]) -> None:
        """Keeps only the findings, since a search may hold models and tensors."""
        found = [LoggedFinding(self.mark(), None, each) for each in search.findings()]
        for log in (each for each in logs if search in each.searches):  # A fork forgets them.
            log.searches.remove(search)
            log.entries += found
            log.watched = Watched.together([log.watched, search.watched()])

    def note_rank(self, rank: int, world_size: int) -> None:
        with self._lock:
            for log in self._open:
                if log.on_rank:
                    log.on_rank(rank, world_size)

    def note_missing(self, parts: list[str], kinds: set[str]) -> None:
        with self._lock:
            for log in self._open:
                log.missing.update(dict.fromkeys(parts))
                log.lacks |= kinds

    def note_choice(self, multi_kernel: str, kernel: str) -> None:
        with self._lock:
            for log in self._open:
                log.choices.add((multi_kernel, kernel))

    def add(self, *findings: Finding, job: Job | None = None, key: Hashable = None) -> None:
        """Adds findings to each open recording, under `job` or by default the running job."""
        with self._lock:
            job = job or running_job()
            new = [LoggedFinding(self.mark(), job, finding, key) for finding in findings]
            for log in self._open:
                log.entries += new
                log.announce()

    def add_once(self, way: WayToBreak, finding: Finding) -> None:
        with self._lock:
            for log in self._open:
                if not way.is_among(seen := log.ways_by_lines.setdefault(way.lines, [])):
                    seen.append(way)
                    log.entries.append(LoggedFinding(self.mark(), running_job(), finding))
                    log.announce()

    def add_compile(self, job: Job) -> None:
        with self._lock:
            for log in self._open:
                if job not in log.compiles:
                    log.compiles.append(job)
                    log.announce()

    def count(self, name: str) -> int:
        """Returns 0 the first time that it is given a name, then 1, and so on."""
        with self._lock:
            self._names[name] += 1
            return self._names[name] - 1

    def new_title(self, title: str) -> str:
        earlier = self.count(title)
        return f"{title} #{earlier + 1}" if earlier else title

    def mark(self) -> int:
        """Returns a new serial number, which is higher than that of any finding so far."""
        return next(self._serials)

    def discard(self, mark: int) -> None:
        """Forgets what the running job has added since `mark`, in an attempt that torch gave up.

        Problems, such as graph breaks, stay, since a graph break is what makes Dynamo start again.
        """
        job = running_job()
        with self._lock:
            for entries in (log.entries for log in self._open):
                start = len(entries)
                while start and entries[start - 1].serial > mark:
                    start -= 1
                entries[start:] = [
                    entry
                    for entry in entries[start:]
                    if entry.job is not job or KINDS[entry.finding.kind].is_problem
                ]


journal = Journal()
