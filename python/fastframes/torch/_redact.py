"""Takes folders and source text out of a model's stacks before it is shared."""

import functools
import os
from typing import TypeVar

from .._redaction import Redactor
from ._node_text import stack_in, text_of
from ._origins import named_nodes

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

    for _, node in named_nodes(obj):
        if isinstance(text := node.meta.get("stack_trace"), str):
            node.meta["stack_trace"] = rewritten(text)
    return obj
