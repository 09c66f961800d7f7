"""Writes what torch does into the journal. These callbacks are on only while a recording is."""

import threading
from typing import Any

import torch.fx

from .._graphs import graphs_under, named_graphs
from .._internals import dynamo, fx, shapes
from .._nodes import traces
from .._stacks import current
from .._stacks.shape_env import stack_of_location
from . import describe
from .journal import journal


class _Tracing(threading.local):
    # Inside an FX trace, other traces are higher-order ops at work on its subgraphs.
    depth = 0


_tracing = _Tracing()


def after_symbol(_: object, shape_env: Any, *args: object, **kwargs: object) -> None:
    newest = next(reversed(shapes.symbol_stacks(shape_env)))
    journal.add(describe.symbol(newest, current.user_stack()))


def after_assert(_: None, runtime_assert: Any, *args: object, **kwargs: object) -> None:
    journal.add(describe.runtime_assert(runtime_assert.expr, current.user_stack()))


def before_evaluating(shape_env: Any, *args: object, **kwargs: object) -> tuple[Any, int]:
    return shape_env, len(shape_env.guards)


def after_evaluating(_: object, state: tuple[Any, int]) -> None:
    shape_env, count = state
    for guard in shape_env.guards[count : count + 1]:
        journal.add(describe.shape_guard(shape_env, guard.expr, stack_of_location(guard.sloc)))


def before_trace(tracer: Any, *args: object, **kwargs: object) -> Any:
    _tracing.depth += 1
    return tracer


def after_trace(_: object, tracer: Any) -> None:
    _tracing.depth -= 1
    trace = traces.of(tracer)
    # Graphs that the compiler makes for itself would come and go with its caches.
    if _tracing.depth == 0 and trace is not None and trace.captures:
        title = "make_fx" if fx.is_make_fx_tracer(tracer) else f"fx {fx.traced_name(tracer)}"
        journal.add_graph(title, graphs_under(tracer.graph, tracer.root))


def before_backend(
    output_graph: Any, gm: torch.fx.GraphModule, *args: object, **kwargs: object
) -> None:
    if _tracing.depth == 0:
        journal.add_graph(f"dynamo {dynamo.compiled_name(output_graph)}", named_graphs(gm))


def after_building_guards(
    _: None, manager: object, f_code: object, output_graph: Any, *args: object, **kwargs: object
) -> None:
    if _tracing.depth == 0:
        journal.add(*describe.dynamo_guards(output_graph))


def before_translating(translator: Any) -> tuple[Any, int] | None:
    return (translator, journal.mark()) if dynamo.caller_of(translator) is None else None


def after_failed_translation(error: BaseException, state: tuple[Any, int]) -> None:
    translator, mark = state
    if dynamo.is_restart(error):
        journal.discard(mark, ("node", "symbol", "guard", "specialization", "assert"))
    elif dynamo.is_skip(error) and error.__cause__ is not None:
        after_failed_compile(error.__cause__)
    elif _tracing.depth == 0 and (graph := dynamo.unfinished_graph(translator)):
        name = dynamo.position_of(translator)[0].co_name
        journal.add_graph(f"dynamo {name} (unfinished)", [("", graph)])


def before_ending_graph(
    output_graph: object, tx: object, reason: Any = None, *args: object, **kwargs: object
) -> None:
    if graph_break := dynamo.graph_break_for(reason):
        journal.add_once(describe.graph_break(*graph_break))


def after_failed_compile(error: BaseException, *args: object, **kwargs: object) -> None:
    if graph_break := dynamo.graph_break_in(error):
        journal.add_once(describe.graph_break(*graph_break))


def after_finding_recompile_reasons(
    reasons: list[str],
    cache_entries: object = None,
    frame: Any = None,
    *args: object,
    **kwargs: object,
) -> None:
    if _tracing.depth == 0:
        journal.add(describe.recompile(frame.f_code, reasons, journal.findings()))


def before_export(mod: object, *args: object, **kwargs: object) -> tuple[str, int]:
    return type(mod).__name__, journal.mark()


def after_export(program: object, state: tuple[str, int]) -> None:
    """Export goes through several graphs, and the user gets the last."""
    name, mark = state
    journal.discard(mark, ("node",))
    journal.add_graph(f"export {name}", named_graphs(program))
