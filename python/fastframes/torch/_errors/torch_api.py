"""What the `errors` hook knows of torch's exceptions: their messages, and their frames."""

import re
import sys
import traceback
from collections.abc import Iterator
from traceback import FrameSummary
from types import FrameType
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from .._internals import autograd, dynamo, files, fx, shapes
from .._internals.target import Target
from .._reading import message_of

CHECK_CONSTRAINTS = shapes.PRODUCE_GUARDS.containing(
    "ConstraintViolationError", '"  - {', "You marked ", "specialized", "must always be"
)
INPUT_CHECKS = (
    Target(
        "torch._export.utils:_check_input_constraints_for_graph",
        "input_placeholders",
        "flat_args_with_path",
    ),
    fx.UNLIFT.containing('"_guards_fn"'),
)
RAISING = (
    Target("torch._dynamo.exc:ObservedException"),
    Target("torch._dynamo.symbolic_convert:ExceptionStack", "_current_exception"),
    dynamo.TRANSLATOR.member("__init__", "exn_vt_stack"),
)
BODIES = (
    dynamo.TRACER.member("__init__", "source_target"),
    dynamo.TRACER.member("has_input_mutation", "Input mutation detected"),
    dynamo.TRACER.member("has_aliasing", "-to-output aliasing detected at nodes "),
    dynamo.OUTPUT_GRAPH.member("current_tracer"),
)
_EXPORT_UTILS = files.in_torch("_export/utils.py")
# From `_export_for_training`, in the releases that look for leaks.
_LEAK = "We found a fake tensor in the exported program constant's list"


def checked_inputs(frame: FrameType) -> tuple[list[Any], list[Any]] | None:
    """The placeholders and the inputs, if `frame` checks the one against the other."""
    code = frame.f_code
    if code.co_filename != _EXPORT_UTILS or code.co_name != "_check_input_constraints_for_graph":
        return None
    inputs = [value for _, value in frame.f_locals["flat_args_with_path"]]
    return frame.f_locals["input_placeholders"], inputs


def leaked_tensor(error: BaseException, frames: list[FrameType]) -> object:
    """The fake tensor that export complains of, from the frame that raised `error`."""
    is_leak = frames and message_of(error).startswith(_LEAK)
    return frames[-1].f_locals.get("val") if is_leak else None


def inputs_of_guards(frames_inside: list[FrameType]) -> list[Any]:
    """The inputs that `_guards_fn` was given. The graph's own frame has dropped unused ones."""
    for frame in frames_inside:
        if "args" in frame.f_locals:
            return list(frame.f_locals["args"])
    return []


def live_tensors(tracer: Any) -> list[tuple[object, Node]]:
    """The tensors of a `make_fx` trace that are still alive, with their nodes."""
    tracked = tracer.tensor_tracker.items() if fx.is_make_fx_tracer(tracer) else ()
    return [(tensor, entry.proxy.node) for tensor, entry in tracked]


def traced_operands(proxy_mode: Any, *arguments: object) -> Iterator[tuple[Node, object]]:
    """Yields the tensors among the arguments of an operator that `make_fx` traces, by node."""
    for value in tree_leaves(arguments):
        is_tensor = issubclass(type(value), torch.Tensor)
        if is_tensor and (tracked := proxy_mode.tracer.tensor_tracker.get(value)):
            yield tracked.proxy.node, value


def op_name_of(body_tracer: Any) -> str:
    return str(getattr(body_tracer.source_target, "__name__", ""))


def aliased_nodes_in(message: str) -> set[str]:
    aliasing = re.search(r"-to-output aliasing detected at nodes (.*) in\n", message)
    return set(re.findall(r"\w+", aliasing[1])) if aliasing else set()


def is_simulated(error: BaseException) -> bool:
    """Whether `error` carries an exception that the traced code raised."""
    return dynamo.is_a(error, "ObservedException")


def trivial_size_in(message: str) -> int | None:
    """The size, if a violation says that a dynamic one became 0 or 1."""
    size = re.search(r"specialized it to be a constant \(([01])\)", message)
    return int(size[1]) if size else None


def is_constraint_violation(error: BaseException) -> bool:
    module = sys.modules.get(shapes.MODULE)
    return issubclass(type(error), getattr(module, "ConstraintViolationError", ()))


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


def changed_inputs_of_backward(ctx: Any) -> list[Node]:
    """The inputs of a compiled backward graph whose tensors changed after they were saved."""
    if not (inputs := autograd.saved_inputs_of_backward(ctx)):
        return []
    saved = zip(inputs, ctx._raw_saved_tensors, strict=False)
    return [node for node, tensor in saved if autograd.was_changed(tensor)]


def tangent_outputs(joint: GraphModule, metadata: Any) -> list[list[Node]]:
    """Lists the output nodes of each tangent. A tensor subclass has one for each of its parts."""
    output = joint.graph.output_node()
    by_output: dict[object, list[Node]] = {}
    for description, node in zip(output.meta.get("desc", ()), output.args[0], strict=False):  # type: ignore[arg-type]
        while type(description).__name__ == "SubclassGetAttrAOTOutput":
            description = description.base
        if isinstance(node, Node):
            by_output.setdefault(description, []).append(node)
    tangents = metadata.traced_tangents_descs or ()
    return [by_output.get(getattr(tangent, "output", None), []) for tangent in tangents]


def location_printed_by(frame: FrameType) -> object:
    """The `SLoc` of the shape guard that a frame is turning into code, if it is doing that."""
    is_printing = frame.f_code.co_name == "issue_guard"
    return getattr(frame.f_locals.get("guard"), "sloc", None) if is_printing else None


def stack_of_guard_built_by(frame: FrameType) -> list[FrameSummary] | None:
    """The `user_stack` of the Dynamo guard that a frame is building, if it is doing that."""
    is_building = frame.f_code is torch._guards.Guard.create.__code__
    return frame.f_locals["self"].user_stack if is_building else None


def local_in_traceback(error: BaseException, function: Target, name: str) -> Any:
    """A local variable of the innermost call of `function` in an error's traceback, or None."""
    wanted = function.name.rpartition(":")[2].rpartition(".")[2]
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_code.co_name == wanted and frame.f_globals.get("__name__") == function.module:
            return frame.f_locals.get(name)
    return None
