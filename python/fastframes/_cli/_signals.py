"""Gets the report out before a signal ends the process. The program sees no handler of ours."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from ._wrapping import wrap

# Those by which a terminal, a launcher or a scheduler ends a job.
_NAMES = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_FATAL = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
REQUESTS_TO_STOP = (signal.SIGINT, signal.SIGTERM)
_SIGCHLD = getattr(signal, "SIGCHLD", 0)
_native: Any = sys.modules["_signal"]


class SignalHandlers:
    def __init__(self, finish: Callable[[int], object]) -> None:
        self._finish = finish
        self._is_on = self._is_hidden = False
        self._held: list[int] | None = None  # While a report is being written: what has come since.
        self._handler = self._finish_and_die  # One object, to be told by its identity.

    def turn_on(self) -> None:
        """Stands in for each default action, also whenever the program goes back to that."""
        if not self._is_hidden:
            self._is_hidden = True
            wrap(signal, "signal", after=self._after_setting)
            wrap(signal, "getsignal", after=self._as_program_sees_it)
        self._is_on = True
        for number in (*_FATAL, signal.SIGINT):
            self._follow(number)

    def turn_off(self) -> None:
        self._is_on = False
        for number in filter(self.is_fatal, _FATAL):
            _native.signal(number, _native.SIG_DFL)

    @contextlib.contextmanager
    def held_back(self) -> Iterator[None]:
        """Puts a fatal signal off until the block has ended, and passes over one Ctrl-C."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def pass_over(*args: object) -> None:
            _native.signal(signal.SIGINT, signal.default_int_handler)

        # A loader's handler raises when its worker dies, as it may of the same signal as we.
        on_child = _native.getsignal(_SIGCHLD) if _SIGCHLD else None
        self._held = []
        try:
            if callable(on_child):
                _native.signal(_SIGCHLD, lambda *args: None)
            if _native.getsignal(signal.SIGINT) is signal.default_int_handler:
                _native.signal(signal.SIGINT, pass_over)
            yield
        finally:
            if callable(on_child):
                _native.signal(_SIGCHLD, on_child)
            if _native.getsignal(signal.SIGINT) is pass_over:
                pass_over()
            held, self._held = self._held, None
            for number in held:
                _core.die_of(number)

    def is_fatal(self, number: int) -> bool:
        """Whether the process is to die of this signal, since the program has no handler for it."""
        return _native.getsignal(number) is self._handler

    def _follow(self, number: int) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and number in _FATAL and _core.has_default_action(number):
            _native.signal(number, self._handler)
        if self.is_fatal(number) or number in REQUESTS_TO_STOP:
            _core.overhear_signal(number, self.is_fatal(number))

    def _after_setting(self, previous: object, signalnum: int, handler: object) -> object:
        if self._is_on:
            self._follow(signalnum)
        return self._as_program_sees_it(previous, signalnum)

    def _as_program_sees_it(self, handler: object, signalnum: int) -> object:
        # Or a library that chains handlers, as Lightning does, would call ours and die of it.
        return signal.SIG_DFL if handler is self._handler else None

    def _finish_and_die(self, number: int, frame: object) -> None:
        _core.take_signal()
        if self._held is not None:
            self._held.append(number)
            return
        try:
            self._finish(number)
        finally:
            _core.die_of(number)


def has_wakeup_file() -> bool:
    """Whether Python writes each handled signal to a file, as it does for an event loop."""
    descriptor = signal.set_wakeup_fd(-1)
    if descriptor >= 0:
        signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
    return descriptor >= 0


@contextlib.contextmanager
def all_blocked() -> Iterator[None]:
    """A thread that starts in the block gets no signal, so none that the program waits for."""
    block = getattr(signal, "pthread_sigmask", None)
    earlier = block and block(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        if block:
            block(signal.SIG_SETMASK, earlier)
