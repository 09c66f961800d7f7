"""Gets the report out when the process is interrupted or told to terminate."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable

_SECONDS_FOR_MAIN_THREAD = 2


def before_termination(
    finish: Callable[[], None], save_draft: Callable[[], None], *, may_be_stuck: bool
) -> None:
    """Call `finish` on SIGTERM, then die of it. A script's own handler takes the place of ours.

    If the process `may_be_stuck`, call `save_draft` when it outlives any other request to stop.
    """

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

    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=restore_in_child)
    if may_be_stuck:
        _watch_from_a_thread(finish, save_draft, terminate)


def _watch_from_a_thread(
    finish: Callable[[], None], save_draft: Callable[[], None], handler: object
) -> None:
    """Handles signals for a rank that hangs in a collective, and never gets back to Python."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)

    def watch() -> None:
        with reader, writer:
            while True:
                received = set(reader.recv(64)) & {signal.SIGINT, signal.SIGTERM}
                if not received:
                    continue
                time.sleep(_SECONDS_FOR_MAIN_THREAD)
                if signal.SIGTERM in received and signal.getsignal(signal.SIGTERM) is handler:
                    break
                # The script may yet handle the signal and go on, so it must not be ended.
                save_draft()
            try:
                finish()
            finally:
                os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, name="fastframes", daemon=True).start()
