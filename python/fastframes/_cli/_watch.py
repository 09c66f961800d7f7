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
from typing import TYPE_CHECKING, Any

from .. import _core
from .._core import Stack
from .._filter import FrameFilter
from .._findings import Failure, Process, Report, Watched
from .._findings.processes import ThreadStack
from .._tracebacks import chain_of
from ._job import Settings

if TYPE_CHECKING:
    from ..torch import Recording

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
Stacks = dict[int, Stack]  # By thread, as `_core.stacks_of_threads` gives them.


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
        self._failure: Failure | None = None
        self._failed_at = 0.0
        self._stacks_at_failure: Stacks = {}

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
        self._failure, self._stacks_at_failure, self._gap = None, {}, ""
        if self._recording is not None:
            self._modes = []
            self._recording._profiler = None
            self._recording._log.forget()
        self.listen_again()

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    @property
    def was_interrupted(self) -> bool:
        return self._failure is not None and self._failure.type == "KeyboardInterrupt"

    def fail_with(self, error: BaseException, raised_at: Stack | None = None) -> None:
        """Notes the exception that ends the process. `raised_at` stands in for its traceback."""
        if isinstance(error, SystemExit):
            if error.code is None or error.code == 0:
                return
            if isinstance(error.__context__, Exception):  # As `mp.spawn` exits after an error.
                error, raised_at = error.__context__, None
        if self._is_from_collective(error) and isinstance(first := error.__context__, Exception):
            error = (
                first  # A `finally` block has run into the ranks that this error had left behind.
            )
        if isinstance(error, Exception) and self._thread == threading.get_ident():
            traceback_of_error = error.__traceback__
            self._measuring.__exit__(type(error), error, traceback_of_error)  # It may add a note.
            error.__traceback__ = traceback_of_error
        self._failed_at, self._stacks_at_failure = time.time(), _core.stacks_of_threads()
        stack = raised_at or Stack.from_traceback(error.__traceback__)
        self._stacks_at_failure[threading.main_thread().ident or 0] = stack
        failure = Failure(type(error).__name__, "", stack.filter(self._frame_filter))
        if self._recording is not None and raised_at is None:
            self._recording._fail_with(error)
            failure = self._recording._failure or failure
        # Python is about to print it, so its own `__str__` may run.
        printed = "".join(traceback.format_exception_only(error))
        text = printed.partition(type(error).__name__)[2].removeprefix(":").strip()
        self._failure = failure._replace(message=text)

    def _is_from_collective(self, error: BaseException) -> bool:
        if self._recording is None:
            return False
        from ..torch._recorder.collectives import kind_of_failure

        return bool(kind_of_failure(error))

    def _while_handling(self, process: Process, stacks: Stacks) -> tuple[Process, Stacks]:
        """Takes account of the error in whose `finally` or `except` block the main thread is."""
        main = threading.main_thread().ident or 0
        found: Any = sys._current_exceptions().get(main)
        latest = found[1] if type(found) is tuple else found
        # The block may be handling errors of its own, or be inside a library that is.
        for error in chain_of(latest, None):
            raised_at = Stack.from_traceback(error.__traceback__)
            if self._is_from_collective(error):
                # The others' death has only just thrown it out of the collective that it waited in.
                stacks = stacks | {main: _continued(stacks.get(main, Stack()), raised_at)}
            elif isinstance(error, Exception) and (stack := raised_at.filter(self._frame_filter)):
                return process._replace(handling=Failure(type(error).__name__, "", stack)), stacks
        return process, stacks

    def report(self, title: str, process: Process, stacks: Stacks, has_settled: bool) -> Report:
        """`process` has the rank and the ending. Collectives are read only if it `has_settled`."""
        report = self._recording._bare_report(title) if self._recording else Report(title, [])
        failure = report.failure = self._failure
        report.rank, report.gap = process.rank, self._gap or report.gap
        report.watched = Watched.together(
            [report.watched or Watched(), Watched(tuple(self._modes))]
        )
        if self.was_interrupted or (failure and failure.collective):
            stacks = self._stacks_at_failure
        elif stacks and not failure:
            process, stacks = self._while_handling(process, stacks)
        process = process._replace(
            time=self._failed_at if failure else time.time(),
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


def _continued(stack: Stack, raised_at: Stack) -> Stack:
    """The callers of the function that is handling an error, and then the error's traceback."""
    handlers = [(frame.filename, frame.name) for frame in raised_at[:1]]
    callers = itertools.takewhile(lambda f: (f.filename, f.name) not in handlers, stack)
    return Stack([*callers, *raised_at])
