"""The next step after a recompile, where its cause is plain."""

import re
from collections.abc import Mapping

from ..._names import in_users_words, is_dynamos
from .._internals import guards
from . import values
from .sources import Reader


def next_step(code: str, reader: Reader, names: Mapping[str, object]) -> str:
    """`code` is the guard that failed. Empty if there is nothing sure to advise."""
    if size := guards.size_mismatch_in(code):
        tensor, dimension, sizes = size
        # Torch keeps a parameter's sizes static, and compiles 0 and 1 apart whatever it is told.
        if (
            min(sizes) < 2
            or is_dynamos(tensor)
            or not guards.is_plain_tensor(reader.read(tensor, names))
        ):
            return ""
        name = in_users_words(guards.as_in_reason(tensor))
        return f"Mark this dimension dynamic first: torch._dynamo.mark_dynamic({name}, {dimension})"
    condition = guards.condition_in(code)
    subject = values.subject_of(condition) or ""
    if re.search(r" == -?\d", condition) and type(reader.read(subject, names)) is float:
        name = in_users_words(guards.as_in_reason(subject))
        return "" if is_dynamos(subject) else f"Make this float a tensor: torch.tensor({name})"
    return ""
