"""Follows each compile and export from its start to its outcome."""

import sys
import threading
import weakref
from types import CodeType
from typing import Any

from ..._findings import Finding
from .._graphs import named_graphs
from .._internals import compiles, dynamo
from .._recompiles import reasons
from .._stacks import current, dynamo_frames
from . import describe, jobs
from .clock import UNSEEN, Clock
from .jobs import Job, running
from .journal import journal
from .sampler import Sampler


class _Thread(threading.local):
    # A compile that has raised, and what to record if Dynamo then goes on without it.
    raised: tuple[Job, Finding, Finding] | None = None
    may_fall_back = 0

    def __init__(self) -> None:
        # For each measurement of torch's: the job whose clock it started, and if for its backward.
        self.measuring: list[tuple[Job, bool] | None] = []


_thread = _Thread()
_jobs_by_context: "weakref.WeakKeyDictionary[object, Job]" = weakref.WeakKeyDictionary()


def before_compile(code: CodeType, *args: object, compile_id: object, **kwargs: object) -> Job:
    function = getattr(code, "co_qualname", code.co_name)
    job = Job(id=str(compile_id), by_dynamo=True, function=function, clock=Clock("dynamo"))
    if jobs.enter(job):
        job.title = journal.new_title(f"dynamo {code.co_name}")
        job.start = compiles.start_of(code)
        job.stack = compiles.callers_of(job.start, current.calling_frames())
        journal.add_compile(job)
    return job


def after_compile(result: object, job: Job) -> None:
    if compiles.compiled_anything(result):
        job.outcome, job.why = "compiled", ""
    elif job.outcome != "eager":
        job.outcome, job.why = "eager", "The frame was skipped, since it has no tensor operation."
    jobs.leave()


def note_skipped_frame(error: BaseException, translator: Any) -> None:
    job = running.job
    is_outermost = jobs.is_in_own_compile() and dynamo.caller_of(translator) is None
    if job and is_outermost and compiles.gives_up_quietly(error):
        stack = current.simulated_frames(dynamo_frames.position_of(translator))
        _fall_back(job, describe.fallback(error, describe.failed(error, stack, [])))


def _fall_back(job: Job, fallback: Finding) -> None:
    job.outcome, job.why = "eager", f"{fallback.name}\n{fallback.detail}"
    journal.add(fallback, job=job)


def after_failed_compile(error: BaseException, job: Job) -> None:
    try:
        if compiles.is_graph_break(error):
            _add_break(compiles.message_of(error), compiles.traced_frames(error))
        if job is not running.job:
            return
        failed = _fail(job, error)
        if _thread.may_fall_back:
            _thread.raised = job, failed, describe.fallback(error, failed)
        else:
            journal.add(failed)
    finally:
        jobs.leave()


def _fail(job: Job, error: BaseException) -> Finding:
    failed = describe.failed(error, job.stack, job.reasons)
    job.outcome, job.why = "failed", failed.detail
    journal.add(*running.unfinished)
    return failed


def before_converting_frame(*args: object, **kwargs: object) -> bool:
    _thread.may_fall_back += 1
    return True


def after_converting_frame(result: object, _: bool) -> None:
    """`result` is the error, if Dynamo lets that through."""
    _thread.may_fall_back -= 1
    raised, _thread.raised = _thread.raised, None
    if raised is not None:
        job, failed, fallback = raised
        if isinstance(result, BaseException):
            journal.add(failed, job=job)
        else:
            _fall_back(job, fallback)


def start_measuring(metrics_context: object) -> None:
    """Torch starts its own clock here: for a compile, and later for its backward graph."""
    _thread.measuring.append(None)
    context = compiles.compile_context()
    job = running.job
    if context is None:
        return
    if job is None and (job := _jobs_by_context.get(context)):
        jobs.enter(job)
        running.in_backend = True
        journal.add_compile(job)
        job.clock.switch(("backend", None))
        job.clock.start()
        _thread.measuring[-1] = job, True
    elif job and job.id and running.depth == 1 and job.clock.since is None:
        _jobs_by_context[context] = job
        job.clock.start()
        _thread.measuring[-1] = job, False


def stop_measuring(*args: object, **kwargs: object) -> None:
    if _thread.measuring and (started := _thread.measuring.pop()):
        job, is_backward = started
        job.clock.stop()
        if is_backward:
            jobs.leave()


def note_recompile(*args: object, **kwargs: object) -> None:
    """Also when torch raises at this point, under `error_on_recompile`."""
    if jobs.is_in_own_compile() and running.job and (found := reasons.closest_first()):
        findings = [describe.recompile(*reason) for reason in found]
        running.job.reasons = [describe.origin_of(finding) for finding in findings]
        journal.add(findings[0]._replace(detail="\n".join(each.detail for each in findings)))


def note_break(*args: object, **kwargs: object) -> None:
    _add_break(*compiles.logged_break(args, kwargs))


def _add_break(reason: str, frames: Any) -> None:
    """Dynamo meets one break again in each function on the way to it, and in each recompile."""
    if not running.in_backend:
        finding = describe.graph_break(reason, frames)
        journal.add_once(describe.call_site(frames), finding)


def before_export(mod: object, *args: object, **kwargs: object) -> tuple[Job, Sampler | None]:
    job = Job(function=f"{type(mod).__qualname__}.forward", clock=Clock("export"))
    if not jobs.enter(job):
        return job, None
    job.id = f"export/{journal.count('export')}"
    job.title = journal.new_title(f"export {type(mod).__name__}")
    job.stack = current.calling_frames()
    journal.add_compile(job)
    job.clock.switch(("export", UNSEEN))
    job.clock.start()
    return job, Sampler(job.clock, sys._getframe(1))


def after_export(result: object, state: tuple[Job, Sampler | None]) -> None:
    """Export goes through several graphs, and the user gets the last. `result` may be an error."""
    job, sampler = state
    try:
        if sampler is None:
            return
        job.clock.stop()
        sampler.stop()
        if isinstance(result, BaseException):
            journal.add(_fail(job, result))
        else:
            job.outcome, job.why = "compiled", ""
            journal.add(*describe.nodes(named_graphs(result)))
    finally:
        jobs.leave()
