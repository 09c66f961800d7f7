"""Reads the stacks of a `ShapeEnv`, whether we or torch took them."""

import traceback
from collections.abc import Iterator
from typing import Any

import torch

from .._core import Stack
from . import _capture, _symbolic


def stack_of_location(location: object) -> Stack:
    if (stack := getattr(location, "stack", None)) is not None:
        return stack_of_captured(stack)
    frame = getattr(location, "framework_loc", None)
    frames = _symbolic.from_summaries([frame]) if isinstance(frame, traceback.FrameSummary) else []
    return _capture.from_root(frames)


def stack_of_captured(captured: Any) -> Stack:
    """For one of our stacks or a `CapturedTraceback`."""
    if isinstance(captured, Stack):
        return _capture.from_root(list(captured))
    return _capture.from_root(_symbolic.from_summaries(captured.summary()))


def runtime_asserts(shape_env: Any) -> Iterator[Any]:
    for asserts in shape_env.deferred_runtime_asserts.values():
        yield from asserts


def value_of(node: torch.fx.Node) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def shape_env_of(node: torch.fx.Node) -> Any:
    value = value_of(node)
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return getattr(value.node, "shape_env", None)
    return getattr(getattr(value, "fake_mode", None), "shape_env", None)
