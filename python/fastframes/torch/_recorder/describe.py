"""Turns torch's objects into findings: text and stacks, which keep no model or tensor alive."""

import re
import weakref
from collections.abc import Iterable, Iterator
from traceback import FrameSummary
from types import CodeType
from typing import Any

import torch
from torch.fx import Node

from ..._core import Frame, Stack
from ..._findings import Finding
from .. import _settings
from .._graphs import NamedGraphs, named_nodes
from .._internals import autograd, dynamo, fx, shapes
from .._stacks import current, dynamo_frames
from .._stacks.node_text import stacks_of

_MAX_TEXT = 300
# Addresses differ from process to process, and would make all ranks differ.
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}|(?<=_)\d{9,}")

_input_names_by_env: "weakref.WeakKeyDictionary[object, tuple[int, dict[Any, str]]]" = (
    weakref.WeakKeyDictionary()
)


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else text[: _MAX_TEXT - 3] + "..."


def nodes(title: str, graphs: NamedGraphs) -> Iterator[Finding]:
    for name, node in named_nodes(graphs):
        if node.op not in fx.INPUT_AND_OUTPUT:
            for stack in stacks_of(node) or [Stack()]:
                yield Finding("node", name, stack, _call_text(node), title)


def _call_text(node: Node) -> str:
    target = node.target
    if not (isinstance(target, str) or fx.is_operator(target)):
        target = getattr(target, "__name__", type(target).__name__)
    if node.op == "get_attr":
        return f"self.{target}"
    arguments = [
        *map(_argument, node.args),
        *(f"{k}={_argument(v)}" for k, v in node.kwargs.items()),
    ]
    text = _clipped(f"{'self.' * (node.op == 'call_module')}{target}({', '.join(arguments)})")
    value = fx.value_of(node)
    if isinstance(value, torch.Tensor) and (described := autograd.type_and_shape(value)):
        dtype, shape = described
        text += f" -> {str(dtype).removeprefix('torch.')}{shape}"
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
    sources = _input_names(shape_env)
    detail = ", ".join(sorted(f"{s} is {name}" for s in symbols if (name := sources.get(s))))
    pins_value = any(shape_env.replace(s).is_number for s in symbols)
    return Finding("specialization" if pins_value else "guard", str(expression), stack, detail)


def _input_names(shape_env: Any) -> dict[Any, str]:
    count, names = _input_names_by_env.get(shape_env, (0, {}))
    if count != shapes.input_count(shape_env):
        for symbol, source, _ in shapes.input_symbols(shape_env, start=count):
            names.setdefault(symbol, source)
        _input_names_by_env[shape_env] = (shapes.input_count(shape_env), names)
    return names


def _simulated_stack(summaries: Iterable[FrameSummary] | None) -> Stack:
    return current.simulated_frames(dynamo_frames.position_in(summaries)) or current.starting_line()


def dynamo_guards(output_graph: Any) -> Iterator[Finding]:
    stacks: dict[object, Stack] = {}
    seen = set()
    for guard_name, detail, summaries in dynamo.guards_of(output_graph):
        name = _ADDRESS.sub("...", guard_name)
        places = tuple((frame.filename, frame.lineno) for frame in summaries or ())
        if (name, detail, places) not in seen:
            seen.add((name, detail, places))
            if places not in stacks:
                stacks[places] = _simulated_stack(summaries)
            yield Finding("guard", name, stacks[places], _clipped(_ADDRESS.sub("...", detail)))


def graph_break(reason: str, summaries: Iterable[FrameSummary] | None) -> Finding:
    headline, explanation = dynamo.split_break_reason(reason)
    return Finding("graph_break", _clipped(headline), _simulated_stack(summaries), explanation)


def recompile(code: CodeType, reasons: list[str], earlier: list[Finding]) -> Finding:
    """At the failed guard's line, if it is among the `earlier`; or else at the function."""
    condition, comment = dynamo.split_recompile_reason(reasons[0] if reasons else "no reason given")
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
        or current.starting_line()
    )
    return Finding("recompile", _clipped(_ADDRESS.sub("...", condition.strip())), stack)


def _stack_of_failed_guard(condition: str, comment: str, guards: list[Finding]) -> Stack | None:
    if tensor := dynamo.changed_tensor_in(condition):
        return next((g.stack for g in guards if dynamo.guards_tensor(g.name, tensor)), None)
    # A range's lower end, named first, is often torch's own rule.
    for path_end, lineno in reversed(dynamo.places_in(comment)):
        for guard in guards:
            if any(f.lineno == lineno and f.filename.endswith(path_end) for f in guard.stack):
                return guard.stack
    return None
