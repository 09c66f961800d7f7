"""The compile, export or trace that each thread is at. All that happens inside it belongs to it."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..._core import Frame, Stack
from ..._findings import Compile, Finding, Origin
from .clock import Clock


@dataclass(eq=False)
class Job:
    title: str = ""
    # The rest is for a compile or an export. A bare FX trace has no id.
    id: str = ""
    by_dynamo: bool = False
    function: str = ""
    start: Frame | None = None  # Of the code that Dynamo compiles.
    stack: Stack = field(default_factory=Stack)
    clock: Clock = field(default_factory=lambda: Clock(""))
    reasons: list[Origin] = field(default_factory=list)
    outcome: str = "failed"
    why: str = "It had not ended when this was recorded."

    def as_compile(self) -> Compile:
        facts = (self.id, self.function, self.stack, list(self.reasons), self.outcome, self.why)
        return Compile(*facts, self.clock.times())


class _Thread(threading.local):
    job: Job | None = None
    depth = 0  # Of compiles, exports and traces inside one another.
    in_backend = False
    # The nodes that were traced last, in case the job fails.
    unfinished: Iterable[Finding] = ()


running = _Thread()


def enter(job: Job) -> bool:
    """Whether it is the outermost, and so became the running job."""
    running.depth += 1
    if running.depth == 1:
        running.job = job
    return running.depth == 1


def leave() -> None:
    running.depth -= 1
    if running.depth == 0:
        running.job, running.unfinished, running.in_backend = None, (), False


def is_in_own_compile() -> bool:
    """Dynamo also works for exports and traces, which have other graphs and guards in the end."""
    return running.depth == 1 and running.job is not None and running.job.by_dynamo
