"""Notes the lines of each kernel, assert and statement while Inductor generates code."""

import collections
import sys
from typing import Any

from ..._core import enter_scope
from .._errors import devices
from .._hooks import Part, Patch, Target
from .._internals import fx
from .._nodes.runtime_asserts import text_of_check
from .._shapes.shape_env import GeneratingCode
from . import builds, compiled, node_origins
from .builds import Build, KernelCall, running_build
from .source_map import MapEntry, texts_of
from .torch_api import inductor, scheduling, wrapper_code


def note_kernel(node_schedule: Any, kernel_name: str, is_extern: bool = False) -> None:
    """Records a kernel's call. Inductor reports most kernels just before it writes the call."""
    if not (kernel_name and (build := running_build())):
        return
    if is_extern:
        build.calls.append(_library_call(kernel_name, node_schedule))
    else:
        build.calls.append(
            KernelCall(kernel_name, node_origins.nodes_of(node_schedule), inductor.wrapper_id())
        )


def _library_call(name: str, buffer: Any) -> KernelCall:
    nodes = node_origins.or_enclosing_op(node_origins.nodes_of_library_call(buffer))
    other_names = inductor.name_in_users_source(buffer, name)
    return KernelCall(name, nodes, inductor.wrapper_id(), other_names, inductor.shapes_of(buffer))


def before_launch(wrapper: object, kernel_name: str, *args: object, **kwargs: object) -> None:
    """Corrects or adds the record of a kernel's call, as the call goes into the wrapper code."""
    if (build := running_build()) is None:
        return
    kernel = sys._getframe(1).f_locals.get("self")
    names = tuple(dict.fromkeys([*scheduling.choices_of(kernel), kernel_name]))
    if not build.calls or build.calls[-1].is_written or build.calls[-1].name not in names:
        build.calls.append(KernelCall(kernel_name, [], id(wrapper)))
    call = build.calls[-1]
    call.name, call.other_names = names[0], (*names[1:], *call.other_names)
    call.nodes = node_origins.nodes_of(scheduling.schedule_of(kernel)) or call.nodes
    call.is_written = True


def before_library_call(scheduler: object, scheduler_node: object) -> tuple[Any, ...] | None:
    if (build := running_build()) is None:
        return None
    enter_scope(node_origins.EnclosingOp(node_origins.nodes_of(scheduler_node)))
    return build, len(build.calls), scheduler_node


def after_library_call(_: None, state: tuple[Build, int, object]) -> None:
    build, calls_before, fused = state
    for scheduler_node in scheduling.scheduler_nodes_in(fused):
        buffer = scheduler_node.node
        if check := inductor.assert_in(buffer):
            # Inductor makes these anew from the ShapeEnv, and gives them no origin of their own.
            message, expression = check
            shape_env = inductor.lowering().sizevars.shape_env
            text = text_of_check(next(iter(build.lowered)).graph, shape_env, expression)
            build.other_entries.append(MapEntry("assert", message, (text,) if text else ()))
        elif len(build.calls) == calls_before and (name := inductor.python_kernel_name_of(buffer)):
            # Such as a scatter or a copy between devices, which Inductor does not report.
            build.calls.append(_library_call(name, buffer))


def before_generating(graph: object) -> tuple[Build, bool] | None:
    """Starts on the code of a graph, or on that of a higher-order op's body in its middle."""
    enter_scope(GeneratingCode(node_origins.lines_being_generated))
    if (build := running_build()) is None:
        return None
    if id(graph) in build.generated:  # For a C++ wrapper, Inductor may generate it twice.
        build.calls, build.other_entries, build.generated = [], [], set()
    build.generated.add(id(graph))
    return build, inductor.is_body(graph)


def after_generating(_: object, state: tuple[Build, bool]) -> None:
    build, is_body = state
    if not is_body:
        kernels = [
            MapEntry("kernel", call.name, texts_of(call.nodes), call.other_names, call.shapes)
            for call in build.calls
        ]
        indexing = [entry for call in build.calls for entry in _indexing(call.name, call)]
        build.entries = kernels + indexing + build.other_entries


def _indexing(key: str, call: KernelCall) -> list[MapEntry]:
    texts = texts_of(filter(devices.checks_an_index, call.nodes))
    return [MapEntry("indexing", key, texts)] if texts else []


def after_function(result: tuple[object, object], wrapper: object, *a: object, **k: object) -> None:
    """Records the lines of each statement in the wrapper code of a graph, body or partition."""
    if (build := running_build()) is None:
        return
    # Equal Triton kernels share a name, so the calls of one are matched in order.
    waiting: dict[str, collections.deque[KernelCall]] = collections.defaultdict(collections.deque)
    for each in build.calls:
        if each.wrapper == id(wrapper):
            waiting[wrapper_code.launcher_among(each.names)].append(each)
    call, indexes = KernelCall("", [], 0), {id(each): n for n, each in enumerate(build.calls)}
    for statement, node in wrapper_code.statements_in(result[0], wrapper):
        if node and not inductor.is_being_lowered(node):  # It is the op around this body.
            nodes = call.nodes if wrapper_code.checks_a_result(statement) else []
        else:
            nodes = [node] if node else []
        kernel = None
        if calls := waiting.get(wrapper_code.function_called_by(statement)):
            call = calls.popleft()
            nodes, kernel = call.nodes, indexes[id(call)]
            build.other_entries += _indexing(statement, call)
        if texts := texts_of(nodes):
            modules = tuple(dict.fromkeys(fx.module_path_of(n) for n in nodes if n.stack_trace))
            entry = MapEntry("statement", statement, texts, modules=modules, kernel=kernel)
            build.other_entries.append(entry)


KERNELS = Part(
    Patch(inductor.LOWER_NODE, after=builds.after_lowering),
    Patch(wrapper_code.GENERATOR.member("generate_kernel_call"), before=before_launch),
    Patch(inductor.CODEGEN, before=before_generating, after=after_generating),
    Patch(
        Target("torch._inductor.debug:set_kernel_post_grad_provenance_tracing"), before=note_kernel
    ),
    Patch(
        inductor.SCHEDULER.member("codegen_extern_call"),
        before=before_library_call,
        after=after_library_call,
    ),
    compiled.PATCHES,
    assumes=(*inductor.BUFFERS, *scheduling.NODES, *scheduling.KERNELS),
    gives="the lines of Inductor's kernels",
    finds="cudagraph_skip",
)
STATEMENTS = Part(
    KERNELS,
    Patch(wrapper_code.GENERATOR.member("generate"), after=after_function),
    assumes=wrapper_code.STATEMENTS,
    gives="the lines of the statements in Inductor's code",
)
