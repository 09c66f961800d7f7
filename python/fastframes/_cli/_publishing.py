"""Takes one process's report to where it belongs: the job's folder, the files, and the terminal."""

import contextlib
import dataclasses
import os
import shutil
import sys
from collections.abc import Iterator

from .._findings import Report
from .._findings.processes import EXITED
from ..report import _build, _gate
from ..report._build import torchrun_rank
from ..report._merge import has_content, merged
from ._job import JobFolder, PartFiles, Settings
from ._outputs import Outputs

# Taken before the script's folder comes first, which may hold a `rich.py`.
_IMPORT_PATH = sys.path[:] if getattr(sys.flags, "safe_path", False) else sys.path[1:]


class Publisher:
    def __init__(self, settings: Settings, is_root: bool) -> None:
        self._settings, self._is_root = settings, is_root
        self.folder = JobFolder(settings.folder)
        self.part = PartFiles(settings.folder, settings.family)
        self.inherited_rank = settings.rank
        # Below torchrun, each rank is a command of its own, and the whole of its job.
        self._is_ranks_command = is_root and torchrun_rank() is not None
        self._outputs = Outputs(*settings.outputs)
        self.limits = _gate.limits_for_command(settings.fail_on, settings.min_compiles)

    @property
    def takes_drafts(self) -> bool:
        return not self._is_root or self._outputs.for_drafts().json is not None

    def mark(self) -> None:
        if not self._is_root and self.folder.is_open():
            self.part.mark()

    def claim_rank(self, rank: int) -> None:
        if not self._is_root and self.folder.is_open():
            self.part.claim_rank(rank)

    def publish_draft(self, own: Report, may_be_last: bool) -> None:
        """Writes the JSON alone, unless the process is about to be killed."""
        if self._is_root and may_be_last:
            self._publish_job(own, self.folder.reports())
            return
        outputs = self._outputs if may_be_last else self._outputs.for_drafts()
        self._write_ranks_files(own, outputs)
        if self._is_root:
            parts = self.folder.reports()
            self._write(
                self._of_job(outputs, own, parts), [merged(self._as_parent(own, parts), parts)]
            )
        elif self.folder.is_open():
            self.part.write(own)

    def publish(self, own: Report) -> bool:
        """Returns false if the process has succeeded, and the gate fails the job."""
        if not self._is_root:
            self._publish_child(own)
            return True
        has_succeeded = own.processes[0].ending == EXITED and own.failure is None
        try:
            parts = self.folder.last_reports(may_finish=has_succeeded)
        except OSError as error:
            parts, own.gap = [], f"the reports of child processes were lost: {error.strerror}"
        try:
            whole = self._publish_job(own, parts)
        finally:
            shutil.rmtree(self._settings.folder, ignore_errors=True)
        if os.path.isdir(self._settings.outer_folder):
            PartFiles(self._settings.outer_folder).write(whole)
        if not (has_succeeded and self.limits and (verdict := _gate.verdict(whole, self.limits))):
            return True
        print(f"\nfastframes: {verdict}", file=sys.__stderr__, flush=True)
        return False

    def hand_over(self, own: Report, is_sure_to_go_on: bool) -> None:
        """Reports before `execv`. After the root's, the next program sums up, if it is Python."""
        if not self._is_root:
            self._publish_child(own)
            return
        parts = self.folder.reports()
        self.part.write(own)
        self._publish_job(own, parts, prints=not is_sure_to_go_on)

    def _publish_child(self, own: Report) -> None:
        self._write_ranks_files(own, self._outputs)
        if not has_content(own) and not own.processes[0].threads:
            self.part.remove()
        elif self.folder.is_open():
            self.part.write(own)
        elif own.findings or own.compiles:
            label = own.processes[0].label
            print(
                f"fastframes: {label} outlived the run, whose report lacks it", file=sys.__stderr__
            )

    def _publish_job(self, own: Report, parts: list[Report], prints: bool = True) -> Report:
        self._write_ranks_files(own, self._outputs)
        outputs, own = self._of_job(self._outputs, own, parts), self._as_parent(own, parts)
        whole = self._completed(merged(own, parts))
        sides = [self._completed(each) for each in _by_rank(own, parts)]
        with _our_own_imports():
            from ..report import _terminal

            outputs.write([whole], on_page=sides)
            if prints:
                _terminal.print_report(whole, ranks=sides)
        return whole

    def _is_launcher(self, own: Report, parts: list[Report]) -> bool:
        """Whether its RANK is a machine's, as in a pod: it starts ranks, and joins no group."""
        has_ranks = any(each.rank is not None for each in parts)
        return self._is_ranks_command and has_ranks and own.processes[0].groups is None

    def _as_parent(self, own: Report, parts: list[Report]) -> Report:
        if not self._is_launcher(own, parts):
            return own
        return dataclasses.replace(own, rank=None, processes=[own.processes[0]._replace(rank=None)])

    def _of_job(self, outputs: Outputs, own: Report, parts: list[Report]) -> Outputs:
        if self._is_launcher(own, parts):
            return outputs.for_rank(own.rank or None, "node")
        return outputs.for_rank(own.rank) if self._is_ranks_command else outputs

    def _write_ranks_files(self, own: Report, outputs: Outputs) -> None:
        outputs = outputs.without_streams().for_rank(own.rank)
        if own.rank is not None and not self._is_ranks_command and any(outputs.as_texts()):
            family = [each for each in self.folder.reports(self.part.id) if each.rank is None]
            self._write(outputs, [merged(own, self.folder.earlier_reports(own.rank) + family)])

    def _write(self, outputs: Outputs, reports: list[Report]) -> None:
        if outputs.html:
            with _our_own_imports():
                outputs.write(list(map(self._completed, reports)))
        elif outputs.json or outputs.speedscope:
            outputs.write(list(map(self._completed, reports)))

    def _completed(self, report: Report) -> Report:
        return _build.completed(report, redact=self._settings.redact, script=self._settings.script)


def _by_rank(own: Report, parts: list[Report]) -> list[Report]:
    """A report for each rank, with all its restarts, and one for the rest. Empty without ranks."""
    ranks: dict[int, list[Report]] = {}
    for each in reversed((own, *parts)):
        if each.rank is not None:
            ranks.setdefault(each.rank, []).append(each)
    if len(ranks) < 2:
        return []
    first, *others = [each for each in (own, *parts) if each.rank is None] or [Report("", [])]
    rest = merged(first, others)
    return [merged(last, earlier) for _, (last, *earlier) in sorted(ranks.items())] + [rest] * bool(
        rest.findings or rest.compiles
    )


@contextlib.contextmanager
def _our_own_imports() -> Iterator[None]:
    """Undoes what the script may have done to the import path and to standard error."""
    sys.path[:0] = _IMPORT_PATH
    try:
        with contextlib.redirect_stderr(sys.__stderr__):
            yield
    finally:
        for folder in _IMPORT_PATH:
            with contextlib.suppress(ValueError):
                sys.path.remove(folder)
