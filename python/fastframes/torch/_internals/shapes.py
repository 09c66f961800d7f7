"""Symbolic shapes: what a ShapeEnv stores, and its messages."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from ..._core import Frame
from .assumptions import assume
from .fx import value_of

if TYPE_CHECKING:
    from torch._guards import SLoc as SLoc
else:  # The mixin also runs on releases that have none.
    SLoc = getattr(torch._guards, "SLoc", object)

MODULE = "torch.fx.experimental.symbolic_shapes"

STACKS = (
    assume("torch._guards:SLoc", "framework_loc", "maybe_user_loc"),
    assume(f"{MODULE}:ShapeEnv._init", "self.var_to_stack", "self.deferred_runtime_asserts"),
    assume(f"{MODULE}:ShapeEnv._make_data_dependent_error"),
)
SYMBOLS = (
    assume(f"{MODULE}:ShapeEnv._init", "self.source_to_var", "self.source_name_to_debug_name"),
    assume("torch.fx.experimental.sym_node:SymNode", "self._expr"),
)
VIOLATIONS = (
    assume(
        f"{MODULE}:ShapeEnv.produce_guards_verbose",
        *("ConstraintViolationError", '"  - {', "You marked ", "specialized", "must always be"),
    ),
)
ASSERT_NODES = (
    assume(f"{MODULE}:ShapeEnv._init", "self.var_to_range_sloc"),
    assume(
        "torch.fx.passes.runtime_assert:insert_deferred_runtime_asserts",
        *("Runtime assertion failed for expression ", " on node '"),
    ),
)

_ASSERT_MESSAGE = re.compile(r"Runtime assertion failed for expression (.*) on node '\w+'")
_BOUND = re.compile(r"(\w+) ([<>])= \S+")


def is_shape_env(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get(MODULE), "ShapeEnv", ()))


def shape_env_of(node: Node) -> Any:
    value = value_of(node)
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return getattr(value.node, "shape_env", None)
    return getattr(getattr(value, "fake_mode", None), "shape_env", None)


def symbol_stacks(shape_env: Any) -> dict[Any, Any]:
    """The traceback of each unbacked symbol, the newest last."""
    stacks: dict[Any, Any] = shape_env.var_to_stack
    return stacks


def runtime_asserts(shape_env: Any) -> Iterator[Any]:
    for asserts in shape_env.deferred_runtime_asserts.values():
        yield from asserts


def input_symbols(shape_env: Any) -> Iterator[tuple[Any, str, str | None]]:
    """Each input size's symbol, its source such as `L['x'].size()[0]`, and its `Dim`'s name."""
    for source, symbol in shape_env.source_to_var.items():
        yield symbol, source, shape_env.source_name_to_debug_name.get(source)


def original_expression(size: torch.SymInt) -> Any:
    """`node.expr` would give what guards have since replaced the input's own symbol with."""
    return size.node._expr


def quoted_place(location: SLoc) -> str:
    """The "file:line in function" of the frame that Dynamo stood at, as `format_frame` cut it."""
    return (location.maybe_user_loc or "").rpartition("  # ")[2]


def writes_data_dependent_error(function_name: str) -> bool:
    return function_name == "_make_data_dependent_error"


def checks_constraints(frames: Iterable[Frame]) -> bool:
    return any(frame.name == "produce_guards_verbose" for frame in frames)


def is_constraint_violation(error: BaseException) -> bool:
    return isinstance(error, getattr(sys.modules.get(MODULE), "ConstraintViolationError", ()))


def complaints_in(violation: str) -> list[str]:
    return re.findall(r"^ +- (.*)", violation, re.MULTILINE)


def dim_marked_in(complaint: str) -> str | None:
    marked = re.search(r"You marked (.*?) as dynamic", complaint)
    return marked[1] if marked else None


def is_about_equality(complaint: str) -> bool:
    return bool(re.search("specialized|must always be equal", complaint))


def parse_dim(name: str) -> tuple[int, str, int] | None:
    """The factor, root and offset in the name of a `Dim`, such as `2*rows + 1`."""
    linear = re.fullmatch(r"(?:(\d+)\*)?([^\W\d]\w*)(?: ([-+]) (\d+))?", name)
    if linear is None:
        return None
    factor, root, sign, offset = linear.groups("")
    return int(factor or 1), root, int(sign + offset or 0)


def is_assert(node: Node) -> bool:
    return node.target is torch.ops.aten._assert_scalar.default


def asserted_expression(assert_node: Node) -> str | None:
    message = assert_node.args[1] if len(assert_node.args) > 1 else None
    matched = _ASSERT_MESSAGE.fullmatch(message) if isinstance(message, str) else None
    return matched[1] if matched else None


def location_of_bound(shape_env: Any, expression: str) -> Any:
    """Where a symbol got the end of its range that `expression`, such as `u0 >= 0`, asserts."""
    if bound := _BOUND.fullmatch(expression):
        for symbol, ends in shape_env.var_to_range_sloc.items():
            if getattr(symbol, "name", None) == bound[1]:
                return ends.lower if bound[2] == ">" else ends.upper
    return None
