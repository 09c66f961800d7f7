"""The files of torch whose frames mean something to us."""

import functools
import os

import torch

from .._core import INDIRECT
from .._filter import GENERATED_BY_FX, FrameFilter, Verdicts


def in_torch(*paths: str) -> tuple[str, ...]:
    """Prefixes for `str.startswith`. A folder ends in a slash."""
    root = os.path.dirname(torch.__file__)
    return tuple(os.path.join(root, *path.split("/")) for path in paths)


TORCH, INTERPRETER, DYNAMO_TRANSLATOR, DYNAMO_ENTRY, FX_TRACER, HIGHER_ORDER_OPS = in_torch(
    "",
    "fx/interpreter.py",
    "_dynamo/symbolic_convert.py",
    "_dynamo/convert_frame.py",
    "fx/_symbolic_trace.py",
    "_higher_order_ops/",
)


@functools.lru_cache(maxsize=16)
def verdicts_for(frame_filter: FrameFilter) -> Verdicts:
    """The filter's verdicts, but INDIRECT for frames that run a graph or the user's code."""

    def judge(filename: str) -> int:
        indirect = filename.startswith((INTERPRETER, DYNAMO_TRANSLATOR, *GENERATED_BY_FX))
        return INDIRECT if indirect else frame_filter._verdicts[filename]

    return Verdicts(judge)
