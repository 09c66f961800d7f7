"""Finds the first of Inductor's kernels to write a NaN, by stepping through their wrapper."""

import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..._core import Wrapper, enter_scope
from .._inductor.compiled import source_map_of
from .._inductor.torch_api import wrapper_code
from .._stacks.current import CallSite
from .._stacks.source_map import running_frames
from .._watching.watcher import Unwatched
from .producers import Producer
from .values import holds_nan


class KernelSearch:
    """Finds a producer's kernel when it is first called, and then lets go of the inputs."""

    def __init__(self, producer: Producer, run_compiled: Callable[[], object]) -> None:
        self._producer = producer
        self._runs = [run_compiled]

    def __call__(self) -> Producer:
        if self._runs:
            self._producer = _with_kernel(self._producer, self._runs.pop())
        return self._producer


def _with_kernel(producer: Producer, run_compiled: Callable[[], object]) -> Producer:
    """Runs the compiled code again, and adds the guilty kernel's name and lines if it finds it."""
    stepper = _Stepper()
    run = Wrapper(run_compiled, print, before=lambda: enter_scope(Unwatched()))
    tracer = sys.gettrace()
    try:
        sys.settrace(stepper.on_call)
        run()
    except Exception:  # Compiled code may refuse copies of its inputs. The producer still holds.
        return producer
    finally:
        sys.settrace(tracer)
    if stepper.culprit is None:
        return producer
    compiled, statement = stepper.culprit
    name = wrapper_code.function_called_by(statement)
    if where := source_map_of(compiled).lines("statement", statement):
        return producer._replace(operator=name, site=CallSite(where))
    return producer._replace(remark=f"The kernel is {name}. {producer.remark}".strip())


class _Stepper:
    """A trace function that checks for NaNs after each kernel that Inductor's wrapper launches."""

    def __init__(self) -> None:
        self.culprit: tuple[object, str] | None = None
        self._statements: dict[FrameType, str] = {}  # What each wrapper's frame has just run.

    def on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        compiled = wrapper_code.running_graph(running_frames())
        if not compiled or not source_map_of(compiled).statements_run_by([(frame, frame.f_lineno)]):
            return None
        return lambda frame, event, arg: self._on_step(compiled, frame)

    def _on_step(self, compiled: object, frame: FrameType) -> Any:
        finished = self._statements.pop(frame, "")
        if self.culprit is None and wrapper_code.launches(finished):
            named = map(frame.f_locals.get, re.findall(r"\bbuf\d+", finished))
            if holds_nan(named):
                self.culprit = compiled, finished
        for statement in source_map_of(compiled).statements_run_by([(frame, frame.f_lineno)]):
            self._statements[frame] = statement
        return frame.f_trace
