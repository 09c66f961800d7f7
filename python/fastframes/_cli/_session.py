"""One process's share of `fastframes run`: when it starts to watch, and when it reports."""

import atexit
import contextlib
import os
import signal
import sys
import threading

from .. import _core
from .._core import Stack
from .._findings import Process, Report
from .._findings.processes import EXITED, RUNNING
from .._on_import import ImportWatcher, once_imported
from ..report._build import torchrun_rank
from . import _workers
from ._failures import BadEnd, Stacks
from ._job import VARIABLE, Settings
from ._lifecycle import Lifecycle
from ._publishing import Publisher
from ._signals import SignalHandlers, has_wakeup_file
from ._watch import Watch
from ._watchdog import Watchdog
from ._wrapping import show_fault

_DRAFT = "it is a draft, written while the process still ran"
sessions: list["Session"] = []


def join_job() -> None:
    """Starts a session in a child that has inherited a job, or in the root after `execv`."""
    if (settings := Settings.inherited()) is None or _workers.is_compile_worker():
        return
    session = Session(settings, runs_script=False)
    process = sys.modules.get("multiprocessing.process")
    if process and getattr(process.current_process(), "_inheriting", False):
        session.lifecycle.begin_with_target()  # So far, it only repeats its parent's imports.
    else:
        session.begin()


