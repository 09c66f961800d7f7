"""Follows which job each thread is working on.

A job is an outermost compile, export or FX trace. All that happens inside it belongs to it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..._core import Frame, Stack, enter_scope, innermost_scope
from ..._findings import CompileRecord, Finding
from .._internals import dynamo
from .._recompiles.advice import Cure, VersionInputs
from .._side_table import SideTable
from .clock import Clock


@dataclass(eq=False)
class Job:
    """What a recording keeps of a compile, an export or a trace that is inside no other."""

    title: str = ""
    # The other fields are set only for a compile or an export, so a bare FX trace has no id.
    id: str = ""
    function: str = ""
    start: Frame | None = None  # Where the code that Dynamo compiles starts; None for other jobs.
    stack: Stack = field(default_factory=Stack)
    clock: Clock = field(default_factory=lambda: Clock(""))
    reasons: list[Finding] = field(default_factory=list)
    cure: Cure | None = None  # For a recompile.
    inputs: VersionInputs = field(default_factory=VersionInputs)
    parameters: tuple[str, ...] = ()  # Of the code that Dynamo compiles.
    call_number: int | None = None
    outcome: str = "failed"
    why: str = "It had not ended when this was recorded."

    def record(self) -> CompileRecord:
        facts = (self.id, self.function, self.stack, tuple(self.reasons), self.outcome, self.why)
        return CompileRecord(*facts, self.clock.costs(self.stack), self.call_number)


@dataclass(eq=False)
class JobScope:
    """The scope of a compile, an export or a trace that is running, or of its backend's work."""

    job: Job  # Nested scopes all have the outermost one's job.
    depth: int = 1  # How many compiles, exports and traces are inside one another here.
    in_backend: bool = False
    recompile: str = ""  # For a recompile that has yet to be recorded: a reason, if torch has none.
    # In the outermost scope: the nodes that were traced last, in case the job fails.
    unfinished: Iterable[Finding] = ()

    @property
    def is_own_compile(self) -> bool:
        """Whether this is an outermost compile of Dynamo's.

        It is not where Dynamo works for an export or a trace, which ends with other graphs.
        """
        return self.depth == 1 and self.job.start is not None


# Torch compiles a backward graph when it is first needed, in the context of its forward graph.
_jobs_by_context: SideTable[Job] = SideTable()


def running() -> JobScope | None:
    """Returns the innermost scope, or else one for the job whose backward graph is compiling."""
    if scope := innermost_scope(JobScope):
        return scope
    job = job_of_context()
    return JobScope(job, in_backend=True) if job and job.clock.is_running else None


def running_job() -> Job | None:
    scope = running()
    return scope.job if scope else None


def own_compile() -> JobScope | None:
    """Returns the running scope, if it is a compile of Dynamo's that is inside no other job."""
    scope = running()
    return scope if scope and scope.is_own_compile else None


def is_in_backend() -> bool:
    scope = running()
    return scope is not None and scope.in_backend


def enter(job: Job, outer: JobScope | None) -> JobScope:
    """Opens a scope until the patched call ends: for `job`, or for `outer`'s job, if given."""
    scope = JobScope(outer.job, outer.depth + 1, outer.in_backend) if outer else JobScope(job)
    return enter_scope(scope)


def job_of_context() -> Job | None:
    """Returns the job that torch's current `CompileContext` was made for."""
    return _jobs_by_context.get(dynamo.compile_context())


def remember_context(job: Job) -> None:
    if context := dynamo.compile_context():
        _jobs_by_context[context] = job
