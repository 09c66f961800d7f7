"""Notes for exceptions that generated code raises when it runs."""

import traceback
from types import FrameType
from typing import Any

import torch

from . import _files, _shape_errors, _shape_stacks, _source_map
from ._node_text import stack_of
from ._notes import add_note, located, notes_on

(_EXPORT_UTILS,) = _files.in_torch("_export/utils.py")


def annotate(error: BaseException) -> None:
    """Name the model's line for the innermost generated frame in the traceback that has one."""
    if not isinstance(error, Exception) or notes_on(error):
        return
    frames = list(traceback.walk_tb(error.__traceback__))
    for index in reversed(range(len(frames))):
        frame, lineno = frames[index]
        if note := _note_for(frame, lineno, [inner for inner, _ in frames[index + 1 :]]):
            add_note(error, note)
            return


def _note_for(frame: FrameType, lineno: int, inner: list[FrameType]) -> str | None:
    code = frame.f_code
    if (code.co_filename, code.co_name) == (_EXPORT_UTILS, "_check_input_constraints_for_graph"):
        inputs = [value for _, value in frame.f_locals["flat_args_with_path"]]
        return _input_guard_note(frame.f_locals["input_placeholders"], inputs)
    node = _source_map.node_of_frame(frame, lineno)
    if node is None:
        return None
    if node.op == "call_module" and node.target == "_guards_fn" and inner:
        # The generated frame has dropped the inputs that the graph does not use.
        inputs = next((f.f_locals["args"] for f in inner if "args" in f.f_locals), [])
        return _input_guard_note(list(node.args), list(inputs))
    stack = stack_of(node)
    return located(f"The failing node, {node.name}, was made", stack) if stack else None


def _input_guard_note(placeholders: list[Any], inputs: list[Any]) -> str | None:
    """The lines whose shape guards these inputs break."""
    shape_env = next(filter(None, map(_shape_stacks.shape_env_of, placeholders)), None)
    if shape_env is None or len(placeholders) != len(inputs):
        return None
    sizes: dict[Any, Any] = {}
    for placeholder, given in zip(placeholders, inputs, strict=True):
        for traced, size in zip(
            _sizes(_shape_stacks.value_of(placeholder)), _sizes(given), strict=False
        ):
            # `expr` would give what guards have since replaced the input's own symbol with.
            if isinstance(traced, torch.SymInt) and isinstance(size, int):
                sizes.setdefault(traced.node._expr, size)
    broken = [guard for guard in shape_env.guards if _is_broken(guard.expr, sizes)]
    return _shape_errors.guards_note(shape_env, broken)


def _sizes(value: object) -> list[object]:
    return list(value.shape) if isinstance(value, torch.Tensor) else [value]


def _is_broken(expression: Any, sizes: dict[Any, Any]) -> bool:
    if not expression.free_symbols <= sizes.keys():
        return False
    try:
        return not expression.subs(sizes)
    except (ZeroDivisionError, TypeError):  # It only has a value once earlier guards hold.
        return False
