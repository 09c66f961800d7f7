"""Notes the lines of each kernel and statement while Inductor generates code."""

import collections
from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule, Node

from ..._core import enter_scope, innermost_scope
from .._internals import inductor
from .._nodes.runtime_asserts import text_of_check
from .rows import Row, Source, texts_of
from .work import Lowered, nodes_behind, nodes_of_library_call


@dataclass
class Call:
    name: str
    nodes: list[Node]
    is_matched: bool = False  # With its statement in the generated code.


@dataclass
class Build:
    """One graph on its way through Inductor."""

    source: Source
    lowered: Lowered = field(default_factory=dict)
    kernels: list[Call] = field(default_factory=list)
    statements: list[Row] = field(default_factory=list)
    asserts: list[Row] = field(default_factory=list)
    rows: list[Row] | None = None  # None if the code comes from the cache.

    def texts_of_kernel(self, name: str | None) -> tuple[str, ...]:
        return texts_of(node for call in self.kernels if call.name == name for node in call.nodes)


class Packaging(list[Build]):
    """The graphs that AOTInductor has built for the package that it is writing."""


def running_build() -> Build | None:
    return innermost_scope(Build)


def before_graph(gm: GraphModule, *args: object, **kwargs: object) -> None:
    build = enter_scope(Build(Source(gm)))
    if (packaging := innermost_scope(Packaging)) is not None:
        packaging.append(build)


def after_lowering(result: object, graph: object, n: Node) -> None:
    if build := running_build():
        build.lowered[n] = result


def nodes_of(scheduled: object) -> list[Node]:
    lowered = build.lowered if (build := running_build()) else {}
    operations = inductor.operations_in(scheduled)
    return list(dict.fromkeys(node for each in operations for node in nodes_behind(each, lowered)))


def note_kernel(node_schedule: object, kernel_name: str, is_extern: bool = False) -> None:
    """Inductor calls this for C++ and Triton kernels alike, just before it writes their call."""
    if (build := running_build()) and kernel_name:
        nodes = nodes_of_library_call(node_schedule) if is_extern else nodes_of(node_schedule)
        build.kernels.append(Call(kernel_name, nodes))


def before_library_call(scheduler: object, scheduler_node: object) -> tuple[Any, ...] | None:
    build = running_build()
    return (build, len(build.kernels), scheduler_node) if build else None


def after_library_call(_: None, state: tuple[Build, int, object]) -> None:
    build, known, scheduled = state
    for operation in inductor.operations_in(scheduled):
        nodes = nodes_behind(operation, build.lowered)
        if check := inductor.assert_in(operation):
            # Inductor makes these anew from the ShapeEnv, and gives them no origin of their own.
            message, expression = check
            shape_env = inductor.shape_env_being_lowered()
            text = text_of_check(next(iter(build.lowered)).graph, shape_env, expression)
            build.asserts.append(Row("assert", message, (text,) if text else ()))
        elif len(build.kernels) == known and (
            name := getattr(operation.node, "python_kernel_name", None)
        ):
            # Such as a scatter, which Inductor does not report.
            build.kernels.append(Call(name, nodes))


def before_generating(graph: object) -> tuple[Build, int, bool] | None:
    """The body of a higher-order op is generated in the middle of its graph."""
    if (build := running_build()) is None:
        return None
    is_body = inductor.is_body(graph)
    if not is_body:  # AOTInductor may generate a graph's code twice.
        build.kernels.clear()
        build.statements.clear()
        build.asserts.clear()
    return build, len(build.kernels), is_body


def after_generating(result: tuple[object, object], state: tuple[Build, int, bool]) -> None:
    build, start, is_body = state
    # Equal Triton kernels share a name, so the calls of one are matched in order.
    calls: dict[str, collections.deque[Call]] = collections.defaultdict(collections.deque)
    for each in build.kernels[start:]:
        if not each.is_matched:
            calls[each.name].append(each)
    in_bodies = {row.key for row in build.statements}
    call = Call("", [])
    for statement, node in inductor.statements_in(result[0]):
        if statement in in_bodies:
            continue
        if node and not inductor.is_being_lowered(node):  # It is the op that has this body.
            nodes = call.nodes if inductor.checks_a_result(statement) else []
        else:
            nodes = [node] if node else []
        if waiting := calls.get(inductor.function_called_by(statement)):
            call = waiting.popleft()
            call.is_matched, nodes = True, call.nodes
            if indexing := texts_of(filter(inductor.checks_an_index, nodes)):
                build.statements.append(Row("indexing", statement, indexing))
        if texts := texts_of(nodes):
            build.statements.append(Row("statement", statement, texts))
    if not is_body:
        kernels = [Row("kernel", call.name, texts_of(call.nodes)) for call in build.kernels]
        build.rows = kernels + build.asserts + build.statements
