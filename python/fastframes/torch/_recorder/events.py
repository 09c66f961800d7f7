"""Writes symbols, asserts, graphs and Dynamo's guards into the journal."""

from typing import Any

import torch.fx

from ..._core import enter_scope, open_scopes
from ..._findings import Finding
from .._graphs import graphs_under, named_graphs
from .._internals import fx
from .._nodes import traces
from .._stacks import current
from . import describe, jobs
from .jobs import Job, JobScope
from .journal import journal


def after_symbol(_: object, shape_env: Any, *args: object, **kwargs: object) -> None:
    if not jobs.is_in_backend():  # It makes each symbol and assert again, unless its cache hits.
        newest = next(reversed(shape_env.var_to_stack))
        journal.add(Finding("symbol", str(newest), current.provenance()))


def after_assert(_: None, runtime_assert: Any, *args: object, **kwargs: object) -> None:
    if not jobs.is_in_backend():
        journal.add(Finding("assert", str(runtime_assert.expr), current.provenance()))


def before_trace(tracer: Any, *args: object, **kwargs: object) -> tuple[Any, JobScope]:
    return tracer, jobs.enter(Job(), jobs.running())


def after_trace(_: object, state: tuple[Any, JobScope]) -> None:
    tracer, scope = state
    trace = traces.of(tracer)
    # Graphs that the compiler makes for itself would come and go with its caches.
    if trace is None or not trace.captures or scope.in_backend:
        return
    if scope.depth == 1:
        title = "make_fx" if fx.is_make_fx_tracer(tracer) else f"fx {fx.traced_name(tracer)}"
        scope.job.title = journal.new_title(title)
        journal.add(*describe.nodes(graphs_under(tracer.graph, tracer.root)))
    elif scope.depth == 2:
        open_scopes(JobScope)[0].unfinished = describe.nodes(
            graphs_under(tracer.graph, tracer.root)
        )


def before_backend(
    output_graph: Any, gm: torch.fx.GraphModule, *args: object, **kwargs: object
) -> None:
    if scope := jobs.own_compile():
        enter_scope(JobScope(scope.job, in_backend=True))
        journal.add(*describe.nodes(named_graphs(gm)))


def after_building_guards(
    _: None, manager: object, f_code: object, output_graph: Any, *args: object, **kwargs: object
) -> None:
    if jobs.own_compile():
        journal.add(*describe.dynamo_guards(output_graph))
