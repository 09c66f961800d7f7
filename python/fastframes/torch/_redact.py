"""Takes folders and source text out of a model's stacks before it is shared."""

import copy
import functools
import os
from traceback import FrameSummary
from typing import Any, TypeVar

from .._core import Frame, Stack
from .._redaction import Redactor
from ._graphs import named_graphs, named_nodes
from ._internals import dynamo
from ._stacks.node_text import stack_in, text_of

_Traced = TypeVar("_Traced")


def redact(
    obj: _Traced, *, relative_to: str | os.PathLike[str] | None = None, keep_source: bool = True
) -> _Traced:
    """Rewrite the stacks of a GraphModule, Graph or ExportedProgram in place, and return it.

    Paths shrink to file names. With `relative_to`, those under that folder or under site-packages
    stay, as relative paths. `keep_source=False` also drops the text of each line.
    """
    redactor = Redactor(relative_to, keep_source)

    @functools.cache
    def rewritten(text: str) -> str | None:
        if stack := stack_in(text):
            return text_of(redactor.stack(stack))
        # Torch's frames alone, or the user's own remark. Source may follow any `File` line.
        return redactor.text(text) if keep_source or 'File "' not in text else None

    for _, node in named_nodes(named_graphs(obj)):
        if isinstance(text := node.meta.get("stack_trace"), str):
            node.meta["stack_trace"] = rewritten(text)
    for _, graph in named_graphs(obj):
        attributes = getattr(graph.owning_module, "__dict__", {})
        for name in attributes.keys() & dynamo.ATTRIBUTES_WITH_STACKS:
            attributes[name] = _with_frames_redacted(attributes[name], redactor)
    return obj


def _with_frames_redacted(value: Any, redactor: Redactor) -> Any:
    """A copy, since Dynamo may still be using the original."""
    if isinstance(value, FrameSummary):
        (frame,) = redactor.stack(
            Stack([Frame(value.filename, value.lineno, value.name, line=value.line)])
        )
        return FrameSummary(frame.filename, frame.lineno, frame.name, line=frame.line)
    if isinstance(value, list):
        return type(value)(_with_frames_redacted(item, redactor) for item in value)
    if isinstance(value, dict):
        return {key: _with_frames_redacted(item, redactor) for key, item in value.items()}
    if hasattr(value, "user_stack"):
        value = copy.copy(value)
        value.user_stack = _with_frames_redacted(value.user_stack, redactor)
        value.reason = redactor.text(value.reason.partition("\n")[0])
    return value
