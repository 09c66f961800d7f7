"""Turns torch's objects into findings: text and stacks, which keep no model or tensor alive."""

import re
from collections.abc import Iterable, Iterator
from traceback import FrameSummary
from types import CodeType
from typing import Any

import torch
from torch.fx import Graph, Node

from .._core import Frame, Stack
from .._findings import Finding
from . import _capture, _settings, _symbolic
from ._node_text import INPUT_AND_OUTPUT, stack_of
from ._origins import named_graphs
from ._shape_stacks import value_of
from ._source_map import graph_of

_MAX_TEXT = 300
# Addresses differ from process to process, and would make all ranks differ.
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}|(?<=_)\d{9,}")
_IDENTITY = re.compile(
    r"(___check_(?:obj|type)_id\(.*, |___dict_version\(.*\) == |\bid\(.*\) == )\d+"
)


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else text[: _MAX_TEXT - 3] + "..."


def graphs_under(graph: Graph, root: torch.nn.Module) -> list[tuple[str, Graph]]:
    """A graph that has no GraphModule yet, and the bodies of its higher-order ops."""
    graphs = [("", graph)]
    for name in dict.fromkeys(node.target for node in graph.find_nodes(op="get_attr")):
        if graph_of(body := root._modules.get(name)):
            graphs += [(f"{name}.{path}".rstrip("."), inner) for path, inner in named_graphs(body)]
    return graphs


def nodes(title: str, graphs: list[tuple[str, Graph]]) -> Iterator[Finding]:
    for path, graph in graphs:
        for node in graph.nodes:
            if node.op not in INPUT_AND_OUTPUT:
                name = f"{path}.{node.name}" if path else node.name
                yield Finding("node", name, stack_of(node), _call_text(node), title)


def _call_text(node: Node) -> str:
    target = node.target
    if not isinstance(target, str | torch._ops.OpOverload):
        target = getattr(target, "__name__", type(target).__name__)
    if node.op == "get_attr":
        return f"self.{target}"
    arguments = [
        *map(_argument, node.args),
        *(f"{k}={_argument(v)}" for k, v in node.kwargs.items()),
    ]
    text = _clipped(f"{'self.' * (node.op == 'call_module')}{target}({', '.join(arguments)})")
    value = value_of(node)
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunction():
            if not value.is_nested:
                text += f" -> {str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return text


def _argument(value: object) -> str:
    if isinstance(value, Node):
        return f"%{value.name}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_argument, value))}]"
    if isinstance(value, slice):
        return f"slice{_argument((value.start, value.stop, value.step))}"
    if isinstance(value, torch.device):
        return value.type  # Each rank has an index of its own.
    plain = isinstance(value, int | float | str | torch.dtype) or value is None or value is ...
    return repr(value) if plain else f"<{type(value).__name__}>"


def symbol(made: object, stack: Stack) -> Finding:
    return Finding("symbol", str(made), stack)


def runtime_assert(expression: object, stack: Stack) -> Finding:
    return Finding("assert", str(expression), stack)


def shape_guard(shape_env: Any, expression: Any, stack: Stack) -> Finding:
    symbols = expression.free_symbols
    sources = {s: name for name, s in reversed(shape_env.source_to_var.items()) if s in symbols}
    detail = ", ".join(sorted(f"{s} is {name}" for s, name in sources.items()))
    pins_value = any(shape_env.replace(s).is_number for s in symbols)
    return Finding("specialization" if pins_value else "guard", str(expression), stack, detail)


def _simulated_stack(summaries: Iterable[FrameSummary] | None) -> Stack:
    frames = _capture.users_frames(_symbolic.from_summaries(summaries), _settings.frame_filter)
    return Stack(frames) or _capture.calling_line()


def dynamo_guards(output_graph: Any) -> Iterator[Finding]:
    stacks: dict[object, Stack] = {}
    seen = set()
    for guard in output_graph.guards:
        check = guard.create_fn_name()
        if check == "SHAPE_ENV":  # Each shape guard has its own finding.
            continue
        name = _ADDRESS.sub("...", f"{check} {guard.name}".strip())
        detail = _IDENTITY.sub(r"\1...", " and ".join(dict.fromkeys(guard.code_list or ())))
        layout = output_graph.input_source_to_sizes_strides.get(guard.originating_source)
        if check == "TENSOR_MATCH" and layout:
            detail = f"size {list(layout['size'])}"
        places = tuple((frame.filename, frame.lineno) for frame in guard.user_stack or ())
        if (name, detail, places) not in seen:
            seen.add((name, detail, places))
            if places not in stacks:
                stacks[places] = _simulated_stack(guard.user_stack)
            yield Finding("guard", name, stacks[places], _clipped(_ADDRESS.sub("...", detail)))


def graph_break(reason: str, summaries: Iterable[FrameSummary] | None) -> Finding:
    headline, _, explanation = reason.strip().partition("\n")
    if headline.startswith("generic_jump"):
        headline = "Data-dependent branching"  # Torch's own name for it, everywhere but here.
    return Finding("graph_break", _clipped(headline), _simulated_stack(summaries), explanation)


def recompile(code: CodeType, reasons: list[str], earlier: list[Finding]) -> Finding:
    """At the failed guard's line, if it is among the `earlier`; or else at the function."""
    reason = (reasons[0] if reasons else "no reason given").partition("\n")[0]
    condition, _, comment = reason.partition("  # ")
    function = Frame(code.co_filename, code.co_firstlineno, code.co_name)
    guards = [
        finding
        for finding in reversed(earlier)
        if finding.kind in ("guard", "specialization")
        and finding.stack
        and (finding.stack[0].filename, finding.stack[0].name) == (function.filename, function.name)
    ]
    stack = (
        _stack_of_failed_guard(condition, comment, guards)
        or Stack([function]).filter(_settings.frame_filter)
        or _capture.calling_line()
    )
    return Finding("recompile", _clipped(_ADDRESS.sub("...", condition.strip())), stack)


def _stack_of_failed_guard(condition: str, comment: str, guards: list[Finding]) -> Stack | None:
    if tensor := re.search(r"tensor '(.*?)' ", condition):
        # Torch drops the L['...'] around a local's name here.
        wanted = f"TENSOR_MATCH {tensor[1]}"
        return next(
            (g.stack for g in guards if re.sub(r"L\['(.*?)'\]", r"\1", g.name) == wanted), None
        )
    # Torch cuts the start off a path. A range's lower end, named first, is often its own rule.
    for path_end, lineno in reversed(re.findall(r"(?:# |\()([^#(]*?):(\d+) in ", comment)):
        for guard in guards:
            if any(f.lineno == int(lineno) and f.filename.endswith(path_end) for f in guard.stack):
                return guard.stack
    return None
