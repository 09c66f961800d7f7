"""Moves the blame for a runtime-assert node from the `.item()` to the line of the check."""

import re
import weakref
from typing import Any

import torch
from torch.fx import Node

from .._core import Stack
from . import _shape_stacks
from ._node_text import lacks_stack, stack_of, text_of

_MESSAGE = re.compile(r"Runtime assertion failed for expression (.*) on node '\w+'")
_BOUND = re.compile(r"(\w+) ([<>])= \S+")
# Export marks a size, or writes a mutation back. The line is that of their last argument.
_ABOUT_THEIR_VALUE = (
    torch.ops.aten.sym_constrain_range_for_size.default,
    torch.ops.aten.copy_.default,
)

# Printing an expression is slow, so each is printed once: (asserts seen, their stacks by text).
_indexes: "weakref.WeakKeyDictionary[object, tuple[set[int], dict[str, Any]]]" = (
    weakref.WeakKeyDictionary()
)


def relabel(node: Node) -> None:
    """`node` is a call that a pass has just added."""
    if node.target is torch.ops.aten._assert_scalar.default:
        _relabel_assert(node)
    elif any(node.target is target for target in _ABOUT_THEIR_VALUE) and lacks_stack(node):
        value = node.args[-1] if node.args else None
        if isinstance(value, Node) and stack_of(value):
            node.meta["stack_trace"] = value.stack_trace


def _relabel_assert(node: Node) -> None:
    """The nodes that compute its condition were added right before it."""
    condition, message = (*node.args, None, None)[:2]
    matched = _MESSAGE.fullmatch(message) if isinstance(message, str) else None
    if not matched or not isinstance(condition, Node):
        return
    shape_env = _shape_stacks.shape_env_of(condition)
    text = text_of(_stack_of_check(shape_env, matched[1])) if shape_env else None
    if text is None:
        return

    torchs_text = node.meta.get("stack_trace")
    added = {node}
    previous = node.prev
    while (
        previous.users
        and added.issuperset(previous.users)
        and previous.meta.get("stack_trace") == torchs_text
        and _is_arithmetic(previous)
    ):
        added.add(previous)
        previous = previous.prev
    sizes = {size for new in added for size in new.all_input_nodes if lacks_stack(size)}
    for new in added | set(filter(_reads_size, sizes)):
        new.meta["stack_trace"] = text


def _reads_size(node: Node) -> bool:
    return node.target is torch.ops.aten.sym_size.int


def _is_arithmetic(node: Node) -> bool:
    values = map(_shape_stacks.value_of, node.all_input_nodes)
    return node.op == "call_function" and not any(isinstance(v, torch.Tensor) for v in values)


def _stack_of_check(shape_env: Any, expression: str) -> Stack:
    seen, stacks = _indexes.setdefault(shape_env, (set(), {}))
    for runtime_assert in _shape_stacks.runtime_asserts(shape_env):
        if id(runtime_assert) not in seen:
            seen.add(id(runtime_assert))
            stacks.setdefault(str(runtime_assert.expr), runtime_assert.stack)
    if expression in stacks:
        return _shape_stacks.stack_of_captured(stacks[expression])

    if bound := _BOUND.fullmatch(expression):
        for symbol, ends in shape_env.var_to_range_sloc.items():
            if getattr(symbol, "name", None) == bound[1]:
                return _shape_stacks.stack_of_location(
                    ends.lower if bound[2] == ">" else ends.upper
                )
    return Stack()
