"""Follows each compile and export from its start to its outcome."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from ..._core import enter_scope, extract, innermost_scope, open_scopes
from ..._findings import Finding
from .._graphs import named_graphs
from .._hooks import End, Part, Patch, Target, around_event
from .._internals import dynamo
from .._reading import name_of_type, qualname_of_type
from .._recompiles import reasons
from .._recompiles.advice import VersionInputs
from .._stacks import current, dynamo_frames
from .._stacks.indirect import simulated_stack
from .._stacks.source_map import running_frames
from . import describe, jobs, torch_api
from .clock import UNSEEN, Clock
from .jobs import Job, JobScope
from .journal import journal
from .sampler import Sampler


@dataclass
class _Conversion:
    """A call of Dynamo's for one frame, which may run the frame eagerly if compiling raises."""

    # The job that has raised, what to record if the error gets out, and what if it does not.
    raised: tuple[Job, Finding, Finding] | None = None


def before_compile(
    code: CodeType,
    globals: object,
    locals: Any,
    *args: object,
    compile_id: object,
    **kwargs: object,
) -> JobScope:
    function = describe.function_name(code, locals)
    start = dynamo.start_of(code)
    job = Job(id=str(compile_id), function=function, start=start, clock=Clock("dynamo"))
    scope = jobs.enter(job, innermost_scope(JobScope))
    if scope.depth == 1:
        job.title = journal.new_title(f"dynamo {code.co_name}")
        journal.add_compile(job)
        job.stack, job.parameters = current.callers_of(start), code.co_varnames[: code.co_argcount]
        job.call_number = torch_api.number_of_outermost_call(running_frames())
        scope.recompile = torch_api.reason_to_recompile([*args, *kwargs.values()])
    return scope


def after_compile(result: Any, scope: JobScope) -> None:
    job = scope.job
    if scope.depth > 1:
        return
    _note_recompile(scope)
    if result.guarded_code is not None:
        job.outcome, job.why = "compiled", ""
        manager = result.guarded_code.guard_manager
        job.cure, job.inputs = reasons.cure_by(manager), VersionInputs.of(manager)
    elif job.outcome != "eager":
        job.outcome, job.why = "eager", "The frame was skipped, since it has no tensor operation."


def before_translating(translator: Any) -> tuple[Any, int] | None:
    if dynamo.caller_of(translator) is not None:
        return None
    if scope := jobs.own_compile():
        _note_recompile(scope)
    return translator, journal.mark()


def after_failed_translation(error: BaseException, state: tuple[Any, int]) -> None:
    """Records an attempt that raised. Dynamo may yet start again, or give up on the frame."""
    translator, mark = state
    if dynamo.is_a(error, "RestartAnalysis"):
        journal.discard(mark)
        return
    scopes = open_scopes(JobScope)
    if scopes and scopes[-1].depth <= 2 and (graph := torch_api.unfinished_graph(translator)):
        scopes[0].unfinished = list(describe.nodes([("", graph)]))  # Dynamo may soon clear it.
    if (scope := jobs.own_compile()) and torch_api.gives_up_quietly(error):
        stack = simulated_stack(dynamo_frames.position_of(translator))
        _fall_back(scope.job, describe.fallback(error, describe.failed(error, stack, [])))


def _fall_back(job: Job, fallback: Finding) -> None:
    job.outcome, job.why = "eager", f"{fallback.name}\n{fallback.detail}"
    journal.add(fallback, job=job)


def after_failed_compile(error: BaseException, scope: JobScope) -> None:
    _note_recompile(scope)
    if torch_api.is_graph_break(error):
        _add_break(torch_api.own_words_of(error), torch_api.traced_frames(error))
    if scope.depth > 1:
        return
    failed = _fail(scope, error)
    if conversion := innermost_scope(_Conversion):
        conversion.raised = scope.job, failed, describe.fallback(error, failed)
    else:
        journal.add(failed)


def _fail(scope: JobScope, error: BaseException) -> Finding:
    job = scope.job
    failed = describe.failed(error, job.stack, job.reasons)
    job.outcome, job.why = "failed", failed.detail
    journal.add(*scope.unfinished)
    return failed


def after_failed_graph(error: BaseException, /, *args: object, **kwargs: object) -> None:
    """Records the failure of a graph compiled outside any job: backward, or AOTInductor's."""
    if isinstance(error, Exception) and innermost_scope(JobScope) is None:
        job = jobs.job_of_context()
        failed = describe.failed(error, job.stack if job else current.call_site().stack, [])
        if job:
            job.outcome, job.why = "failed", failed.detail
        journal.add(failed, job=job)


def before_converting_frame(*args: object, **kwargs: object) -> _Conversion:
    return enter_scope(_Conversion())


