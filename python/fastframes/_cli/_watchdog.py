"""A thread that writes drafts, and the report of a process whose main thread is stuck."""

import _thread
import os
import threading
import time
from typing import Protocol

from .. import _core
from ._failures import Stacks
from ._signals import REQUESTS_TO_STOP, SignalHandlers, all_blocked
from ._wrapping import show_fault

_SECONDS_FOR_A_TICK = 0.25
_SECONDS_FOR_MAIN_THREAD = 1
_LEAST_SECONDS_BETWEEN_DRAFTS = 5
_SHARE_FOR_DRAFTS = 1 / 150


class Reporter(Protocol):
    def is_asked_for_draft(self) -> bool: ...
    def save_draft(self, stacks: Stacks, is_stuck: bool, may_be_last: bool = False) -> None: ...
    def finish(self, signal_number: int, stacks: Stacks) -> bool: ...


class Watchdog:
    """It is no `threading.Thread`, so that a program that counts or joins those is unchanged."""

    def __init__(self, reporter: Reporter, signals: SignalHandlers) -> None:
        self._reporter, self._signals = reporter, signals
        self._next_draft = time.monotonic() + _LEAST_SECONDS_BETWEEN_DRAFTS
        self._has_answered = self._has_failed = False
        # The thread runs while it holds the first, and until the second is released.
        self._alive, self._going_on = _thread.allocate_lock(), _thread.allocate_lock()
        self._native_id = 0
        self._main_stack: object = None  # At the last tick.

    def start(self) -> None:
        if self._alive.acquire(blocking=False):
            self._going_on.acquire(blocking=False)
            with all_blocked():
                _thread.start_new_thread(self._run, ())

    def stop(self) -> bool:
        """Waits for the thread's end, and returns whether it ran.

        A forked child then inherits no lock of its, and Python does not warn of forking it.
        """
        if not self._alive.locked() or not self._going_on.locked():
            return False
        self._going_on.release()
        with self._alive:
            while os.path.exists(f"/proc/self/task/{self._native_id}"):
                time.sleep(0)
        return True

    def _run(self) -> None:
        self._native_id = threading.get_native_id()
        try:
            while self._wait(_SECONDS_FOR_A_TICK):
                try:
                    self._tick()
                except Exception as fault:
                    if not self._has_failed:
                        show_fault(fault)
                    self._has_failed = True
        finally:
            self._alive.release()

    def _wait(self, seconds: float) -> bool:
        """Returns false, at once, if the thread is to end."""
        if is_stopped := self._going_on.acquire(timeout=seconds):
            self._going_on.release()
        return not is_stopped

    def _tick(self) -> None:
        stacks = _core.stacks_of_threads()
        earlier, self._main_stack = self._main_stack, _main_stack(stacks)
        stands_still = earlier == self._main_stack
        if number := _core.take_signal():
            self._answer_signal(number, stacks, stands_still)
        elif not self._has_answered and self._reporter.is_asked_for_draft():
            self._has_answered = True
            self._save_draft(stacks, stands_still)
        elif time.monotonic() >= self._next_draft:
            self._save_draft(stacks, stands_still)

    def _save_draft(self, stacks: Stacks, stands_still: bool) -> None:
        started = time.thread_time()
        try:
            self._reporter.save_draft(stacks, stands_still)
        finally:
            pause = (time.thread_time() - started) / _SHARE_FOR_DRAFTS
            self._next_draft = time.monotonic() + max(pause, _LEAST_SECONDS_BETWEEN_DRAFTS)

    def _answer_signal(self, number: int, stacks: Stacks, stood_still: bool) -> None:
        """Gives the main thread a moment to handle a signal, since only it can flush a profile."""
        self._wait(_SECONDS_FOR_MAIN_THREAD)
        is_stuck = stood_still and _main_stack(_core.stacks_of_threads()) == self._main_stack
        if self._signals.is_fatal(number):
            try:
                self._reporter.finish(number, stacks)
            finally:
                _core.die_of(number)
        elif number in REQUESTS_TO_STOP and is_stuck:
            # The program may yet handle it and go on, but a launcher's next signal is SIGKILL.
            self._reporter.save_draft(stacks, is_stuck, may_be_last=True)


def _main_stack(stacks: Stacks) -> object:
    return stacks.get(threading.main_thread().ident or 0)
