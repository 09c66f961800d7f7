"""Export: the checks on a program's inputs, its regions, and `unflatten`."""

from types import FrameType
from typing import Any

import torch
from torch.fx import Node

from . import files
from .assumptions import assume

INPUT_CHECKS = (
    assume(
        "torch._export.utils:_check_input_constraints_for_graph",
        *("input_placeholders", "flat_args_with_path"),
    ),
    assume("torch.export._unlift:_unlift_exported_program_lifted_states", '"_guards_fn"'),
)
UNFLATTENING = (
    assume("torch.export.unflatten:_ModuleFrame", "parent_call_module", "self.nodes", "self.fqn"),
)

# Export adds these to mark a size, and to write a mutation back. Their last argument is the value.
MARK_SIZE = torch.ops.aten.sym_constrain_range_for_size.default
WRITE_BACK = torch.ops.aten.copy_.default


def checked_inputs(frame: FrameType) -> tuple[list[Any], list[Any]] | None:
    """The placeholders and the inputs, if `frame` checks the one against the other."""
    code = frame.f_code
    if (code.co_filename, code.co_name) != (
        files.EXPORT_UTILS,
        "_check_input_constraints_for_graph",
    ):
        return None
    inputs = [value for _, value in frame.f_locals["flat_args_with_path"]]
    return frame.f_locals["input_placeholders"], inputs


def calls_input_guards(node: Node) -> bool:
    return node.op == "call_module" and node.target == "_guards_fn"


def inputs_of_guards(frames_inside: list[FrameType]) -> list[Any]:
    """Not from the graph's own frame, which has dropped the inputs that it does not use."""
    return list(next((f.f_locals["args"] for f in frames_inside if "args" in f.f_locals), []))


def switches_mode(node: Node) -> bool:
    """Such nodes mark where a region starts and ends, and compute nothing in it."""
    name = getattr(node.target, "__name__", "")
    return name in ("_set_grad_enabled", "_enter_autocast", "_exit_autocast")


def unflattened_call(frame: Any, start: int, end: int | None) -> tuple[Node | None, Any, str]:
    """The call that a `_ModuleFrame` made, the flat nodes behind it, and its module's path."""
    return frame.parent_call_module, frame.nodes[start:end], frame.fqn


def modules_around(node: Node) -> list[tuple[str, bool]]:
    """The path of each module that was running, and whether its class is torch's own."""
    return [
        (path.partition("@")[0], str(cls).startswith(("torch.", "<class 'torch.")))
        for path, cls in node.meta.get("nn_module_stack", {}).values()
    ]
