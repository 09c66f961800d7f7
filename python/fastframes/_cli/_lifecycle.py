"""Follows a process through a fork, `os._exit`, `execv`, `sys.exit` and `multiprocessing`."""

import _sitebuiltins
import dis
import os
import sys
from types import FrameType
from typing import Any, NamedTuple, Protocol

from .._core import Stack, extract, stacks_of_threads
from ._failures import BadEnd, is_success
from ._job import VARIABLE
from ._workers import is_loaders_worker
from ._wrapping import wrap

# For a program that is not Python. A gate must decide the exit status, so it stays around that.
_WAITS_FOR_PROGRAM = """
import signal, subprocess, sys
child = subprocess.Popen(sys.argv[2:], executable=sys.argv[1], close_fds=False)
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
status = child.wait()
sys.exit(status if status >= 0 else 128 - status)
"""


class Life(Protocol):
    """What a process does at each turn. `Session` has the details."""

    @property
    def is_gate(self) -> bool: ...
    def begin(self, is_loaders_worker: bool = False) -> None: ...
    def before_fork(self) -> bool: ...
    def after_fork(self, goes_on_watching: bool) -> None: ...
    def become_child(self) -> None: ...
    def fail_with(self, error: BaseException) -> None: ...
    def end_by(self, stop: SystemExit, called_at: Stack) -> BadEnd: ...
    def end_with(self, end: BadEnd) -> None: ...
    def exit_status(self, status: int) -> int: ...
    def hand_over(self, is_sure_to_go_on: bool) -> str | None: ...
    def take_back(self) -> None: ...


class _ExitCall(NamedTuple):
    """A call of `sys.exit`. The exception itself would keep the program's frames alive."""

    end: BadEnd
    outermost: FrameType
    offset: int  # The instruction that this frame was at.

    def has_ended_script(self) -> bool:
        """Whether the outermost frame has ended in that instruction, or by raising again."""
        code, last = self.outermost.f_code, self.outermost.f_lasti
        firsts = (frame for stack in stacks_of_threads().values() for frame in stack[:1])
        if (code.co_filename, code.co_name) in ((each.filename, each.name) for each in firsts):
            return False
        name, argument = dis.opname[code.co_code[last]], code.co_code[last + 1]
        return last == self.offset or name == "RERAISE" or (name, argument) == ("RAISE_VARARGS", 0)


class Lifecycle:
    def __init__(self, life: Life) -> None:
        self._life = life
        self._exit, self._execve = os._exit, os.execve
        self._waits_for_target = self._follows_script = False
        self._targets_error: BaseException | None = None  # While it is being noted.
        self._exit_call: _ExitCall | None = None  # The last one, unless that was for success.
        for name in ("fork", "forkpty"):
            wrap(
                os, name, before=self._before_fork, after=self._after_fork, failed=self._after_fork
            )
        wrap(os, "_exit", instead=self._exit_at_once)
        for name in ("execv", "execve"):  # The other forms call these two.
            wrap(os, name, instead=self._replace_program)

    def begin_with_target(self) -> None:
        """For a child of `multiprocessing`, where only the target shows what the process is for."""
        if not self._waits_for_target:
            self._waits_for_target = True
            process = sys.modules["multiprocessing.process"].BaseProcess
            wrap(process, "_bootstrap", before=self._before_target)

    def _before_target(self, process: object, *args: object, **kwargs: object) -> None:
        is_worker = is_loaders_worker(process)
        if not is_worker:
            wrap(type(process), "run", failed=self._after_target_has_failed)
        self._life.begin(is_worker)

    def _after_target_has_failed(self, error: BaseException, *args: object) -> None:
        self._targets_error = error  # No `except` block has it, in case a signal comes now.
        try:
            self._life.fail_with(error)
        finally:
            self._targets_error = None

    def _before_fork(self) -> tuple[bool]:
        return (self._life.before_fork(),)

    def _after_fork(self, result: object, state: tuple[bool]) -> None:
        if (result[0] if type(result) is tuple else result) != 0:
            self._life.after_fork(*state)
            return
        self._exit_call = None
        self._life.become_child()
        if sys._getframe(1).f_globals.get("__name__", "").startswith("multiprocessing."):
            self.begin_with_target()
        else:
            self._life.begin()

    def _exit_at_once(self, status: int) -> object:
        if isinstance(status, int):
            self._exit(self._life.exit_status(status))
        return NotImplemented

    def _replace_program(self, path: Any, argv: Any, env: Any = None) -> object:
        is_named = not isinstance(path, int)
        if is_named and not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return NotImplemented  # It will fail, as it does for each wrong folder of the PATH.
        is_python = is_named and _is_this_python(path) and "-S" not in argv
        if (job := self._life.hand_over(is_python or self._life.is_gate)) is None:
            return NotImplemented
        env = {**(os.environ if env is None else env), VARIABLE: job}
        if self._life.is_gate and is_named and not is_python:
            waiting = [sys.executable, "-c", _WAITS_FOR_PROGRAM, os.path.abspath(path)]
            path, argv = sys.executable, [*waiting, *argv]
        try:
            self._execve(path, argv, env)
        except (OSError, TypeError, ValueError):  # The program's own call will raise it again.
            self._life.take_back()
        return NotImplemented

    def follow_script(self) -> None:
        """For a process whose script we do not run ourselves, where no `except` sees its end."""
        self._follows_script = True
        wrap(sys, "exit", failed=self._after_exit_call)
        wrap(_sitebuiltins.Quitter, "__call__", failed=self._after_exit_call)  # `exit` and `quit`

    def _after_exit_call(self, error: BaseException, /, *args: object, **kwargs: object) -> None:
        outermost = sys._getframe(1)
        while outermost.f_back is not None:
            outermost = outermost.f_back
        if isinstance(error, SystemExit) and outermost.f_code.co_name != "_bootstrap":
            end = None if is_success(error) else self._life.end_by(error, extract(1))
            self._exit_call = end and _ExitCall(end, outermost, outermost.f_lasti)

    def note_uncaught(self) -> None:
        """Finds the exception that has ended the script or the target, if one has."""
        error, last = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
        was_uncaught = self._follows_script and last is not None and last.tb_frame.f_back is None
        if self._targets_error is not None:
            self._life.fail_with(self._targets_error)
        elif error is not None and was_uncaught:
            self._life.fail_with(error)
        elif self._exit_call is not None and self._exit_call.has_ended_script():
            self._life.end_with(self._exit_call.end)


def _is_this_python(path: Any) -> bool:
    """A link to the same file will not do, since it may belong to another environment."""
    folder = os.path.dirname(os.path.abspath(os.fsdecode(path)))
    return folder == os.path.dirname(sys.executable) and os.path.samefile(path, sys.executable)
