"""Writes symbols, asserts, graphs and Dynamo's guards into the journal."""

from typing import Any

import torch.fx

from .._graphs import graphs_under, named_graphs
from .._internals import dynamo, fx, shapes
from .._nodes import traces
from .._stacks import current
from . import describe, jobs
from .jobs import Job, running
from .journal import journal


def after_symbol(_: object, shape_env: Any, *args: object, **kwargs: object) -> None:
    if not running.in_backend:  # It makes each symbol and assert again, unless its cache hits.
        newest = next(reversed(shapes.symbol_stacks(shape_env)))
        journal.add(describe.symbol(newest, current.user_stack()))


def after_assert(_: None, runtime_assert: Any, *args: object, **kwargs: object) -> None:
    if not running.in_backend:
        journal.add(describe.runtime_assert(runtime_assert.expr, current.user_stack()))


def before_trace(tracer: Any, *args: object, **kwargs: object) -> Any:
    jobs.enter(Job())
    return tracer


def after_trace(_: object, tracer: Any) -> None:
    try:
        trace = traces.of(tracer)
        # Graphs that the compiler makes for itself would come and go with its caches.
        if trace is None or not trace.captures or running.in_backend or running.job is None:
            return
        if running.depth == 1:
            title = "make_fx" if fx.is_make_fx_tracer(tracer) else f"fx {fx.traced_name(tracer)}"
            running.job.title = journal.new_title(title)
            journal.add(*describe.nodes(graphs_under(tracer.graph, tracer.root)))
        elif running.depth == 2:
            running.unfinished = describe.nodes(graphs_under(tracer.graph, tracer.root))
    finally:
        jobs.leave()


def before_backend(
    output_graph: Any, gm: torch.fx.GraphModule, *args: object, **kwargs: object
) -> bool | None:
    if not jobs.is_in_own_compile():
        return None
    running.in_backend = True
    journal.add(*describe.nodes(named_graphs(gm)))
    return True


def after_backend(_: object, state: bool) -> None:
    running.in_backend = False


def after_building_guards(
    _: None, manager: object, f_code: object, output_graph: Any, *args: object, **kwargs: object
) -> None:
    if jobs.is_in_own_compile():
        journal.add(*describe.dynamo_guards(output_graph))


def before_translating(translator: Any) -> tuple[Any, int] | None:
    return (translator, journal.mark()) if dynamo.caller_of(translator) is None else None


def after_failed_translation(error: BaseException, state: tuple[Any, int]) -> None:
    translator, mark = state
    if dynamo.is_restart(error):
        journal.discard(mark, ("node", "symbol", "guard", "specialization", "assert", "kernel"))
    elif running.depth <= 2 and (graph := dynamo.unfinished_graph(translator)):
        running.unfinished = list(describe.nodes([("", graph)]))  # Dynamo may soon clear it.
