"""Turns on what the options ask for in one process, and makes that process's report."""

import contextlib
import itertools
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import _core
from .._core import Stack
from .._filter import FrameFilter
from .._findings import Failure, Process, Report, Watched
from .._findings.processes import ThreadStack
from . import _failures
from ._failures import BadEnd, Stacks
from ._job import Settings

if TYPE_CHECKING:
    from ..torch import Recording

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Watch:
    def __init__(
        self,
        settings: Settings,
        on_first_entry: Callable[[], None],
        on_rank: Callable[[int, int], None],
    ) -> None:
        self._settings, self._on_first_entry, self._on_rank = settings, on_first_entry, on_rank
        self._frame_filter = FrameFilter(settings.include, settings.exclude)
        self._recording: Recording | None = None
        self._until_exit, self._measuring = contextlib.ExitStack(), contextlib.ExitStack()
        self._thread = 0  # The one that has started to measure.
        self._modes: list[str] = []  # Those that no recording knows of.
        self._gap = ""
        self.bad_end: BadEnd | None = None

    def record(self) -> None:
        """Starts the hooks and a recording, unless a parent has. Torch has been imported."""
        if self._recording is None:
            self._try(self._record)

    def measure(self) -> None:
        """Starts the modes that slow the program, after any that a forked parent had on."""
        if self._recording is not None:
            self._try(self._measure)

    def _try(self, start: Callable[[], None]) -> None:
        try:
            start()
        except Exception as error:  # The script's `import torch` must not fail for our sake.
            self._gap = f"fastframes cannot watch this run as asked: {error}"
            self._on_first_entry()
            print("fastframes: cannot watch this run as asked:", file=sys.stderr)
            traceback.print_exc()

    def _record(self) -> None:
        # `fastframes.torch` itself may be what is importing torch, and has no names yet.
        from ..torch._features import install, record

        install(frame_filter=self._frame_filter)
        self._recording = self._until_exit.enter_context(record())
        log = self._recording._log
        log.on_first_entry, log.on_rank = self._on_first_entry, self._on_rank

    def _measure(self) -> None:
        import torch

        from ..torch._features import all_threads_watched, find_lost_gradients, find_nans, profile

        assert self._recording is not None
        self._measuring.close()
        self._thread = threading.get_ident()
        if self._settings.detect_anomaly:
            torch.set_anomaly_enabled(True, False)
            self._modes.append("backward errors")
        if self._settings.find_nans:
            self._measuring.enter_context(find_nans(stop=not self._settings.keep_going))
        if self._settings.find_lost_gradients:
            self._measuring.enter_context(find_lost_gradients())
        if self._settings.find_nans or self._settings.find_lost_gradients:
            self._measuring.enter_context(all_threads_watched())
        if self._settings.profile:  # Last, so that no line has the time of starting the others.
            steps = None if self._settings.steps is None else range(*self._settings.steps)
            self._recording._profiler = self._measuring.enter_context(profile(steps))._profiler

    def stop_measuring(self) -> None:
        if self._thread == threading.get_ident():
            self._measuring.close()

    def listen_again(self) -> None:
        """Has the next compile or finding count as the first."""
        if self._recording is not None:
            self._recording._log.on_first_entry = self._on_first_entry

    def forget_parent(self) -> None:
        """In a forked child, drops all that the parent will report."""
        self.bad_end, self._gap = None, ""
        if self._recording is not None:
            self._modes = []
            self._recording._profiler = None
            self._recording._log.forget()
        self.listen_again()

    @property
    def was_interrupted(self) -> bool:
        failure = self.bad_end and self.bad_end.failure
        return failure is not None and failure.type == "KeyboardInterrupt"

    def fail_with(self, error: BaseException, called_at: Stack | None = None) -> None:
        """Notes the exception that ends the process. `called_at` is as for `end_by`."""
        if _failures.is_success(error):
            return
        cause = _failures.error_behind(error, self._is_from_collective)
        if isinstance(cause, Exception) and self._thread == threading.get_ident():
            traceback_of_cause = cause.__traceback__
            self._measuring.__exit__(type(cause), cause, traceback_of_cause)  # It may add a note.
            cause.__traceback__ = traceback_of_cause
        end = self.end_by(error, called_at)
        if end.failure:
            # Python is about to print it, so its own `__str__` may run.
            printed = "".join(traceback.format_exception_only(cause))
            text = printed.partition(type(cause).__name__)[2].removeprefix(":").strip()
            end = end._replace(failure=end.failure._replace(message=text))
        self.bad_end = end

    def end_by(self, error: BaseException, called_at: Stack | None = None) -> BadEnd:
        """How the process ends if nothing catches `error`. An exit has no traceback at its call."""
        now, stacks = time.time(), _core.stacks_of_threads()
        main = threading.main_thread().ident or 0
        stack = called_at or Stack.from_traceback(error.__traceback__)
        if isinstance(error, SystemExit) and (stop := _failures.interrupted_in(stack)):
            return BadEnd(now, stacks | {main: stop[1]}, signal=stop[0])
        if (cause := _failures.error_behind(error, self._is_from_collective)) is not error:
            stack = _failures.continued(stack, Stack.from_traceback(cause.__traceback__))
        failure = self._bare_failure(cause, stack)
        if self._recording is not None and (cause is not error or called_at is None):
            self._recording._fail_with(cause)
            failure = self._recording._failure or failure
        return BadEnd(now, stacks | {main: stack}, failure)

    def _bare_failure(self, error: BaseException, stack: Stack) -> Failure:
        code = error.code if isinstance(error, SystemExit) else ""
        message = str(code) if type(code) in (int, str) else ""
        return Failure(type(error).__name__, message, stack.filter(self._frame_filter))

    def _is_from_collective(self, error: BaseException) -> bool:
        if self._recording is None:
            return False
        from ..torch._recorder.collectives import kind_of_failure

        return bool(kind_of_failure(error))

    def _while_handling(self, process: Process, stacks: Stacks) -> tuple[Process, Stacks]:
        """Takes account of the error in whose `finally` or `except` block the main thread is."""
        main = threading.main_thread().ident or 0
        later = None
        # The block may be handling errors of its own, or be inside a library that is.
        for error in _failures.errors_being_handled():
            raised_at = Stack.from_traceback(error.__traceback__)
            if self._is_from_collective(error):
                # The others' death has only just thrown it out of the collective that it waited in.
                stacks = stacks | {main: _failures.continued(stacks.get(main, Stack()), raised_at)}
            elif raised_at.filter(self._frame_filter) and self._would_fail_with(error, later):
                return process._replace(handling=self._bare_failure(error, raised_at)), stacks
            later = error
        return process, stacks

    def _would_fail_with(self, error: BaseException, later: BaseException | None) -> bool:
        if not isinstance(error, Exception | SystemExit) or _failures.is_success(error):
            return False
        is_first = _failures.error_behind(error, self._is_from_collective) is error
        return is_first and _failures.is_on_its_way(error, later)

    def report(self, title: str, process: Process, stacks: Stacks, has_settled: bool) -> Report:
        """`process` has the rank and the ending.

        Its collectives, and the error that it is handling, are read only if it `has_settled`.
        """
        report = self._recording._bare_report(title) if self._recording else Report(title, [])
        end = self.bad_end
        failure = report.failure = end.failure if end else None
        report.rank, report.gap = process.rank, self._gap or report.gap
        report.watched = Watched.together(
            [report.watched or Watched(), Watched(tuple(self._modes))]
        )
        if end and (failure is None or failure.collective or self.was_interrupted):
            process, stacks = process._replace(ending=end.signal or process.ending), end.stacks
        elif stacks and not failure and has_settled:
            process, stacks = self._while_handling(process, stacks)
        process = process._replace(
            time=end.time if end else time.time(),
            failure=failure,
            threads=self._threads_in(stacks),
        )
        if self._recording and process.rank is not None and has_settled:
            from ..torch._recorder.collectives import process_groups

            process = process._replace(groups=process_groups())
        report.processes = [process]
        return report

    def _threads_in(self, stacks: Stacks) -> tuple[ThreadStack, ...]:
        """The main thread, and then each other that is in the user's code."""
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        names[threading.main_thread().ident] = ""
        threads = []
        for ident, whole in stacks.items():
            stack, name = self._users_frames(whole), names.get(ident, "native")
            if stack or not name:
                threads.append(ThreadStack(name, stack, self._function_called_in(whole)))
        return tuple(sorted(threads, key=lambda thread: thread.name))

    def _function_called_in(self, stack: Stack) -> str:
        """The first public function of torch's or Python's that the user's last line is inside."""
        hidden = itertools.takewhile(
            lambda f: not Stack([f]).filter(self._frame_filter), stack[::-1]
        )
        names = [frame.name for frame in hidden if not frame.filename.startswith(_PACKAGE)][::-1]
        return next(
            (name for name in names if not re.search(r"^[_<]|wrap|decorat|inner", name)), ""
        )

    def _users_frames(self, stack: Stack) -> Stack:
        if self._recording is None:
            return stack.filter(self._frame_filter)
        from ..torch._stacks import current, source_map

        return current.call_site(stack, lines_at=source_map.lines_at).stack
