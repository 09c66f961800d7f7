"""Moves the blame for a runtime-assert node from the `.item()` to the line of the check."""

import weakref
from typing import Any

import torch
from torch.fx import Node

from ..._core import Stack
from .._internals import export, fx, shapes
from .._stacks.node_text import lacks_stack, stack_of, text_of
from .._stacks.shape_env import stack_of_captured, stack_of_location

# Printing an expression is slow, so each is printed once: (asserts seen, their stacks by text).
_indexes: "weakref.WeakKeyDictionary[object, tuple[set[int], dict[str, Any]]]" = (
    weakref.WeakKeyDictionary()
)


def label_added_call(node: Node, *args: object, **kwargs: object) -> None:
    """`node` is a call that a pass has just added."""
    if not fx.emits_stacks():
        return
    if shapes.is_assert(node):
        _relabel_assert(node)
    elif export.is_about_last_argument(node) and lacks_stack(node):
        value = node.args[-1] if node.args else None
        if isinstance(value, Node) and stack_of(value):
            node.meta["stack_trace"] = value.stack_trace


def _relabel_assert(node: Node) -> None:
    """The nodes that compute its condition were added right before it."""
    expression = shapes.asserted_expression(node)
    if expression is None or not isinstance(condition := node.args[0], Node):
        return
    shape_env = shapes.shape_env_of(condition)
    text = text_of(_stack_of_check(shape_env, expression)) if shape_env else None
    if text is None:
        return

    original_text = node.meta.get("stack_trace")
    added = {node}
    previous = node.prev
    while (
        previous.users
        and added.issuperset(previous.users)
        and previous.meta.get("stack_trace") == original_text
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
    values = map(fx.value_of, node.all_input_nodes)
    return node.op == "call_function" and not any(isinstance(v, torch.Tensor) for v in values)


def _stack_of_check(shape_env: Any, expression: str) -> Stack:
    seen, stacks = _indexes.setdefault(shape_env, (set(), {}))
    for runtime_assert in shapes.runtime_asserts(shape_env):
        if id(runtime_assert) not in seen:
            seen.add(id(runtime_assert))
            stacks.setdefault(str(runtime_assert.expr), runtime_assert.stack)
    if expression in stacks:
        return stack_of_captured(stacks[expression])
    return stack_of_location(shapes.location_of_bound(shape_env, expression))
