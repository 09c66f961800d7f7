"""The patches that feed `record()`. They are on only while a recording is."""

import threading
from typing import Any

import torch.fx
from torch._dynamo import exc
from torch.fx.experimental.proxy_tensor import PythonKeyTracer

from .. import _capture, _describe, _shape_stacks
from .._journal import journal
from .._labeller import labeller_of
from .._origins import named_graphs
from . import shapes
from .patch import Patch


class _Tracing(threading.local):
    # Inside an FX trace, other traces are higher-order ops at work on its subgraphs.
    depth = 0


_tracing = _Tracing()


def _made_symbol(_: object, shape_env: Any, *args: object, **kwargs: object) -> None:
    journal.add(_describe.symbol(next(reversed(shape_env.var_to_stack)), _capture.here()))


def _made_assert(_: None, runtime_assert: Any, *args: object, **kwargs: object) -> None:
    journal.add(_describe.runtime_assert(runtime_assert.expr, _capture.here()))


def _evaluating(shape_env: Any, *args: object, **kwargs: object) -> tuple[Any, int]:
    return shape_env, len(shape_env.guards)


def _evaluated(_: object, state: tuple[Any, int]) -> None:
    shape_env, count = state
    for guard in shape_env.guards[count : count + 1]:
        stack = _shape_stacks.stack_of_location(guard.sloc)
        journal.add(_describe.shape_guard(shape_env, guard.expr, stack))


def _starting_trace(tracer: Any, *args: object, **kwargs: object) -> Any:
    _tracing.depth += 1
    return tracer


def _ended_trace(_: object, tracer: Any) -> None:
    _tracing.depth -= 1
    labeller = labeller_of(tracer) if hasattr(tracer, "graph") else None
    # Graphs that the compiler makes for itself would come and go with its caches.
    if _tracing.depth == 0 and labeller is not None and labeller.captures:
        name = getattr(tracer, "root_module_name", None) or tracer.graph._co_fields.get("co_name")
        title = "make_fx" if isinstance(tracer, PythonKeyTracer) else f"fx {name}"
        journal.add_graph(title, _describe.graphs_under(tracer.graph, tracer.root))


def _calling_backend(
    output_graph: Any, module: torch.fx.GraphModule, *args: object, **kwargs: object
) -> None:
    if _tracing.depth == 0:
        journal.add_graph(f"dynamo {output_graph.root_tx.f_code.co_name}", named_graphs(module))


def _built_guards(
    _: None, manager: object, code: object, output_graph: Any, *args: object, **kwargs: object
) -> None:
    if _tracing.depth == 0:
        journal.add(*_describe.dynamo_guards(output_graph))


def _translating(translator: Any) -> tuple[Any, int] | None:
    return (translator, journal.mark()) if translator.parent is None else None


def _translation_failed(error: BaseException, state: tuple[Any, int]) -> None:
    translator, mark = state
    if isinstance(error, exc.RestartAnalysis):
        journal.discard(mark, ("node", "symbol", "guard", "specialization", "assert"))
    elif isinstance(error, exc.SkipFrame) and error.__cause__ is not None:
        _compile_failed(error.__cause__)
    elif translator.one_graph and _tracing.depth == 0 and not translator.output.should_exit:
        graphs = [("", translator.output.graph)]
        journal.add_graph(f"dynamo {translator.f_code.co_name} (unfinished)", graphs)


def _ending_graph(
    output_graph: object, tx: object, reason: Any = None, *args: object, **kwargs: object
) -> None:
    if reason is not None and reason.graph_break:
        journal.add_once(_describe.graph_break(reason.reason, reason.user_stack))


def _compile_failed(error: BaseException, *args: object, **kwargs: object) -> None:
    if isinstance(error, exc.Unsupported):
        journal.add_once(_describe.graph_break(error.msg, error.real_stack))


def _found_recompile_reasons(
    reasons: list[str], entries: object, frame: Any, *args: object, **kwargs: object
) -> None:
    if _tracing.depth == 0:
        journal.add(_describe.recompile(frame.f_code, reasons, journal.findings()))


def _exporting(module: object, *args: object, **kwargs: object) -> tuple[str, int]:
    return type(module).__name__, journal.mark()


def _exported(program: object, state: tuple[str, int]) -> None:
    """Export goes through several graphs, and the user gets the last."""
    name, mark = state
    journal.discard(mark, ("node",))
    journal.add_graph(f"export {name}", named_graphs(program))


def patches() -> list[Patch]:
    dynamo = "torch._dynamo"
    return [
        *(Patch(maker, after=_made_symbol) for maker in shapes.SYMBOL_MAKERS),
        Patch(f"{shapes.SHAPES}:RuntimeAssert.__init__", after=_made_assert),
        Patch(f"{shapes.SHAPES}:ShapeEnv._evaluate_expr", before=_evaluating, after=_evaluated),
        Patch(
            "torch.fx._symbolic_trace:Tracer.trace",
            before=_starting_trace,
            after=_ended_trace,
            failed=_ended_trace,
        ),
        Patch(f"{dynamo}.output_graph:OutputGraph.call_user_compiler", before=_calling_backend),
        Patch(f"{dynamo}.output_graph:OutputGraph.compile_subgraph", before=_ending_graph),
        Patch(f"{dynamo}.guards:CheckFunctionManager.__init__", after=_built_guards),
        Patch(
            f"{dynamo}.symbolic_convert:InstructionTranslatorBase.run",
            before=_translating,
            failed=_translation_failed,
        ),
        Patch(f"{dynamo}.convert_frame:_compile", failed=_compile_failed),
        Patch(
            f"{dynamo}.convert_frame:get_and_maybe_log_recompilation_reasons",
            after=_found_recompile_reasons,
        ),
        Patch("torch.export._trace:_export", before=_exporting, after=_exported),
    ]
