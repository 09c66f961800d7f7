"""`fastframes run`."""

import argparse
import atexit
import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from .._filter import FrameFilter
from .._findings import Failure, Report
from .._on_import import ImportWatcher
from ..report import _build
from ._outputs import Outputs, UsageError
from ._program import Program, hide_our_frames
from ._termination import before_termination

if TYPE_CHECKING:
    from ..torch import Recording


def run(arguments: list[str], outputs: Outputs, options: argparse.Namespace) -> int:
    program = Program(arguments)
    outputs.check(inputs=[] if program.is_module else [program.name])
    launcher = os.path.abspath(sys.argv[0])
    program.prepare()
    try:
        frame_filter = FrameFilter(options.include, [*options.exclude, launcher])
    except ValueError as error:
        raise UsageError(str(error)) from None

    session = _Session(program.name, outputs, frame_filter, options.redact)
    # Not before: a script may set the environment variables that torch reads on import.
    _once_torch_is_imported(session.start_recording)
    # Registered first, so it runs last: after the script's threads and its own exit handlers.
    atexit.register(session.finish)
    is_rank = _build.torchrun_rank() is not None
    before_termination(session.finish, session.save_draft, may_be_stuck=is_rank)
    try:
        program.run()
    except SystemExit:
        raise
    except BaseException as error:
        session.fail_with(error)
        hide_our_frames()
        raise
    return 0


def _once_torch_is_imported(callback: Callable[[], None]) -> None:
    def imported(_: object = None) -> None:
        watcher.wait_for(())
        callback()

    watcher = ImportWatcher(imported)
    watcher.wait_for(["torch"])
    if "torch" in sys.modules:
        imported()


class _Session:
    def __init__(
        self, title: str, outputs: Outputs, frame_filter: FrameFilter, redact: bool
    ) -> None:
        self.failure: Failure | None = None
        self._title, self._outputs, self._frame_filter, self._redact = (
            title,
            outputs,
            frame_filter,
            redact,
        )
        self._recording: Recording | None = None
        self._open = contextlib.ExitStack()
        self._finishing = threading.RLock()
        self._unfinished_in: int | None = os.getpid()
        self._import_path = list(sys.path[0 if getattr(sys.flags, "safe_path", False) else 1 :])

    def start_recording(self) -> None:
        try:
            # Not from the package, which may be the one that is importing torch.
            from ..torch._hooks.registry import install, record

            install(frame_filter=self._frame_filter)
            self._recording = self._open.enter_context(record())
        except Exception:  # The script's `import torch` must not fail for our sake.
            print("fastframes: cannot record with this torch:", file=sys.stderr)
            traceback.print_exc()

    def fail_with(self, error: BaseException) -> None:
        self.failure = Failure.of(error, self._frame_filter)
        if self._recording is not None:
            self._recording._fail_with(error)

    def save_draft(self) -> None:
        """Report what there is so far. If the script does end, `finish` reports again."""
        with self._finishing:
            if self._unfinished_in is not None:
                self._write()

    def finish(self) -> None:
        if self._unfinished_in != os.getpid():  # A forked child has no report of its own.
            return
        with self._finishing:
            if self._unfinished_in is not None:
                self._write()
                self._unfinished_in = None
        if self.failure and self.failure.type == "KeyboardInterrupt":
            # Python dies of SIGINT if the last source string it ran ended so, and imports run some.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")

    def _write(self) -> None:
        if self._recording is None:
            report = _build.completed(
                Report(self._title, [], failure=self.failure), redact=self._redact
            )
        else:
            report = self._recording._report(self._redact, self._title)
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()  # So that the table comes last where both streams meet.
        # The script's folder may hold a `rich.py`, and the script may have replaced the stream.
        with _imports_first_from(self._import_path), contextlib.redirect_stderr(sys.__stderr__):
            from ..report import _terminal

            self._outputs.write([report])
            _terminal.print_report(report)


@contextlib.contextmanager
def _imports_first_from(folders: list[str]) -> Iterator[None]:
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            with contextlib.suppress(ValueError):
                sys.path.remove(folder)
