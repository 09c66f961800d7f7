"""What the processes of one `fastframes run` share: its options, and a folder for their reports.

A child finds both in one environment variable. It leaves its report in the folder as a part, and
the first process, the root, puts the parts together.
"""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from .._findings import Process, Report, Watched
from .._findings.processes import RUNNING
from ..report import _json_format, _output
from ..report._limits import ReportError

VARIABLE = "FASTFRAMES_JOB"
_SECONDS_TO_ANSWER, _SECONDS_TO_FINISH = 3, 30


class Settings(NamedTuple):
    """The options of `fastframes run`, and where a process stands in the job."""

    title: str
    script: str | None
    include: list[str]
    exclude: list[str]
    outputs: list[str | None]
    profile: bool
    steps: tuple[int, int] | None
    detect_anomaly: bool
    find_nans: bool
    keep_going: bool
    find_lost_gradients: bool
    redact: bool
    fail_on: list[str]
    min_compiles: int | None
    follows_children: bool
    root: int  # Its process id.
    folder: str
    outer_folder: str = ""  # If the command itself runs below another.
    # Of the nearest process above that is a rank.
    rank: int | None = None
    family: str = ""

    @classmethod
    def inherited(cls) -> "Settings | None":
        """None if there is no job, or if it has ended or is on another machine."""
        if VARIABLE not in os.environ:
            return None
        settings = cls(**json.loads(os.environ[VARIABLE].partition(" ")[2]))
        return settings if os.path.isdir(settings.folder) else None

    def as_variable(self) -> str:
        """The root's id comes first, where `_fastframes_startup` reads it without parsing."""
        return f"{self.root} {json.dumps(self._asdict())}"


class PartFiles:
    """One process's files in the job's folder. Their name starts with that of its rank's."""

    def __init__(self, folder: str, family: str = "") -> None:
        self.id = f"{os.getpid()}x{os.urandom(4).hex()}"
        self._stem = os.path.join(folder, f"{family}-{self.id}")
        self._is_final = False

    def mark(self) -> None:
        """Notes that there is something to report, so that a death before that is a gap."""
        Path(f"{self._stem}.mark").touch()
        if self._is_final:  # It no longer is.
            Path(f"{self._stem}.json").unlink(missing_ok=True)

    def write(self, report: Report) -> None:
        _output.write_whole(f"{self._stem}.json", _json_format.dumps(report))
        self._is_final = not report.is_draft

    def claim_rank(self, rank: int) -> None:
        Path(f"{self._stem}.rank{rank}").touch()

    def remove(self) -> None:
        for suffix in ("json", "mark"):
            Path(f"{self._stem}.{suffix}").unlink(missing_ok=True)


class JobFolder:
    def __init__(self, path: str) -> None:
        self._path, self._request = Path(path), Path(path, "request")

    def is_open(self) -> bool:
        return self._path.is_dir()

    def has_request(self) -> bool:
        """Whether the root is about to end, and wants a draft from each child that still runs."""
        return self._request.exists()

    def reports(self, family: str | None = None) -> list[Report]:
        """The parts of the whole job, or those of the processes below one rank, oldest first."""
        names = self._path.glob("*-*" if family is None else f"{family}-*")
        stems = {path.with_suffix("") for path in names if path.suffix in (".json", ".mark")}
        found = filter(None, map(_read_part, stems))
        return sorted(found, key=lambda report: report.processes[0].time)

    def earlier_reports(self, rank: int) -> list[Report]:
        """The parts of the processes that had this rank before a restart, and their children's."""
        found = []
        for stem in (path.with_suffix("") for path in self._path.glob(f"*.rank{rank}")):
            if (report := _read_part(stem)) and report.processes[0].id != os.getpid():
                children = self.reports(stem.name.rpartition("-")[2])
                found += [report, *(each for each in children if each.rank is None)]
        return found

    def last_reports(self, may_finish: bool) -> list[Report]:
        """The parts, after each child that still runs has had the time to bring its own up to date.

        If they `may_finish`, as after the root's success, ranks get longer. Lightning's first rank
        does not wait for the others.
        """
        asked_at = time.time()
        self._request.touch()
        written = None
        while True:
            if written != (written := self._path.stat().st_mtime_ns):
                reports = self.reports()
            waited = time.time() - asked_at
            running = [each.processes[0] for each in reports if each.is_draft]
            if not any(_is_awaited(each, asked_at, waited, may_finish) for each in running):
                return self.reports() if running else reports
            time.sleep(0.1)


def _is_awaited(child: Process, asked_at: float, waited: float, may_finish: bool) -> bool:
    if not _is_alive(child.id):
        return False
    has_answered = child.time >= asked_at
    if has_answered and may_finish and child.rank is not None:
        return waited < _SECONDS_TO_FINISH
    return waited < _SECONDS_TO_ANSWER and (not has_answered or child.rank is not None)


def _is_alive(process: int) -> bool:
    if os.name == "posix":  # On Windows, asking would send Ctrl-C.
        try:
            os.kill(process, 0)
        except OSError:
            return False
    return True


def _read_part(stem: Path) -> Report | None:
    """Reads a part. It has a gap only if its process had something that it did not report."""
    is_marked, report = stem.with_suffix(".mark").exists(), None
    with contextlib.suppress(OSError, ReportError):
        report = _json_format.loads(stem.with_suffix(".json").read_bytes())
    if report is None and is_marked:
        process = Process(int(stem.name.rpartition("-")[2].partition("x")[0]), ending=RUNNING)
        report = Report("", [], watched=Watched(), processes=[process])
    if report and report.is_draft:
        why = "has compiled or found something, and died or still ran before it reported"
        report.gap = f"{report.processes[0].label} {why}" if is_marked else ""
    return report