class Session:
    def __init__(self, settings: Settings, runs_script: bool) -> None:
        self._settings, self._runs_script = settings, runs_script
        self._watch = Watch(settings, self._on_first_entry, self._on_rank)
        self._signals = SignalHandlers(lambda n: self.finish(n, _core.stacks_of_threads()))
        self._waiting_for_torch: ImportWatcher | None = None
        self.lifecycle = Lifecycle(self)
        self._start_afresh()
        if not runs_script:
            self.lifecycle.follow_script()
        if (rank := torchrun_rank()) is not None and (self._is_root or rank != settings.rank):
            world_size = os.environ.get("WORLD_SIZE", "")
            self._set_rank(rank, int(world_size) if world_size.isdecimal() else None)
        # Registered early, so it runs late: after the script's threads and its own exit handlers.
        atexit.register(self._at_exit)
        sessions.append(self)

    def _start_afresh(self) -> None:
        self._process = Process(os.getpid())
        self._is_root = self._settings.root == os.getpid()
        self._publisher = Publisher(self._settings, self._is_root)
        self._watchdog = Watchdog(self, self._signals)
        self._writing = threading.RLock()
        self._has_begun = self._is_finished = self._has_news = self._has_parents_loop = False

    @property
    def is_gate(self) -> bool:
        return self._is_root and self._publisher.limits is not None

    def begin(self, is_loaders_worker: bool = False) -> None:
        """Watches the process from its import of torch on.

        We do not import torch, since the script may yet set the variables that it reads.
        """
        if self._has_begun or not (self._is_root or self._settings.follows_children):
            return
        self._has_begun = True
        if self._is_root:
            self._guard_report()
        if is_loaders_worker:
            _workers.before_each_compiled_call(self._watch.record)
            _workers.after_each_batch(self._report_news)
        elif self._runs_script or self._settings.follows_children:
            self._waiting_for_torch = once_imported("torch", self._start_watching)

    def step_aside(self) -> None:
        """Leaves the watching to a `fastframes run` in this process, or to a later `begin`."""
        if self._waiting_for_torch:
            self._waiting_for_torch.wait_for(())

    def _start_watching(self) -> None:
        self._watch.record()
        self._watch.measure()
        if self._is_root:
            self._save_first_draft()
        else:
            self._guard_report()

    def _report_news(self) -> None:
        """A loader ends its workers with no chance to report, so they do so as they go."""
        if self._has_news:
            self._has_news = False
            self._publisher.publish(self._report(EXITED, {}))
            self._watch.listen_again()

    def _guard_report(self) -> None:
        """From now on there is a report, however the process ends."""
        # With a parent's event loop, that parent would take a signal that we handle for its own.
        if not self._has_parents_loop:
            self._signals.turn_on()
        if self._is_root or self._process.rank is not None:
            self._save_first_draft()
        self._watchdog.start()

    def _on_first_entry(self) -> None:
        if self._process.id != os.getpid():  # Native code has forked.
            self._start_afresh()
        self._has_news = True
        if self._settings.follows_children:
            self._publisher.mark()

    def _on_rank(self, rank: int, world_size: int) -> None:
        if self._has_begun and self._process.rank is None and world_size > 1:
            self._set_rank(rank, world_size)
            self._save_first_draft()

    def _set_rank(self, rank: int, world_size: int | None) -> None:
        self._process = self._process._replace(rank=rank, world_size=world_size)
        self._settings = self._settings._replace(rank=rank, family=self._publisher.part.id)
        self._publisher.claim_rank(rank)
        if VARIABLE in os.environ:  # So that no child takes the inherited RANK for its own.
            os.environ[VARIABLE] = self._settings.as_variable()

    def before_fork(self) -> bool:
        return self._watchdog.stop()

    def after_fork(self, goes_on_watching: bool) -> None:
        if goes_on_watching:
            self._watchdog.start()

    def become_child(self) -> None:
        self.step_aside()
        self._signals.turn_off()
        self._watch.forget_parent()
        self._start_afresh()
        self._has_parents_loop = has_wakeup_file()

    def fail_with(self, error: BaseException) -> None:
        if not self._watch.bad_end:
            self._watch.fail_with(error)
        if self._watch.bad_end:
            self._watch.stop_measuring()

    def end_by(self, stop: SystemExit, called_at: Stack) -> BadEnd:
        return self._watch.end_by(stop, called_at)

    def end_with(self, end: BadEnd) -> None:
        self._watch.bad_end = self._watch.bad_end or end

    def after_script(self) -> None:
        """Stops measuring, unless Python will now wait for threads that go on working."""
        if all(each.daemon or each is threading.main_thread() for each in threading.enumerate()):
            self._watch.stop_measuring()

    def is_asked_for_draft(self) -> bool:
        return not self._is_root and self._publisher.folder.has_request()

    def _save_first_draft(self) -> None:
        """Writes one at once, or an earlier run's report would pass for this one's."""
        try:
            self.save_draft(_core.stacks_of_threads(), is_stuck=False)
        except Exception as fault:
            show_fault(fault)

    def save_draft(self, stacks: Stacks, is_stuck: bool, may_be_last: bool = False) -> None:
        with self._writing:
            if not self._is_finished and (may_be_last or self._publisher.takes_drafts):
                report = self._report(RUNNING, stacks, has_settled=is_stuck)
                report.gap = report.gap or _DRAFT
                self._publisher.publish_draft(report, may_be_last)

    def finish(self, signal_number: int = 0, stacks: Stacks | None = None) -> bool:
        """Writes the last report. Returns false if a gate fails a process that has succeeded."""
        with self._signals.held_back(), self._writing:
            if self._is_finished or self._process.id != os.getpid() or not self._has_begun:
                return True
            try:
                self.lifecycle.note_uncaught()
                self._watch.stop_measuring()
                ending = signal.Signals(signal_number).name if signal_number else EXITED
                return self._publisher.publish(self._report(ending, stacks or {}))
            except Exception as fault:
                show_fault(fault)
                return not self.is_gate
            finally:
                self._is_finished = True

    def _report(self, ending: str, stacks: Stacks, has_settled: bool = True) -> Report:
        title = self._settings.title if self._is_root else (sys.argv or ["-"])[0]
        return self._watch.report(title, self._process._replace(ending=ending), stacks, has_settled)

    def _at_exit(self) -> None:
        if self._process.id != os.getpid():
            return
        if self._is_root:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                sys.stdout.flush()  # So that the summary comes last where both streams meet.
        if not self.finish():
            _core.fail_at_exit()
        self._watchdog.stop()
        self._signals.turn_off()
        if self._watch.was_interrupted:
            # Python dies of SIGINT if the last source string it ran ended so, and imports run some.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")

    def exit_status(self, status: int) -> int:
        """Reports before `os._exit`, and returns the status to exit with."""
        if not self._watch.bad_end:
            stop = SystemExit(status)
            stop.__context__ = sys.exc_info()[1]
            self._watch.fail_with(stop, _core.extract())
        return status if self.finish() else 1

    def hand_over(self, is_sure_to_go_on: bool) -> str | None:
        """Reports before `execv`. Returns the job for the next program, if that is to have it."""
        with self._writing:
            if self._process.id != os.getpid() or not self._has_begun:
                return None
            self._publisher.hand_over(self._report(EXITED, {}), is_sure_to_go_on)
            return self._settings._replace(rank=self._publisher.inherited_rank).as_variable()

    def take_back(self) -> None:
        """Goes on after an `execv` that has failed."""
        if self._is_root:
            self._publisher.part.remove()
