"""Gets the report out when the process is told to terminate."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable

_SECONDS_FOR_MAIN_THREAD = 2


def before_termination(finish: Callable[[], None], *, may_be_stuck: bool) -> None:
    """Call `finish` on SIGTERM, then die of it. A script's own handler takes the place of ours."""
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        return

    def terminate(number: int, frame: object) -> None:
        try:
            finish()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def restore_in_child() -> None:
        if signal.getsignal(signal.SIGTERM) is terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if may_be_stuck:
            signal.set_wakeup_fd(-1)

    signal.signal(signal.SIGTERM, terminate)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=restore_in_child)
    if may_be_stuck:
        _watch_from_a_thread(finish, terminate)


def _watch_from_a_thread(finish: Callable[[], None], handler: object) -> None:
    """A rank that hangs in a collective never gets back to Python to run a handler."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)

    def watch() -> None:
        with reader, writer:
            while (
                signal.SIGTERM not in reader.recv(64)
                or signal.getsignal(signal.SIGTERM) is not handler
            ):
                pass
            time.sleep(_SECONDS_FOR_MAIN_THREAD)
            try:
                finish()
            finally:
                os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, name="fastframes", daemon=True).start()