def after_converting_frame(result: object, conversion: _Conversion) -> None:
    """Records a compile that raised: as failed if `result` is its error, or else as a fallback."""
    if conversion.raised is not None:
        job, failed, fallback = conversion.raised
        if isinstance(result, BaseException):
            journal.add(failed, job=job)
        else:
            _fall_back(job, fallback)


def start_clock(metadata: object) -> End | None:
    """Starts a job's clock at torch's compile event: for the job, and again for its backward."""
    if scope := jobs.running():
        job = scope.job
        if scope.is_own_compile and not job.clock.is_running:
            jobs.remember_context(job)
    elif earlier := jobs.job_of_context():
        job = earlier
        journal.add_compile(job)
        job.clock.switch(("backend", None))
    else:
        return None
    if not job.id:
        return None
    job.clock.start()
    return job.clock.stop


def _note_recompile(scope: JobScope) -> None:
    """Records that a compile is a recompile, once torch has found out why its versions missed."""
    if not (reason := scope.recompile):
        return
    scope.recompile, messages = "", reasons.messages()
    # If finding the lines fails, the recompile is still recorded: in torch's words, at the call.
    found = [reasons.as_torch_gives(messages[0] if messages else reason, scope.job.stack)]
    try:
        found = reasons.closest_first() or found
    finally:
        scope.job.reasons = [each._replace(detail="") for each in found]
        details = [each.detail for each in found]
        if (others := len(messages) - len(found)) > 0:
            details.append(f"Further versions that missed: {others:,}")
        journal.add(found[0]._replace(detail="\n".join(details)))


def start_capture(metadata: Mapping[str, Any]) -> None:
    """Records each capture of compiled autograd after its first as a recompile.

    Dynamo takes each for a function of its own, and so for a first compile.
    """
    if number := metadata["graph_id"]:
        name = f"!{number}: compiled autograd met a backward pass unlike those that it has captured"
        detail = "TORCH_LOGS=compiled_autograd_verbose shows the node or the size that differs."
        journal.add(Finding("recompile", name, current.call_site().where, detail))


def note_break(*args: object, **kwargs: object) -> None:
    _add_break(*torch_api.logged_break(args, kwargs))


def _add_break(reason: str, frames: Any) -> None:
    """Records a graph break once, though Dynamo meets it in each caller and each recompile."""
    if not jobs.is_in_backend():
        callers = describe.compiled_callers()
        finding = describe.graph_break(reason, frames, callers)
        journal.add_once(describe.way_to_break(frames, callers), finding)


def before_export(mod: object, *args: object, **kwargs: object) -> JobScope | None:
    job = Job(function=f"{qualname_of_type(type(mod))}.forward", clock=Clock("export"))
    scope = jobs.enter(job, innermost_scope(JobScope))
    if scope.depth > 1:
        return None
    job.id = f"export/{journal.count('export')}"
    job.title = journal.new_title(f"export {name_of_type(type(mod))}")
    job.stack = current.call_site().stack
    journal.add_compile(job)
    job.clock.switch(("export", UNSEEN))
    job.clock.start()
    Sampler(job.clock, outer_frames=len(extract(skip=1)))
    return scope


def after_export(result: object, scope: JobScope) -> None:
    """Records an export's error, or the last of its graphs, which is the one that the user gets."""
    scope.job.clock.stop()
    if isinstance(result, BaseException):
        journal.add(_fail(scope, result))
    else:
        scope.job.outcome, scope.job.why = "compiled", ""
        journal.add(*describe.nodes(named_graphs(result)))


PATCHES = Part(
    Patch(
        dynamo.COMPILE.containing("compile_id: CompileId"),
        before=before_compile,
        after=after_compile,
        failed=after_failed_compile,
    ),
    Patch(dynamo.EXPORT, before=before_export, after=after_export, failed=after_export),
    Patch(
        torch_api.CONVERT_FRAME,
        before=before_converting_frame,
        after=after_converting_frame,
        failed=after_converting_frame,
    ),
    Patch(dynamo.TRANSLATE, before=before_translating, failed=after_failed_translation),
    Patch(
        Target(f"{dynamo.TRANSLATOR}.log_graph_break", also_called=("log_graph_break",)),
        before=note_break,
    ),
    around_event("compiled_autograd", torch_api.CAPTURE_BACKWARD, start_capture),
    assumes=(*current.ASSUMES, *torch_api.OUTCOMES),
)
CLOCK = Part(around_event("dynamo", dynamo.COMPILE, start_clock), gives="the time of compiles")
BACKWARD_CLOCK = Part(
    around_event(*dynamo.BACKWARD_COMPILE, start_clock),
    gives="the time of compiling backward graphs",
)
